"""Random lives of squads, each judged by an oracle that shares no code with Comitia.

python -m benchmarks.scenarios [--scenarios 2000] [--first 0] [--at-once 8]
python -m benchmarks.scenarios --seed 123 [--shrink]

The second form plays one life and tells all that happened in it.
"""

import argparse
import asyncio
import gc
import logging
import time
from collections import Counter, defaultdict
from functools import partial

from temporalio.client import Client
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig

from benchmarks.rig import rig
from tests.scenarios.account import account_of
from tests.scenarios.lives import draw_life
from tests.scenarios.log import Act, Blow, Call, Decision, End, Said
from tests.scenarios.oracle import CHECKS
from tests.scenarios.player import play
from tests.scenarios.shrinking import shrink
from tests.scenarios.world import Ground

# A new server now and then keeps the task queues of finished lives from piling up in it.
LIVES_ON_A_SERVER = 100
REPLAY_ONE_IN = 10


def tally(story, counts):
    life = story.life
    counts["Leanings"][life.leaning] += 1
    counts["Limits"].update(list(life.limit))
    counts["Nodes"].update(node.kind for node in life.tree.walk())
    counts["Kinds of node in a role"].update({f"{node.kind} as {node.slot}" for node in life.tree.walk()})
    for chapter in life.chapters[1:]:
        counts["Resumes"].update(
            {"all": 1, "from a step": bool(chapter.redo), "with a rival": chapter.has_rival}
        )
        counts["Edits"].update(edit.kind for edit in chapter.edits)
    for event in story.events:
        match event:
            case Call():
                counts["Model calls"][event.fault or "replied"] += 1
            case Act():
                counts["Tool calls"][event.misconduct or "returns"] += 1
            case Decision():
                counts["Decisions"][event.action if event.reply == "accepted" else event.reply] += 1
            case Said():
                counts["Messages"]["taken" if event.number else "refused"] += 1
            case Blow():
                counts["Mishaps"][event.kind] += 1
            case End():
                counts["Endings"][
                    event.error or (event.limit and "limit") or event.stop_reason or event.status
                ] += 1


async def on_a_new_server(work):
    # Drawn faults would fill the screen with the warnings that they are meant to cause.
    logging.disable(logging.ERROR)
    # As `comitia worker` does, since a full collection stops every life for a second.
    gc.freeze()
    gc.set_threshold(50_000)
    runtime = Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="OFF")))
    with rig() as bench:
        async with Ground(await Client.connect(bench.server.address, runtime=runtime)).opened() as ground:
            return await work(ground)


async def one(seed, shrinks, ground):
    story = await play(draw_life(seed), ground, replays=3)
    if story.breaches and shrinks:
        story = await shrink(story, partial(play, ground=ground))
    print(account_of(story))
    return bool(story.breaches)


async def many(seeds, at_once, counts, broken, ground):
    waiting = iter(seeds)

    async def keep_playing():
        for seed in waiting:
            story = await play(draw_life(seed), ground, replays=int(seed % REPLAY_ONE_IN == 0))
            tally(story, counts)
            for check in {breach.check for breach in story.breaches}:
                broken[check].append(seed)
            # Timing differs from one play to the next, so the account is printed while it is at hand.
            if story.breaches:
                print(account_of(story), end="\n\n", flush=True)

    await asyncio.gather(*(keep_playing() for _ in range(at_once)))


async def main(scenarios: int, first: int, at_once: int, seed: int | None, shrink: bool) -> bool:
    if seed is not None:
        return await on_a_new_server(partial(one, seed, shrink))
    counts, broken, began = defaultdict(Counter), {check: [] for check in CHECKS}, time.monotonic()
    broken, seeds = defaultdict(list, broken), range(first, first + scenarios)
    for start in range(0, scenarios, LIVES_ON_A_SERVER):
        await on_a_new_server(
            partial(many, seeds[start : start + LIVES_ON_A_SERVER], at_once, counts, broken)
        )
    seconds, cpu = time.monotonic() - began, time.process_time() / scenarios
    print(
        f"{scenarios} lives from seed {first}, in {seconds:.0f} s, at {cpu:.2f} s of this process's CPU each."
    )
    print(f"Kinds of node in a role: {len(counts.pop('Kinds of node in a role'))}")
    for title, counted in counts.items():
        print(f"{title}: {', '.join(f'{name} {count}' for name, count in counted.most_common())}")
    print("Lives that broke each check, and their seeds:")
    for check, found in broken.items():
        print(f"{len(found):4} {check} {sorted(found)[:20] or ''}")
    return any(broken.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scenarios", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--at-once", type=int, default=8)
    parser.add_argument("--seed", type=int, help="play this life alone")
    parser.add_argument(
        "--shrink", action="store_true", help="with --seed, look for a smaller life that fails"
    )
    raise SystemExit(asyncio.run(main(**vars(parser.parse_args()))))
