"""A request as the scripted model saw it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from comitia.protocol.calls import READ_RESULT_TOOL

Block = dict[str, Any]


def blocks_of(content: str | list[Block] | None) -> list[Block]:
    """Return content as a list of blocks, which the API lets a plain string stand for."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def _texts(content: str | list[Block] | None) -> Iterator[str]:
    for block in blocks_of(content):
        if block["type"] == "text":
            yield block["text"]
        elif block["type"] in ("tool_result", "search_result"):
            yield from _texts(block.get("content"))
        elif block["type"] == "document" and block["source"]["type"] == "text":
            yield block["source"]["data"]


@dataclass(eq=False)
class Request:
    """One request for a message.

    Attributes:
        agent: The agent that asked, or an empty string if the client did not say.
        step: The path of its step in the run.
        call_id: The same for every attempt at one call. In a batch, the `custom_id`.
        headers: The HTTP headers, with names in lower case.
        usage: What was billed, in the API's fields. Empty if nothing was.
        completed: Whether a whole reply was sent to a client that was still there.
    """

    agent: str
    step: str
    call_id: str
    body: dict[str, Any] = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    usage: dict[str, Any] = field(default_factory=dict)
    completed: bool = False

    @property
    def system(self) -> str:
        """The text of the system prompt."""
        return "\n".join(_texts(self.body.get("system")))

    @property
    def text(self) -> str:
        """All text of the system prompt and the messages, tool results included."""
        contents = [self.body.get("system"), *(message["content"] for message in self.body["messages"])]
        return "\n".join(text for content in contents for text in _texts(content))

    @property
    def last(self) -> str:
        """The text of the last user message, tool results included."""
        for message in reversed(self.body["messages"]):
            if message["role"] == "user":
                return "\n".join(_texts(message["content"]))
        return ""

    @property
    def tool_results(self) -> list[Block]:
        """Every `tool_result` block of the conversation, oldest first."""
        return [
            block
            for message in self.body["messages"]
            for block in blocks_of(message["content"])
            if block["type"] == "tool_result"
        ]

    @property
    def tools(self) -> list[str]:
        """The names of the tools on offer, but for the one that reads on in a long result."""
        return [tool["name"] for tool in self.body.get("tools") or [] if tool["name"] != READ_RESULT_TOOL]

    @property
    def schema(self) -> dict[str, Any] | None:
        """The JSON schema that the reply must follow, if there is one."""
        output_format = (self.body.get("output_config") or {}).get("format")
        return output_format["schema"] if output_format else None
