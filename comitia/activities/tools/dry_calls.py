"""A tool call in a dry run. The tool never runs, and the record says what stood in for it."""

from typing import Any

from sqlalchemy import Connection

from comitia.formats.placeholders import placeholder
from comitia.protocol.calls import StandIn, ToolRequest, ToolResult
from comitia.protocol.values import Value
from comitia.squad.tools.tool import Tool
from comitia.store import content
from comitia.store.calls import tool_calls
from comitia.store.reuse import forks


def pretended(tool: Tool[..., Any], call: ToolRequest) -> ToolResult:
    """Make a placeholder in the shape of the tool's result."""
    schema = call.shape.json_schema if call.shape else tool.output_schema
    is_text = schema is None or schema.get("type") == "string"
    return ToolResult(
        value=Value(data=f"[Not run: {tool.name} would act here.]" if is_text else placeholder(schema))
    )


def answer_as_before(db: Connection, call: ToolRequest) -> ToolResult | None:
    """Answer the very call that the real run made. Its gate was passed then, so it is not asked."""
    if (recorded := forks.result_of_call(db, call)) is None:
        return None
    return _noted(db, call, *recorded, stand_in="recorded")


def answer(db: Connection, tool: Tool[..., Any], call: ToolRequest, arguments: Any) -> ToolResult:
    """Answer with what the tool once gave for these final arguments, or else with a placeholder."""
    shown = content.pack(db, call.run, arguments)
    if recorded := forks.result_of_same(db, call, arguments):
        return _noted(db, call, shown, recorded, stand_in="recorded")
    return _noted(db, call, shown, pretended(tool, call), stand_in="placeholder")


def _noted(
    db: Connection, call: ToolRequest, arguments: Value, result: ToolResult, *, stand_in: StandIn
) -> ToolResult:
    # As new, so that a step fails on an unknown outcome as it did, and asks nobody to repeat the call.
    result = result.model_copy(update={"stand_in": stand_in, "is_new": True})
    tool_calls.begin(db, call, arguments, 0, None)
    tool_calls.end(db, call.key, "finished", result)
    return result
