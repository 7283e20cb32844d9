"""A seeded few of the lives that `benchmarks.scenarios` plays by the thousand."""

import asyncio

from temporalio.client import Client

from tests.scenarios.account import account_of
from tests.scenarios.lives import LEANINGS, draw_life
from tests.scenarios.log import Act, Call, Decision, DryStart, Hold, Note, Notice, Stop
from tests.scenarios.player import play
from tests.scenarios.trees import KINDS
from tests.scenarios.world import Ground

SEEDS = range(5 * len(LEANINGS))
AT_ONCE = 7


async def test_random_lives_break_no_promise(temporal_address):
    turns = asyncio.Semaphore(AT_ONCE)

    async def in_turn(seed):
        async with turns:
            return await play(draw_life(seed), ground, replays=3)

    async with Ground(await Client.connect(temporal_address)).opened() as ground:
        stories = await asyncio.gather(*map(in_turn, SEEDS))
    broken = [account_of(story) for story in stories if story.breaches]
    assert not broken, "\n\n".join(broken)
    events = [event for story in stories for event in story.events]
    assert {Act, Decision, DryStart, Hold, Note, Notice, Stop} <= {type(event) for event in events}
    assert any(event.notes for event in events if isinstance(event, Call))
    assert any(event.action == "answer" for event in events if isinstance(event, Decision))
    assert any(event.is_answered for event in events if isinstance(event, Call))
    assert {*KINDS, "chat", "flow"} <= {node.kind for story in stories for node in story.life.tree.walk()}
