"""How many model calls a run of a squad can make."""

import math

from comitia.squad.agent import Agent
from comitia.squad.call_range import PLAIN_STEP, CallRange
from comitia.squad.node import Node
from comitia.squad.squad import Squad


def call_range(squad: Squad) -> tuple[int, int | None]:
    """Return the least calls in a run that ends well, and the greatest, or None if the input decides.

    A declared `calls` budget caps both. Left out are work that a person sends back, compaction,
    the extra summaries of material too long for one call, and asking again for a reply that a tight budget
    had cut short. Only the budget bounds those.
    """
    cap = squad.budget.calls if squad.budget.on_exceeded == "stop" else None
    calls = _calls(squad, squad.flow).capped(cap)
    return int(calls.least), None if calls.most == math.inf else int(calls.most)


def _agent_calls(agent: Agent, *, delegates: bool) -> CallRange:
    has_tools = delegates or agent.tools or agent.memory or agent.web_search or agent.can_ask
    turns = (CallRange(1, math.inf) if has_tools else PLAIN_STEP).capped(agent.max_turns)
    rewrite = PLAIN_STEP if agent.memory and agent.recall.rewrite else CallRange()
    return turns.capped(agent.budget.calls if agent.budget else None) + rewrite


def _calls(squad: Squad, node: Node) -> CallRange:
    offers = node.offers()

    def of(member: Node | str | None) -> CallRange:
        if isinstance(member, Node):
            return _calls(squad, member)
        if member in squad.agents:
            return _agent_calls(squad.agents[member], delegates=bool(offers.get(member)))
        return _calls(squad, squad.teams[member].flow) if member in squad.teams else CallRange()

    calls = node.call_range(of) + PLAIN_STEP.times(0, 1 if node.summarize else 0)
    return calls.times(0, 1) if node.when else calls
