"""The tool with which an agent ends a conversation, and hands its output to what comes next."""

from typing import Any

from comitia.protocol.calls import Part, ToolUse
from comitia.protocol.data import VALIDATE_VALUE, CheckedValue, ValidateRequest
from comitia.protocol.failures import Fault
from comitia.protocol.manifest import Shape
from comitia.protocol.payload import Payload
from comitia.protocol.values import Value
from comitia.squad.patterns.delegation import END_TOOL
from comitia.workflows.agent.conversation import Thread
from comitia.workflows.agent.tool_turn import PatternTool, error_result
from comitia.workflows.engine.brief import Role
from comitia.workflows.engine.references import pick
from comitia.workflows.engine.step import StepContext
from comitia.workflows.engine.stops import StepFailedError

ENDING_GUIDANCE = (
    "You are in a conversation with a user, whose first message is the task. A reply without a tool call "
    f"goes to the user. Ask for whatever {END_TOOL} needs, and never make any of it up. Once you have it, "
    f"say a few last words to the user and call {END_TOOL} in the same reply."
)
LAST_CHANCE = (
    f"The user has ended the conversation, and will answer nothing more. Call {END_TOOL} now. If you could "
    "do so only by making something up, do not call it, and say what is missing."
)
_DESCRIPTION = "End the conversation, and hand its outcome to those who take the work on."
_TEXT = Shape(json_schema={"type": "string"})


class ConversationEnding(Payload):
    """The output that an agent has ended its conversation with, if it has."""

    output: Value | None = None


def ending_offer(step: StepContext, agent: str, role: Role | None) -> PatternTool:
    """Return the tool. It takes the agent's output, or else what its role asks for, or else text."""
    own = f"agent:{agent}" if f"agent:{agent}" in step.manifest.shapes else None
    shape = step.manifest.shapes[own] if own else role.shape if role else _TEXT
    is_object = shape.json_schema.get("type") == "object"

    async def end(use: ToolUse, position: str) -> Part:
        name = f"ending/{position}"
        try:
            given = use.arguments if is_object else await pick(step, name, "input.output", use.arguments)
        except StepFailedError as error:
            if error.kind != Fault.BROKEN_REFERENCE:
                raise
            return error_result("The conversation goes on, because 'output' is missing. Give it.")
        if not step.mode.is_rehearsal:
            request = ValidateRequest(value=given, shape=shape, from_model=True)
            checked = await step.once(name, CheckedValue, lambda: step.call(VALIDATE_VALUE, request))
            if checked.problem:
                return error_result(
                    f"The conversation goes on, because that does not fit the schema: {checked.problem}\n"
                    "Correct it, or ask the user for what is missing."
                )
            given = checked.value
        output = given.citing(step.keep("thread", Thread).sources).model_copy(update={"shape": own})
        step.keep("ending", ConversationEnding).output = output
        return Part(value=Value(data="The conversation has ended."))

    definition = {
        "name": END_TOOL,
        "description": f"{_DESCRIPTION} {role.guidance if role else ''}".strip(),
        "input_schema": shape.json_schema if is_object else _as_argument(shape.json_schema),
    }
    return PatternTool(definition, end, ends_turn=True, is_rehearsed=True)


def _as_argument(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool takes only an object. Definitions stay at the top, where references look for them."""
    definitions: dict[str, Any] = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    output = {key: value for key, value in schema.items() if key not in definitions}
    return {"type": "object", "properties": {"output": output}, "required": ["output"], **definitions}
