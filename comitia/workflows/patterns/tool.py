"""A tool as a step, with no model call."""

from temporalio import workflow

from comitia.protocol.failures import Fault
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.node import Step
from comitia.squad.patterns import ToolStep
from comitia.workflows.agent.tool_call import Denial, repeat_prompt, tool_call, use_tool
from comitia.workflows.engine.references import resolve
from comitia.workflows.engine.roles import excerpt
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.engine.stops import StepFailedError
from comitia.workflows.people.gates import GateRequest, ask_person


@pattern("tool")
async def tool(step: StepContext, node: ToolStep | Step) -> Outcome:
    """Call the tool with its `arguments`, or with the input (at the root, the task) as its first."""
    run, brief = step.run, step.brief
    template = node.arguments if isinstance(node, ToolStep) else None
    if template is None:
        is_at_root = brief.input.is_null and brief.source is None and not brief.item
        arguments = brief.task if is_at_root else brief.input
    else:
        arguments = await resolve(step, "arguments", template, in_rehearsal={})
    call = tool_call(
        step, node.name, arguments, positional=template is None, shape=brief.role and brief.role.shape
    )
    call.guards = run.manifest.guards.at("tool_result", "output")
    result = await use_tool(step, call, "first")
    is_unknown = not isinstance(result, Denial) and result.status == "unknown" and not result.is_new
    if is_unknown and run.manifest.parent_run_id:
        if refusal := await _refusal_to_repeat(step, node.name, arguments):
            return refusal
        result = await use_tool(step, call.model_copy(update={"repeat": True}), "repeat")
    if isinstance(result, Denial):
        step.note(denied=result.reason[:300])
        return Outcome(output=brief.input, ok=False, stop_reason=result.status, decision=result.decision)
    if result.withheld:
        return Outcome.stopped("blocked", result.value)
    if result.status != "done":
        raise StepFailedError(
            Fault.OUTCOME_UNKNOWN if result.status == "unknown" else Fault.TOOL_FAILED, _said(result.value)
        )
    shape = f"tool:{node.name}"
    return Outcome(
        output=result.value.model_copy(update={"shape": shape if shape in run.manifest.shapes else None})
    )


def _said(error: Value) -> str:
    return error.data if isinstance(error.data, str) else excerpt(error)


async def _refusal_to_repeat(step: StepContext, name: str, arguments: Value) -> Outcome | None:
    """Ask about a tool that has no gate of its own, under the rule of each approval that led to it."""
    for number, (approvers, required) in enumerate(_rules_to_repeat(step), 1):
        suffix = "" if number == 1 else f"#{number}"
        question = GateRequest(
            path=f"{step.path}/repeat{suffix}",
            prompt=repeat_prompt(name),
            subject=arguments,
            approvers=approvers,
            required=required,
            is_reusable=False,
        )
        record = await ask_person(step, f"may repeat{suffix}", question)
        if record.gate.status != "approved":
            return Outcome.stopped("rejected", step.brief.input)
    return None


def _rules_to_repeat(step: StepContext) -> list[tuple[tuple[str, ...], int]]:
    rules = [rule for rule in dict.fromkeys(step.brief.approved_under) if rule != ((), 1)]
    # A history of 0.1.0 let anyone decide.
    return rules if rules and workflow.patched("repeats-follow-the-rule") else [((), 1)]
