"""Builds a request to the Messages API from a stored conversation and what is new."""

import asyncio
import base64
import re
from dataclasses import dataclass
from html import escape
from typing import Any
from urllib.parse import quote

from comitia.activities.services import Services
from comitia.claude.schemas import enforceable, in_words
from comitia.formats import decode_text
from comitia.protocol.calls import ModelCall, Part, Prompt, Setup
from comitia.protocol.manifest import Attachment, Shape
from comitia.protocol.payload import repaired
from comitia.protocol.values import as_text
from comitia.store.content import StoredMessage

_CACHED = {"cache_control": {"type": "ephemeral"}}
# With the system prompt's and the last block's, that makes the API's four.
_STABLE_MARKS = 2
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


async def conversation_for(services: Services, call: ModelCall) -> Conversation:
    """Load the conversation at the call's head, or open one, and add the call's turn."""
    earlier = await services.transcripts.read(call.run.lineage, call.head) if call.head else []
    blocks = [await _block(services, call, part) for part in call.parts]
    new = []
    if call.setup:
        opening = _opening(
            Prompt.model_validate(await services.unpack(call.run, call.setup.prompt)), call.setup, call
        )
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


async def _block(services: Services, call: ModelCall, part: Part) -> dict[str, Any]:
    stable = {"stable": True} if part.stable else {}
    if part.file:
        return {"type": "file", **part.file.model_dump(), **stable}
    text = as_text(await services.unpack(call.run, part.value))
    if part.label:
        text = framed(part.label, text, part.source)
    if part.answers:
        result = {"type": "tool_result", "tool_use_id": part.answers, "content": text.strip() and text}
        return {**result, "content": result["content"] or "(no output)"} | (
            {"is_error": True} if part.is_error else {}
        )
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


async def request_for(services: Services, call: ModelCall, conversation: Conversation) -> dict[str, Any]:
    """Return the body of the request, with the content of its files."""
    body = draft_request(call, conversation)
    first = body["messages"][0]
    first["content"] = [
        await _loaded(services, block) if block["type"] == "file" else block for block in first["content"]
    ]
    return body


def draft_request(call: ModelCall, conversation: Conversation) -> dict[str, Any]:
    """Return the request with its files still unread. Cache marks are added here, and are never stored.

    A request is bounded from this draft, so whatever a model reads must be added here and no later.
    """
    opening = conversation.opening
    messages = [{"role": message.role, "content": message.content} for message in conversation.messages[1:]]
    first = messages[0]["content"]
    marked = (
        [index for index, block in enumerate(first) if block.get("stable")][-_STABLE_MARKS:]
        if call.cache
        else []
    )
    messages[0]["content"] = [
        {name: value for name, value in block.items() if name != "stable"}
        | (_CACHED if index in marked else {})
        for index, block in enumerate(first)
    ]
    # Writing costs a quarter more, so the end is marked only if another turn is likely to read it.
    if call.cache and (opening["tools"] or len(messages) > 1) and messages[-1]["role"] == "user":
        *rest, last = messages[-1]["content"]
        messages[-1]["content"] = [*rest, last | _CACHED]
    output_config = {
        "effort": call.effort,
        "format": opening["format"] and {"type": "json_schema", "schema": opening["format"]},
    }
    body = {
        "model": call.model,
        "max_tokens": call.max_tokens,
        "system": [{"type": "text", "text": opening["system"]} | (_CACHED if call.cache else {})],
        "tools": opening["tools"],
        "messages": messages,
        "output_config": {name: value for name, value in output_config.items() if value},
    }
    return {name: value for name, value in body.items() if value}


async def _loaded(services: Services, block: dict[str, Any]) -> dict[str, Any]:
    file = Attachment.model_validate(block)
    data = await asyncio.to_thread(services.store.artifacts.get, file)
    if file.kind == "text":
        source = {"type": "text", "media_type": "text/plain", "data": repaired(decode_text(file.name, data))}
    else:
        source = {"type": "base64", "media_type": file.media_type, "data": base64.b64encode(data).decode()}
    kind = {"type": "image"} if file.kind == "image" else {"type": "document", "title": file.name}
    return {**kind, "source": source, **(_CACHED if "cache_control" in block else {})}


def headers_for(call: ModelCall) -> dict[str, str]:
    """Label a request for gateways' logs and for test doubles."""
    labels = {"agent": call.agent, "step": call.path[-500:], "call": call.id, "trace": call.run.trace_id}
    return {f"x-comitia-{name}": quote(value, safe="/") for name, value in labels.items()}
