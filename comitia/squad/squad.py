"""A squad: agents, teams and the tree of patterns that they work in."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, PrivateAttr, TypeAdapter, ValidationInfo, field_validator

from comitia.squad import deciding, patterns
from comitia.squad.agent import Agent, Namespace, Output
from comitia.squad.assessment import Judging, ManualWork
from comitia.squad.base import Carried, Definition, Name, Problem, carried_by, raise_problems
from comitia.squad.budget import Budget
from comitia.squad.code import Code, add_once
from comitia.squad.models import Price, Tier
from comitia.squad.node import Child, Node, NodeLike, Step
from comitia.squad.roles import with_role

# Importing these registers their kinds of node.
_PATTERN_MODULES = (patterns, deciding)


class Team(Definition, Carried):
    """A named flow that fits wherever a node does."""

    positional = ("name", "flow", "description")
    name: Name = Field(exclude=True)
    description: str | None = None
    flow: Child

    if TYPE_CHECKING:

        def __init__(self, name: str, flow: NodeLike, description: str | None = None) -> None: ...


class Squad(Definition):
    """A tree of patterns with one budget.

    Attributes:
        budget: What one run may spend, over the whole tree.
        teams: Named flows, which fit wherever a node does.
        flow: The root of the tree.
        output: What the run's output must match.
        archive: The memory namespace that keeps the deliverables of runs that ended well.
        models: The model for any tier, in place of the worker's.
        prices: Rates by model id, in place of the worker's.
        judging: How runs are scored, and what share of them is scored without being asked.
        replaces: The manual work that one completed run saves.
    """

    name: Name
    description: str | None = None
    budget: Budget = Budget()
    agents: dict[Name, Agent] = Field(default_factory=dict)
    teams: dict[Name, Team] = Field(default_factory=dict)
    flow: Child
    output: Output = None
    archive: Namespace = None
    models: dict[Tier, str] = Field(default_factory=dict)
    prices: dict[str, Price] = Field(default_factory=dict)
    judging: Judging | None = None
    replaces: ManualWork | None = None

    _code: Code = PrivateAttr(default_factory=Code)

    def __init__(self, *, name: str, flow: NodeLike, **fields: Any) -> None:
        """Take agents, teams and tools from the flow itself, or from `agents`, `teams` and `tools`."""
        from comitia.squad.checks.soundness import require_sound

        members = [fields.pop("tools", ()), fields.pop("agents", ()), fields.pop("teams", ())]
        carried = list(carried_by([flow, members, fields.get("output"), fields.get("judging")]))
        agents: dict[str, Agent] = {}
        teams: dict[str, Team] = {}
        for item in carried:
            if isinstance(item, Agent):
                add_once(agents, item.name, item, "agents")
            elif isinstance(item, Team):
                add_once(teams, item.name, item, "teams")
        agents.update(members[1] if isinstance(members[1], Mapping) else {})
        teams.update(members[2] if isinstance(members[2], Mapping) else {})
        deps = fields.pop("deps", None)
        super().__init__(name=name, flow=flow, agents=agents, teams=teams, **fields)
        self._code = Code.of([*carried, deps])
        require_sound(self)

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @field_validator("agents", "teams", mode="before")
    @classmethod
    def _named_by_their_keys(cls, members: Any, info: ValidationInfo) -> Any:
        if not isinstance(members, Mapping):
            return members
        named = {}
        for name, member in members.items():
            if isinstance(member, Mapping):
                if "name" in member:
                    raise_problems([Problem("The key above is the name. Remove this line.", (name, "name"))])
                member = {**member, "name": name}
                if "role" in member and info.field_name == "agents":
                    member = with_role(member, (name,))
            elif isinstance(member, Agent | Team) and member.name != name:
                member = member.model_copy(update={"name": name})
            named[name] = member
        return named

    @property
    def code(self) -> Code:
        """The tools and output models that came with this squad."""
        return self._code

    def with_code(self, code: Code) -> Self:
        """Return a copy that carries other code."""
        copy = self.model_copy()
        copy._code = code
        return copy

    def to_data(self) -> dict[str, Any]:
        """Return the squad as JSON in the form of a squad file."""
        # As a plain squad, or the defaults that a subclass has changed would be left out.
        data: dict[str, Any] = TypeAdapter(Squad).dump_python(self, mode="json", exclude_defaults=True)
        return data

    def walk(self, node: Node | None = None) -> Iterator[Node]:
        """Yield a node, by default the flow, and all below it. Each team is entered once."""
        waiting, entered = [node or self.flow], set()
        while waiting:
            yield (current := waiting.pop())
            waiting.extend(reversed([child for _, child in current.children()]))
            if isinstance(current, Step) and current.name in self.teams and current.name not in entered:
                entered.add(current.name)
                waiting.append(self.teams[current.name].flow)

    def kind_of(self, node: Node) -> str:
        """Return a node's kind, telling a name's `agent`, `team` and `tool` apart."""
        if not isinstance(node, Step) or node.name in self.agents:
            return node.kind
        return "team" if node.name in self.teams else "tool"

    def agents_under(self, node: Node | None = None) -> dict[str, Agent]:
        """Return the agents that a node, by default the flow, can reach."""
        names = []
        for found in self.walk(node):
            names += [found.name] if isinstance(found, Step) else [name for _, name in found.agent_names()]
        return {name: self.agents[name] for name in names if name in self.agents}

    def tools_under(self, node: Node | None = None) -> list[str]:
        """Return the names of the tools and tool sets that a node, by default the flow, can reach."""
        names = [found.name for found in self.walk(node) if self.kind_of(found) == "tool"]  # type: ignore[attr-defined]
        names += [name for agent in self.agents_under(node).values() for name in agent.tools]
        return list(dict.fromkeys(names))
