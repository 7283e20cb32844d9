"""One call of a tool, through its gate if it has one."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from comitia.protocol.calls import CALL_TOOL, ToolRequest, ToolResult, outcome_unknown
from comitia.protocol.failures import Fault
from comitia.protocol.keys import step_key
from comitia.protocol.public import DecisionRecord
from comitia.protocol.records import LostTool
from comitia.protocol.values import Value
from comitia.workflows.engine.runtime import ActivityPolicy
from comitia.workflows.engine.step import StepContext
from comitia.workflows.engine.stops import StepFailedError
from comitia.workflows.people.addressing import people_of, require_enough
from comitia.workflows.people.gates import GateRequest, ask_person

# A tool that cannot be retried must not be given up on over a short outage.
_PATIENT_HEARTBEAT_SECONDS = 60
# The activity enforces the tool's own timeout; this covers a worker that died.
_TIMEOUT_MARGIN_SECONDS = 10
# The activity counts real attempts in the store, so a spare one only fetches a result or says "unknown".
_SPARE_ATTEMPTS = 4


@dataclass(frozen=True)
class Denial:
    """A gate that did not open."""

    status: Literal["rejected", "expired"]
    reason: str
    decision: DecisionRecord | None = None


def tool_call(
    step: StepContext, tool: str, arguments: Value, occurrence: int = 1, **options: object
) -> ToolRequest:
    """Describe a call. Its key comes from the step, the tool and the arguments, so a resume finds it."""
    run, place = step.run, step.place
    keys = {
        "key": step.key(tool, arguments.fingerprint, occurrence),
        "place": place.identity,
        "site": step_key(run.ref.lineage, place.site, run.journal.salt_from_above(place.identity)),
        "layout": place.layout,
        "occurrence": occurrence,
    }
    return ToolRequest.model_validate(
        {**keys, "path": step.path, "tool": tool, "arguments": arguments, **options}
    )


def repeat_prompt(tool: str) -> str:
    """Ask whether to run a tool again. Only a person can know whether its first execution acted."""
    return f"'{tool}' was started earlier and never reported, so it may have acted. Run it again?"


async def use_tool(step: StepContext, call: ToolRequest, name: str) -> ToolResult | Denial:
    """Run a tool. `name` is where the step keeps the call's progress."""
    result = await step.once(f"{name}/asked", ToolResult, lambda: _attempt(step, call))
    if result.status != "needs_approval":
        return result
    may_have_acted = result.ran_before == "unknown"
    approvers = await people_of(step, f"{call.tool} approvers", result.approvers)
    require_enough(approvers, result.required)
    question = GateRequest(
        path=call.gate_path(step.path),
        kind="tool",
        prompt=repeat_prompt(call.tool)
        if may_have_acted
        else f"Run the tool '{call.tool}' with these arguments?",
        subject=result.value,
        tool=call.tool,
        timeout=timedelta(seconds=result.timeout) if result.timeout else None,
        approvers=approvers,
        required=result.required,
        editable=result.required == 1,
        is_reusable=result.ran_before is None,
        keeps_refusals=call.for_agent,
        act=step.run.ref.shared_key(call.key),
    )
    record = await ask_person(step, f"{name}/gate", question)
    if record.gate.status == "expired":
        return Denial("expired", "Nobody approved this call in time, so it was not run.")
    # A comparison skips the gate, and from then on every tool only pretends.
    if record.gate.status not in ("approved", "skipped"):
        decision = record.gate.decisions[-1]
        return Denial(
            "rejected",
            f"{decision.by} rejected this call, so it was not run. {decision.comment or ''}".strip(),
            decision,
        )
    final = {"arguments": record.edit or result.value, "edited": record.edit is not None}
    given = {"given": call.arguments, "given_positional": call.positional}
    approved = call.model_copy(update={**final, **given, "positional": False, "approved": True})
    approved.repeat = may_have_acted
    result = await step.once(f"{name}/approved", ToolResult, lambda: _attempt(step, approved))
    return result.model_copy(update={"decisions": record.gate.decisions})


async def _attempt(step: StepContext, call: ToolRequest) -> ToolResult:
    run = step.run
    spec = run.manifest.tools[call.tool]
    pretend = step.mode.pretence(is_past_skipped_gate=run.checkpoint.skipped_approval)
    call = call.model_copy(update={"pretend": pretend, "max_result_tokens": spec.max_result_tokens})
    policy = ActivityPolicy(
        # A plain function may wait as long again for a thread.
        timeout=2 * spec.timeout + _TIMEOUT_MARGIN_SECONDS,
        heartbeat=run.manifest.heartbeat_timeout if spec.idempotent else _PATIENT_HEARTBEAT_SECONDS,
        attempts=spec.attempts + _SPARE_ATTEMPTS,
        fault=Fault.OUTCOME_UNKNOWN,
    )
    try:
        result = await run.call(CALL_TOOL, call, policy, summary=f"{call.path}: {call.tool}")
    except StepFailedError as error:
        if error.kind != Fault.OUTCOME_UNKNOWN:
            raise
        told = f"'{call.tool}' never reported: {error}" if spec.idempotent else outcome_unknown(call.tool)
        result = ToolResult(status="error" if spec.idempotent else "unknown", value=Value(data=told))
        if call.for_agent:
            run.outbox.others.lost_tools.append(LostTool(key=call.key, told=told))
    if result.withheld == "failed":
        raise StepFailedError(Fault.GUARD_FAILED, f"'{call.tool}' ran. {result.value.data}")
    # Only a worker of version 0.1.0 leaves its files for the workflow to write.
    run.outbox.others.files += result.files
    return result
