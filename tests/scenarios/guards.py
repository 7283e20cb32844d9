"""A life's guard, which writes down what it stops, and the operator's search for what it should have removed.

The operator, the people, the double and the tools all add a secret to their words. The guard takes just that
out again, so a life whose guard stops nothing goes as it would without one.
"""

import random
import re

from comitia import Blocked, guard
from tests.scenarios.log import SECRET, Found, Stop, run_key


def guard_of(world):
    guarding = world.life.temper.guarding

    @guard
    def sift(text, ctx):
        if re.search(SECRET, text) and ctx.point in ("output", "tool_call", "tool_result"):
            luck = random.Random(repr((world.life.seed, ctx.source, text))).random()
            # It is mended before the first resume.
            fails = luck > 1 - guarding.failures and world.chapter == 0
            if fails or luck < guarding.blocks:
                is_reply = ctx.source.startswith("agent")
                words = frozenset(re.findall(r"word-\w{10}", text) if is_reply and not fails else ())
                world.log.append(Stop(run=run_key(ctx.run_id), has_failed=fails, words=words))
                raise ValueError(text) if fails else Blocked("Not this.")
        return re.sub(f" {SECRET}", "", text)

    return sift


async def search(world, run, report):
    """Note each secret in a run's record and in its histories."""
    places, history_id = {"record": report.model_dump_json()}, run.run_id
    while history_id:
        history = await world.temporal.get_workflow_handle(run.workflow_id, run_id=history_id).fetch_history()
        places[f"history {history_id}"] = str([event.SerializeToString() for event in history.events])
        ending = history.events[-1].workflow_execution_continued_as_new_event_attributes
        history_id = ending.new_execution_run_id
    for place, text in places.items():
        if secret := re.search(SECRET, text):
            world.log.append(Found(run=run_key(run.run_id), place=place, secret=secret[0]))
