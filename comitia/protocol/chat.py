"""A conversation's messages, and the requests that store them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from comitia.protocol.payload import Payload
from comitia.protocol.public import Answer, Failure, GuardVerdict, StopReason
from comitia.protocol.records import RunRequest
from comitia.protocol.values import Value
from comitia.protocol.wire import Activity

ENDED = "The conversation has ended."
HAS_GONE_ON = "The conversation has ended, and the run has gone on without this message."
ID_IS_TAKEN = "This id belongs to another message. Give each new message an id of its own."
TAKES_NO_MESSAGES = "This run takes no messages. Only a chat, or a swarm with interactive: true, does."

MessageStatus = Literal["waiting", "answered", "failed", "unanswered"]

_CUT_SHORT = {
    None: "a fault stopped the agent",
    "max_handoffs": "it was handed over too many times",
    "loop_detected": "the agents kept repeating themselves",
    "max_turns": "the agent ran out of turns",
    "budget_exceeded": "the budget ran out",
}


def no_answer(reason: StopReason | None, **fields: Any) -> Answer:
    """Tell a sender that a limit, or with no reason a fault, has cut their reply short."""
    text = f"This message got no answer, because {_CUT_SHORT.get(reason, reason)}."
    return Answer(text=text, ok=False, stop_reason=reason, **fields)


class ChatMessage(Payload):
    """What a person said in a conversation, or the reply to it.

    Attributes:
        number: Counts the person's messages through a run and its resumes, from the task as 1. A reply has
            the number of its message.
        status: A person's message is `waiting` for its reply, or `unanswered` if its run ended first. Once
            there is a reply, both are `answered`, or `failed` if a limit or a fault cut it short.
        id: What its sender called it.
        ended: The conversation ended with this reply.
        is_json: The text is the JSON of an agent's typed output.
    """

    number: int
    role: Literal["user", "assistant"]
    text: str
    at: datetime
    run_id: str
    status: MessageStatus = "waiting"
    id: str | None = None
    by: str | None = None
    agent: str | None = None
    stop_reason: StopReason | None = None
    error: Failure | None = None
    ended: bool = False
    is_json: bool = False

    def as_answer(self) -> Answer:
        """Return a reply as its sender is given it."""
        shared = self.model_dump(include={"agent", "stop_reason", "error", "number", "ended"})
        return Answer(text=self.text or ENDED, ok=self.status == "answered", **shared)


class QueuedMessage(Payload):
    """A message that has yet to be answered. With `end`, its text may be empty.

    Attributes:
        number: Its place among the changes of its run.
        stored: Its number in the conversation, once it is stored. A repeat has that of the first.
        refusal: Why it was taken out of the queue with no reply.
    """

    number: int
    text: str
    end: bool = False
    id: str | None = None
    by: str | None = None
    stored: int | None = None
    refusal: str | None = None
    guarded: GuardVerdict | None = None


class ReceiveRequest(RunRequest):
    """Asks for messages to be stored, as the `guards` leave them."""

    messages: list[QueuedMessage]
    guards: list[str] = Field(default_factory=list)


class Receipt(Payload):
    """What the store has made of a message.

    Attributes:
        number: Its number in the conversation. It has none if its id belongs to another message.
        answer: Its reply, if it needs no agent for one, as a repeat does not.
        text: What agents are to read, if that is not what was sent.
    """

    number: int | None = None
    answer: Answer | None = None
    text: str | None = None


class MessageNumber(Payload):
    """A stored message's number in its conversation. It is 0 in a run that version 0.1.0 began."""

    number: int = 0


class OpeningRequest(RunRequest):
    """Asks for the number that the first reply of the chat at a path is to have."""

    path: str


class Receipts(Payload):
    """One for each message in order, or for as many of the first as fit."""

    items: list[Receipt] = Field(default_factory=list)


class ReplyRequest(RunRequest):
    """Asks for a reply to be stored, and for its text.

    Attributes:
        words: What the agent said, which takes the place of the answer's text.
    """

    answer: Answer
    words: Value = Value()


RECEIVE_MESSAGES = Activity("comitia.receive_messages", ReceiveRequest, Receipts)
NUMBER_OPENING = Activity("comitia.number_opening", OpeningRequest, MessageNumber)
RECORD_REPLY = Activity("comitia.record_reply", ReplyRequest, Answer)
