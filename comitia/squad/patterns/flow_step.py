"""The node that stands for a flow: a Python function that decides which of its nodes to run, and when."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import TYPE_CHECKING, Annotated, Unpack

from pydantic import Field

from comitia.squad.base import Name, NameLike
from comitia.squad.call_range import CallRange, total
from comitia.squad.child_role import ChildRole
from comitia.squad.limits import MAX_FAN_OUT
from comitia.squad.node import CallsOf, Child, Node, NodeLike, NodeOptions


class FlowStep(Node):
    """Runs a function that is marked with `@flow`. Its name alone does the same.

    Attributes:
        uses: The nodes that it may run. They are filled in from the function, so leave them out.
        description: What it is good for, shown to leads and planners; by default the function's.
    """

    kind = "flow"
    # Its function may ask for an approval.
    is_gate = True
    shorthand = "name"
    positional = ("name",)
    name: Name
    uses: Annotated[tuple[Child, ...], ChildRole("step", is_labelled=False, is_given_a_shape=True)] = Field(
        (), max_length=MAX_FAN_OUT
    )
    description: str | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            name: NameLike,
            *,
            uses: Sequence[NodeLike] = ...,
            description: str | None = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

    @property
    def label(self) -> str:
        return self.id or self.name

    @property
    def flow_name(self) -> str:
        return self.name

    def event_names(self) -> Iterator[str | None]:
        yield None

    def call_range(self, of: CallsOf) -> CallRange:
        return total(map(of, self.uses)).times(0, inf)
