"""Builds the body and the headers of a request to the Messages API."""

import base64
from typing import Any
from urllib.parse import quote

from comitia.claude.conversation import NOTES_AS_THINKING, Conversation
from comitia.formats import decode_text
from comitia.protocol.calls import ModelCall
from comitia.protocol.files import Attachment
from comitia.protocol.messages import RawBlock
from comitia.protocol.payload import repaired

# With the system prompt's and the last block's, that makes the API's four.
_STABLE_MARKS = 2
_NOTES_BETA = "thinking-display-updates-2026-08-18"


def draft_request(call: ModelCall, conversation: Conversation) -> dict[str, Any]:
    """Return the request with its files still unread. Cache marks are added here, and are never stored.

    A request is bounded from this draft, so whatever a model reads must be added here and no later.
    """
    opening = conversation.opening
    cached = {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if call.cache == "1h" else {})}
    messages = [{"role": message.role, "content": message.content} for message in conversation.messages[1:]]
    first = messages[0]["content"]
    marked = (
        [index for index, block in enumerate(first) if block.get("stable")][-_STABLE_MARKS:]
        if call.cache
        else []
    )
    messages[0]["content"] = [
        {name: value for name, value in block.items() if name != "stable"}
        | (cached if index in marked else {})
        for index, block in enumerate(first)
    ]
    # Writing costs a quarter more, so the end is marked only if another turn is likely to read it.
    if call.cache and (opening["tools"] or len(messages) > 1) and messages[-1]["role"] == "user":
        *rest, last = messages[-1]["content"]
        messages[-1]["content"] = [*rest, last | cached]
    output_config = {
        "effort": call.effort,
        "format": "format" not in call.omits
        and opening["format"]
        and {"type": "json_schema", "schema": opening["format"]},
    }
    has_notes = opening.get("notes") and "notes" not in call.omits and NOTES_AS_THINKING.search(call.model)
    body = {
        "model": call.model,
        "max_tokens": call.max_tokens,
        **call.request_settings,
        "system": [{"type": "text", "text": opening["system"]} | (cached if call.cache else {})],
        "tools": opening["tools"],
        "messages": messages,
        # This shows the notes between tool calls, and leaves the model's reasoning hidden.
        "thinking": has_notes and {"type": "adaptive", "display": "updates"},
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
    return {**kind, "source": source, **{name: block[name] for name in block.keys() & {"cache_control"}}}


def beta_header(body: dict[str, Any], client: Any) -> dict[str, str]:
    """Return the header that a request's beta features need, keeping any that the client asks for."""
    own = [value for name, value in client.default_headers.items() if name.lower() == "anthropic-beta"]
    return {"anthropic-beta": ",".join([*filter(None, own), _NOTES_BETA])} if "thinking" in body else {}


def headers_for(call: ModelCall) -> dict[str, str]:
    """Label a request for gateways' logs and for test doubles."""
    labels = {"agent": call.agent, "step": call.path[-500:], "call": call.id, "trace": call.run.trace_id}
    return {f"x-comitia-{name}": quote(value, safe="/") for name, value in labels.items()}
