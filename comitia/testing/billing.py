"""Input billing, with prompt caching by Anthropic's published rules."""

import json
import time
from dataclasses import dataclass, field
from typing import Any

from comitia.testing.prompt import BilledPrompt

LOOKBACK_BLOCKS = 20
_SECONDS = {"5m": 300, "1h": 3_600}

_Key = tuple[str, str]


@dataclass
class Bill:
    """How a request's input divides between rates, and the cache entries that it will write."""

    plain: int
    read: int = 0
    written_5m: int = 0
    written_1h: int = 0
    entries: dict[_Key, str] = field(default_factory=dict)

    def usage(self, output_tokens: int, overrides: dict[str, Any]) -> dict[str, Any]:
        """Return the API's usage object. The two ways to state cache writes are kept in agreement."""
        written = {"ephemeral_5m_input_tokens": self.written_5m, "ephemeral_1h_input_tokens": self.written_1h}
        if "cache_creation" in overrides:
            written = dict.fromkeys(written, 0) | overrides["cache_creation"]
        elif "cache_creation_input_tokens" in overrides:
            written = dict.fromkeys(written, 0)
            written["ephemeral_5m_input_tokens"] = overrides["cache_creation_input_tokens"]
        return {
            "input_tokens": self.plain,
            "cache_read_input_tokens": self.read,
            "cache_creation_input_tokens": sum(written.values()),
            "output_tokens": output_tokens,
            "service_tier": "standard",
            **overrides,
            "cache_creation": written,
        }


class PromptCache:
    """The prefixes that can be read, and until when. The caller serialises access."""

    def __init__(self, minimum_tokens: int) -> None:
        self.minimum_tokens = minimum_tokens
        self.seconds_skipped = 0.0
        self._entries: dict[_Key, tuple[float, str]] = {}

    def bill(self, prompt: BilledPrompt) -> Bill:
        """Price a request as it arrives. What it writes is unreadable until `write`."""
        prefixes = prompt.prefixes
        marks = [
            (index, prefix.lifetime)
            for index, prefix in enumerate(prefixes)
            if prefix.lifetime and prefix.tokens >= self.minimum_tokens
        ]
        if not marks:
            return Bill(prompt.tokens)
        keys = _keys(prompt)
        entries = {keys[index]: lifetime for index, lifetime in marks}
        read = 0
        for mark, _ in marks:
            for index in range(mark, max(mark - LOOKBACK_BLOCKS, -1), -1):
                expiry, lifetime = self._entries.get(keys[index], (0, ""))
                if expiry > self._now():
                    entries[keys[index]] = lifetime  # A read renews the entry, free.
                    read = max(read, prefixes[index].tokens)
                    break
        long_lived = max([read, *(prefixes[index].tokens for index, lifetime in marks if lifetime == "1h")])
        cached = prefixes[marks[-1][0]].tokens
        return Bill(prompt.tokens - cached, read, cached - long_lived, long_lived - read, entries)

    def write(self, bill: Bill) -> None:
        """Make a request's entries readable, as its response begins."""
        for key, lifetime in bill.entries.items():
            self._entries[key] = (self._now() + _SECONDS[lifetime], lifetime)

    def _now(self) -> float:
        return time.monotonic() + self.seconds_skipped


def _keys(prompt: BilledPrompt) -> list[_Key]:
    """Key each prefix by its content and by the settings whose change invalidates its level."""
    body = prompt.body
    output = body.get("output_config") or {}
    tools = body["model"]
    system = json.dumps([tools, output.get("format")])
    messages = json.dumps([system, body.get("tool_choice"), body.get("thinking"), output.get("effort")])
    settings = {"tools": tools, "system prompt": system}
    return [(settings.get(prefix.role, messages), prefix.digest) for prefix in prompt.prefixes]
