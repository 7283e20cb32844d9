"""The tool call: find what it gave before, or else validate it, ask its gate and execute it."""

import re
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from comitia.activities.guards.chains import served_guards
from comitia.activities.registration import implements
from comitia.activities.services import Services, log
from comitia.activities.tools import dry_calls
from comitia.activities.tools.arguments import bound_arguments, subject_of
from comitia.activities.tools.execution import Execution, error_result
from comitia.activities.tools.guarded_results import ResultGuards
from comitia.activities.tools.run_files import RunFiles
from comitia.errors import did_you_mean
from comitia.protocol import keys
from comitia.protocol.calls import CALL_TOOL, EarlierExecution, ToolRequest, ToolResult, outcome_unknown
from comitia.protocol.failures import Fault, fault
from comitia.protocol.payload import repaired
from comitia.protocol.values import Value
from comitia.squad.tools.tool import Tool, ToolContext, tool_threads
from comitia.squad.typed.adapter import explain
from comitia.store import content
from comitia.store.calls import tool_calls
from comitia.store.calls.tool_calls import ToolCallRecord
from comitia.store.records import recording, runs
from comitia.store.reuse import acts, journal

_RAISED = re.compile(r"\w+: ")


def served_tool(services: Services, name: str) -> Tool[..., Any]:
    """Return a tool that this worker has."""
    if name not in services.code.tools:
        hint = did_you_mean(name, services.code.tools)
        raise fault(Fault.TOOL_FAILED, f"This worker does not serve the tool '{name}'. {hint}")
    return services.code.tools[name]


@implements(CALL_TOOL, writes_records=True, open_attempt=acts.open_attempt)
async def call_tool(services: Services, call: ToolRequest) -> ToolResult:
    """Return the tool's result, recorded or new, or say that it needs approval."""
    result = await _result(services, call)
    if result.files:
        # Written now, and not with the workflow's next rows, so that the very next step finds them.
        shown = (result.shown or result.value).files
        await services.write_patiently(recording.write_tool_files, call.run, result.files, shown)
    return result.model_copy(update={"files": []})


async def _result(services: Services, call: ToolRequest) -> ToolResult:
    tool = served_tool(services, call.tool)
    served_guards(services, call.guards)
    tool_threads.set(services.tool_threads)

    def look(db: Connection) -> tuple[ToolCallRecord | None, Any, ToolContext]:
        recording.write_records(db, call.run, call.records)
        arguments = content.unpack(db, call.run.lineage, call.arguments)
        key = _idempotency_key(db, call, arguments)
        context = ToolContext(idempotency_key=key, run_id=call.run.run_id, deps=services.deps_for(tool))
        if tool.uses_context and (run := runs.get(db, call.run.run_id)):
            files = RunFiles(db, services.store.artifacts, run.run_id)
            context = replace(context, context=run.context, files=files)
        return tool_calls.find(db, key), arguments, context

    earlier, arguments, context = await services.write_patiently(look)
    if being_recorded := services.tool_recordings.get(context.idempotency_key):
        # An earlier attempt has the result, and is waiting for the store.
        await being_recorded.wait()
        earlier = await services.store.read(tool_calls.find, context.idempotency_key)
    act = call.model_copy(update={"key": context.idempotency_key})
    guards = ResultGuards(services, tool, act)
    if settled := _settled(tool, call, earlier):
        settled = await guards.again(earlier, settled) if earlier else settled
        if earlier and tool.approval and call.for_agent and not (call.approved or settled.stand_in):
            gate = (earlier.run_id, call.gate_path(earlier.path))
            return settled.model_copy(
                update={"decisions": await services.store.read(journal.approvals_at, *gate)}
            )
        return settled
    is_dry = call.run.forked_from is not None
    if is_dry and (recorded := await dry_calls.answer_as_before(guards)):
        return recorded
    ran_before = _ran_before(tool, earlier)
    try:
        bound = await bound_arguments(services, tool, call, arguments)
    except ValueError as error:
        # A placeholder need not fit. A model's own arguments do, and it is told so as in a real run.
        if call.pretend == "always" and not (is_dry and call.for_agent):
            return await _instead(guards, arguments)
        why, _ = await guards.error(explain(error))
        return error_result(f"The arguments of '{tool.name}' are invalid: {why}")
    final, values = repaired(bound.shown), bound.values
    try:
        is_gated = not call.approved and await tool.needs_approval(values, context)
    except Exception as error:
        if call.pretend == "always":
            return await _instead(guards, final)
        why, _ = await guards.error(repr(error))
        log.error("The approval condition of %s failed: %s", tool.name, why, exc_info=not call.guards)
        return error_result(f"'{tool.name}' was not run, because its approval condition failed: {why}")
    if is_gated:
        timeout = tool.approval_timeout.total_seconds() if tool.approval_timeout else None
        rules = {
            "approvers": list(tool.approvers),
            "required": tool.required,
            "timeout": timeout,
            "ran_before": ran_before,
        }
        return ToolResult.model_validate(
            {"status": "needs_approval", "value": await subject_of(services, tool, call.run, bound), **rules}
        )
    if is_dry or call.pretend == "always" or (call.pretend == "gated" and tool.approval):
        return await _instead(guards, final)
    if ran_before == "unknown" and not call.repeat:
        return ToolResult(status="unknown", value=Value(data=outcome_unknown(tool.name)))
    return await Execution(services, tool, act, final, values, context, earlier).result()


async def _instead(guards: ResultGuards, arguments: Any) -> ToolResult:
    """Answer a call whose tool may not run."""
    if guards.call.run.forked_from:
        return await dry_calls.answer(guards, arguments)
    return dry_calls.pretended(guards.tool, guards.call)


def _idempotency_key(db: Connection, call: ToolRequest, arguments: Any) -> str:
    if call.run.forked_from:
        return call.key
    if call.approved or not call.site:
        # The attempt that asked for the approval has claimed the act, under the arguments as first given.
        return acts.held_by(db, call.key) or call.key
    return acts.claim(db, call, keys.act_signature(call.site, call.tool, arguments))


def _settled(tool: Tool[..., Any], call: ToolRequest, earlier: ToolCallRecord | None) -> ToolResult | None:
    """Return the answer for a call that must not run again."""
    if earlier is None:
        return None
    is_ours = earlier.run_id == call.run.run_id
    is_given_up = earlier.result and (earlier.result.did_nothing or earlier.attempts >= tool.attempts)
    if earlier.state == "finished" or (earlier.state == "failed" and is_ours and is_given_up):
        return earlier.result
    if earlier.state == "started" and not tool.idempotent and (is_ours or call.for_agent):
        told = earlier.result.value if earlier.result else Value(data=outcome_unknown(tool.name))
        return ToolResult(status="unknown", value=told, is_new=is_ours)
    if earlier.state == "started" and is_ours and earlier.attempts >= tool.attempts:
        raise fault(
            Fault.OUTCOME_UNKNOWN, f"none of {earlier.attempts} attempts finished within {tool.timeout}."
        )
    return None


def _ran_before(tool: Tool[..., Any], earlier: ToolCallRecord | None) -> EarlierExecution | None:
    """Say what came of an earlier execution. An idempotent tool's attempts all count as one."""
    if earlier is None or tool.idempotent:
        return None
    if earlier.state == "started" or earlier.result is None:
        return "unknown"
    # Version 0.1.0 recorded any exception as a failure, and put its type before all but a ToolError's text.
    is_declined = earlier.result.did_nothing or not _RAISED.match(str(earlier.result.value.data))
    return "declined" if is_declined else "unknown"
