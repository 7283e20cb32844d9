"""Serves squads: python worker.py [FILES], by default the examples."""

import sys
from pathlib import Path

from comitia.cli import invoke

if __name__ == "__main__":
    sys.exit(invoke(["worker", *(sys.argv[1:] or [str(Path(__file__).with_name("examples"))])]))
