"""An agent's memory, inside a run."""

from comitia.protocol.calls import Part
from comitia.squad.agent import Agent
from comitia.workflows.agent_tools import Offer
from comitia.workflows.step import Step


async def recalled_parts(step: Step, agent: Agent) -> list[Part]:
    """Return what the agent is given from memory before its first turn."""
    return []


def memory_offers(step: Step, agent: Agent) -> list[Offer]:
    """Return the agent's memory tools."""
    return []
