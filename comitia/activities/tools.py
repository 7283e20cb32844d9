"""The tool call: validate, ask the gate, note that it started, run it, and record what it gave."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python
from sqlalchemy import Connection
from temporalio.exceptions import ApplicationError

from comitia.activities.binding import implements
from comitia.activities.services import Services, log
from comitia.activities.shapes import placeholder
from comitia.activities.tool_arguments import bound_arguments, subject_of
from comitia.errors import InputError, did_you_mean
from comitia.protocol.calls import CALL_TOOL, ToolCall, ToolResult, outcome_unknown
from comitia.protocol.failures import Fault, fault
from comitia.protocol.payload import repaired
from comitia.protocol.public import StoredFile
from comitia.protocol.values import INLINE_BYTES, INLINE_TOOL_BYTES, Value
from comitia.squad.tools import Tool, ToolContext, ToolError, tool_threads
from comitia.squad.typed.adapter import explain
from comitia.store import content, reading, recording, runs, tool_calls
from comitia.store.artifacts import Artifacts
from comitia.store.tool_calls import ToolCallRecord

# A cancelled run lets a tool finish for this long, so that a resume knows what it did.
_GRACE_SECONDS = 5
_abandoned: set["asyncio.Task[Any]"] = set()


class _UploadedFiles(Mapping[str, bytes]):
    def __init__(self, artifacts: Artifacts, files: list[StoredFile]) -> None:
        self._artifacts = artifacts
        self._files = {file.name: file for file in files}

    def __getitem__(self, name: str) -> bytes:
        return self._artifacts.get(self._files[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def _error(message: str) -> ToolResult:
    return ToolResult(status="error", value=Value(data=repaired(message)[:INLINE_TOOL_BYTES]))


def served_tool(services: Services, name: str) -> Tool[..., Any]:
    """Return a tool that this worker has."""
    if name not in services.code.tools:
        hint = did_you_mean(name, services.code.tools)
        raise fault(Fault.TOOL_FAILED, f"This worker does not serve the tool '{name}'. {hint}")
    return services.code.tools[name]


@implements(CALL_TOOL, writes_records=True)
async def call_tool(services: Services, call: ToolCall) -> ToolResult:
    """Return the tool's result, recorded or new, or say that it needs approval."""
    tool = served_tool(services, call.tool)
    tool_threads.set(services.tool_threads)

    def look(db: Connection) -> tuple[ToolCallRecord | None, Any, ToolContext]:
        recording.write_records(db, call.run, call.records)
        context = ToolContext(idempotency_key=call.key, run_id=call.run.run_id, deps=services.deps_for(tool))
        if tool.uses_context and (run := runs.get(db, call.run.run_id)):
            files = _UploadedFiles(services.store.artifacts, reading.files(db, run.run_id, "input"))
            context = replace(context, context=run.context, files=files)
        return tool_calls.find(db, call.key), content.unpack(db, call.run.lineage, call.arguments), context

    earlier, arguments, context = await services.write_patiently(look)
    if settled := _settled(tool, call, earlier):
        return settled
    try:
        bound = await bound_arguments(services, tool, call, arguments)
    except ValueError as error:
        if call.pretend == "always":
            return _pretended(tool, call)
        return _error(f"The arguments of '{tool.name}' are invalid: {explain(error)}")
    final, values = repaired(bound.shown), bound.values
    try:
        is_gated = not call.approved and await tool.needs_approval(values, context)
    except Exception as error:
        if call.pretend == "always":
            return _pretended(tool, call)
        log.exception("The approval condition of %s failed", tool.name)
        return _error(f"'{tool.name}' was not run, because its approval condition failed: {error!r}")
    if is_gated:
        timeout = tool.approval_timeout.total_seconds() if tool.approval_timeout else None
        rules = {"approvers": list(tool.approvers), "required": tool.required, "timeout": timeout}
        return ToolResult.model_validate(
            {"status": "needs_approval", "value": await subject_of(services, tool, call.run, bound), **rules}
        )
    if call.pretend == "always" or (call.pretend == "gated" and tool.approval):
        return _pretended(tool, call)
    number = 1 + (earlier.attempts if earlier and earlier.run_id == call.run.run_id else 0)

    def begin(db: Connection) -> bool:
        return tool_calls.begin(db, call, content.pack(db, call.run, final), number, earlier)

    if not await services.write_patiently(begin):
        raise ApplicationError("An attempt that was taken for dead has begun this call.")
    return await _supervised(tool, asyncio.create_task(_run(services, tool, call, values, context, number)))


def _settled(tool: Tool[..., Any], call: ToolCall, earlier: ToolCallRecord | None) -> ToolResult | None:
    """Return the answer for a call that must not run again."""
    if earlier is None:
        return None
    is_ours = earlier.run_id == call.run.run_id
    if earlier.state == "finished" or (
        earlier.state == "failed" and is_ours and earlier.attempts >= tool.attempts
    ):
        return earlier.result
    if earlier.state == "started" and not tool.idempotent and (is_ours or not call.repeat):
        return ToolResult(status="unknown", value=Value(data=outcome_unknown(tool.name)))
    if earlier.state == "started" and is_ours and earlier.attempts >= tool.attempts:
        raise fault(
            Fault.OUTCOME_UNKNOWN, f"none of {earlier.attempts} attempts finished within {tool.timeout}."
        )
    return None


def _pretended(tool: Tool[..., Any], call: ToolCall) -> ToolResult:
    schema = call.shape.json_schema if call.shape else tool.output_schema
    is_text = schema is None or schema.get("type") == "string"
    return ToolResult(
        value=Value(data=f"[Not run: {tool.name} would act here.]" if is_text else placeholder(schema))
    )


async def _supervised(tool: Tool[..., Any], task: "asyncio.Task[ToolResult]") -> ToolResult:
    try:
        await asyncio.wait([task], timeout=tool.timeout.total_seconds())
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=_GRACE_SECONDS)
        if not task.done():
            _abandon(tool, task)
            raise
    if task.done():
        return task.result()
    _abandon(tool, task)
    if tool.idempotent:
        raise ApplicationError(f"It took longer than {tool.timeout}. Raise its timeout.")
    return ToolResult(status="unknown", value=Value(data=outcome_unknown(tool.name)))


def _abandon(tool: Tool[..., Any], task: "asyncio.Task[ToolResult]") -> None:
    # A thread cannot be stopped, so it is left to record its result for a resume.
    if tool.is_async:
        task.cancel()
    _abandoned.add(task)
    task.add_done_callback(_abandoned.discard)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())


async def _run(
    services: Services,
    tool: Tool[..., Any],
    call: ToolCall,
    values: dict[str, Any],
    context: ToolContext,
    number: int,
) -> ToolResult:
    try:
        returned = await tool.run(values, context)
    except (Exception, SystemExit) as error:
        log.warning(
            "The tool %s failed at %s", tool.name, call.path, exc_info=not isinstance(error, ToolError)
        )
        result = _error(str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}")
        is_last = number >= tool.attempts or isinstance(error, ToolError)
        # An agent's later turns follow from the error, so a resume must see the same one.
        await services.write_patiently(
            tool_calls.end, call.key, "finished" if is_last and call.for_agent else "failed", result
        )
        if not is_last:
            raise ApplicationError(result.value.data) from None
        return result
    files = [await asyncio.to_thread(services.store.artifacts.put, *saved) for saved in context.saved.items()]

    def record(db: Connection) -> ToolResult:
        try:
            data = repaired(to_jsonable_python(returned, inf_nan_mode="null"))
            if call.edited and call.for_agent:
                # Otherwise the agent would report the amount that it asked for, not the one that was paid.
                final = content.unpack(db, call.run.lineage, call.arguments)
                data = {"note": "A person changed the arguments.", "arguments": final, "result": data}
            limit = INLINE_TOOL_BYTES if call.for_agent else INLINE_BYTES
            result = ToolResult(value=content.pack(db, call.run, data, limit), files=files)
        except (PydanticSerializationError, ValueError, InputError) as error:
            # It has acted, so it is finished all the same and is never run again.
            result = _error(
                f"'{tool.name}' ran, but its result cannot be kept: {error} Return JSON or a pydantic model."
            )
        tool_calls.end(db, call.key, "finished", result)
        return result

    log.info("The tool %s finished at %s", tool.name, call.path)
    # It has acted, so not even a timeout or a cancellation may lose the result.
    return await asyncio.shield(services.write_patiently(record))
