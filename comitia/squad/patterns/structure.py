"""The patterns that arrange work: in order, side by side, item by item, or by case."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import TYPE_CHECKING, Annotated, Any, Literal, Unpack

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema

from comitia.errors import did_you_mean
from comitia.squad.base import Problem
from comitia.squad.call_range import CallRange, one_of
from comitia.squad.child_role import ChildRole
from comitia.squad.limits import MAX_FAN_OUT
from comitia.squad.node import (
    CallsOf,
    Child,
    Children,
    Node,
    NodeLike,
    NodeOptions,
    Shapes,
    labels,
    read_node,
    write_node,
)
from comitia.squad.references import From, is_reference
from comitia.squad.shapes import BOOLEAN, TEXT, UNKNOWN, Choice, StaticShape

OnFailure = Literal["fail", "continue"]


class Pipeline(Node):
    """Runs stages in order, each on the output of the one before."""

    kind = "pipeline"
    shorthand = "stages"
    positional = ("*stages",)
    stages: Annotated[Children, ChildRole(in_sequence=True, reads_first=True)]

    if TYPE_CHECKING:

        def __init__(self, *stages: NodeLike, **shared: Unpack[NodeOptions]) -> None: ...

    def child_input(self, field: str, input: StaticShape, found: Shapes) -> StaticShape:
        return found[field][-1] if found[field] else input

    def output_shape(self, input: StaticShape, found: Shapes) -> StaticShape:
        return found["stages"][-1]


class Parallel(Node):
    """Runs branches at once on one input, and gives a map of their outputs or what `merge` makes of it."""

    kind = "parallel"
    shorthand = "branches"
    positional = ("*branches",)
    branches: Annotated[Children, ChildRole(gets_input=True, at_once=True, shares_id=True)]
    merge: Child | None = None
    on_failure: OnFailure = "fail"

    if TYPE_CHECKING:

        def __init__(
            self,
            *branches: NodeLike,
            merge: NodeLike | None = ...,
            on_failure: OnFailure = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

    def child_input(self, field: str, input: StaticShape, found: Shapes) -> StaticShape:
        return self._joined(found) if field == "merge" else input

    def output_shape(self, input: StaticShape, found: Shapes) -> StaticShape:
        return found["merge"][0] if self.merge else self._joined(found)

    def _joined(self, found: Shapes) -> StaticShape:
        return StaticShape("object", dict(zip(labels(self.branches), found["branches"], strict=True)))


class Each(Node):
    """Runs a node on every item of its input.

    Attributes:
        concurrency: How many items are open at once; 8 by default, or 100 with `batch`.
        batch: Pool model calls into the Message Batches API, at half price and up to a day's wait.
    """

    kind = "each"
    shorthand = "node"
    positional = ("node",)
    node: Annotated[Child, ChildRole(at_once=True)]
    concurrency: int | None = Field(None, gt=0, le=MAX_FAN_OUT)
    on_failure: OnFailure = "fail"
    batch: bool = False

    if TYPE_CHECKING:

        def __init__(
            self,
            node: NodeLike,
            *,
            concurrency: int | None = ...,
            on_failure: OnFailure = ...,
            batch: bool = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

    def call_range(self, of: CallsOf) -> CallRange:
        return of(self.node).times(0, inf)

    def child_input(self, field: str, input: StaticShape, found: Shapes) -> StaticShape:
        return input.items or UNKNOWN

    def output_shape(self, input: StaticShape, found: Shapes) -> StaticShape:
        row = {"item": input.items or UNKNOWN, "output": found["node"][0], "ok": BOOLEAN, "stop_reason": TEXT}
        return StaticShape("array", items=StaticShape("object", row))


def _read_chooser(value: Any) -> Node | From:
    return From.model_validate(value) if isinstance(value, From) or is_reference(value) else read_node(value)


Chooser = Annotated[
    Node | From,
    PlainValidator(_read_chooser),
    PlainSerializer(lambda by: by.model_dump() if isinstance(by, From) else write_node(by)),
    WithJsonSchema({"anyOf": [{"$later": "From"}, {"$later": "Node"}]}),
]
_CASE = ChildRole("case", gets_input=True, gives_output=True, is_alternative=True)


class Route(Node):
    """Passes its input to the case that `by`, a node or a reference, names."""

    kind = "route"
    positional = ("by", "cases")
    by: Annotated[Chooser, ChildRole("by", gets_input=True, is_given_a_shape=True)]
    cases: Annotated[dict[Choice, Child], _CASE] = Field(min_length=1, max_length=MAX_FAN_OUT)
    default: Annotated[Child | None, _CASE._replace(name="default")] = None

    if TYPE_CHECKING:

        def __init__(
            self,
            by: NodeLike | From,
            cases: Mapping[Any, NodeLike],
            *,
            default: NodeLike | None = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

    def call_range(self, of: CallsOf) -> CallRange:
        cases = one_of(map(of, self.children_where(lambda role: role.is_alternative)))
        return cases if isinstance(self.by, From) else of(self.by) + cases

    def templates(self) -> dict[str, Any]:
        return {"by": self.by} if isinstance(self.by, From) else {}

    def shape_problems(self, found: Shapes) -> Iterator[Problem]:
        (chosen,) = found["by"]
        values = (chosen.fields or {}).get("choice", chosen).values
        for case in self.cases:
            if values is not None and case not in values:
                message = f"'by' never gives '{case}'. {did_you_mean(case, values)}"
                yield Problem(message, (self.kind, "cases", case))
