"""The most input tokens that a request can count. Every budget rests on this one bound.

It is taken from the request as it will be sent. A field or a block that is not known here counts as all of
its JSON, so a new part of a request is paid for without being named.
"""

import json
from collections.abc import Iterable
from typing import Any

from comitia.claude.conversation import Conversation
from comitia.claude.replies import searched_size
from comitia.claude.requests import draft_request
from comitia.formats.tokens import most_tokens
from comitia.protocol.calls import InputCount, ModelCall
from comitia.protocol.messages import RawBlock, StoredMessage, TextBlock, ToolResultBlock, parse_block
from comitia.protocol.usage import Usage

# What the API puts around the parts of a request, and the instructions that it adds for these two fields.
_REQUEST_TOKENS = 100
_MESSAGE_TOKENS = 10
_BLOCK_TOKENS = 20
_TOOLS_TOKENS = 800
_FORMAT_TOKENS = 300
# The API calls its own count an estimate that may differ a little.
_COUNT_MARGIN = 1.05
_COUNT_SLACK = 50
_SEARCHED_MARGIN = 1.1


def request_bound(call: ModelCall, conversation: Conversation) -> InputCount:
    """Bound a call's input: by `call.counted` as far as that goes, and at a token a byte from there on.

    A count is used only if it was made for the model that will be called, and for this conversation.
    """
    body = draft_request(call, conversation)
    messages, counted = body.pop("messages"), call.counted
    head = conversation.messages[-1].hash
    # Each message names the one before it, which saves hashing the whole conversation again.
    hashes = [*(message.parent for message in conversation.messages[2:]), head]
    if counted and counted.model == call.model and counted.head in hashes:
        tokens, messages = counted.tokens, messages[hashes.index(counted.head) + 1 :]
    else:
        tokens = _opening_tokens(body)
    tokens += sum(_MESSAGE_TOKENS + _blocks_tokens(message["content"]) for message in messages)
    return InputCount(model=call.model, head=head, tokens=tokens)


def counted_bound(bound: InputCount, counted_tokens: int) -> InputCount:
    """Replace a request's bound with the API's count of it, and a margin."""
    with_margin = int(counted_tokens * _COUNT_MARGIN) + _COUNT_SLACK
    return bound.model_copy(update={"tokens": max(counted_tokens, min(with_margin, bound.tokens))})


def replied_bound(model: str, reply: StoredMessage, usage: Usage) -> InputCount:
    """Bound a conversation that ends with a reply, as the model that wrote the reply will count it."""
    # A reply may count more when it is read than when it was written, and thinking does not show its length.
    shown = [block.raw for block in reply.blocks if block.type in ("text", "tool_use")]
    is_all_shown = len(shown) == len(reply.content)
    read, written = _blocks_tokens(shown), usage.output_tokens
    own = max(read, written + _BLOCK_TOKENS * len(shown)) if is_all_shown else read + written + _BLOCK_TOKENS
    return InputCount(model=model, head=reply.hash, tokens=usage.prompt_tokens + _MESSAGE_TOKENS + own)


def size_after_searches(
    call: ModelCall, asked: Conversation, reply: StoredMessage, usage: Usage
) -> int | None:
    """Return about the size of a conversation whose last reply's usage is a sum over searches, if it is."""
    if not (usage.prompt_tokens and any(block.type == "server_tool_use" for block in reply.blocks)):
        return None
    before = request_bound(call.model_copy(update={"counted": None}), asked).tokens
    return searched_size(reply, usage, before, [_block_tokens(block) for block in reply.content])


def searched_bound(bound: InputCount, size: int | None) -> InputCount:
    """Lower a bound that was taken from such a sum to the size and a margin, which makes it an estimate."""
    return (
        bound.model_copy(update={"tokens": min(bound.tokens, int(size * _SEARCHED_MARGIN))})
        if size
        else bound
    )


def _opening_tokens(body: dict[str, Any]) -> int:
    """Bound all of a request but its messages."""
    tokens = _REQUEST_TOKENS + _blocks_tokens(body["system"])
    tokens += _TOOLS_TOKENS if "tools" in body else 0
    tokens += _FORMAT_TOKENS if "format" in body.get("output_config", {}) else 0
    return tokens + sum(
        _json_tokens(value)
        for name, value in body.items()
        if name not in ("model", "max_tokens", "system", "thinking")
    )


def _blocks_tokens(blocks: Iterable[RawBlock]) -> int:
    return sum(_BLOCK_TOKENS + _block_tokens(block) for block in blocks)


def _block_tokens(raw: RawBlock) -> int:
    match block := parse_block(raw):
        case TextBlock() if not raw.get("citations"):
            return most_tokens(block.text)
        case ToolResultBlock(is_server=False, content=str() | list() as content):
            inner = most_tokens(content) if isinstance(content, str) else _blocks_tokens(content)
            return most_tokens(block.tool_use_id) + inner
    if block.type == "file":
        return most_tokens(raw["name"]) + int(raw["tokens"])
    # That covers another model's thinking too, because a signature holds its text in encrypted form.
    return _json_tokens(raw)


def _json_tokens(value: Any) -> int:
    """The API writes JSON out for the model in its own way, perhaps with spaces and with escapes."""
    return max(len(json.dumps(value)), most_tokens(json.dumps(value, ensure_ascii=False)))
