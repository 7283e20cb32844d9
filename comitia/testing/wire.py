"""A scripted reply in the API's own forms: a message, and a stream of events."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

from comitia.testing.billing import Bill
from comitia.testing.prompt import BilledPrompt, Tokenizer, block_tokens, extend, sign
from comitia.testing.replies import Page, Reply
from comitia.testing.request import Block

Event = dict[str, Any]


def new_id(kind: str) -> str:
    """Return a fresh id in the API's style."""
    return f"{kind}_{uuid.uuid4().hex[:24]}"


def compose(reply: Reply, prompt: BilledPrompt, bill: Bill) -> dict[str, Any]:
    """Return the message for a reply, cut to the request's `max_tokens`."""
    content = _content(reply)
    measured = max(1, sum(_written_tokens(block, prompt.tokenizer) for block in content))
    length = measured if reply.output_tokens is None else reply.output_tokens
    limit = prompt.body["max_tokens"]
    stop_reason = reply.stop_reason or ("tool_use" if reply.calls else "end_turn")
    if length > limit:
        content, stop_reason = _cut(content, measured * limit / length, prompt.tokenizer), "max_tokens"
    if reply.input_tokens is None:
        bill = replace(bill, plain=bill.plain + _tokens_read_again(content, prompt))
    content = [_as_displayed(block, prompt.body.get("thinking") or {}) for block in content]
    _sign_thinking(content, prompt.digest)
    searches = sum(block["type"] == "web_search_tool_result" for block in content)
    counts = (
        {"server_tool_use": {"web_search_requests": searches, "web_fetch_requests": 0}} if searches else {}
    )
    geo = prompt.body.get("inference_geo", "global")
    refusal = {
        "type": "refusal",
        "category": None,
        "explanation": "A scripted refusal.",
        **reply.stop_details,
    }
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": prompt.body["model"],
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "stop_details": refusal if stop_reason == "refusal" else None,
        "usage": bill.usage(min(length, limit), {"inference_geo": geo, **counts, **reply.usage}),
    }


def _content(reply: Reply) -> list[Block]:
    thinking = [] if reply.thinking is None else [{"type": "thinking", "thinking": reply.thinking}]
    note: list[Block] = (
        [] if reply.note is None else [{"type": "thinking", "thinking": reply.note, "is_note": True}]
    )
    searches = [block for page in reply.pages for block in _search(page)]
    cited = {"citations": [_citation(page) for page in reply.pages]} if reply.pages else {}
    text = [{"type": "text", "text": reply.text, **cited}] if reply.text else []
    calls: list[Block] = [
        {"type": "tool_use", "id": call.id or new_id("toolu"), "name": call.name, "input": {**call.arguments}}
        for call in reply.calls
    ]
    return [*thinking, *note, *map(dict, reply.blocks), *searches, *text, *calls]


def _search(page: Page) -> list[Block]:
    use = {
        "type": "server_tool_use",
        "id": new_id("srvtoolu"),
        "name": "web_search",
        "input": {"query": page.title},
    }
    found = {
        "type": "web_search_result",
        "url": page.url,
        "title": page.title,
        "encrypted_content": page.text,
    }
    return [use, {"type": "web_search_tool_result", "tool_use_id": use["id"], "content": [found]}]


def _citation(page: Page) -> Block:
    place = {"url": page.url, "title": page.title, "encrypted_index": new_id("index")}
    return {"type": "web_search_result_location", "cited_text": page.text[:150], **place}


def _is_result(block: Block) -> bool:
    return bool(block["type"].endswith("_tool_result"))


def _written_tokens(block: Block, tokenizer: Tokenizer) -> int:
    return 0 if _is_result(block) else block_tokens(block, tokenizer)


def _tokens_read_again(content: list[Block], prompt: BilledPrompt) -> int:
    """After the results of its own tools, the API runs the model again on all that there is so far."""
    size, total = prompt.tokens, 0
    for block, following in pairwise(content):
        size += block_tokens(block, prompt.tokenizer)
        total += size if _is_result(block) and not _is_result(following) else 0
    return total


def _as_displayed(block: Block, thinking: dict[str, Any]) -> Block:
    is_note, display = block.pop("is_note", False), thinking.get("display")
    is_shown = display in ("summarized", "updates") if is_note else display in ("summarized", None)
    return block if is_shown or block["type"] != "thinking" else block | {"thinking": ""}


def _cut(content: list[Block], room: float, tokenizer: Tokenizer) -> list[Block]:
    kept = []
    for block in content:
        tokens = _written_tokens(block, tokenizer)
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


def word_by_word(events: Iterable[Event]) -> Iterator[Event]:
    """Yield the same events, with their text split after each space."""
    for event in events:
        if text := event.get("delta", {}).get("text"):
            words = filter(None, re.split(r"(?<= )", text))
            yield from (event | {"delta": event["delta"] | {"text": word}} for word in words)
        else:
            yield event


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
