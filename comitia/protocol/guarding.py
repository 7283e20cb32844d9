"""Requests that have guards run for a workflow, which runs no user code itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import Field

from comitia.errors import InputError
from comitia.protocol.calls import Part
from comitia.protocol.events import SentEvent
from comitia.protocol.guards import BLOCKED_TEXT
from comitia.protocol.payload import Payload
from comitia.protocol.public import Guarded, GuardVerdict
from comitia.protocol.records import RunRequest
from comitia.protocol.wire import Activity
from comitia.squad.guards.chain import GuardChain
from comitia.squad.guards.guard import Blocked, GuardError, GuardPoint


class GuardedEvent(SentEvent, Guarded):
    """An event as it is sent, whose data the guards on `message` see."""

    guarded: GuardVerdict | None = None
    guarded_fields = ("data",)


class SentWords(RunRequest):
    """Asks for what someone sent, by field, guarded. A client's verdict may say that it has been already."""

    guards: list[str]
    words: dict[str, Any]
    guarded: GuardVerdict | None = None


class PassedWords(Payload):
    """What the guards left of each field. Where the verdict `stops`, that is a placeholder."""

    words: dict[str, Any] = Field(default_factory=dict)
    verdict: GuardVerdict = GuardVerdict()


class PartsQuery(RunRequest):
    """Asks for what an agent is handed, guarded. The answer is kept under `key` for a resume.

    Attributes:
        guards: For each part, those that are to see it.
    """

    key: str
    parts: list[Part]
    guards: list[list[str]]
    point: GuardPoint = "input"


class PassedParts(Payload):
    """The parts that the guards changed, by position; or the reply of the one that `blocked` any."""

    changed: dict[int, Part] = Field(default_factory=dict)
    blocked: str | None = None


GUARD_SENT = Activity("comitia.guard_sent", SentWords, PassedWords)
GUARD_PARTS = Activity("comitia.guard_parts", PartsQuery, PassedParts)


async def passed_words(chain: GuardChain, words: dict[str, Any]) -> PassedWords:
    """Run guards over what someone sent. Clients and workers both do."""
    verdict = GuardVerdict(by=chain.names)
    with noting(verdict):
        return PassedWords(
            words={name: await chain.sent(data) for name, data in words.items()}, verdict=verdict
        )
    return PassedWords(words=dict.fromkeys(words, BLOCKED_TEXT), verdict=verdict)


async def passed_outputs(chain: GuardChain, outputs: dict[str, Any]) -> dict[str, Any]:
    """Run guards over the outputs that a resume sets.

    Raises:
        InputError: One was blocked.
    """
    try:
        return {step: await chain.sent(output) for step, output in outputs.items()}
    except Blocked as blocked:
        raise InputError(
            f"A guard blocked an output that was set, so nothing was resumed: {blocked}"
        ) from None


@contextmanager
def noting(verdict: GuardVerdict) -> Iterator[None]:
    """End the block when a guard blocks or fails, and say so in the verdict."""
    try:
        yield
    except Blocked as blocked:
        verdict.blocked = str(blocked)
    except GuardError as error:
        verdict.failure = str(error)
