"""Puts into a squad's tree what its flows use, so that checks, drawings and runs see the whole of it."""

from typing import Any, TypeVar

from comitia.squad.agent import Agent
from comitia.squad.base import SquadError
from comitia.squad.code import Code
from comitia.squad.flow_function import FlowFunction
from comitia.squad.node import SHARED_FIELDS, Node, Step
from comitia.squad.patterns import FlowStep
from comitia.squad.tree import SquadTree, Team

Tree = TypeVar("Tree", bound=SquadTree)


def with_flows(squad: Tree, code: Code, *, keeps_members: bool = False) -> Tree:
    """Return the squad with each name of a flow made a `FlowStep`, and with the agents that those bring.

    Args:
        keeps_members: An agent or a team that the squad has already stands, even if a flow's differs.

    Raises:
        SquadError: A flow uses itself, or brings an agent under a name that is taken.
    """
    if not code.flows:
        return squad
    linker = _Linker(squad, code, keeps_members)
    flow = linker.linked(squad.flow)
    teams: dict[str, Team] = {}
    while waiting := [name for name in linker.teams if name not in teams]:
        for name in waiting:
            team = linker.teams[name]
            teams[name] = team.model_copy(update={"flow": linker.linked(team.flow)})
    if not linker.uses:
        return squad
    return squad.model_copy(update={"flow": flow, "agents": linker.agents, "teams": teams})


class _Linker:
    def __init__(self, squad: SquadTree, code: Code, keeps_members: bool) -> None:
        self.agents, self.teams = dict(squad.agents), dict(squad.teams)
        self.uses: dict[str, tuple[Node, ...]] = {}
        self._flows, self._keeps_members = code.flows, keeps_members
        self._entered: list[str] = []

    def linked(self, held: Any) -> Any:
        """Return a node, or whatever one of its fields holds, with its flows linked."""
        if isinstance(held, tuple):
            return tuple(map(self.linked, held))
        if isinstance(held, dict):
            return {key: self.linked(item) for key, item in held.items()}
        if not isinstance(held, Node):
            return held
        if isinstance(held, Step | FlowStep) and (function := self._function_of(held)):
            shared = {name: getattr(held, name) for name in SHARED_FIELDS}
            description = getattr(held, "description", None) or function.description
            fields = {"uses": self._uses_of(function), "description": description, **shared}
            return FlowStep(held.name).model_copy(update=fields)
        with_children = {str(keys[1]) for keys, _ in held.children()}
        return held.model_copy(update={name: self.linked(getattr(held, name)) for name in with_children})

    def _function_of(self, node: Step | FlowStep) -> FlowFunction[Any] | None:
        is_taken = isinstance(node, Step) and (node.name in self.agents or node.name in self.teams)
        return None if is_taken else self._flows.get(node.name)

    def _uses_of(self, function: FlowFunction[Any]) -> tuple[Node, ...]:
        name = function.name
        if name in self._entered:
            loop = " → ".join([*self._entered[self._entered.index(name) :], name])
            message = f"It uses itself: {loop}. Write a loop, or a plain async function that calls itself."
            raise SquadError([function.problem(message, ("uses",))])
        if name not in self.uses:
            for member in function.members:
                if isinstance(member, Agent | Team):
                    self._bring(function, member)
            self._entered.append(name)
            self.uses[name] = self.linked(function.uses)
            self._entered.pop()
        return self.uses[name]

    def _bring(self, function: FlowFunction[Any], member: Agent | Team) -> None:
        known: dict[str, Any] = self.agents if isinstance(member, Agent) else self.teams
        if known.setdefault(member.name, member) != member and not self._keeps_members:
            message = f"The squad has another '{member.name}'. Rename one, or use the squad's by its name."
            raise SquadError([function.problem(message, ("uses",))])
