"""Each check of dry runs fails on a log that breaks its promise, and on no other."""

import pytest

from tests.scenarios.lives import Life
from tests.scenarios.log import Act, Call, DryEnd, DryStart, End, Start
from tests.scenarios.nodes import Node
from tests.scenarios.oracle import judge
from tests.scenarios.toolbox import PRICES

LIFE = Life(0, "anything", Node("agent", "agent1"), {"calls": 2})
DRY_WORD = "word-0123456789"


def call(run, asked, **facts):
    return Call(
        run=run, path="agent1", model=next(iter(PRICES)), asked=asked, usage={"input_tokens": 1}, **facts
    )


CASES = {
    None: lambda: [call("dry", "new", word=DRY_WORD), call("real", "later")],
    "no tool acts in a dry run": lambda: [
        Act(run="dry", tool="post", key="k", arguments={"place": "agent1", "what": "x"})
    ],
    "no real run builds on a dry one": lambda: [
        call("dry", "new", word=DRY_WORD),
        call("real", "later", heard=frozenset([DRY_WORD])),
    ],
    "a dry run pays only for what is new, within its cap": lambda: [call("dry", "first")],
    "a dry run ends by itself, with its label": lambda: [DryEnd(run="dry", status="waiting_human")],
}


@pytest.mark.parametrize("check", CASES)
def test_a_check_fails_on_its_own_breach(check):
    events = [Start(run="real"), call("real", "first"), DryStart(run="dry"), *CASES[check](), End(run="real")]
    assert {breach.check for breach in judge(LIFE, events)} == {check} - {None}
