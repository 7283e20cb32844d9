"""How long `comitia --help` takes, and a rehearsal in a new home, from no server to the approval.

python -m benchmarks.startup [--rounds 5]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.rig import ROOT

LEFT_WAITING = 4


def timed(arguments: list[str], expected: int) -> float:
    with tempfile.TemporaryDirectory() as home:
        path = os.pathsep.join([str(ROOT / ".tools" / "bin"), os.environ["PATH"]])
        environment = {**os.environ, "COMITIA_HOME": home, "PATH": path}
        began = time.perf_counter()
        ended = subprocess.run(
            [Path(sys.executable).with_name("comitia"), *arguments],
            env=environment,
            input=b"",
            capture_output=True,
        )
        seconds = time.perf_counter() - began
    assert ended.returncode == expected, ended.stderr
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = range(parser.parse_args().rounds)
    rehearsal = ["run", str(ROOT / "examples" / "launch-post.yaml"), "Announce the API", "--rehearse"]
    print(f"comitia --help: {median(timed(['--help'], 0) for _ in rounds):.2f} s")
    print(f"A cold run --rehearse: {median(timed(rehearsal, LEFT_WAITING) for _ in rounds):.1f} s")
