"""A worker's peak memory while many runs wait for approval, and that all of them can then be approved.

python -m benchmarks.waiting [--runs 1000]
"""

import argparse
import asyncio

from benchmarks.rig import peak_megabytes, rig
from comitia import connect

SQUAD = """
name: waiting
agents: {writer: {instructions: Write.}}
flow: {pipeline: [writer, {approval: {prompt: "Publish?", timeout: 3d}}]}
"""


async def main(count: int) -> None:
    with rig() as bench:
        bench.model.always("*", "A post of some length. " * 100)
        worker, turn = bench.worker(bench.write("waiting.yaml", SQUAD)), asyncio.Semaphore(20)
        async with connect() as client:

            async def start():
                async with turn:
                    run = await client.start("waiting", "Go")
                    assert (await run.wait()).status == "waiting_human"
                    return run

            async def approve(run):
                async with turn:
                    await run.approve(by="benchmark")
                    return (await run.result()).ok

            runs = await asyncio.gather(*(start() for _ in range(count)))
            print(f"{count} runs waiting: the worker peaked at {peak_megabytes(worker):.0f} MB", flush=True)
            ended = sum(await asyncio.gather(*map(approve, runs)))
            print(f"{ended} approved and ended ok: it peaked at {peak_megabytes(worker):.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    asyncio.run(main(parser.parse_args().runs))
