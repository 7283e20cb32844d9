"""Streams one reply from the Messages API, and reads its content and usage."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import anthropic

from comitia.claude.errors import AttemptFailedError, failure_from
from comitia.claude.replies import sendable
from comitia.claude.requests import beta_header
from comitia.formats.tokens import most_tokens
from comitia.protocol.calls import ModelCall
from comitia.protocol.payload import repaired
from comitia.protocol.usage import Usage


@dataclass(frozen=True)
class Completion:
    """A whole reply. It `is_estimated` if the server left out some of its usage."""

    content: list[dict[str, Any]]
    stop_reason: str
    usage: Usage
    is_estimated: bool = False
    refusal: str | None = None
    geo: str | None = None


def usage_from(reported: Any) -> Usage:
    """Read the API's usage, in which the one-hour cache writes are a part of all cache writes."""
    if reported is None:
        return Usage()
    long_lived = reported.cache_creation.ephemeral_1h_input_tokens if reported.cache_creation else 0
    return Usage(
        input_tokens=reported.input_tokens or 0,
        output_tokens=reported.output_tokens or 0,
        cache_read_tokens=reported.cache_read_input_tokens or 0,
        cache_write_tokens=max((reported.cache_creation_input_tokens or 0) - long_lived, 0),
        cache_write_1h_tokens=long_lived,
        web_searches=reported.server_tool_use.web_search_requests if reported.server_tool_use else 0,
    )


def _geo_of(message: Any) -> str | None:
    return getattr(message.usage, "inference_geo", None)


def completion_from(message: Any) -> Completion:
    """Keep a reply as plain data. Thinking blocks stay as they came; the API refuses empty text."""
    blocks = [block.to_dict(mode="json", warnings=False) for block in message.content]
    kept = sendable(blocks)
    for block in kept:
        # The SDK's own addition, which the API would not take back.
        block.pop("parsed_output", None)
    details = (getattr(message.stop_details, name, None) for name in ("category", "explanation"))
    refusal = repaired(": ".join(filter(None, details)))[:1000] or None
    return Completion(
        repaired(kept), message.stop_reason, usage_from(message.usage), refusal=refusal, geo=_geo_of(message)
    )


class ModelAttempt:
    """Streams one reply, and knows at any moment what has been used so far.

    Attributes:
        on_start: Called when the reply begins.
    """

    def __init__(self, call: ModelCall) -> None:
        self._call = call
        self.on_start: Callable[[], None] = lambda: None
        self._snapshot: Any = None
        self._streamed_tokens = 0
        self._is_only_text = True
        self._has_final_usage = False
        self._has_searched = False
        self._shows_notes = False

    async def complete(
        self,
        client: anthropic.AsyncAnthropic,
        body: dict[str, Any],
        headers: dict[str, str],
        on_text: Callable[[str], None] | None,
    ) -> Completion:
        """Return the reply.

        Raises:
            AttemptFailedError: There is no whole reply.
        """
        headers, self._shows_notes = headers | beta_header(body, client), "thinking" in body
        try:
            async with client.messages.stream(**body, extra_headers=headers) as stream:
                async for event in stream:
                    self._snapshot = stream.current_message_snapshot
                    self._watch(event, on_text)
        except Exception as error:
            # The usage and the stop reason come before the last event, so a break after them loses nothing.
            if self._snapshot is None or self._snapshot.stop_reason is None:
                raise self._failure(error, client) from None
        if self._snapshot is None or self._snapshot.stop_reason is None:
            used = self.used_so_far(has_stopped=True)
            raise AttemptFailedError("The reply ended early, with no stop reason.", used)
        completion, used = completion_from(self._snapshot), self._used(has_stopped=True)
        return replace(completion, usage=used, is_estimated=used != completion.usage)

    def _watch(self, event: Any, on_text: Callable[[str], None] | None) -> None:
        if event.type == "message_start":
            self.on_start()
        elif event.type == "content_block_start":
            self._is_only_text &= event.content_block.type == "text"
            self._has_searched |= event.content_block.type == "server_tool_use"
        elif event.type == "content_block_stop" and event.content_block.type == "thinking":
            if on_text and self._shows_notes and event.content_block.thinking:
                on_text(f"{event.content_block.thinking}\n\n")
        elif event.type == "content_block_delta" and event.delta.type == "text_delta":
            self._streamed_tokens += most_tokens(event.delta.text)
            if on_text:
                on_text(event.delta.text)
        elif event.type == "message_delta":
            self._has_final_usage = bool(event.usage.output_tokens)

    @property
    def geo(self) -> str | None:
        """Where the API has said that the reply is being written."""
        return self._snapshot and _geo_of(self._snapshot)

    def used_so_far(self, *, has_stopped: bool = False) -> Usage | None:
        """Return the most that a broken stream can have used, or None if no event arrived.

        Args:
            has_stopped: The server ended the stream. Otherwise it may have written more than arrived.
        """
        return None if self._snapshot is None else self._used(has_stopped)

    def _used(self, has_stopped: bool) -> Usage:
        """Return the reported usage, with an upper bound for whatever was not reported."""
        usage, limit = usage_from(self._snapshot.usage), self._call.max_tokens
        if not usage.prompt_tokens or (self._has_searched and not self._has_final_usage):
            # Searches are reported only at the end. So is all input by some gateways, and by some never.
            unreported = {"usd": 0.0, "calls": 0, "output_tokens": usage.output_tokens}
            usage = self._call.worst_case().model_copy(update=unreported)
        if self._has_final_usage:
            return usage
        # Thinking is not shown, and the API holds a tool's input back until each value is whole.
        written = min(self._streamed_tokens, limit) if has_stopped and self._is_only_text else limit
        return usage.model_copy(update={"output_tokens": max(usage.output_tokens, written)})

    def _failure(self, error: Exception, client: Any) -> AttemptFailedError:
        failure = failure_from(error, client)
        if self._snapshot is not None:
            failure.usage = self.used_so_far(has_stopped=isinstance(error, anthropic.APIStatusError))
        return failure
