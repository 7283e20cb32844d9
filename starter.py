"""Starts a run on a worker: python starter.py [FILE TASK], by default the launch post."""

import sys
from pathlib import Path

from comitia.cli import invoke

if __name__ == "__main__":
    example = [str(Path(__file__).parent / "examples" / "launch-post.yaml"), "Announce the new API"]
    given = sys.argv[1:]
    sys.exit(invoke(["start", *(given if given and not given[0].startswith("-") else example + given)]))
