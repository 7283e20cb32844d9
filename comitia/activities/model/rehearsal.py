"""Placeholder replies, with which any squad can be walked for nothing."""

import re
from html import unescape

from comitia.activities.model.requests import Conversation
from comitia.claude.attempts import Completion
from comitia.claude.schemas import placeholder
from comitia.protocol.calls import ModelCall
from comitia.protocol.payload import to_json
from comitia.protocol.usage import Usage

_PASSAGE = re.compile(r'<passage number="(\d+)" source="([^"]*)"[^>]*>([^<]*)</passage>')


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
    words = f"[Rehearsal: {call.agent} would answer here.]{_citation(conversation)}"
    text = to_json(placeholder(conversation.shape.json_schema)) if conversation.shape else words
    return Completion([{"type": "text", "text": text}], "end_turn", Usage())


def _citation(conversation: Conversation) -> str:
    """Quote the best passage that was recalled for this turn, since a rehearsal's recall is real."""
    blocks = [
        block for message in conversation.messages if message.role == "user" for block in message.content
    ]
    recalled = [text for block in blocks if (text := block.get("text", "")).startswith("<recalled_memory>")]
    if not recalled or not (passage := _PASSAGE.search(recalled[-1])):
        return ""
    number, source, quoted = map(unescape, passage.groups())
    return f' It would cite [{number}] {source}: "{" ".join(quoted.split())}"'
