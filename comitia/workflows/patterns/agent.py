"""A single agent, and a team standing in one's place."""

from comitia.protocol.records import Outcome
from comitia.squad.node import Step
from comitia.workflows.agent.agent_loop import AgentLoop
from comitia.workflows.engine.step import StepContext, pattern


@pattern("agent")
async def agent(step: StepContext, node: Step) -> Outcome:
    """Run the agent until it answers."""
    return await AgentLoop(step, step.squad.agents[node.name]).finish()


@pattern("team")
async def team(step: StepContext, node: Step) -> Outcome:
    """Run the team's flow."""
    flow = step.squad.teams[node.name].flow
    return await step.child(flow, role=step.brief.role, revisable=step.brief.revisable)
