"""Stands in for the API in a rehearsal, so that any squad can be run with no key and at no cost."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from comitia.claude.api_call import ApiCall
from comitia.claude.attempts import Completion
from comitia.formats.placeholders import placeholder
from comitia.protocol.calls import Estimate
from comitia.protocol.memory import ShownPassage
from comitia.protocol.payload import to_json
from comitia.protocol.usage import Usage


@dataclass
class RehearsedCall(ApiCall):
    """A call that sends nothing, uses no tokens and is answered with a placeholder.

    Attributes:
        passages: What was recalled for this turn. A rehearsal's recall is real, so it quotes the best one.
    """

    passages: list[ShownPassage]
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
        words = f"[Rehearsal: {call.agent} would answer here.]"
        if best := next(iter(self.passages), None):
            words += f' It would cite [{best.number}] {best.document}: "{" ".join(best.text.split())}"'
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
