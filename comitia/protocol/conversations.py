"""Requests behind handoffs, compaction and automatic tiers."""

from pydantic import Field

from comitia.protocol.calls import Part
from comitia.protocol.payload import Payload
from comitia.protocol.records import RunRequest
from comitia.protocol.values import Value
from comitia.protocol.wire import Activity
from comitia.squad.models import Tier

# The tag around each thing that someone said.
MESSAGE = "message"
# The tag around the user's message when a fresh conversation is reminded of it.
LATEST_MESSAGE = "latest_message"


class TranscriptRequest(RunRequest):
    """Asks for an agent's conversation as attributed text, which holds no thinking and no open call.

    Attributes:
        earlier: The text of what came before the conversation.
        parts: Its next user turn, which was never sent.
        tools: Whether to tell of tool calls and their results.
        recent_bytes: How much of the end to give apart from the rest.
    """

    agent: str
    earlier: Value = Value()
    head: str | None = None
    parts: list[Part] = Field(default_factory=list)
    tools: bool = True
    recent_bytes: int = 0


class TranscriptText(Payload):
    """A conversation as text. A call and its result are always on the same side."""

    older: Value = Value()
    recent: Value = Value()


class SplitRequest(RunRequest):
    """Asks for a value's text in pieces of at most `bytes` each."""

    value: Value
    bytes: int


class Pieces(Payload):
    """The pieces of a text, in order."""

    values: list[Value]


class TierQuery(RunRequest):
    """Asks the worker's policy which tier a step needs."""

    squad: str
    agent: str
    prompt: Value
    task: Value
    input: Value = Value()
    tools: list[str] = Field(default_factory=list)
    role: str | None = None
    rejections: int = 0
    context: Value = Value()


class TierChoice(Payload):
    """A policy's answer."""

    tier: Tier
    reason: str


RETELL = Activity("comitia.retell", TranscriptRequest, TranscriptText)
SPLIT_TEXT = Activity("comitia.split_text", SplitRequest, Pieces)
CHOOSE_TIER = Activity("comitia.choose_tier", TierQuery, TierChoice)
