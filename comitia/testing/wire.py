"""A scripted reply in the API's own forms: a message, and a stream of events."""

import json
import uuid
from collections.abc import Iterator
from typing import Any

from comitia.testing.billing import Bill
from comitia.testing.prompt import BilledPrompt, Tokenizer, block_tokens, extend, sign
from comitia.testing.replies import Reply
from comitia.testing.request import Block

Event = dict[str, Any]


def new_id(kind: str) -> str:
    """Return a fresh id in the API's style."""
    return f"{kind}_{uuid.uuid4().hex[:24]}"


def compose(reply: Reply, prompt: BilledPrompt, bill: Bill) -> dict[str, Any]:
    """Return the message for a reply, cut to the request's `max_tokens`."""
    content = _content(reply)
    measured = max(1, sum(block_tokens(block, prompt.tokenizer) for block in content))
    length = measured if reply.output_tokens is None else reply.output_tokens
    limit = prompt.body["max_tokens"]
    stop_reason = reply.stop_reason or ("tool_use" if reply.calls else "end_turn")
    if length > limit:
        content, stop_reason = _cut(content, measured * limit / length, prompt.tokenizer), "max_tokens"
    _sign_thinking(content, prompt.digest)
    refusal = {"type": "refusal", "category": None, "explanation": "A scripted refusal."}
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": prompt.body["model"],
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "stop_details": refusal if stop_reason == "refusal" else None,
        "usage": bill.usage(min(length, limit), dict(reply.usage)),
    }


def _content(reply: Reply) -> list[Block]:
    thinking = [] if reply.thinking is None else [{"type": "thinking", "thinking": reply.thinking}]
    text = [{"type": "text", "text": reply.text}] if reply.text else []
    calls: list[Block] = [
        {"type": "tool_use", "id": call.id or new_id("toolu"), "name": call.name, "input": {**call.arguments}}
        for call in reply.calls
    ]
    return [*thinking, *map(dict, reply.blocks), *text, *calls]


def _cut(content: list[Block], room: float, tokenizer: Tokenizer) -> list[Block]:
    kept = []
    for block in content:
        tokens = block_tokens(block, tokenizer)
        if tokens > room:
            kind, share = block["type"], room / tokens
            if kind == "tool_use":
                arguments = list(block["input"].items())
                kept.append(block | {"input": dict(arguments[: int(len(arguments) * share)])})
            elif kind in ("text", "thinking") and (start := block[kind][: int(len(block[kind]) * share)]):
                kept.append(block | {kind: start})
            break
        kept.append(block)
        room -= tokens
    return kept


def _sign_thinking(content: list[Block], digest: str) -> None:
    for block in content:
        if block["type"] == "thinking":
            block["signature"] = sign(digest, block["thinking"])
        digest = extend(digest, "assistant", block)


def opening(message: dict[str, Any]) -> Event:
    """Return the first event of a stream, which reports the input but not yet the output."""
    usage = message["usage"] | {"output_tokens": min(1, message["usage"]["output_tokens"])}
    blank = {"content": [], "stop_reason": None, "stop_details": None, "usage": usage}
    return {"type": "message_start", "message": message | blank}


def content_events(message: dict[str, Any]) -> Iterator[Event]:
    """Yield the events that carry a message's content."""
    for index, block in enumerate(message["content"]):
        blank, deltas = _in_pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}


def closing(message: dict[str, Any]) -> list[Event]:
    """Return the events that end a whole reply."""
    delta = {key: message[key] for key in ("stop_reason", "stop_sequence", "stop_details")}
    usage = {"output_tokens": message["usage"]["output_tokens"]}
    return [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]


def _in_pieces(block: Block) -> tuple[Block, list[Event]]:
    match block["type"]:
        case "text":
            return {"text": ""}, [{"type": "text_delta", "text": half} for half in _halves(block["text"])]
        case "tool_use":
            halves = _halves(json.dumps(block["input"]))
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": half} for half in halves]
        case "thinking":
            return {"thinking": "", "signature": ""}, [
                {"type": "thinking_delta", "thinking": block["thinking"]},
                {"type": "signature_delta", "signature": block["signature"]},
            ]
    return {}, []


def _halves(text: str) -> list[str]:
    middle = len(text) // 2
    return [half for half in (text[:middle], text[middle:]) if half]
