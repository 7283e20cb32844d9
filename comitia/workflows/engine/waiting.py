"""All that waits for a person in one run: one list of gates and one queue of messages."""

import asyncio
from collections.abc import Iterator
from datetime import datetime

from pydantic import Field

from comitia.protocol.chat import QueuedMessage
from comitia.protocol.payload import Payload
from comitia.protocol.public import Answer, Gate, Intervention
from comitia.protocol.records import GateRecord
from comitia.protocol.values import Value


class OpenGate(Payload):
    """A gate whose step has yet to go on.

    Attributes:
        shown: The subject as the state shows it, if that is more than the record holds.
        deciding: Decisions that came in time and are still being checked.
        answer_model: The pydantic model behind a question's schema.
    """

    record: GateRecord
    shown: Value | None = None
    approves_on_timeout: bool = False
    escalate_at: datetime | None = None
    escalate_to: list[str] = Field(default_factory=list)
    deciding: int = 0
    answer_model: str | None = None
    waiters: int = Field(0, exclude=True)

    def as_shown(self) -> Gate:
        """Return the gate with its subject."""
        return self.record.gate.model_copy(update={"subject": (self.shown or self.record.subject).inline()})


class GateList:
    """Holds open gates by id, and how recently closed ones ended, to tell whoever answers late."""

    def __init__(self, open_gates: dict[str, OpenGate], decided: dict[str, str], stored: int) -> None:
        self.open = open_gates
        self.decided = decided
        # How many are pending in a checkpoint that has yet to be read.
        self.stored = stored

    def restore(self, stored: dict[str, OpenGate]) -> None:
        """Add the gates of a checkpoint. Those that came with the history's input are newer."""
        self.open, self.stored = stored | self.open, 0

    def waiting(self) -> Iterator[OpenGate]:
        """Yield the entries of the gates that wait for a person."""
        return (entry for entry in self.open.values() if entry.record.gate.status == "pending")

    def pending(self) -> Iterator[Gate]:
        """Yield the gates that wait for a person."""
        return (entry.record.gate for entry in self.waiting())


class Notes(Payload):
    """The notes that people have sent to this run.

    Attributes:
        unread: The numbers of those that no agent has been given yet.
        arriving: How many notes and pauses wait for the history to be ready. No step starts before them.
    """

    sent: list[Intervention] = Field(default_factory=list)
    unread: list[int] = Field(default_factory=list)
    arriving: int = Field(0, exclude=True)


class MessageQueue:
    """A queue of messages. One stays at the front until it is answered, so a checkpoint cannot lose it."""

    def __init__(self, unread: list[QueuedMessage]) -> None:
        self.unread = unread
        self.is_listening = False
        self.waiting: dict[int, Answer | str | None] = {}
        # By number in the conversation, the replies given since the store was last asked about repeats.
        self.just_answered: dict[int, Answer] = {}
        self.storing = asyncio.Lock()

    def answer(self, number: int | None, answer: Answer) -> None:
        """Remove a message and its repeats from the queue, and give their senders the reply."""
        if answer.number:
            self.just_answered[answer.number] = answer
        for message in self.unread:
            if message.number == number or (message.stored and message.stored == answer.number):
                self.remove(message, answer)

    def remove(self, message: QueuedMessage, told: Answer | str) -> None:
        """Remove one message, and give its sender a reply or the reason why there is none."""
        self.unread = [unread for unread in self.unread if unread is not message]
        if message.number in self.waiting:
            self.waiting[message.number] = told

    def release(self, reason: str) -> None:
        """Tell every sender who still waits that no reply will reach them."""
        self.waiting = {number: answer or reason for number, answer in self.waiting.items()}
