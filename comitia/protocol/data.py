"""Requests that work on values in the store, so that bulky data never enters history."""

from typing import Any, NamedTuple

from pydantic import Field

from comitia.protocol.manifest import Shape
from comitia.protocol.payload import Payload
from comitia.protocol.public import StoredFile
from comitia.protocol.records import RunRequest
from comitia.protocol.values import INLINE_BYTES, Value
from comitia.protocol.wire import Activity

# Well under Temporal's 2 MiB for one payload.
PAGE_BYTES = 512 * 1024


class PackRequest(RunRequest):
    """Asks for a value inline if it is within `limit` bytes, and as a reference if not."""

    value: Value
    limit: int = INLINE_BYTES


class FillRequest(RunRequest):
    """Asks for a template with its references replaced from `scope`."""

    template: Any
    scope: Value
    limit: int = INLINE_BYTES


class SaveRequest(RunRequest):
    """Asks for a value to be kept as a file."""

    name: str
    value: Value


class ValidateRequest(RunRequest):
    """Asks whether a value matches a shape. One `from_model` is what a model wrote, and not a dump."""

    value: Value
    shape: Shape
    from_model: bool = False


class EditCheck(RunRequest):
    """Asks whether an edit can replace a subject, or the arguments of `tool`."""

    edit: Any
    subject: Value
    shapes: dict[str, Shape] = Field(default_factory=dict)
    tool: str | None = None


class AnswerCheck(RunRequest):
    """Asks whether a person's answer is one of the `choices`, or matches a shape."""

    answer: Any
    shape: Shape | None = None
    choices: list[str] = Field(default_factory=list)


class CheckedValue(Payload):
    """The value in its final form, or why it does not fit."""

    value: Value = Value()
    problem: str | None = None


class ItemsQuery(RunRequest):
    """Asks for the items of a list, from `start`. `place` is what the keys of its `each` are made from."""

    value: Value
    start: int = 0
    place: str = ""


class Slot(NamedTuple):
    """How a lineage knows one item of a list, wherever a resume finds it.

    Attributes:
        number: What the item's keys are made from. In a first run it is the item's position.
        edition: Of the list, since which the item has been in it without a break.
    """

    number: int
    edition: int


class Items(Payload):
    """A page of a list.

    Attributes:
        slots: By position, for the items that the lineage's first list did not have there.
    """

    total: int
    items: list[Value] = Field(default_factory=list)
    slots: dict[int, Slot] = Field(default_factory=dict)


class CollectRequest(RunRequest):
    """Asks for the output of the `each` at `path`, made from the rows of its finished items."""

    path: str
    items: Value


PACK_VALUE = Activity("comitia.pack_value", PackRequest, Value)
FILL_TEMPLATE = Activity("comitia.fill_template", FillRequest, Value)
SAVE_FILE = Activity("comitia.save_file", SaveRequest, StoredFile)
VALIDATE_VALUE = Activity("comitia.validate_value", ValidateRequest, CheckedValue)
CHECK_EDIT = Activity("comitia.check_edit", EditCheck, CheckedValue)
CHECK_ANSWER = Activity("comitia.check_answer", AnswerCheck, CheckedValue)
READ_ITEMS = Activity("comitia.read_items", ItemsQuery, Items)
COLLECT_ITEMS = Activity("comitia.collect_items", CollectRequest, Value)
