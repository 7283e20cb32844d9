"""Lets `python -m comitia` stand for the `comitia` command."""

from comitia.cli import main

main()
