"""Compare the time of a reranked search with that of another checkout, query by query, in one run.

    python -m benchmarks.search_speed FOLDER --home HOME --against CHECKOUT [--queries 20]

FOLDER is a set in BEIR layout, and HOME the index that `retrieval.py --home` made of it. Each checkout
searches a copy. It needs Linux. The exit code is 1 if this one takes over half of the other's time.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.retrieval import read_queries, scope

TARGET = 0.5
SEARCHER = """
import json, sys, time
from comitia.memory import Memory

with Memory(sys.argv[1]) as memory:
    for line in sys.stdin:
        began = time.perf_counter()
        results = memory.search(*json.loads(line))
        assert results.hits and not results.warnings, results.warnings
        print(time.perf_counter() - began, flush=True)
"""


def processor_seconds(pid):
    """Return the time that a process and its living children have used."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children = [c for file in Path(f"/proc/{pid}/task").glob("*/children") for c in file.read_text().split()]
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK") + sum(
        map(processor_seconds, children)
    )


def timed(searcher, query):
    before = processor_seconds(searcher.pid)
    print(json.dumps([query["text"], scope(query)]), file=searcher.stdin, flush=True)
    return float(searcher.stdout.readline()), processor_seconds(searcher.pid) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--home", type=Path, required=True)
    parser.add_argument("--against", type=Path, required=True)
    parser.add_argument("--queries", type=int, default=20)
    options = parser.parse_args()
    sample = read_queries(options.folder)
    queries = sample[:: max(1, len(sample) // options.queries)][: options.queries]
    checkouts = {"other": options.against.absolute(), "this": Path(__file__).parents[1]}
    times = {name: [] for name in checkouts}
    with contextlib.ExitStack() as stack:
        scratch, searchers = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for name, checkout in checkouts.items():
            shutil.copytree(options.home, scratch / name, ignore=shutil.ignore_patterns("owner*"))
            searcher = subprocess.Popen(
                [sys.executable, "-P", "-c", SEARCHER, scratch / name],
                env=os.environ | {"PYTHONPATH": str(checkout)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            searchers[name] = stack.enter_context(searcher)
            # This one loads the models.
            timed(searcher, sample[-1])
        for turn, query in enumerate(queries):
            for name in sorted(checkouts, reverse=turn % 2 == 1):
                times[name].append(timed(searchers[name], query))
    means = {
        name: [sum(column) / len(queries) for column in zip(*rows, strict=True)]
        for name, rows in times.items()
    }
    ratios = [this / other for this, other in zip(means["this"], means["other"], strict=True)]
    print(f"{options.folder.name}, mean of {len(queries)} queries\n{'':8}{'wall s':>8}{'CPU s':>8}")
    for name, (wall, processor) in (means | {"ratio": ratios}).items():
        print(f"{name:8}{wall:8.2f}{processor:8.2f}")
    print(f"load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
    if ratios[0] > TARGET:
        sys.exit("The target was missed.")


if __name__ == "__main__":
    main()
