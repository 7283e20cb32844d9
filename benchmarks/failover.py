"""The time from SIGKILL of a worker in mid-call to the retry reaching the model from a second worker.

python -m benchmarks.failover [--rounds 5]
"""

import argparse
import asyncio
import threading
import time
from statistics import median

from benchmarks.rig import rig
from comitia import connect
from comitia.testing import Reply

SQUAD = "{name: one, agents: {writer: {instructions: Write.}}, flow: writer}"


async def main(rounds: int) -> None:
    with rig(record=True) as bench:
        squad, never, delays = bench.write("one.yaml", SQUAD), threading.Event(), []
        # Only one worker is up when a call starts, so it is known which to kill.
        victim = bench.worker(squad)
        async with connect() as client:
            for number in range(rounds):
                bench.model.script("writer", Reply("Lost", hold=never), "Done.")
                run = await client.start("one", "Go")
                await bench.model.seen("writer", 2 * number + 1)
                survivor = bench.worker(squad)
                victim.kill()
                killed = time.perf_counter()
                await bench.model.seen("writer", 2 * number + 2)
                delays.append(time.perf_counter() - killed)
                assert (await run.result()).output == "Done."
                victim = survivor
        never.set()
    print(f"From SIGKILL to the retry: median {median(delays):.1f} s, worst {max(delays):.1f} s of {rounds}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    asyncio.run(main(parser.parse_args().rounds))
