"""Reads a stored reply: its answer, its notes, the pages that it cites and the conversation's size."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, takewhile
from typing import Any

from comitia.protocol.messages import (
    Block,
    RawBlock,
    StoredMessage,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
)
from comitia.protocol.public import Source
from comitia.protocol.usage import Usage

_URL = re.compile(r"""https?://[^\s"<>\\]++""")


def sendable(blocks: list[RawBlock]) -> list[RawBlock]:
    """The API writes the space between two citations as a block, and refuses blank blocks. Join them on."""
    kept, blank = [], ""
    for block in blocks:
        if block["type"] != "text":
            kept.append(block)
        elif not block.get("text", "").strip():
            blank += block.get("text", "")
            continue
        else:
            follows_text = bool(kept) and kept[-1]["type"] == "text"
            kept.append(block | {"text": blank + block["text"]} if follows_text else block)
        blank = ""
    return kept


def _is_search(block: Block) -> bool:
    return isinstance(block, ToolUseBlock | ToolResultBlock) and block.is_server


def _last_turn(messages: Sequence[StoredMessage]) -> list[Block]:
    """Return the blocks of the last reply, after those of the paused replies that it continues."""
    turn = list(takewhile(lambda message: message.role == "assistant", reversed(messages)))
    return [block for message in reversed(turn) for block in message.blocks]


def answer_of(messages: Sequence[StoredMessage], *, is_typed: bool) -> str:
    """Return what the last turn says, without its narration: uncited words that a search follows."""
    stretches = [
        [block for block in group if isinstance(block, TextBlock)]
        for _, group in groupby(_last_turn(messages), _is_search)
    ]
    *earlier, last = stretches or [[]]
    cited = [] if is_typed else [texts for texts in earlier if any(t.raw.get("citations") for t in texts)]
    return "\n\n".join("".join(block.text for block in texts) for texts in (*cited, last) if texts)


def notes_of(opening: dict[str, Any], message: StoredMessage) -> str:
    """Return a reply's notes between tool calls. Where they are asked for, all other thinking is empty."""
    blocks = message.blocks if opening.get("notes") else []
    return "\n\n".join(
        block.thinking for block in blocks if isinstance(block, ThinkingBlock) and block.thinking
    )


def sources_of(messages: Sequence[StoredMessage]) -> Iterator[Source]:
    """Yield the pages that the last reply cites, and the search results whose address it gives."""
    reply = messages[-1]
    for block in reply.blocks:
        for cited in block.raw.get("citations") or ():
            if cited.get("url"):
                yield Source.of(cited["url"], cited.get("title"), cited.get("cited_text"))
    # JSON has no place for the API's citations, so a typed answer can only name its pages.
    found = _URL.findall("".join(reply.texts))
    named = {form for url in found for form in (url, url.rstrip(".,;:!?*'"), url.rstrip(".,;:!?*')]"))}
    for block in (block for message in messages if named for block in message.blocks):
        if block.type == "web_search_tool_result" and isinstance(pages := block.raw.get("content"), list):
            yield from (
                Source.of(page["url"], page.get("title")) for page in pages if page.get("url") in named
            )


def searched_size(reply: StoredMessage, usage: Usage, before: int, sizes: list[int]) -> int | None:
    """Return about the size of a conversation after a reply that searched, or None if it did not.

    The usage is then a sum over every time that the API ran the model. Each of those read all that stood
    before it, so the sum is shared out by length.

    Args:
        before: The length of the request, and `sizes` that of each block of the reply, in any one unit.
    """
    is_result = [isinstance(block, ToolResultBlock) for block in reply.blocks]
    starts = [n for n, result in enumerate(is_result) if not result and (n == 0 or is_result[n - 1])]
    if len(starts) < 2:
        return None
    lengths = list(accumulate(sizes, initial=before))
    share = usage.prompt_tokens / sum(lengths[start] for start in starts)
    return min(int(share * lengths[-1]) + usage.output_tokens, usage.tokens)
