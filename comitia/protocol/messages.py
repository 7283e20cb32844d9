"""The messages of a conversation as they are stored, and typed views of their content blocks.

A message keeps its blocks as the JSON that they came as, and its hash is taken from that JSON. The views are
only for reading, so a type of block or a field that is unknown here is stored and sent back unchanged.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from comitia.protocol import keys

RawBlock = dict[str, Any]


@dataclass(frozen=True)
class Block:
    """Any content block. One of an unknown type or form is parsed as this class itself."""

    raw: RawBlock

    @property
    def type(self) -> str | None:
        """The API's name for this kind of block."""
        return self.raw.get("type")


@dataclass(frozen=True)
class TextBlock(Block):
    """Words from either side."""

    text: str


@dataclass(frozen=True)
class ThinkingBlock(Block):
    """A model's reasoning, or the summary of it that the API shows."""

    thinking: str


@dataclass(frozen=True)
class ToolUseBlock(Block):
    """A model's call of a tool. `is_server` means that the API runs it, as it does a web search."""

    id: str
    name: str
    input: Any
    is_server: bool


@dataclass(frozen=True)
class ToolResultBlock(Block):
    """The answer to a tool call. `content` is text or raw blocks, or for a server tool its own JSON."""

    tool_use_id: str
    content: Any
    is_error: bool
    is_server: bool


def parse_block(raw: RawBlock) -> Block:
    """Return the typed view of a block."""
    match raw:
        case {"type": "text", "text": str(text)}:
            return TextBlock(raw, text)
        case {"type": "thinking", "thinking": str(thinking)}:
            return ThinkingBlock(raw, thinking)
        case {"type": "tool_use" | "server_tool_use" as kind, "id": use_id, "name": name, "input": given}:
            return ToolUseBlock(raw, use_id, name, given, is_server=kind != "tool_use")
        case {"type": str(kind), "tool_use_id": use_id} if kind.endswith("tool_result"):
            is_error = bool(raw.get("is_error"))
            return ToolResultBlock(raw, use_id, raw.get("content"), is_error, is_server=kind != "tool_result")
    return Block(raw)


@dataclass(frozen=True)
class StoredMessage:
    """One link of a conversation. The first has the role `system`, and holds the prompt and tools."""

    parent: str | None
    role: str
    content: Any

    @cached_property
    def hash(self) -> str:
        """Names the whole conversation up to here."""
        return keys.message_hash(self.parent, self.role, self.content)

    @property
    def blocks(self) -> list[Block]:
        """The content as typed blocks. The first message gives its system prompt as one block of text."""
        if self.role == "system":
            return [parse_block({"type": "text", "text": self.content["system"]})]
        return [parse_block(raw) for raw in self.content]

    @property
    def texts(self) -> list[str]:
        """The words of each text block."""
        return [block.text for block in self.blocks if isinstance(block, TextBlock)]
