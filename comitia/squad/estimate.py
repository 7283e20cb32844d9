"""How many model calls a run of a squad can make."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from comitia.squad.agent import Agent
from comitia.squad.deciding import Debate, Orchestrator, Plan, Swarm, Triage
from comitia.squad.node import Node, Step
from comitia.squad.patterns import Each, Review, Route
from comitia.squad.squad import Squad
from comitia.squad.tree import team_of

# The reply, one nudge, two repairs and one longer retry.
_MOST_WITHOUT_TOOLS = 5


class _Calls(NamedTuple):
    least: float = 0
    most: float = 0

    def times(self, least: int, most: float) -> "_Calls":
        return _Calls(self.least * least, self.most * most if self.most else 0)

    def capped(self, cap: int | None) -> "_Calls":
        return self if cap is None else _Calls(min(self.least, cap), min(self.most, cap))


def call_range(squad: Squad) -> tuple[int, int | None]:
    """Return the least calls in a run that ends well, and the greatest, or None if the input decides.

    A declared `calls` budget caps both. Left out are work that a person sends back, compaction,
    the extra summaries of material too long for one call, and asking again for a reply that a tight budget
    had cut short. Only the budget bounds those.
    """
    cap = squad.budget.calls if squad.budget.on_exceeded == "stop" else None
    least, most = _calls(squad, squad.flow).capped(cap)
    return int(least), None if most == math.inf else int(most)


def _all(parts: Iterable[_Calls]) -> _Calls:
    return _Calls(*map(sum, zip(*parts, strict=True)))


def _one_of(parts: Iterable[_Calls]) -> _Calls:
    least, most = zip(*parts, strict=True)
    return _Calls(min(least), max(most))


def _step(agent: Agent, *, delegates: bool = False) -> _Calls:
    has_tools = delegates or agent.tools or agent.memory or agent.web_search
    turns = agent.max_turns if has_tools else min(agent.max_turns, _MOST_WITHOUT_TOOLS)
    rewrite = _Calls(1, _MOST_WITHOUT_TOOLS) if agent.memory and agent.recall.rewrite else _Calls()
    return _all([_Calls(1, turns).capped(agent.budget.calls if agent.budget else None), rewrite])


def _calls(squad: Squad, node: Node) -> _Calls:
    calls = _all([_own_calls(squad, node), _Calls(0, _MOST_WITHOUT_TOOLS if node.summarize else 0)])
    return calls.times(0, 1) if node.when else calls


def _own_calls(squad: Squad, node: Node) -> _Calls:
    def of(*nodes: Node | None) -> list[_Calls]:
        return [_calls(squad, each) for each in nodes if each]

    if team := team_of(squad, node):
        return _calls(squad, team.flow)
    match node:
        case Step() if node.name in squad.agents:
            return _step(squad.agents[node.name])
        case Review():
            return _all(of(node.producer, node.reviewer, node.skeptic)).times(1, node.max_rounds)
        case Each():
            return _calls(squad, node.node).times(0, math.inf)
        case Route():
            chooser = of(node.by) if isinstance(node.by, Node) else []
            return _all([*chooser, _one_of(of(*node.cases.values(), node.default))])
        case Debate():
            return _all([_all(of(*node.debaters)).times(node.rounds, node.rounds), *of(node.judge)])
        case Orchestrator():
            delegations = _one_of(of(*node.workers)).times(0, node.max_delegations)
            return _all([_step(squad.agents[node.lead], delegates=True), delegations])
        case Swarm():
            peers = [
                _step(squad.agents[n], delegates=bool(node.handoffs.get(n))) for _, n in node.agent_names()
            ]
            summaries = _Calls(0, _MOST_WITHOUT_TOOLS * node.max_handoffs if node.history == "summary" else 0)
            message = _all([peers[0], _one_of(peers).times(0, node.max_handoffs), summaries])
            return message.times(1, math.inf if node.interactive else 1)
        case Plan():
            task = _all([_one_of(of(*node.executors)), *of(node.verifier, node.skeptic)])
            tasks = task.times(1, node.max_tasks * node.max_attempts)
            return _all([*of(node.planner), tasks]).times(1, node.max_replans + 1)
        case Triage():
            # The adapter's one call is the least of any route, a learned one included.
            routes = [_step(squad.agents[node.adapter]), *of(*node.pipelines, node.ad_hoc)]
            router = _step(squad.agents[node.router]).times(1 if node.pipelines else 0, 1)
            learning = _Calls(0, _MOST_WITHOUT_TOOLS)
            return _all([router, _one_of(routes), learning])
    return _all(of(*(child for _, child in node.children())))
