"""Many runs on one worker meet an outage of their model, and must all complete with nobody's help.

python -m benchmarks.outage [--runs 200] [--seconds 300]
"""

import argparse
import asyncio
import os
import time
from itertools import cycle, pairwise

from benchmarks.rig import rig
from comitia import connect
from comitia.testing import HttpError

SQUAD = """
name: outage
agents: {writer: {instructions: Write.}, editor: {instructions: Edit.}}
flow: {pipeline: [writer, editor]}
"""
OTHER = "{name: other, agents: {bystander: {instructions: Write., tier: fast}}, flow: bystander}"


async def main(count: int, seconds: float) -> None:
    refused: list[float] = []
    errors = cycle([HttpError.overloaded(), HttpError.rate_limit(1), HttpError(500), HttpError(503)])

    def answer(_: object) -> object:
        if refused and time.monotonic() > refused[0] + seconds:
            return "Done."
        refused.append(time.monotonic())
        return next(errors)

    with rig() as bench:
        bench.model.always("*", answer)
        bench.model.always("bystander", "Done.")
        # No worker dies here, so it takes the default for a server of your own.
        del os.environ["COMITIA_HEARTBEAT_TIMEOUT"]
        bench.worker(bench.write("outage.yaml", SQUAD), bench.write("other.yaml", OTHER))
        async with connect() as client:
            runs = [await client.start("outage", f"Task {n}") for n in range(count)]
            await asyncio.sleep(seconds / 2)
            explained = sum([bool((await run.recorded_state()).waiting_for) for run in runs])
            began = time.monotonic()
            await client.run("other", "Go")
            other = time.monotonic() - began
            results = await asyncio.gather(*(run.result() for run in runs))
            recovery = time.monotonic() - refused[0] - seconds
            temporal = await client.connection.get()
            events = [
                (await temporal.get_workflow_handle(r.workflow_id).describe()).history_length for r in runs
            ]
            rows = [len((await run.report()).calls) for run in runs]
    # Those that were on their way before the first refusal came back cannot be held back.
    later = [at for at in refused if at > refused[0] + 1]
    gap = min(after - before for before, after in pairwise(later))
    completed = sum(result.ok for result in results)
    print(f"Completed: {completed} of {count}, the last {recovery:.0f} s after the outage ended")
    print(f"Half-way, {explained} said what they waited for, and a run on another model took {other:.1f} s")
    print(f"Requests in its first second: {len(refused) - len(later)}")
    print(f"Requests after that: {len(later)}, at least {gap:.1f} s apart")
    print(f"The most for a run of two calls: {max(events)} events of history, {max(rows)} rows of the ledger")
    if completed < count or gap < 1:
        raise SystemExit("The target is missed: every run completes, with at most one request a second.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=300)
    arguments = parser.parse_args()
    asyncio.run(main(arguments.runs, arguments.seconds))
