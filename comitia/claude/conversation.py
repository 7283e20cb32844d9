"""Turns a call's prompt and parts into the messages that are stored, and later sent."""

import re
from dataclasses import dataclass
from html import escape
from typing import Any

from comitia.claude.schemas import enforceable, in_words
from comitia.protocol.calls import ModelCall, Part, Prompt, Setup
from comitia.protocol.manifest import Shape
from comitia.protocol.messages import RawBlock, StoredMessage
from comitia.protocol.values import as_text

_SHARED_SYSTEM = (
    "You are one of several agents who read the same material. "
    "Your own instructions follow it, in the last <instructions> block of the first message."
)
# Every tag that frames text here. None may be forged by the text inside.
_OUR_TAGS = (
    "task|input|source|feedback|previous_output|revision_request|instructions|"
    "conversation|message|latest_message|shared_state|handoff|summary|rival_answer|"
    "goal|catalog|archived|plan|finished_tasks|failed_tasks"
)


@dataclass(frozen=True)
class Conversation:
    """Every message up to the turn that awaits a reply. `new` are those that the call adds."""

    messages: list[StoredMessage]
    new: list[StoredMessage]

    @property
    def opening(self) -> dict[str, Any]:
        """The system prompt, tools and output format, as fixed by the first call."""
        opening: dict[str, Any] = self.messages[0].content
        return opening

    @property
    def shape(self) -> Shape | None:
        """What the final reply must match."""
        return Shape.model_validate(self.opening["shape"]) if self.opening.get("shape") else None


def conversation_for(
    call: ModelCall, earlier: list[StoredMessage], values: list[Any], prompt: Any
) -> Conversation:
    """Add a call's turn to the earlier messages, or open a conversation with it.

    Args:
        values: The whole JSON of each of the call's parts.
        prompt: The whole JSON of the setup's prompt, if the call has a setup.
    """
    blocks = [_block(part, value) for part, value in zip(call.parts, values, strict=True)]
    new = []
    if call.setup:
        opening = _opening(Prompt.model_validate(prompt), call.setup, call)
        if call.setup.shares_input:
            blocks.append({"type": "text", "text": f"<instructions>\n{opening['system']}\n</instructions>"})
            opening["system"] = _SHARED_SYSTEM
        new.append(StoredMessage(None, "system", opening))
    if blocks:
        new.append(StoredMessage(new[0].hash if new else call.head, "user", blocks))
    return Conversation([*earlier, *new], new)


def _opening(prompt: Prompt, setup: Setup, call: ModelCall) -> dict[str, Any]:
    shape = prompt.shape or setup.shape
    # Said in words too, because a compatible server may ignore output_config.
    format_note = shape and in_words(shape.json_schema)
    search = [{"type": "web_search_20260318", "name": "web_search", "max_uses": call.web_search}]
    return {
        "system": "\n\n".join(words for words in (prompt.instructions, setup.guidance, format_note) if words),
        "tools": [*prompt.tools, *setup.tools, *(search if call.web_search else [])],
        "shape": shape.compact() if shape else None,
        "format": enforceable(shape.json_schema) if shape else None,
    }


def _block(part: Part, value: Any) -> RawBlock:
    stable = {"stable": True} if part.stable else {}
    if part.file:
        return {"type": "file", **part.file.model_dump(), **stable}
    text = framed(part.label, as_text(value), part.source) if part.label else as_text(value)
    if part.answers:
        content, error = text if text.strip() else "(no output)", {"is_error": True} if part.is_error else {}
        return {"type": "tool_result", "tool_use_id": part.answers, "content": content, **error}
    return {"type": "text", "text": text if text.strip() else "(empty)", **stable}


def framed(label: str, text: str, source: str | None = None) -> str:
    """Wrap text in a tag that it cannot close or imitate."""
    inert = re.sub(
        rf"<(?=\s*+/?\s*+(?:{_OUR_TAGS}|{re.escape(label)})\s*+(?:>|from=))",
        "&lt;",
        text,
        flags=re.IGNORECASE,
    )
    attribution = f' from="{escape(source)}"' if source else ""
    return f"<{label}{attribution}>\n{inert}\n</{label}>"
