"""What `RunHandle.stream` yields."""

from datetime import datetime
from typing import Literal

from comitia.protocol.chat import ChatMessage
from comitia.protocol.payload import Payload
from comitia.protocol.public import Failure, Gate, Intervention, Refusal, Status, StepState, StopReason
from comitia.store.calls.ledger import LedgerEntry


class TextEvent(Payload):
    """A piece of what a model is writing. The pieces of one `stream` add up to one reply.

    Attributes:
        stream: Names one attempt at one reply.
        start: How many characters of the stream came before this piece.
        reply_to: The number of the message that the text answers. It is None for text that is not said to
            a person, such as a summary or the work of another stage.
    """

    kind: Literal["text"] = "text"
    number: None = None
    stream: str
    path: str
    agent: str
    start: int
    text: str
    reply_to: int | None = None


class TextEndEvent(Payload):
    """The end of a stream of text. Unless it is `complete`, the attempt failed and its text is void."""

    kind: Literal["text_end"] = "text_end"
    number: None = None
    stream: str
    complete: bool = False


class StatusEvent(Payload):
    """The run has a new status."""

    kind: Literal["status"] = "status"
    number: int
    status: Status
    at: datetime


class StepEvent(Payload):
    """A step has begun, changed or ended. Its `usage` is left empty."""

    kind: Literal["step"] = "step"
    number: int
    step: StepState


class GateEvent(Payload):
    """A gate has opened, been decided or closed."""

    kind: Literal["gate"] = "gate"
    number: int
    gate: Gate


class MessageEvent(Payload):
    """A person's message has been stored, or the reply to it."""

    kind: Literal["message"] = "message"
    number: int
    message: ChatMessage


class CallEvent(Payload):
    """An attempt at a model call has been sent or has ended."""

    kind: Literal["call"] = "call"
    number: int
    call: LedgerEntry


class InterventionEvent(Payload):
    """A person has sent the agents a note, paused the run or let it go on."""

    kind: Literal["intervention"] = "intervention"
    number: int
    intervention: Intervention


class RefusalEvent(Payload):
    """A signal has changed nothing."""

    kind: Literal["refusal"] = "refusal"
    number: int
    refusal: Refusal


class EndEvent(Payload):
    """The run has ended, and nothing follows."""

    kind: Literal["end"] = "end"
    number: None = None
    status: Status
    ok: bool | None = None
    stop_reason: StopReason | None = None
    error: Failure | None = None


NumberedEvent = (
    StatusEvent | StepEvent | GateEvent | MessageEvent | CallEvent | InterventionEvent | RefusalEvent
)
StreamEvent = TextEvent | TextEndEvent | NumberedEvent | EndEvent
