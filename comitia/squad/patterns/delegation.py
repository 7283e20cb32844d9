"""The patterns in which a model chooses who works next."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, Unpack

from pydantic import (
    Field,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from comitia.errors import did_you_mean
from comitia.squad.base import Duration, DurationLike, Location, Name, NameLike, Problem
from comitia.squad.call_range import PLAIN_STEP, CallRange, one_of
from comitia.squad.child_role import ChildRole
from comitia.squad.limits import MAX_FAN_OUT, MAX_ROUNDS
from comitia.squad.node import (
    NODE_TYPES,
    Ancestors,
    CallsOf,
    Child,
    Children,
    Node,
    NodeLike,
    NodeOptions,
    Offer,
    read_node,
)
from comitia.squad.tools.tool import api_name

History = Literal["all", "messages", "summary"]
END_TOOL = "end_conversation"
_WORKER = ChildRole("worker", at_once=True, is_chosen_by_name=True, sees_steps=False)
_VERIFIER = ChildRole("verifier", at_once=True, must_give="approved")
_ROUTE = ChildRole("ad_hoc", is_alternative=True, may_hold_gates=False)
_KNOWN_ROUTE = _ROUTE._replace(name="pipeline", is_chosen_by_name=True)
_BARE_OR_WRAPPED_PLAN = WithJsonSchema(
    {"anyOf": [{"$later": "Plan"}, {"$later": "Node", "type": "object", "required": ["plan"]}]}
)


class Orchestrator(Node):
    """Lets a lead delegate to workers, and write the synthesis. Teams as workers make a hierarchy."""

    kind = "orchestrator"
    positional = ("lead", "*workers")
    lead: Name
    workers: Annotated[Children, _WORKER]
    max_delegations: int = Field(20, gt=0, le=1000)

    if TYPE_CHECKING:

        def __init__(
            self,
            lead: NameLike,
            *workers: NodeLike,
            max_delegations: int = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

    def agent_names(self) -> Iterator[tuple[Location, str]]:
        yield (self.kind, "lead"), self.lead

    def offers(self) -> dict[str, list[Offer]]:
        # A label that repeats is reported as such.
        places = {worker.label: (self.kind, "workers", index) for index, worker in enumerate(self.workers)}
        return {self.lead: [(api_name(label), f"the worker '{label}'", at) for label, at in places.items()]}

    def call_range(self, of: CallsOf) -> CallRange:
        return of(self.lead) + one_of(map(of, self.workers)).times(0, self.max_delegations)


class Swarm(Node):
    """Lets peers hand a conversation over along declared edges.

    Attributes:
        max_handoffs: For one message.
        interactive: After each reply, wait for the next message.
        idle_timeout: End an interactive conversation after this long without a message.
        history: What a receiver sees: `all`, only the `messages` without tool traffic, or a `summary`.
        ended_by: The agents that can end an interactive conversation. They talk in text, and the output
            that one of them ends it with is the swarm's.
    """

    kind = "swarm"
    positional = ("entry", "handoffs")
    entry: Name
    handoffs: dict[Name, tuple[Name, ...]] = Field(default_factory=dict, max_length=MAX_FAN_OUT)
    max_handoffs: int = Field(10, ge=0, le=MAX_ROUNDS)
    interactive: bool = False
    idle_timeout: Duration | None = None
    history: History = "all"
    ended_by: tuple[Name, ...] = Field((), max_length=MAX_FAN_OUT)

    if TYPE_CHECKING:

        def __init__(
            self,
            entry: NameLike,
            handoffs: Mapping[Any, Sequence[NameLike]] = ...,
            *,
            max_handoffs: int = ...,
            interactive: bool = ...,
            idle_timeout: DurationLike | None = ...,
            history: History = ...,
            ended_by: Sequence[NameLike] = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

    @model_validator(mode="after")
    def _can_be_ended(self) -> Self:
        if self.ended_by and not self.interactive:
            raise ValueError("'ended_by' is for a conversation. Add interactive: true, or remove it.")
        peers = [name for _, name in self.agent_names()]
        if strangers := [name for name in self.ended_by if name not in peers]:
            hint = did_you_mean(strangers[0], peers)
            raise ValueError(f"'ended_by' names '{strangers[0]}', who is not in this swarm. {hint}")
        return self

    def agent_names(self) -> Iterator[tuple[Location, str]]:
        yield (self.kind, "entry"), self.entry
        for giver, receivers in self.handoffs.items():
            yield (self.kind, "handoffs", giver), giver
            for index, receiver in enumerate(receivers):
                yield (self.kind, "handoffs", giver, index), receiver

    @property
    def takes_messages(self) -> bool:
        return self.interactive

    def offers(self) -> dict[str, list[Offer]]:
        offers: dict[str, list[Offer]] = {
            giver: [
                (api_name(peer, "handoff_to_"), f"the handoff to '{peer}'", (self.kind, "handoffs", giver))
                for peer in peers
            ]
            for giver, peers in self.handoffs.items()
        }
        for name in dict.fromkeys(self.ended_by):
            offers.setdefault(name, []).append(_ending_offer((self.kind, "ended_by")))
        return offers

    def call_range(self, of: CallsOf) -> CallRange:
        handoff = one_of(of(name) for _, name in self.agent_names())
        handoff += PLAIN_STEP if self.history == "summary" else CallRange()
        message = of(self.entry) + handoff.times(0, self.max_handoffs)
        return message.times(1, inf if self.interactive else 1)

    def placement_problems(self, ancestors: Ancestors) -> Iterator[Problem]:
        if self.interactive:
            remedy = "Move this swarm out, or remove 'interactive'."
            yield from _several_at_once(ancestors, remedy, (self.kind, "interactive"))

    def drawn_agents(self) -> Iterator[tuple[str, str, list[str]]]:
        for name in dict.fromkeys(name for _, name in self.agent_names()):
            notes = [f"hands to {' or '.join(peers)}"] if (peers := self.handoffs.get(name)) else []
            yield "entry" if name == self.entry else "", name, notes


class Chat(Node):
    """Has one agent hold a conversation, whose first message is the task.

    An agent with an `output` talks in text, and ends the conversation with that output.

    Attributes:
        idle_timeout: End the conversation after this long without a message.
    """

    kind = "chat"
    shorthand = "agent"
    positional = ("agent",)
    agent: Name
    idle_timeout: Duration | None = None

    if TYPE_CHECKING:

        def __init__(
            self, agent: NameLike, *, idle_timeout: DurationLike | None = ..., **shared: Unpack[NodeOptions]
        ) -> None: ...

    def agent_names(self) -> Iterator[tuple[Location, str]]:
        yield (self.kind, "agent"), self.agent

    @property
    def takes_messages(self) -> bool:
        return True

    @property
    def answering_agent(self) -> str:
        return self.agent

    def offers(self) -> dict[str, list[Offer]]:
        return {self.agent: [_ending_offer((self.kind, "agent"))]}

    def call_range(self, of: CallsOf) -> CallRange:
        return of(self.agent).times(1, inf)

    def placement_problems(self, ancestors: Ancestors) -> Iterator[Problem]:
        yield from _several_at_once(ancestors, "Move this chat out.", (self.kind,))

    def drawn_agents(self) -> Iterator[tuple[str, str, list[str]]]:
        yield "", self.agent, []


def _ending_offer(at: Location) -> Offer:
    return END_TOOL, f"the built-in '{END_TOOL}'", at


def _several_at_once(ancestors: Ancestors, remedy: str, at: Location) -> Iterator[Problem]:
    if fans := [parent.kind for parent, role in ancestors if role.at_once]:
        message = f"A run has one conversation, and inside '{fans[-1]}' several could be open at once."
        yield Problem(f"{message} {remedy}", at)


class Plan(Node):
    """Has a planner write a graph of tasks, which executors carry out and a verifier checks.

    Attributes:
        max_attempts: For one task.
        max_replans: How often the planner may write a new plan after a bad one or a failed task.
    """

    kind = "plan"
    positional = ("planner", "*executors")
    planner: Annotated[Child, ChildRole("planner", must_give="tasks")]
    executors: Annotated[Children, _WORKER._replace(name="executor", is_checked=True)]
    verifier: Annotated[Child | None, _VERIFIER] = None
    skeptic: Annotated[Child | None, _VERIFIER._replace(name="skeptic")] = None
    max_tasks: int = Field(20, gt=0, le=MAX_FAN_OUT)
    max_attempts: int = Field(2, gt=0, le=10)
    max_replans: int = Field(2, ge=0, le=10)

    if TYPE_CHECKING:

        def __init__(
            self,
            planner: NodeLike,
            *executors: NodeLike,
            verifier: NodeLike | None = ...,
            skeptic: NodeLike | None = ...,
            max_tasks: int = ...,
            max_attempts: int = ...,
            max_replans: int = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

    def call_range(self, of: CallsOf) -> CallRange:
        task = one_of(map(of, self.executors)) + of(self.verifier) + of(self.skeptic)
        tasks = task.times(1, self.max_tasks * self.max_attempts)
        return (of(self.planner) + tasks).times(1, self.max_replans + 1)


class Triage(Node):
    """Routes a briefing to an archived deliverable, a known pipeline or a fresh plan, and learns plans.

    Attributes:
        pipelines: Teams that start the catalog.
        approve_entries: Ask a person before a learned entry is first used.
    """

    kind = "triage"
    needs_memory = True
    router: Name
    adapter: Name
    pipelines: Annotated[tuple[Child, ...], _KNOWN_ROUTE] = Field((), max_length=MAX_FAN_OUT)
    ad_hoc: Annotated[Child, _ROUTE, _BARE_OR_WRAPPED_PLAN]
    approve_entries: bool = False

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            router: NameLike,
            adapter: NameLike,
            ad_hoc: Plan,
            pipelines: Sequence[NodeLike] = ...,
            approve_entries: bool = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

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

    def call_range(self, of: CallsOf) -> CallRange:
        # The adapter's one call is the least of any route, a learned one included.
        routes = one_of([of(self.adapter), of(self.ad_hoc), *map(of, self.pipelines)])
        learning = PLAIN_STEP.times(0, 1)
        return of(self.router).times(1 if self.pipelines else 0, 1) + routes + learning
