"""A request as a sequence of prefixes, which caching and thinking signatures are both keyed on."""

import hashlib
import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from comitia.testing.request import Block, blocks_of

BYTES_PER_TOKEN = 4
MEDIA_TOKENS = 1_500

Tokenizer = Callable[[str], int]


def text_tokens(text: str, bytes_per_token: float | None = None) -> int:
    """Return what a text is billed as."""
    return math.ceil(len(text.encode(errors="surrogatepass")) / (bytes_per_token or BYTES_PER_TOKEN))


def block_tokens(block: Block, tokenizer: Tokenizer = text_tokens) -> int:
    """Return what a content block or a tool definition is billed as."""
    match block.get("type"):
        case "text":
            return tokenizer(block["text"])
        case "thinking":
            return tokenizer(block["thinking"])
        case "document" if block["source"]["type"] == "text":
            return tokenizer(block["source"]["data"])
        case "document" | "image":
            return MEDIA_TOKENS
        case "tool_use":
            return tokenizer(block["name"] + json.dumps(block["input"], ensure_ascii=False))
        case "tool_result":
            return 1 + sum(block_tokens(inner, tokenizer) for inner in blocks_of(block.get("content")))
    return tokenizer(json.dumps(block, ensure_ascii=False))


class Prefix(NamedTuple):
    """The prompt up to and including one block."""

    role: str  # "tools", "system prompt", or the role of a message
    block: Block
    digest: str
    tokens: int
    lifetime: str | None  # of the cache marker on this block


def _lifetime(holder: dict[str, Any]) -> str | None:
    marker = holder.get("cache_control")
    return marker.get("ttl", "5m") if marker else None


def _bare(block: Block) -> Block:
    bare = {key: value for key, value in block.items() if key != "cache_control" and value is not None}
    if bare.get("type") == "tool_result":
        bare["content"] = [_bare(inner) for inner in blocks_of(bare.get("content"))]
    return bare


class BilledPrompt:
    """The blocks of a request in the order that the API reads them: tools, system, messages."""

    def __init__(self, body: dict[str, Any], tokenizer: Tokenizer = text_tokens) -> None:
        self.body = body
        self.tokenizer = tokenizer
        self.prefixes: list[Prefix] = []
        for tool in body.get("tools") or []:
            self._add("tools", tool)
        for block in blocks_of(body.get("system")):
            self._add("system prompt", block)
        for message in body["messages"]:
            for block in blocks_of(message["content"]):
                self._add(message["role"], block)
        if automatic := _lifetime(body):
            self._mark_last_cacheable(automatic)

    @property
    def digest(self) -> str:
        """A hash of the whole prompt that ignores cache markers."""
        return self.prefixes[-1].digest if self.prefixes else ""

    @property
    def tokens(self) -> int:
        """The whole input, with the output schema."""
        output_format = (self.body.get("output_config") or {}).get("format")
        schema_tokens = self.tokenizer(json.dumps(output_format, ensure_ascii=False)) if output_format else 0
        return self.prefixes[-1].tokens + schema_tokens

    def _add(self, role: str, block: Block) -> None:
        bare = _bare(block)
        tokens = block_tokens(bare, self.tokenizer) + (self.prefixes[-1].tokens if self.prefixes else 0)
        self.prefixes.append(Prefix(role, block, extend(self.digest, role, bare), tokens, _lifetime(block)))

    def _mark_last_cacheable(self, lifetime: str) -> None:
        for index in reversed(range(len(self.prefixes))):
            prefix = self.prefixes[index]
            if prefix.block.get("type") not in ("thinking", "redacted_thinking"):
                self.prefixes[index] = prefix._replace(lifetime=prefix.lifetime or lifetime)
                return


def extend(digest: str, role: str, block: Block) -> str:
    """Return the digest of a prompt that goes on with one more block."""
    return hashlib.sha256(json.dumps([digest, role, block], sort_keys=True).encode()).hexdigest()


def sign(digest: str, thinking: str) -> str:
    """Return the signature of a thinking block that follows the prompt with this digest."""
    return extend(digest, "signature", {"thinking": thinking})
