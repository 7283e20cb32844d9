"""One call by an agent of Comitia's own, such as a summariser: budgeted, ledgered and shown as a step."""

from collections.abc import Sequence

from comitia.protocol.calls import Part, Prompt
from comitia.protocol.manifest import Shape
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.agent import Agent, AgentOptions
from comitia.squad.models import Tier
from comitia.squad.node import Node, Step
from comitia.workflows.agent.model_call import UsageMeter
from comitia.workflows.agent.model_loop import ModelLoop
from comitia.workflows.engine.step import StepContext


async def helper_call(
    step: StepContext,
    name: str,
    instructions: str,
    parts: Sequence[Part],
    *,
    tier: Tier = "fast",
    shape: Shape | None = None,
    at: str | int | None = None,
    max_tokens: int | None = None,
    payer: tuple[Agent, UsageMeter] | None = None,
    guards: Sequence[str] = (),
    is_optional: bool = False,
) -> Outcome:
    """Ask a model, which sees only `parts`, in a child step at `AT/NAME`. Its output is never the run's.

    The same path gives the same outcome until the step forgets it, so tell calls apart with `at`.

    Args:
        name: What usage and steps call the agent.
        shape: What the reply must match. The output is then JSON.
        payer: The agent whose own budget covers the call, and what its step has spent.
        guards: Those of the agent on whose behalf it is made; by default the payer's.
        is_optional: At a limit across runs, give a stopped outcome and let the run go on.

    Raises:
        StepFailedError: The model gave no usable reply.
    """
    # What an agent may send only to one region must not go elsewhere to be summarised.
    inherited: AgentOptions = {"budget": payer[0].budget, "request": payer[0].request} if payer else {}
    own: AgentOptions = {
        "tier": tier,
        "max_tokens": max_tokens,
        "guards": payer[0].guards if payer else guards,
        **inherited,
    }
    agent = Agent(name, instructions, **own)
    prompt = Value(data=Prompt(instructions=instructions, shape=shape).compact())

    async def work(child: StepContext, _: Node) -> Outcome:
        meter = payer[1] if payer else None
        loop = ModelLoop(child, agent, prompt=prompt, opening=parts, meter=meter, is_optional=is_optional)
        return await loop.finish()

    return await step.child(Step(name), at=at, work=work, is_intermediate=True, batch=False)
