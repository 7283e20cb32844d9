"""A single agent, and a team standing in one's place."""

from comitia.protocol.records import Outcome
from comitia.squad.node import Step as Named
from comitia.workflows.agent_loop import AgentLoop
from comitia.workflows.step import Step, pattern


@pattern("agent")
async def agent(step: Step, node: Named) -> Outcome:
    """Run the agent until it answers."""
    return await AgentLoop(step, step.run.squad.agents[node.name]).finish()


@pattern("team")
async def team(step: Step, node: Named) -> Outcome:
    """Run the team's flow."""
    flow = step.run.squad.teams[node.name].flow
    return await step.child(flow, role=step.brief.role, revisable=step.brief.revisable)
