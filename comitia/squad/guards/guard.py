"""What a user writes: `@guard`, and the `Blocked` that a guard raises."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, Literal, TypedDict, Unpack, get_args, overload

from pydantic import BeforeValidator

from comitia.errors import ComitiaError, did_you_mean
from comitia.formats.text import well_formed
from comitia.squad.base import DurationLike, Member, Name, Problem, SquadError, parse_duration
from comitia.squad.tools.signatures import name_and_doc
from comitia.squad.tools.tool import ToolContext, call_off_loop

GuardPoint = Literal["input", "message", "tool_result", "output", "tool_call"]
GuardFunction = Callable[..., str | Awaitable[str]]

POINTS: tuple[GuardPoint, ...] = get_args(GuardPoint)
MAX_REPLY_CHARACTERS = 2000
_DEFAULT_REPLY = "This was blocked."
# A shorter text could be a part of the guard's own words.
_QUOTED_CHARACTERS = 12


class Blocked(ComitiaError):
    """Raised by a guard to stop a text altogether. Its message is given in the text's place."""


class GuardError(ComitiaError):
    """A guard raised something other than `Blocked`, took too long or returned no text."""


@dataclass(frozen=True)
class GuardContext(ToolContext):
    """What a guard may know: the run's `context`, `run_id` and `deps`, and where the text comes from.

    Attributes:
        point: Which of the guard's `on` this text is.
        source: The agent that wrote the text, or the tool that returned it.
    """

    point: GuardPoint = "input"
    source: str = ""


class GuardOptions(TypedDict, total=False):
    """The keywords of `guard`."""

    on: GuardPoint | Sequence[GuardPoint]
    name: str | None
    timeout: DurationLike


class Guard(Member):
    """A function with the points at which it sees text. Calling it calls the function."""

    def __init__(
        self,
        function: GuardFunction,
        *,
        on: GuardPoint | Sequence[GuardPoint] = POINTS,
        name: str | None = None,
        timeout: DurationLike = "30s",
    ) -> None:
        self.function = self.__wrapped__ = function
        self.name = name or name_and_doc(function)[0]
        try:
            if not callable(function):
                raise ValueError(f"{function!r:.80} is no function. Write it as @guard(on=[...]).")
            self.on = _checked_points([on] if isinstance(on, str) else list(on))
            self.timeout = parse_duration(timeout)
            self.uses_context = _takes_context(function)
        except (ValueError, TypeError) as error:
            raise SquadError([Problem(str(error), ("guard", self.name))]) from None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def first_of(self, points: Sequence[GuardPoint]) -> GuardPoint:
        """Return the first of some points at which this guard stands."""
        return next(point for point in points if point in self.on)

    async def rewrite(self, texts: Sequence[str], context: GuardContext) -> list[str]:
        """Pass each text through the function, off the event loop if that is not async.

        Raises:
            Blocked: It blocked one.
            GuardError: It failed.
        """
        more = (context,) if self.uses_context else ()
        passed: list[str] = []
        limit = asyncio.timeout(self.timeout.total_seconds())

        def pass_plain() -> list[Any]:
            """Go on until a result is no text. A table's thousands of texts then take one thread."""
            for index in range(len(passed), len(texts)):
                try:
                    result = self.function(texts[index], *more)
                except (StopIteration, SystemExit) as error:
                    raise _UnraisableError from error
                if not isinstance(result, str):
                    return [result]
                passed.append(_storable(result))
            return []

        try:
            async with limit:
                is_async = inspect.iscoroutinefunction(self.function)
                while other := pass_plain() if is_async else await call_off_loop(pass_plain):
                    result = await other[0] if inspect.isawaitable(other[0]) else other[0]
                    if not isinstance(result, str):
                        break
                    passed.append(_storable(result))
                else:
                    return passed
            kind = type(result).__name__
            stop: ComitiaError = self._failure(f"returned {kind}. Have it return the text, changed or not")
        except Blocked as blocked:
            stop = Blocked(_reply_of(blocked, texts[len(passed)]))
        except (Exception, SystemExit) as error:
            late = f"took longer than {self.timeout}. Raise its timeout"
            stop = self._failure(late if limit.expired() else f"raised {without_its_text(error)}")
        # Raised out here, so that the error which may quote the text is not chained to it.
        raise stop

    def _failure(self, what: str) -> GuardError:
        return GuardError(f"The guard '{self.name}' {what}.")


class _UnraisableError(Exception):
    """Carries an exception that would hang a future or end the worker."""


def _is_no_bare_function(value: Any) -> Any:
    if callable(value) and not isinstance(value, Member):
        raise ValueError(f"'{name_and_doc(value)[0]}' is a plain function. Put @guard above it.")
    return value


GuardName = Annotated[Name, BeforeValidator(_is_no_bare_function)]


def _checked_points(on: list[Any]) -> tuple[GuardPoint, ...]:
    for point in on or [""]:
        if point not in POINTS:
            raise ValueError(f"It cannot be on '{point}'. {did_you_mean(str(point), POINTS)}")
    # A guard on all the rest is meant to keep something out of the whole record, where arguments are too.
    is_everywhere = {*on, "tool_call"} == set(POINTS)
    return tuple(point for point in POINTS if point in on or is_everywhere)


def _takes_context(function: GuardFunction) -> bool:
    signature = inspect.signature(function)
    for arguments in (("text", "ctx"), ("text",)):
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        second = list(signature.parameters.values())[1:2]
        # An optional second parameter may be the function's own business.
        return len(arguments) == 2 and all(
            p.default is p.empty or p.name == "ctx" or "Context" in str(p.annotation) for p in second
        )
    raise ValueError("A guard takes the text, and optionally a context: def mask(text, ctx).")


def _storable(text: str) -> str:
    return well_formed(text).replace("\0", "\ufffd")


def _reply_of(blocked: Blocked, text: str) -> str:
    reply = str(blocked).replace(text, "…") if len(text) >= _QUOTED_CHARACTERS else str(blocked)
    return _storable(reply).strip()[:MAX_REPLY_CHARACTERS] or _DEFAULT_REPLY


def without_its_text(error: BaseException) -> str:
    """Name an exception by its type and place alone, because its message may quote what is guarded."""
    error = error.__cause__ or error if isinstance(error, _UnraisableError) else error
    places = [
        f"{PurePath(frame.f_code.co_filename).name}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("comitia", "asyncio", "concurrent")
    ]
    return f"{type(error).__name__} ({places[0]})" if places else type(error).__name__


@overload
def guard(function: GuardFunction, /, **options: Unpack[GuardOptions]) -> Guard: ...
@overload
def guard(**options: Unpack[GuardOptions]) -> Callable[[GuardFunction], Guard]: ...
def guard(function: GuardFunction | None = None, /, **options: Unpack[GuardOptions]) -> Any:
    """Mark a function, sync or async, that takes a text and returns it, changed or not, or raises `Blocked`.

    It may take a `GuardContext` second. List it under `guards` in a squad or an agent.

    Args:
        on: Where it stands; by default everywhere.
        name: What squad files call it; by default the function's name.
        timeout: How long it may take over one text, or over all the texts of one structured value.
    """
    return Guard(function, **options) if function is not None else lambda given: Guard(given, **options)
