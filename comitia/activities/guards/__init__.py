"""Runs a squad's guards on a worker."""
