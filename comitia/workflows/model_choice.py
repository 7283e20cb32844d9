"""Which model a step uses."""

from comitia.squad.agent import Agent
from comitia.workflows.step import Step


async def choose_model(step: Step, agent: Agent) -> str:
    """Return the model for one step of an agent."""
    manifest = step.run.manifest
    return manifest.model or agent.model or manifest.tiers["standard" if agent.tier == "auto" else agent.tier]


def fallback_model(step: Step, agent: Agent) -> str | None:
    """Return the model to turn to when the first stays unavailable."""
    manifest = step.run.manifest
    if manifest.model or agent.fallback is None:
        return None
    return next((model for tier, model in manifest.tiers.items() if tier == agent.fallback), agent.fallback)
