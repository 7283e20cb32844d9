"""The patterns in which a model chooses what happens next."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, field_validator

from comitia.squad.base import Carried, Duration, Location, Name
from comitia.squad.limits import MAX_FAN_OUT, MAX_ROUNDS
from comitia.squad.node import NODE_TYPES, Child, Children, Node, NodeLike, read_node


class Debate(Node):
    """Collects independent answers and rebuttals, for a judge who sees them unnamed and shuffled.

    Attributes:
        rounds: 1 is the opening answers alone; each further round is a rebuttal.
    """

    kind = "debate"
    positional = ("*debaters",)
    debaters: Children
    judge: Child
    rounds: int = Field(1, gt=0, le=MAX_ROUNDS)

    if TYPE_CHECKING:

        def __init__(self, *debaters: NodeLike, **options: Any) -> None: ...


class Orchestrator(Node):
    """Lets a lead delegate to workers, and write the synthesis. Teams as workers make a hierarchy."""

    kind = "orchestrator"
    positional = ("lead", "*workers")
    lead: Name
    workers: Children
    max_delegations: int = Field(20, gt=0, le=1000)

    if TYPE_CHECKING:

        def __init__(self, lead: str | Carried, *workers: NodeLike, **options: Any) -> None: ...

    def agent_names(self) -> Iterator[tuple[Location, str]]:
        yield (self.kind, "lead"), self.lead


class Swarm(Node):
    """Lets peers hand a conversation over along declared edges.

    Attributes:
        max_handoffs: For one message.
        interactive: After each reply, wait for the next message.
        idle_timeout: End an interactive conversation after this long without a message.
        history: What a receiver sees: `all`, only the `messages` without tool traffic, or a `summary`.
    """

    kind = "swarm"
    positional = ("entry", "handoffs")
    entry: Name
    handoffs: dict[Name, tuple[Name, ...]] = Field(default_factory=dict, max_length=MAX_FAN_OUT)
    max_handoffs: int = Field(10, ge=0, le=MAX_ROUNDS)
    interactive: bool = False
    idle_timeout: Duration | None = None
    history: Literal["all", "messages", "summary"] = "all"

    if TYPE_CHECKING:

        def __init__(self, entry: str | Carried, handoffs: Any = ..., **options: Any) -> None: ...

    def agent_names(self) -> Iterator[tuple[Location, str]]:
        yield (self.kind, "entry"), self.entry
        for giver, receivers in self.handoffs.items():
            yield (self.kind, "handoffs", giver), giver
            for index, receiver in enumerate(receivers):
                yield (self.kind, "handoffs", giver, index), receiver


class Plan(Node):
    """Has a planner write a graph of tasks, which executors carry out and a verifier checks.

    Attributes:
        max_attempts: For one task.
        max_replans: How often the planner may write a new plan after a bad one or a failed task.
    """

    kind = "plan"
    positional = ("planner", "*executors")
    planner: Child
    executors: Children
    verifier: Child | None = None
    skeptic: Child | None = None
    max_tasks: int = Field(20, gt=0, le=MAX_FAN_OUT)
    max_attempts: int = Field(2, gt=0, le=10)
    max_replans: int = Field(2, ge=0, le=10)

    if TYPE_CHECKING:

        def __init__(self, planner: NodeLike, *executors: NodeLike, **options: Any) -> None: ...


class Triage(Node):
    """Routes a briefing to an archived deliverable, a known pipeline or a fresh plan, and learns plans.

    Attributes:
        pipelines: Teams that start the catalog.
        approve_entries: Ask a person before a learned entry is first used.
    """

    kind = "triage"
    router: Name
    adapter: Name
    pipelines: tuple[Child, ...] = Field((), max_length=MAX_FAN_OUT)
    ad_hoc: Child
    approve_entries: bool = False

    if TYPE_CHECKING:

        def __init__(self, **options: Any) -> None: ...

    @field_validator("ad_hoc", mode="before")
    @classmethod
    def _is_a_plan(cls, value: Any) -> Node:
        is_bare = isinstance(value, dict) and not NODE_TYPES.keys() & value.keys()
        node = read_node({"plan": value} if is_bare else value)
        if not isinstance(node, Plan):
            raise ValueError("'ad_hoc' is a plan node. Write it as {plan: {planner: …, executors: […]}}.")
        return node

    def agent_names(self) -> Iterator[tuple[Location, str]]:
        yield (self.kind, "router"), self.router
        yield (self.kind, "adapter"), self.adapter
