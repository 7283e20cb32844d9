"""Stands in for the API in a rehearsal, so that any squad can be run with no key and at no cost."""

import re
from collections.abc import Callable
from html import unescape
from typing import Any

from comitia.claude.api_call import ApiCall
from comitia.claude.attempts import Completion
from comitia.claude.conversation import Conversation
from comitia.formats.placeholders import placeholder
from comitia.protocol.calls import Estimate
from comitia.protocol.payload import to_json
from comitia.protocol.usage import Usage

_PASSAGE = re.compile(r'<passage number="(\d+)" source="([^"]*)"[^>]*>([^<]*)</passage>')


class RehearsedCall(ApiCall):
    """A call that sends nothing, uses no tokens and is answered with a placeholder."""

    is_real = False

    async def complete(self, body: dict[str, Any], on_text: Callable[[str], None]) -> Completion:
        """Answer in the right shape. An agent first tries each tool that its pattern asks it to rehearse."""
        call, conversation = self.call, self.conversation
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

    async def body(self) -> dict[str, Any]:
        return {}

    def input_bound(self) -> None:
        return None

    def worst_case(self) -> Usage:
        return Usage()

    def priced(self, usage: Usage) -> Usage:
        return usage

    def context_tokens(self, usage: Usage, max_tokens: int) -> int:
        return 0

    async def count_tokens(self) -> Estimate:
        return Estimate(input_tokens=1)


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
