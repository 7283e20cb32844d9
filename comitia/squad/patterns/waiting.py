"""The step that waits for an event from outside, or for some time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Self, Unpack

from pydantic import Field, model_validator

from comitia.squad.base import Duration, DurationLike, Name, Problem, raise_problems
from comitia.squad.node import Node, NodeOptions, Shapes
from comitia.squad.shapes import UNKNOWN, StaticShape


class Wait(Node):
    """Waits for an event and gives its data, or waits for some time. With no data, it passes its input on.

    Attributes:
        event: The event's name. One that came early is kept, and taken at once.
        timeout: How long to wait for the event before the step ends `expired`.
        for_: How long to wait, in place of an event. A file writes it `for`.
    """

    kind = "wait"
    positional = ("event",)
    event: Name | None = None
    timeout: Duration | None = None
    for_: Duration | None = Field(None, alias="for", description="How long to wait, in place of an event.")

    if TYPE_CHECKING:

        def __init__(
            self,
            event: str | None = ...,
            *,
            timeout: DurationLike | None = ...,
            for_: DurationLike | None = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

    @model_validator(mode="after")
    def _waits_for_one_thing(self) -> Self:
        if (self.event is None) == (self.for_ is None):
            raise_problems([Problem("Give either 'event', such as paid, or 'for', such as 3d.")])
        if self.timeout and self.event is None:
            raise_problems([Problem("Only a wait for an event has a timeout. Remove it.", ("timeout",))])
        return self

    def event_names(self) -> Iterator[str | None]:
        return iter([self.event] if self.event else ())

    def output_shape(self, input: StaticShape, found: Shapes) -> StaticShape:
        return UNKNOWN if self.event else input
