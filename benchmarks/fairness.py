"""How long one customer's chat takes to answer, alone and beside another's list that saturates the worker.

python -m benchmarks.fairness [--items 5000] [--turns 40] [--slots 50] [--latency 2] [--arms ...]

The list's calls are log-normal around the latency, and the chat's take just that long. Each arm has a
server and a worker of its own, and its list is ended once the chat has had its turns.
"""

import argparse
import asyncio
import os
import random
import statistics
import time

from benchmarks.rig import rig
from comitia import connect
from comitia.testing import Reply

CHATS = 4
SQUADS = {
    "bulk.yaml": """
name: bulk
budget: {usd: 1000}
agents:
  tagger: {instructions: Tag., max_tokens: 600}
flow: {each: {node: {each: {node: tagger, concurrency: 100}}, concurrency: 5}}
""",
    "chat.yaml": """
name: chat
agents:
  helper: {instructions: Help.}
  backup: {instructions: Help.}
flow: {swarm: {entry: helper, handoffs: {helper: [backup]}, interactive: true}}
""",
}
FAIR = {"fair_by": "context.tenant"}
# What the list and the chats are started with, and whether places are limited to fewer than the slots.
ARMS = {
    "alone": (None, {}, False),
    "unfair": ({}, {}, False),
    "fairness": (FAIR, FAIR, False),
    "priority": ({"priority": 5}, {}, False),
    "at-once": (FAIR, FAIR, True),
}
TARGET = 2


async def talk(client, turns, options, rng):
    run = await client.start("chat", "Hello.", context={"tenant": "birch"}, **options)
    await run.say("Are you there?")
    taken = []
    for _ in range(turns):
        await asyncio.sleep(rng.uniform(0, 0.5))
        began = time.perf_counter()
        assert (await run.say("And then?")).ok
        taken.append(time.perf_counter() - began)
    return taken


async def measure(arm, items, turns, slots, latency):
    """Return the seconds that each turn took, and the list's calls a second meanwhile."""
    bulk, chat, is_limited = ARMS[arm]
    rng = random.Random(1)
    with rig() as bench:
        os.environ["COMITIA_MAX_ACTIVITIES"] = str(slots)
        bench.model.always("tagger", lambda _: Reply("Tag.", delay=latency * rng.lognormvariate(0, 0.4)))
        bench.model.always("helper", Reply("Gladly.", delay=latency))
        bench.worker(*(bench.write(name, text) for name, text in SQUADS.items()))
        async with connect() as client:
            if is_limited:
                await client.limits.set("places", at_once=slots // 2)
            if bulk is not None:
                lists = [list(range(start, items, 5)) for start in range(5)]
                await client.start("bulk", "Tag.", input=lists, context={"tenant": "acme"}, **bulk)
                await bench.model.seen("tagger", min(slots, items // 2), timeout=120)
            before, began = bench.model.counts["tagger"], time.monotonic()
            chats = await asyncio.gather(*(talk(client, turns // CHATS, chat, rng) for _ in range(CHATS)))
            if (after := bench.model.counts["tagger"]) > items - slots:
                raise SystemExit("The list ran out before the chats did. Give it more --items.")
    return [seconds for taken in chats for seconds in taken], (after - before) / (time.monotonic() - began)


async def main(arms: list[str], **sizes: float) -> bool:
    tails = {}
    for arm in dict.fromkeys(["alone", *arms]):
        taken, rate = await measure(arm, **sizes)
        tails[arm] = statistics.quantiles(taken, n=20, method="inclusive")[-1]
        print(
            f"{arm:9} median {statistics.median(taken):5.2f} s, 95th percentile {tails[arm]:5.2f} s, "
            f"{tails[arm] / tails['alone']:.2f} times alone; the list made {rate:.1f} calls/s",
            flush=True,
        )
    return all(tail <= TARGET * tails["alone"] for arm, tail in tails.items() if arm != "unfair")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--items", type=int, default=5000)
    parser.add_argument("--turns", type=int, default=40, help="over four chats")
    parser.add_argument("--slots", type=int, default=50, help="the worker's COMITIA_MAX_ACTIVITIES")
    parser.add_argument("--latency", type=float, default=2)
    parser.add_argument("--arms", nargs="+", choices=list(ARMS), default=["fairness", "priority", "at-once"])
    raise SystemExit(not asyncio.run(main(**vars(parser.parse_args()))))
