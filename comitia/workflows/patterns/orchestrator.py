"""A lead who delegates to workers. With teams as workers, it is a hierarchy."""

from functools import partial

from pydantic import Field

from comitia.protocol.calls import Part, ToolUse
from comitia.protocol.payload import Payload, digest
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.node import Node, Step
from comitia.squad.patterns import Orchestrator
from comitia.squad.squad import Squad
from comitia.squad.tools.tool import api_name
from comitia.workflows.agent.agent_loop import AgentLoop
from comitia.workflows.agent.conversation import Thread
from comitia.workflows.agent.guarded_turn import guarded_result
from comitia.workflows.agent.tool_turn import PatternTool, error_result
from comitia.workflows.engine.place import Listing
from comitia.workflows.engine.references import pick
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.engine.stops import StepFailedError

_GUIDANCE = (
    "You lead workers, whom you call as tools. A worker sees only the task that you write: not your own "
    "task, your material or other workers' results. So put in it every fact that it needs, and say what to "
    "return. Ask for independent work in one turn, and it runs at once. You may delegate {limit} times; "
    "asking a worker the same again only repeats its result. If a worker fails, find another way, and say "
    "what is missing. When you have enough, write the final answer yourself."
)
_TASK_SCHEMA = {
    "type": "object",
    "properties": {
        "task": {"type": "string", "description": "The whole task, with the facts that it needs."}
    },
    "required": ["task"],
}
_NO_TASK = 'Not delegated. Give the worker its task as text, in {"task": "..."}.'


class Delegations(Payload):
    """What a lead has asked for, by a hash of the worker and the task.

    Attributes:
        positions: Of the call that asked first, which alone runs the worker.
        unverified: Some result came from a review that ran out of rounds.
    """

    positions: dict[str, str] = Field(default_factory=dict)
    results: dict[str, Part] = Field(default_factory=dict)
    unverified: bool = False


@pattern("orchestrator")
async def orchestrator(step: StepContext, node: Orchestrator) -> Outcome:
    """Give the lead's synthesis."""
    squad = step.squad
    delegations = step.keep("delegations", Delegations)

    async def lead(child: StepContext, _: Node) -> Outcome:
        offers = [
            PatternTool(
                {
                    "name": api_name(worker.label),
                    "description": _about(squad, worker),
                    "input_schema": _TASK_SCHEMA,
                },
                partial(_delegate, step, child, node, worker),
                is_rehearsed=True,
            )
            for worker in node.workers
        ]
        guidance = _GUIDANCE.format(limit=node.max_delegations)
        return await AgentLoop(child, squad.agents[node.lead], offers=offers, guidance=guidance).finish()

    outcome = await step.child(Step(node.lead), work=lead, role=step.brief.role)
    return outcome.model_copy(update={"unverified": delegations.unverified})


def _about(squad: Squad, worker: Node) -> str:
    name = getattr(worker, "name", "")
    member = squad.agents.get(name) or squad.teams.get(name) or worker
    return f"Delegate a task to {worker.label}. {getattr(member, 'description', None) or ''}".strip()


async def _delegate(
    step: StepContext, lead: StepContext, node: Orchestrator, worker: Node, use: ToolUse, position: str
) -> Part:
    # Nothing is awaited before a call is counted, so the cap falls on the last calls of a turn.
    delegations = step.keep("delegations", Delegations)
    asked = use.arguments.ref or use.arguments.data.get("task")
    if not (isinstance(asked, str) and asked.strip()):
        return error_result(_NO_TASK)
    key = digest(worker.label, asked.strip())[:16]
    is_spent = step.mode.real_or(len(delegations.positions) >= node.max_delegations, in_rehearsal=False)
    if key not in delegations.positions and is_spent:
        return error_result(
            f"Not delegated: all {node.max_delegations} delegations are used. Answer with what you have."
        )
    if delegations.positions.setdefault(key, position) == position and key not in delegations.results:
        step.note(delegations=len(delegations.positions))
        # The reply that asked for these delegations is their list.
        listing = Listing(str(lead.keep("thread", Thread).head))
        result = await _result_of(step, worker, use, position, listing, delegations)
        delegations.results[key] = await guarded_result(step, step.squad.agents[node.lead], result)
        step.forget(step.path_of(worker, position))
        step.forget(f"reference/{position}")
        step.forget(f"pack/{position}")
    while key not in delegations.results:
        await step.wait(lambda: key in delegations.results)
    return delegations.results[key]


async def _result_of(
    step: StepContext, worker: Node, use: ToolUse, position: str, listing: Listing, delegations: Delegations
) -> Part:
    task = await pick(step, position, "type(input.task) == 'string' && input.task || ''", use.arguments)
    if task.data == "":
        return error_result(_NO_TASK)
    try:
        outcome = await step.child(
            worker, at=position, listing=listing, may_be_refused=True, **step.brief.alone_with(task)
        )
    except StepFailedError as error:
        # A rehearsal is there to show such faults.
        if step.mode.is_rehearsal:
            raise
        return error_result(
            f"{worker.label} failed with {error.kind}. Do not ask it the same again. {error.message}"
        )
    if step.was_skipped(step.path_of(worker, position)):
        return error_result(f"{worker.label} is not available for this task.")
    if outcome.is_withheld:
        # The work is withheld, or the lead could pass on what nobody approved.
        return error_result(f"{worker.label} needed a person's approval, and ended {outcome.refusal}.")
    if outcome.ok and outcome.stop_reason == "done" and not outcome.unverified:
        return Part(value=outcome.output)
    delegations.unverified |= outcome.unverified
    told = {"ok": outcome.ok, "stop_reason": outcome.stop_reason, "unverified": outcome.unverified}
    parts = {name: Value(data=fact) for name, fact in told.items()}
    return Part(value=Value(parts={**parts, "output": outcome.output}), is_error=not outcome.ok)
