"""What a scripted model can answer with: replies, tool calls and the faults of the real API."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

from pydantic import BaseModel

from comitia.testing.request import Request

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class ToolCall:
    """A tool that the model asks for. It gets a fresh id unless `id` is given."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    id: str | None = None


@dataclass(frozen=True)
class Page:
    """A web page that a search finds. All of its `text` is billed, and the start of it is quoted."""

    url: str
    title: str = ""
    text: str = ""


@dataclass(frozen=True)
class Reply:
    """A reply in full. Its content is, in order: thinking, note, `blocks`, searches, text, tool calls.

    Attributes:
        thinking: The text of a signed thinking block. It comes empty if the request asks only for notes.
        stop_reason: By default `tool_use` if there are calls, else `end_turn`.
        input_tokens: Bill this much plain input, and no caching, instead of measuring the request.
        output_tokens: Treat the reply as this long. Past the request's `max_tokens`, it is cut.
        usage: Fields that replace those of the reported usage, with no check.
        blocks: Raw content blocks, such as those of a server tool.
        delay: Seconds to wait before the response begins.
        hold: The response begins, then waits until this event is set.
        pages: One web search finds each, and `text` cites them. The conversation is billed again after each.
        note: Words between tool calls, as a thinking block that is empty unless the request asks for them.
        stop_details: The `category` and `explanation` of a refusal.
        pace: Stream the text word by word, with this many seconds before each.
    """

    text: str = ""
    calls: Sequence[ToolCall] = ()
    thinking: str | None = None
    stop_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    usage: Mapping[str, Any] = field(default_factory=dict)
    blocks: Sequence[Mapping[str, Any]] = ()
    delay: float = 0
    hold: threading.Event | None = None
    pages: Sequence[Page] = ()
    note: str | None = None
    stop_details: Mapping[str, str] = field(default_factory=dict)
    pace: float = 0


def call(tool: str, /, **arguments: Any) -> Reply:
    """Return a reply that calls one tool."""
    return Reply(calls=[ToolCall(tool, arguments)])


@dataclass(frozen=True)
class HttpError:
    """An error status, which bills nothing. `type` defaults to the API's own for that status."""

    status: int
    type: str | None = None
    message: str = "A scripted error."
    headers: Mapping[str, str] = field(default_factory=dict)
    error_code: str | None = None

    @classmethod
    def overloaded(cls) -> Self:
        """Return the 529 that a busy API gives."""
        return cls(529, message="Overloaded")

    @classmethod
    def rate_limit(cls, retry_after: float = 1) -> Self:
        """Return a 429 that asks the client to wait `retry_after` seconds."""
        return cls(429, message="Rate limit exceeded.", headers={"retry-after": f"{retry_after:g}"})

    @classmethod
    def spend_limit(cls) -> Self:
        """Return the 429 that no retry can get past."""
        return cls(429, message="The spend limit is reached.", error_code="enforced_spend_limit_reached")

    def body(self) -> dict[str, Any]:
        """Return the error as the API writes it."""
        error: dict[str, Any] = {
            "type": self.type or _ERROR_TYPES.get(self.status, "api_error"),
            "message": self.message,
        }
        if self.error_code:
            error["details"] = {"error_code": self.error_code}
        return {"type": "error", "error": error}


overloaded = HttpError.overloaded
rate_limit = HttpError.rate_limit
spend_limit = HttpError.spend_limit


@dataclass(frozen=True)
class StreamError:
    """An error event inside a 200 stream, after `text`. The input and the text are billed."""

    text: str = "A partial repl"
    type: str = "overloaded_error"
    message: str = "Overloaded"

    def as_http_error(self) -> HttpError:
        """Return the same fault as a request that does not stream would meet it."""
        status = next((status for status, name in _ERROR_TYPES.items() if name == self.type), 500)
        return HttpError(status, self.type, self.message)


@dataclass(frozen=True)
class CutStream:
    """A stream that ends cleanly after `text`, with no stop reason. The input and the text are billed."""

    text: str = "A partial repl"


@dataclass(frozen=True)
class Disconnect:
    """A dropped connection: before any response, unbilled, or in mid-stream if `text` is given."""

    text: str = ""


Fault: TypeAlias = HttpError | StreamError | CutStream | Disconnect
Scripted: TypeAlias = (
    str | dict[str, Any] | list[Any] | BaseModel | Reply | ToolCall | Fault | Callable[[Request], "Scripted"]
)
