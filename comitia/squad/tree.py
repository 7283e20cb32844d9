"""A squad's tree: its fields, the ways to walk it, and its limits of depth and size."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field, PrivateAttr

from comitia.squad.agent import Agent, Namespace, Output
from comitia.squad.assessment import Judging, ManualWork
from comitia.squad.base import Definition, Location, Member, Name, Problem, SquadError
from comitia.squad.budget import Budget, Priority
from comitia.squad.child_role import ChildRole
from comitia.squad.code import Code
from comitia.squad.context_values import ContextName
from comitia.squad.declared import Declared
from comitia.squad.guards.guard import GuardName
from comitia.squad.limits import MAX_DEPTH, MAX_FAN_OUT, MAX_NODES
from comitia.squad.models import Price, Tier
from comitia.squad.node import Child, Node, NodeLike, Step

_TEAM_FLOW = ChildRole(gets_input=True, gives_output=True)


class Team(Definition, Member):
    """A named flow that fits wherever a node does."""

    positional = ("name", "flow", "description")
    name: Name = Field(exclude=True)
    description: str | None = None
    flow: Child

    if TYPE_CHECKING:

        def __init__(self, name: str, flow: NodeLike, description: str | None = None) -> None: ...


class SquadTree(Definition):
    """What the checks read of a squad. `Squad` adds the constructor that runs them."""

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
    input: Declared = None
    context: Declared = None
    guards: tuple[GuardName, ...] = Field((), max_length=MAX_FAN_OUT)
    priority: Priority | None = None
    fair_by: ContextName | None = None

    _code: Code = PrivateAttr(default_factory=Code)

    @property
    def code(self) -> Code:
        """The tools and output models that came with this squad."""
        return self._code

    @property
    def guard_names(self) -> list[str]:
        """The guards that the squad lists, and then those of its agents, each once."""
        return list(
            dict.fromkeys([*self.guards, *(n for agent in self.agents.values() for n in agent.guards)])
        )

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

    def agents_of(self, node: Node) -> dict[str, Agent]:
        """Return the agents that a node runs itself, and not through a child."""
        names = [node.name] if isinstance(node, Step) else [name for _, name in node.agent_names()]
        return {name: self.agents[name] for name in names if name in self.agents}

    def agents_under(self, node: Node | None = None) -> dict[str, Agent]:
        """Return the agents that a node, by default the flow, can reach."""
        return {name: agent for found in self.walk(node) for name, agent in self.agents_of(found).items()}

    def tools_under(self, node: Node | None = None) -> list[str]:
        """Return the names of the tools and tool sets that a node, by default the flow, can reach."""
        names = [found.name for found in self.walk(node) if self.kind_of(found) == "tool"]  # type: ignore[attr-defined]
        names += [name for agent in self.agents_under(node).values() for name in agent.tools]
        return list(dict.fromkeys(names))


def team_of(squad: SquadTree, node: Node) -> Team | None:
    """Return the team that a node names, if it names one."""
    return squad.teams.get(node.name) if isinstance(node, Step) and node.name not in squad.agents else None


def below(squad: SquadTree, node: Node, at: Location) -> Iterator[tuple[ChildRole, Node, Location]]:
    """Yield each child, or a team's flow, with its role and where it is written."""
    if team := team_of(squad, node):
        yield _TEAM_FLOW, team.flow, ("teams", team.name, "flow")
    for keys, child in node.children():
        yield node.role_of(keys[1]), child, (*at, *keys)


def _roots(squad: SquadTree) -> Iterator[tuple[Node, Location]]:
    yield squad.flow, ("flow",)
    yield from ((team.flow, ("teams", name, "flow")) for name, team in squad.teams.items())


def written_nodes(squad: SquadTree) -> Iterator[tuple[Node, Location]]:
    """Yield each node where it is written, in the flow and in every team."""
    waiting = list(_roots(squad))[::-1]
    while waiting:
        node, at = waiting.pop()
        yield node, at
        waiting += reversed([(child, (*at, *keys)) for keys, child in node.children()])


def require_bounded(squad: SquadTree) -> None:
    """Raise `SquadError` if, with its teams written out, the tree is endless, too deep or too large."""
    measured: dict[int, tuple[int, int]] = {}

    def measure(node: Node, at: Location, depth: int, teams: tuple[str, ...]) -> tuple[int, int]:
        if team := team_of(squad, node):
            if team.name in teams:
                loop = " → ".join((*teams[teams.index(team.name) :], team.name))
                message = f"The team '{team.name}' contains itself: {loop}. To repeat work, use a review."
                raise SquadError([Problem(message, at)])
            teams = (*teams, team.name)
        if id(node) not in measured and depth <= MAX_DEPTH:
            sizes = [measure(child, place, depth + 1, teams) for _, child, place in below(squad, node, at)]
            measured[id(node)] = (1 + max((s[0] for s in sizes), default=0), 1 + sum(s[1] for s in sizes))
        height, count = measured.get(id(node), (1, 1))
        if depth + height - 1 > MAX_DEPTH:
            message = f"With its teams written out, the tree is over {MAX_DEPTH} nodes deep. Flatten it."
            raise SquadError([Problem(message, at)])
        if count > MAX_NODES:
            message = f"With its teams written out, this has over {MAX_NODES:,} nodes. Use an each."
            raise SquadError([Problem(message, at)])
        return height, count

    for node, at in _roots(squad):
        measure(node, at, 1, (str(at[1]),) if at[0] == "teams" else ())
