"""Small squads that the production tests share."""

from comitia import Agent, Approval, Parallel, Pipeline, Squad, ToolContext, tool
from comitia.testing import call


@tool
def look_up(topic: str, context: ToolContext) -> str:
    """Look a topic up, and save notes."""
    context.save("notes.txt", f"Notes on {topic}".encode())
    return f"Facts about {topic}. " * 200


SOLO = Squad(name="solo", flow=Agent("writer", "Write."))
GATED = Squad(name="gated", flow=Pipeline(Agent("drafter", "Draft."), Approval("Publish?")))
FULL = Squad(
    name="full",
    flow=Pipeline(
        Parallel(Agent("scout", "Scout quietly.", tools=[look_up]), Agent("critic", "Criticise.")),
        Approval("Go on?"),
        Agent("closer", "Close."),
    ),
)


def script_full(model, topic="otters"):
    model.script("scout", call("look_up", topic=topic), "Scouted ü.")
    model.script("critic", "Criticised.")
    model.script("closer", "Closed.")


async def approved(run):
    async for gate in run.approvals():
        await run.approve(gate.id, by="ana")
    return await run.result()
