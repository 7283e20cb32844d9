"""The tickets example at two sizes, each through a worker that is killed half-way.

python -m benchmarks.tickets [--sizes 500 5000]
"""

import argparse
import asyncio
import csv
import io
import time

from benchmarks.rig import ROOT, Rig, peak_megabytes, rig
from comitia import Budget, connect
from comitia.formats import read_input, to_csv
from comitia.testing import Request

SQUAD = ROOT / "examples/tickets/squad.yaml"
VOTERS = 3


def choose(request: Request) -> dict[str, str]:
    is_billing = "Charged" in request.last or request.agent == "by_team"
    return {"choice": "billing" if is_billing else "bug", "reason": "The ticket says so."}


async def classify(bench: Rig, size: int) -> tuple[float, float, int]:
    """Return the seconds taken, the peak megabytes of either worker, and the requests sent twice."""
    samples = read_input(SQUAD.with_name("tickets.csv"))
    file = bench.folder / "tickets.csv"
    file.write_bytes(to_csv([samples[n % len(samples)] | {"id": f"T{n}"} for n in range(size)]))
    tickets = read_input(file)
    bench.model.always("*", choose)
    worker = bench.worker(SQUAD)
    async with connect() as client:
        started = time.monotonic()
        run = await client.start("tickets", "Classify this.", input=tickets, budget=Budget(usd=size / 500))
        await bench.model.seen("*", VOTERS * size // 2, timeout=size + 60)
        peak = peak_megabytes(worker)
        worker.kill()
        # The next worker's start is left out, since a fixed cost would flatter the ratio.
        killed = time.monotonic()
        worker = await asyncio.to_thread(bench.worker, SQUAD)
        started += time.monotonic() - killed
        result = await run.result()
        seconds = time.monotonic() - started
        saved = (await run.read_file("classified.csv")).decode("utf-8-sig")
    found = [(row["id"], row["output"]) for row in csv.DictReader(io.StringIO(saved))]
    expected = [(t["id"], "billing" if "Charged" in t["subject"] else "bug") for t in tickets]
    if found != expected or result.usage.calls != VOTERS * size:
        raise SystemExit(f"The result is wrong: {result.stop_reason}, after {result.usage.calls} calls.")
    return seconds, max(peak, peak_megabytes(worker)), bench.model.counts.total() - VOTERS * size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 5000])
    print(f"{'Tickets':>8}{'Seconds':>9}{'Ratio':>7}{'Peak MB':>9}{'Sent again':>12}")
    first = None
    for size in parser.parse_args().sizes:
        with rig() as bench:
            seconds, peak, repeated = asyncio.run(classify(bench, size))
        first = first or seconds
        print(f"{size:>8}{seconds:>9.1f}{seconds / first:>7.1f}{peak:>9.0f}{repeated:>12}", flush=True)


if __name__ == "__main__":
    main()
