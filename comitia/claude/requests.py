"""Builds the body and the headers of a request to the Messages API."""

import base64
from typing import Any
from urllib.parse import quote

from comitia.claude.conversation import Conversation
from comitia.formats import decode_text
from comitia.protocol.calls import ModelCall
from comitia.protocol.manifest import Attachment
from comitia.protocol.messages import RawBlock
from comitia.protocol.payload import repaired

_CACHED = {"cache_control": {"type": "ephemeral"}}
# With the system prompt's and the last block's, that makes the API's four.
_STABLE_MARKS = 2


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


def file_block(block: RawBlock, file: Attachment, data: bytes) -> RawBlock:
    """Return the image or document that is sent in place of a draft's `file` block."""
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
