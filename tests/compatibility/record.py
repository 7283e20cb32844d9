"""Records what a release stores and offers, by running that release's own code.

    python -m tests.compatibility.record CHECKOUT VERSION [PART ...]

Run it once for each release, and never record a released version again: these files are what users have.
"""

import argparse
import logging
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

PARTS = ["patterns", "home", "decisions", "defaults", "surface"]


class Release(NamedTuple):
    checkout: Path
    folder: Path


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=Path, help="A checkout of the released commit.")
    parser.add_argument("version", help="The folder under recorded/ to add to.")
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"By default all: {', '.join(PARTS)}.")
    arguments = parser.parse_args()
    checkout = arguments.checkout.resolve()
    sys.path.insert(0, str(checkout))
    if not Path(import_module("comitia").__file__).is_relative_to(checkout):
        parser.error(f"{checkout} holds no package 'comitia'. Give the root of a checkout.")
    logging.disable(logging.WARNING)
    target = Path(__file__).with_name("recorded") / arguments.version
    target.mkdir(exist_ok=True)
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            import_module(f"tests.compatibility.record_{part}").record(
                Path(scratch), Release(checkout, target)
            )
            files = sorted(Path(scratch).iterdir())
            if taken := [file.name for file in files if (target / file.name).exists()]:
                parser.error(f"{target / taken[0]} is already recorded, and a recording is never replaced.")
            for file in files:
                (target / file.name).write_bytes(file.read_bytes())


if __name__ == "__main__":
    main()
