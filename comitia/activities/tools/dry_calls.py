"""A tool call in a dry run. The tool never runs, and the record says what stood in for it."""

from typing import Any

from sqlalchemy import Connection

from comitia.activities.tools.guarded_results import ResultGuards
from comitia.formats.placeholders import placeholder
from comitia.protocol.calls import StandIn, ToolRequest, ToolResult
from comitia.protocol.values import Value
from comitia.squad.tools.tool import Tool
from comitia.store.calls import tool_calls
from comitia.store.calls.tool_calls import ToolCallRecord
from comitia.store.reuse import forks


def pretended(tool: Tool[..., Any], call: ToolRequest) -> ToolResult:
    """Make a placeholder in the shape of the tool's result."""
    schema = call.shape.json_schema if call.shape else tool.output_schema
    is_text = schema is None or schema.get("type") == "string"
    return ToolResult(
        value=Value(data=f"[Not run: {tool.name} would act here.]" if is_text else placeholder(schema))
    )


async def answer_as_before(guards: ResultGuards) -> ToolResult | None:
    """Answer the very call that the real run made. Its gate was passed then, so it is not asked."""
    return await _from_record(guards, await guards.services.store.read(forks.very_call, guards.call))


async def answer(guards: ResultGuards, arguments: Any) -> ToolResult:
    """Answer with what the tool once gave for these final arguments, or else with a placeholder."""
    services, call = guards.services, guards.call
    same = await services.store.read(forks.same_call, call, arguments)
    if same and same.result:
        # Its approvers commented on that call, and not on this one.
        same.result.decisions = []
    if recorded := await _from_record(guards, same):
        return recorded
    shown = await services.pack(call.run, arguments)
    return await services.write_patiently(_noted, call, shown, pretended(guards.tool, call), "placeholder")


async def _from_record(guards: ResultGuards, earlier: ToolCallRecord | None) -> ToolResult | None:
    if earlier is None or earlier.result is None:
        return None
    result = await guards.again(earlier, earlier.result)
    result.decisions = earlier.result.decisions
    return await guards.services.write_patiently(_noted, guards.call, earlier.arguments, result, "recorded")


def _noted(
    db: Connection, call: ToolRequest, arguments: Value, result: ToolResult, stand_in: StandIn
) -> ToolResult:
    # As new, so that a step fails on an unknown outcome as it did, and asks nobody to repeat the call.
    result = result.model_copy(update={"stand_in": stand_in, "is_new": True})
    tool_calls.begin(db, call, arguments, 0, None)
    tool_calls.end(db, call.key, "finished", result)
    return result
