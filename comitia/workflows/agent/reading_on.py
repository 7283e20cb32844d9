"""The tool with which an agent reads the rest of a result that was cut."""

from functools import partial

from comitia.protocol.calls import READ_RESULT, READ_RESULT_TOOL, Part, ReadRequest, ToolResult, ToolUse
from comitia.squad.agent import Agent
from comitia.workflows.agent.tool_turn import PatternTool
from comitia.workflows.engine.step import StepContext

# Calls' ids are made from this, so a change of wording makes every resume pay again.
_DEFINITION = {
    "name": READ_RESULT_TOOL,
    "description": "Read more of a tool's result that was cut short. Use it only when a result says so.",
    "input_schema": {
        "type": "object",
        "properties": {
            "id": {"type": "string"},
            "start": {"type": "integer", "description": "The character to start at."},
            "find": {"type": "string", "description": "Skip ahead to this exact text."},
        },
        "required": ["id"],
    },
}


def reading_offers(step: StepContext, agent: Agent) -> list[PatternTool]:
    """Offer the tool from the start if any result may be cut, since a conversation's tools never change."""
    manifest = step.manifest
    names = manifest.agent_tools.get(agent.name, {}).values()
    may_be_cut = any(manifest.tools[name].max_result_tokens for name in names)
    return [PatternTool(_DEFINITION, partial(_answer, step))] if may_be_cut else []


async def _answer(step: StepContext, use: ToolUse, position: str) -> Part:
    request = ReadRequest(arguments=use.arguments)
    page = await step.once(f"tools/read/{position}", ToolResult, lambda: step.call(READ_RESULT, request))
    return Part(value=page.value, is_error=page.status != "done")
