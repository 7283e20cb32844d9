"""Events: what the outside tells a run, such as that a payment has arrived."""

from typing import Any, Literal

from pydantic import Field, field_validator

from comitia.protocol.payload import Payload, to_json
from comitia.protocol.public import Strict
from comitia.protocol.records import EventRecord, RunRequest
from comitia.protocol.wire import Activity
from comitia.squad.base import Name

MAX_EVENT_BYTES = 64 * 1024
# Unread events and the marks of ids ride in the next history's input, and in a resume's manifest.
MAX_UNREAD_BYTES = 256 * 1024
MAX_UNREAD_EVENTS = 1000
REMEMBERED_IDS = 5000


class SentEvent(Strict):
    """An event for a flow or a `wait` node.

    Attributes:
        id: The sender's own name for it. A second event with the same name and id changes nothing.
    """

    name: Name
    data: Any = None
    id: str | None = Field(None, min_length=1, max_length=200, coerce_numbers_to_str=True)

    @field_validator("data")
    @classmethod
    def _is_small(cls, data: Any) -> Any:
        if (size := len(to_json(data).encode())) > MAX_EVENT_BYTES:
            raise ValueError(
                f"It has {size:,} bytes, and an event may carry {MAX_EVENT_BYTES:,}. "
                "Send an id, and have a tool fetch the rest."
            )
        return data


class EventReceipt(Payload):
    """What became of an event: a step took it, it is kept for one that will, or its id had come before."""

    name: str
    id: str | None = None
    status: Literal["delivered", "kept", "repeat"]


class EventsSoFar(Payload):
    """What a lineage has been sent.

    Attributes:
        unread: Those that no step has taken, oldest first.
        marks: A hash of the name and the id of each recent one that had an id.
    """

    count: int = 0
    unread: list[EventRecord] = Field(default_factory=list)
    marks: list[str] = Field(default_factory=list)


class EventQuery(RunRequest):
    """Asks for the event that an earlier run's wait took under this key."""

    key: str


class TakenEvent(Payload):
    """The event that a wait has taken, if any."""

    event: EventRecord | None = None


FIND_EVENT = Activity("comitia.find_event", EventQuery, TakenEvent)
