"""Each check of conversations fails on a log that breaks its promise, and on no other."""

import pytest

from tests.scenarios.lives import Life
from tests.scenarios.log import Call, End, History, Said, Start, Streamed
from tests.scenarios.nodes import Node
from tests.scenarios.oracle import judge
from tests.scenarios.toolbox import PRICES

LIFE = Life(0, "anything", Node("chat1", "chat"), {"calls": 9})
SAID = {1: "The task", 2: "said-1"}
STORED, KEPT, TRUE = CHECKS = (
    "a message is stored and read once",
    "a conversation's history stays",
    "replies and streams are the model's",
)


def log(*, told=("said-1",), streamed="word-1", said=SAID, replies=((2, "word-1"),)):
    return [
        Start(run="r"),
        Said(run="r", text="said-1", number=2),
        Call(run="r", path="chat1", model=next(iter(PRICES)), asked="it", word="word-1", messages=told),
        Streamed(run="r", text=streamed),
        History(run="r", said=said, replies=dict(replies)),
    ]


@pytest.mark.parametrize(
    ("events", "broken"),
    [
        (log, None),
        (lambda: log(said={1: "The task"}), STORED),
        (lambda: log(said=SAID | {3: "said-1"}), STORED),
        (lambda: log(told=("said-1", "said-1")), STORED),
        (lambda: [*log(), History(run="r", said=SAID, replies={})], KEPT),
        (lambda: log(told=("said-1", "said-2")), TRUE),
        (lambda: log(streamed="word-"), TRUE),
    ],
)
def test_a_check_fails_on_its_own_breach(events, broken):
    assert {breach.check for breach in judge(LIFE, [*events(), End(run="r")])} == {broken} - {None}
