"""One attempt at the Messages API: what it gave, or how it failed and what that cost."""

import asyncio
import email.utils
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import anthropic
import httpx2

from comitia.protocol.calls import ModelCall
from comitia.protocol.payload import repaired
from comitia.protocol.usage import Usage

_RETRIED_STATUSES = (408, 409, 429)
_FINAL_STREAM_ERRORS = ("invalid_request_error", "authentication_error", "permission_error", "billing_error")
_LONGEST_WAIT_SECONDS = 3600
# Fewer than the usual four, so that an estimate errs high.
_BYTES_PER_TOKEN = 3


@dataclass(frozen=True)
class Completion:
    """A whole reply."""

    content: list[dict[str, Any]]
    stop_reason: str
    usage: Usage


@dataclass
class AttemptFailedError(Exception):
    """An attempt that gave no whole reply.

    Attributes:
        usage: What it is charged; None for its worst case, when nothing is known.
        wait: Seconds that the server asked us to wait.
    """

    message: str
    usage: Usage | None
    is_final: bool = False
    wait: float | None = None


def usage_from(reported: Any) -> Usage:
    """Read the API's usage, in which the one-hour cache writes are a part of all cache writes."""
    long_lived = reported.cache_creation.ephemeral_1h_input_tokens if reported.cache_creation else 0
    return Usage(
        input_tokens=reported.input_tokens or 0,
        output_tokens=reported.output_tokens or 0,
        cache_read_tokens=reported.cache_read_input_tokens or 0,
        cache_write_tokens=max((reported.cache_creation_input_tokens or 0) - long_lived, 0),
        cache_write_1h_tokens=long_lived,
        web_searches=reported.server_tool_use.web_search_requests if reported.server_tool_use else 0,
    )


def completion_from(message: Any) -> Completion:
    """Keep a reply as plain data. Thinking blocks stay as they came; the API refuses empty text."""
    blocks = [block.to_dict(mode="json", warnings=False) for block in message.content]
    kept = [block for block in blocks if block["type"] != "text" or block.get("text", "").strip()]
    for block in kept:
        # The SDK's own addition, which the API would not take back.
        block.pop("parsed_output", None)
    return Completion(repaired(kept), message.stop_reason, usage_from(message.usage))


class Attempt:
    """Streams one reply, and knows at any moment what has been used so far."""

    def __init__(self, call: ModelCall) -> None:
        self._call = call
        self._snapshot: Any = None
        self._streamed_bytes = 0
        self._is_thinking_hidden = False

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
        try:
            async with client.messages.stream(**body, extra_headers=headers) as stream:
                async for event in stream:
                    self._snapshot = stream.current_message_snapshot
                    self._watch(event, on_text)
        except asyncio.CancelledError:
            raise
        except Exception as error:
            # The usage and the stop reason come before the last event, so a break after them loses nothing.
            if self._snapshot is None or self._snapshot.stop_reason is None:
                raise self._failure(error, client) from None
        if self._snapshot is None or self._snapshot.stop_reason is None:
            raise AttemptFailedError("The reply ended early, with no stop reason.", self.used_so_far())
        return completion_from(self._snapshot)

    def _watch(self, event: Any, on_text: Callable[[str], None] | None) -> None:
        if event.type == "content_block_start":
            self._is_thinking_hidden |= event.content_block.type in ("thinking", "redacted_thinking")
        elif event.type == "content_block_delta":
            piece = getattr(event.delta, "text", None) or getattr(event.delta, "partial_json", None) or ""
            self._streamed_bytes += len(piece.encode(errors="replace"))
            if on_text and event.delta.type == "text_delta":
                on_text(piece)

    def used_so_far(self) -> Usage | None:
        """Estimate a broken stream's usage. Output is reported only at the end, and thinking is not shown."""
        if self._snapshot is None:
            return None
        usage, limit = usage_from(self._snapshot.usage), self._call.max_tokens
        streamed = limit if self._is_thinking_hidden else -(-self._streamed_bytes // _BYTES_PER_TOKEN)
        return usage.model_copy(update={"output_tokens": min(limit, max(usage.output_tokens, streamed))})

    def _failure(self, error: Exception, client: Any) -> AttemptFailedError:
        failure = failure_from(error, client)
        if self._snapshot is not None:
            failure.usage = self.used_so_far()
        return failure


def failure_from(error: Exception, client: Any) -> AttemptFailedError:
    """Classify a provider's error: whether to retry, how long to wait, and whether it may be billed."""
    message = _without_secrets(str(getattr(error, "message", None) or repr(error)), client)[:1000]
    if isinstance(error, anthropic.APIStatusError):
        status, headers = error.status_code, error.response.headers
        is_retried = (
            error.type not in _FINAL_STREAM_ERRORS
            if status == 200
            else status in _RETRIED_STATUSES or status >= 500
        )
        is_retried = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), is_retried)
        # These are 429s, but no wait mends them.
        is_spent = "spend_limit" in (error.error_code or "")
        hint = " Check ANTHROPIC_API_KEY on the worker." if status == 401 else ""
        return AttemptFailedError(message + hint, Usage(), is_spent or not is_retried, _asked_wait(headers))
    if isinstance(error, anthropic.APIConnectionError):
        never_sent = isinstance(
            error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout
        )
        where = client.base_url.copy_with(userinfo=b"", query=None)
        return AttemptFailedError(
            f"{message} Check that {where} can be reached.", Usage() if never_sent else None
        )
    if isinstance(error, anthropic.CredentialsError) or "authentication method" in message:
        remedy = "The worker has no credentials. Set ANTHROPIC_API_KEY, or try the squad with --rehearse."
        return AttemptFailedError(remedy, Usage(), is_final=True)
    return AttemptFailedError(message, None)


def _without_secrets(message: str, client: Any) -> str:
    # Some gateways quote the key that they refuse.
    for secret in (getattr(client, "api_key", None), getattr(client, "auth_token", None)):
        if isinstance(secret, str) and len(secret) >= 8:
            message = message.replace(secret, "[hidden]")
    return str(repaired(message))


def _asked_wait(headers: Any) -> float | None:
    readers: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    )
    for read in readers:
        with suppress(KeyError, ValueError):
            if (seconds := read()) > 0:
                return min(seconds, _LONGEST_WAIT_SECONDS)
    return None
