"""Placeholder replies, with which any squad can be walked for nothing."""

from comitia.activities.provider import Completion
from comitia.activities.rendering import Conversation
from comitia.activities.shapes import placeholder
from comitia.protocol.calls import ModelCall
from comitia.protocol.payload import to_json
from comitia.protocol.usage import Usage


def rehearsed_reply(call: ModelCall, conversation: Conversation) -> Completion:
    """Answer in the right shape. An agent first tries each tool that its pattern asks it to rehearse."""
    if call.setup and call.setup.rehearsed_tools:
        tools = [tool for tool in call.setup.tools if tool["name"] in call.setup.rehearsed_tools]
        uses = [
            {
                "type": "tool_use",
                "id": f"rehearsal_{n}",
                "name": tool["name"],
                "input": placeholder(tool["input_schema"]),
            }
            for n, tool in enumerate(tools)
        ]
        return Completion(uses, "tool_use", Usage())
    shape = conversation.shape
    text = (
        to_json(placeholder(shape.json_schema)) if shape else f"[Rehearsal: {call.agent} would answer here.]"
    )
    return Completion([{"type": "text", "text": text}], "end_turn", Usage())
