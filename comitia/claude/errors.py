"""Classifies the API's errors: whether to retry, how long to wait, and what may have been billed."""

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
FINAL_ERROR_TYPES = (
    "invalid_request_error",
    "authentication_error",
    "permission_error",
    "billing_error",
    "not_found_error",
    "request_too_large",
)
_LONGEST_WAIT_SECONDS = 3600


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

    @property
    def is_outage(self) -> bool:
        """Whether the attempt cost nothing, and a wait may mend it."""
        return not self.is_final and self.usage is not None and not self.usage.tokens

    def charge(self, call: ModelCall) -> Usage:
        """Return what the ledger charges for the attempt."""
        if self.usage is None:
            return call.worst_case().model_copy(update={"calls": 0})
        return self.usage.priced(call.price, batch=call.batch) if self.usage.tokens else self.usage


def failure_from(error: Exception, client: Any) -> AttemptFailedError:
    """Classify an error that the SDK raised. The client's key never appears in the message."""
    message = _without_secrets(str(getattr(error, "message", None) or repr(error)), client)[:1000]
    if isinstance(error, anthropic.APIStatusError):
        status, headers = error.status_code, error.response.headers
        is_retried = (
            error.type not in FINAL_ERROR_TYPES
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
