"""Which model a step uses."""

from comitia.protocol.conversations import CHOOSE_TIER, TierChoice, TierQuery
from comitia.protocol.values import Value
from comitia.squad.agent import Agent
from comitia.workflows.engine.step import StepContext


async def choose_model(step: StepContext, agent: Agent) -> str:
    """Return the model for one step of an agent."""
    run, brief, manifest = step.run, step.brief, step.manifest
    if fixed := manifest.model or agent.model:
        return fixed
    if agent.tier != "auto":
        return manifest.tiers[agent.tier]
    query = TierQuery(
        squad=run.squad_name,
        agent=agent.name,
        prompt=manifest.prompts[agent.name],
        task=brief.task,
        input=brief.input,
        tools=list(agent.tools),
        role=brief.role.name if brief.role else None,
        rejections=brief.rejections,
        context=Value(data=manifest.context),
    )
    choice = await step.once("tier", TierChoice, lambda: run.call(CHOOSE_TIER, query))
    step.note(tier=choice.tier, tier_reason=choice.reason)
    return manifest.tiers[choice.tier]


def fallback_model(step: StepContext, agent: Agent) -> str | None:
    """Return the model to turn to when the first stays unavailable."""
    manifest = step.manifest
    if manifest.model or agent.fallback is None:
        return None
    return next((model for tier, model in manifest.tiers.items() if tier == agent.fallback), agent.fallback)
