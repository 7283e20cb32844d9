"""Workflows that are not runs of a squad. Each module lists its own in `WORKFLOWS`."""
