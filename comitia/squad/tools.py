"""Tools: typed Python functions that agents call, or that stand as steps."""

import asyncio
import inspect
import json
import re
import typing
import unicodedata
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property, partial
from hashlib import sha256
from typing import Any, Generic, ParamSpec, TypeVar, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model

from comitia.errors import ComitiaError
from comitia.squad.base import Carried, Problem, SquadError, parse_duration

P = ParamSpec("P")
R = TypeVar("R")

# A worker sets its own pool, because asyncio's has only a few threads on a small machine.
tool_threads: ContextVar[Executor | None] = ContextVar("comitia_tool_threads", default=None)


class ToolError(ComitiaError):
    """Raised by a tool to report a failure that another attempt would not mend."""


@dataclass(frozen=True)
class ToolContext:
    """What a tool or a gate's condition may know that no model sees or chooses.

    Attributes:
        context: The run's trusted values.
        idempotency_key: The same on every attempt at this call, and after `resume`.
        deps: What the worker's `@deps` function yielded.
        files: The run's uploaded files, by name.
        saved: The files that this call has saved.
    """

    context: Mapping[str, Any] = field(default_factory=dict)
    idempotency_key: str = ""
    deps: Any = None
    run_id: str = ""
    files: Mapping[str, bytes] = field(default_factory=dict)
    saved: dict[str, bytes] = field(default_factory=dict)

    def save(self, name: str, content: str | bytes) -> None:
        """Add a file to the run's deliverable. It is kept when the tool returns."""
        from comitia.formats import safe_name

        self.saved[safe_name(name)] = content.encode() if isinstance(content, str) else content


def api_name(name: str, prefix: str = "") -> str:
    """Spell a name of any script as the Messages API wants a tool's name."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    spelled = prefix + re.sub(r"[^A-Za-z0-9_-]", "_", plain)
    if plain.isascii() and len(spelled) <= 64:
        return spelled
    return f"{spelled[:55].rstrip('_') or 'tool'}_{sha256(name.encode()).hexdigest()[:8]}"


async def call_off_loop(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Await an async function, or run a plain one in a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **keywords)
    call = partial(copy_context().run, function, *arguments, **keywords)
    result = await asyncio.get_running_loop().run_in_executor(tool_threads.get(), call)
    return await result if inspect.isawaitable(result) else result


class Tool(Carried, Generic[P, R]):
    """A function with the rules for running it. Calling it calls the function."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        approval: bool | Callable[..., Any] = False,
        approvers: tuple[str, ...] | list[str] = (),
        required: int = 1,
        approval_timeout: float | str | timedelta | None = None,
        idempotent: bool = False,
        attempts: int | None = None,
        timeout: float | str | timedelta = "5m",
    ) -> None:
        self.function = function
        self.name = name or function.__name__
        self.description = description or inspect.getdoc(function) or self.name
        self.approval = approval
        self.approvers = tuple(approvers)
        self.required = required
        self.idempotent = idempotent
        self.attempts = (3 if idempotent else 1) if attempts is None else attempts
        try:
            self.timeout = parse_duration(timeout)
            self.approval_timeout = None if approval_timeout is None else parse_duration(approval_timeout)
            self._check()
        except (ValueError, NameError, PydanticUserError) as error:
            raise SquadError([Problem(str(error).splitlines()[0], ("tool", self.name))]) from None

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        return self.function(*arguments, **keywords)

    @property
    def is_async(self) -> bool:
        """Whether the function runs on the event loop, where it can be cancelled."""
        return inspect.iscoroutinefunction(self.function)

    @property
    def uses_context(self) -> bool:
        """Whether the function or its gate may read a `ToolContext`."""
        return bool(self._context_parameters) or callable(self.approval)

    def _check(self) -> None:
        if self.attempts < 1 or (self.attempts > 1 and not self.idempotent):
            raise ValueError("A tool gets one attempt, or more if it is declared idempotent=True.")
        if self.required < 1 or (self.approvers and self.required > len(self.approvers)):
            raise ValueError("'required' must be from 1 to the number of approvers.")
        if not self.approval and (self.approvers or self.required > 1 or self.approval_timeout):
            raise ValueError("It has approval settings but no gate. Add approval=True.")
        parameters = self.input_schema.get("properties", {})
        if callable(self.approval):
            for parameter in inspect.signature(self.approval).parameters.values():
                known = parameter.name in parameters or self._wants_context(parameter)
                if not known and parameter.kind is not parameter.VAR_KEYWORD:
                    raise ValueError(
                        f"Its approval condition takes '{parameter.name}', which the tool does not. "
                        f"Use any of: {', '.join([*parameters, 'ctx'])}."
                    )

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.function, include_extras=True)

    @cached_property
    def _context_parameters(self) -> list[str]:
        contexts = (ToolContext, ToolContext | None)
        return [name for name, hint in self._hints.items() if hint in contexts and name != "return"]

    def _wants_context(self, parameter: inspect.Parameter) -> bool:
        # A lambda cannot be annotated, so `ctx` and the tool's own name for it count too.
        if parameter.name in self.input_schema.get("properties", {}):
            return False
        named = parameter.name in ("ctx", *self._context_parameters)
        return named or parameter.annotation in (ToolContext, "ToolContext")

    @cached_property
    def _arguments(self) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for index, (name, parameter) in enumerate(inspect.signature(self.function).parameters.items()):
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ValueError(f"A model cannot fill '{parameter}'. Give the tool plain named parameters.")
            if name not in self._context_parameters:
                default = ... if parameter.default is parameter.empty else parameter.default
                # Aliases let a parameter be called `json` or `schema`, which a model's field cannot.
                hint = typing.Annotated[self._hints.get(name, Any), Field(alias=name)]  # type: ignore[valid-type]
                fields[f"argument_{index}"] = (hint, default)
        config = ConfigDict(extra="forbid", allow_inf_nan=False)
        return create_model(self.name, __config__=config, **fields)

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        """The JSON schema of the arguments that a model or a step gives."""
        return self._arguments.model_json_schema()

    @cached_property
    def output_schema(self) -> dict[str, Any] | None:
        """The JSON schema of the result, when the return annotation gives one."""
        try:
            return TypeAdapter(self._hints["return"]).json_schema(mode="serialization") or None
        except (KeyError, PydanticUserError):
            return None

    def bind(self, arguments: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Validate JSON arguments, and return their final values as JSON and as Python.

        Raises:
            ValueError: They do not fit the function's parameters.
        """
        valid = self._arguments.model_validate_json(json.dumps(arguments))
        values = {str(info.alias): getattr(valid, key) for key, info in self._arguments.model_fields.items()}
        return valid.model_dump(mode="json", by_alias=True), values

    async def needs_approval(self, values: dict[str, Any], context: ToolContext) -> bool:
        """Ask the tool's gate about one call."""
        if not callable(self.approval):
            return self.approval
        given: dict[str, Any] = {}
        for name, parameter in inspect.signature(self.approval).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given |= values
            else:
                given[name] = context if self._wants_context(parameter) else values.get(name)
        answer = await call_off_loop(self.approval, **given)
        if not isinstance(answer, bool):
            raise TypeError(f"it returned {type(answer).__name__}, not True or False")
        return answer

    async def run(self, values: dict[str, Any], context: ToolContext) -> Any:
        """Call the function, off the event loop if it is not async."""
        return await call_off_loop(
            self.function, **values, **dict.fromkeys(self._context_parameters, context)
        )


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool | Callable[..., Any] = False,
    approvers: tuple[str, ...] | list[str] = (),
    required: int = 1,
    approval_timeout: float | str | timedelta | None = None,
    idempotent: bool = False,
    attempts: int | None = None,
    timeout: float | str | timedelta = "5m",
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a typed function, sync or async, into a tool. Its docstring describes it to the model.

    Args:
        approval: True to ask a person before every call, or a function that says when. It takes any of
            the tool's arguments by name, and `ctx` for the `ToolContext`.
        approvers: The only people who may decide.
        required: How many different people must approve.
        approval_timeout: How long the gate waits before it expires.
        idempotent: Whether running twice with one idempotency key is harmless. Only then is it retried.
        attempts: For an idempotent tool, 3 by default.
        timeout: For one attempt.
    """
    return Tool(function) if function else lambda decorated: Tool(decorated, **options)


class ToolSet(Carried):
    """Tools that are known only once the worker has connected to their source."""

    name: str

    def open(self) -> AbstractAsyncContextManager[list[Tool[..., Any]]]:
        """Connect for the life of the worker."""
        raise NotImplementedError


@dataclass(frozen=True)
class Deps:
    """Opens what tools share, such as a database pool, for the life of the worker."""

    function: Callable[[], Iterator[Any] | AsyncIterator[Any]]

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        """Run the function up to its `yield`, and the rest on leaving."""
        function: Any = self.function
        if inspect.isasyncgenfunction(function):
            async with asynccontextmanager(function)() as value:
                yield value
        else:
            with contextmanager(function)() as value:
                yield value


def deps(function: Callable[[], Iterator[Any] | AsyncIterator[Any]]) -> Deps:
    """Mark a generator, sync or async, that yields `ToolContext.deps` once and then cleans up."""
    if not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
        raise SquadError([Problem("A @deps function must yield its value once.", (function.__name__,))])
    return Deps(function)
