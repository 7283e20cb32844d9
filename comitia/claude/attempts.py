"""One attempt at the Messages API: what it gave, or how it failed and what that cost."""

import asyncio
import email.utils
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import anthropic
import httpx2

from comitia.formats.tokens import most_tokens
from comitia.protocol.calls import ModelCall
from comitia.protocol.payload import repaired
from comitia.protocol.usage import Usage

_RETRIED_STATUSES = (408, 409, 429)
_FINAL_STREAM_ERRORS = ("invalid_request_error", "authentication_error", "permission_error", "billing_error")
_LONGEST_WAIT_SECONDS = 3600


@dataclass(frozen=True)
class Completion:
    """A whole reply. It `is_estimated` if the server left out some of its usage."""

    content: list[dict[str, Any]]
    stop_reason: str
    usage: Usage
    is_estimated: bool = False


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


def completion_from(message: Any) -> Completion:
    """Keep a reply as plain data. Thinking blocks stay as they came; the API refuses empty text."""
    blocks = [block.to_dict(mode="json", warnings=False) for block in message.content]
    kept = [block for block in blocks if block["type"] != "text" or block.get("text", "").strip()]
    for block in kept:
        # The SDK's own addition, which the API would not take back.
        block.pop("parsed_output", None)
    return Completion(repaired(kept), message.stop_reason, usage_from(message.usage))


class ModelAttempt:
    """Streams one reply, and knows at any moment what has been used so far."""

    def __init__(self, call: ModelCall) -> None:
        self._call = call
        self._snapshot: Any = None
        self._streamed_tokens = 0
        self._is_only_text = True
        self._has_final_usage = False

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
            used = self.used_so_far(has_stopped=True)
            raise AttemptFailedError("The reply ended early, with no stop reason.", used)
        completion, used = completion_from(self._snapshot), self._used(has_stopped=True)
        return replace(completion, usage=used, is_estimated=used != completion.usage)

    def _watch(self, event: Any, on_text: Callable[[str], None] | None) -> None:
        if event.type == "content_block_start":
            self._is_only_text &= event.content_block.type == "text"
        elif event.type == "content_block_delta" and event.delta.type == "text_delta":
            self._streamed_tokens += most_tokens(event.delta.text)
            if on_text:
                on_text(event.delta.text)
        elif event.type == "message_delta":
            self._has_final_usage = bool(event.usage.output_tokens)

    def used_so_far(self, *, has_stopped: bool = False) -> Usage | None:
        """Return the most that a broken stream can have used, or None if nothing was heard of it.

        Args:
            has_stopped: The server ended the stream. Otherwise it may have written on, unheard.
        """
        return None if self._snapshot is None else self._used(has_stopped)

    def _used(self, has_stopped: bool) -> Usage:
        """Return the reported usage, with an upper bound for whatever was not reported."""
        usage, limit = usage_from(self._snapshot.usage), self._call.max_tokens
        if not usage.prompt_tokens:
            # Some gateways report the input only at the end, and some never do.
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
