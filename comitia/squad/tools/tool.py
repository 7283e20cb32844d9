"""Tools: typed Python functions that agents call, or that stand as steps."""

import asyncio
import inspect
import re
import typing
import unicodedata
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cached_property, partial
from hashlib import sha256
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from pydantic import PydanticUserError, TypeAdapter

from comitia.errors import ComitiaError
from comitia.squad.base import DurationLike, Member, Problem, SquadError, parse_duration
from comitia.squad.people import PeopleLike
from comitia.squad.tools.arguments import Binder, Parameters
from comitia.squad.tools.files import File
from comitia.squad.tools.options import (
    DEFAULT_RESULT_TOKENS,
    checked_gate,
    checked_result_tokens,
    checked_switch,
)
from comitia.squad.tools.results import gathered, result_type
from comitia.squad.tools.signatures import Signature, layers_of, name_and_doc, runs_on_loop, signature_of

P = ParamSpec("P")
R = TypeVar("R")

# A worker sets its own pool, because asyncio's has only a few threads on a small machine.
tool_threads: ContextVar[Executor | None] = ContextVar("comitia_tool_threads", default=None)
# Set where calling a tool as a plain function is a mistake, as it is in a flow. It is given the tool's name.
on_direct_call: ContextVar[Callable[[str], None] | None] = ContextVar("comitia_direct_call", default=None)


class ToolError(ComitiaError):
    """Raised by a tool to report a failure that another attempt would not mend."""


@dataclass(frozen=True)
class ToolContext:
    """What a tool or a gate's condition may know that no model sees or chooses.

    Attributes:
        context: The run's trusted values.
        idempotency_key: The same on every attempt at this call, and after `resume`.
        deps: What the worker's `@deps` function yielded.
        files: The run's uploads, and the files that it and the runs that it resumes have saved, by name.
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
        file = File(name, content)
        self.saved[file.name] = file.content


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


class Tool(Member, Generic[P, R]):
    """A function with the rules for running it. Calling it calls the function."""

    # A method's tool is made anew each time it is looked up, and is the same tool for the same object.
    _method_of: tuple[int, int] | None = None

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        approval: bool | Callable[..., Any] = False,
        approvers: PeopleLike = (),
        required: int = 1,
        approval_timeout: DurationLike | None = None,
        idempotent: bool = False,
        attempts: int | None = None,
        timeout: DurationLike = "5m",
        max_result_tokens: int | None = DEFAULT_RESULT_TOKENS,
    ) -> None:
        self.function = self.__wrapped__ = function
        own_name, doc = name_and_doc(function)
        self.name = name or own_name
        self.description = description or doc or self.name
        self._options: dict[str, Any] = {
            "name": self.name,
            "description": self.description,
            "timeout": timeout,
            "idempotent": idempotent,
            "attempts": attempts,
            "approval_timeout": approval_timeout,
            "max_result_tokens": max_result_tokens,
        }
        try:
            if not (callable(function) or isinstance(function, classmethod)):
                raise ValueError(f"{function!r:.80} is no function. Give a tool's name as name=.")
            self._refuse_losing_a_gate(approval, approvers)
            self.approval, self.approvers = checked_gate(approval, approvers, required, approval_timeout)
            self._options |= {"approval": self.approval, "approvers": self.approvers, "required": required}
            self.required = required
            self.idempotent = checked_switch("idempotent", idempotent)
            self.attempts = (3 if idempotent else 1) if attempts is None else attempts
            self.timeout = parse_duration(timeout)
            self.approval_timeout = None if approval_timeout is None else parse_duration(approval_timeout)
            self.max_result_tokens = checked_result_tokens(max_result_tokens)
            self._check()
        except NameError as error:
            message = (
                f"In its annotations, {error}. Define that at the top level of the module, above the tool."
            )
            raise SquadError([Problem(message, ("tool", self.name))]) from None
        except (ValueError, TypeError, PydanticUserError) as error:
            raise SquadError([Problem(str(error).splitlines()[0], ("tool", self.name))]) from None

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        if refuse := on_direct_call.get():
            refuse(self.name)
        return self.function(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """Make a method's tool for one object, as Python makes a bound method."""
        method: Any = self.function
        if not self.is_unbound or (instance is None and not isinstance(method, classmethod)):
            return self
        bound = Tool(method.__get__(instance, owner), **self._options)
        bound._method_of = (id(self), id(owner if isinstance(method, classmethod) else instance))
        return bound

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tool) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[int, ...]:
        return self._method_of or (id(self),)

    @cached_property
    def is_unbound(self) -> bool:
        """Whether this is a method as its class holds it, which still lacks its object."""
        if isinstance(self.function, classmethod):
            return True
        is_in_class = getattr(self.function, "__qualname__", "").rpartition("<locals>.")[2].count(".") > 0
        takes_object = next(iter(self._signature.parameters), None) in ("self", "cls")
        is_bound = inspect.ismethod(self.function) or isinstance(self.function, partial | staticmethod)
        return is_in_class and takes_object and not is_bound and hasattr(self.function, "__get__")

    @property
    def is_async(self) -> bool:
        """Whether the function runs on the event loop, where it can be cancelled."""
        return runs_on_loop(self.function)

    @property
    def uses_context(self) -> bool:
        """Whether the function or its gate may read a `ToolContext`."""
        return bool(self._context_parameters) or callable(self.approval)

    def _refuse_losing_a_gate(self, approval: Any, approvers: Any) -> None:
        inner = _tool_inside(self.function)
        if inner and ((inner.approval and not approval) or (inner.approvers and not approvers)):
            raise ValueError(
                f"It wraps '{inner.name}', and would lose that tool's gate or its approvers. "
                "Use tool(...), which keeps them, or wrap that tool's .function to do without."
            )

    def _check(self) -> None:
        if self.attempts < 1 or (self.attempts > 1 and not self.idempotent):
            raise ValueError("A tool gets one attempt, or more if it is declared idempotent=True.")
        # A method's annotations may name its class, which is still being defined.
        if self.is_unbound:
            return
        known = [*self._argument_names, *self._signature.bound]
        for parameter in self._condition.parameters.values() if callable(self.approval) else ():
            is_known = parameter.name in known or self._wants_context(parameter)
            if parameter.kind is parameter.VAR_POSITIONAL or not (
                is_known or parameter.kind is parameter.VAR_KEYWORD
            ):
                raise ValueError(
                    f"Its approval condition takes '{parameter.name}', which the tool does not. "
                    f"Use any of: {', '.join([*known, 'ctx'])}."
                )

    @cached_property
    def _signature(self) -> Signature:
        return signature_of(self.function)

    @cached_property
    def _condition(self) -> Signature:
        assert callable(self.approval)
        return signature_of(self.approval)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return {name: self._signature.resolve(p.annotation) for name, p in self._signature.parameters.items()}

    @cached_property
    def _context_parameters(self) -> list[str]:
        def bare(hint: Any) -> Any:
            return typing.get_args(hint)[0] if typing.get_origin(hint) is typing.Annotated else hint

        return [name for name, hint in self._hints.items() if bare(hint) in (ToolContext, ToolContext | None)]

    @cached_property
    def _argument_names(self) -> list[str]:
        return self._parameters.names

    def _wants_context(self, parameter: inspect.Parameter) -> bool:
        # A lambda cannot be annotated, so `ctx` and the tool's own name for it count too.
        if parameter.name in self._argument_names:
            return False
        named = parameter.name in ("ctx", *self._context_parameters)
        return named or parameter.annotation in (ToolContext, "ToolContext")

    @cached_property
    def _parameters(self) -> Parameters:
        declared = {}
        for name, parameter in self._signature.parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ValueError(
                    f"A model cannot fill '{parameter}'. Give the tool plain named parameters, "
                    "and use functools.wraps in any decorator."
                )
            if name not in self._context_parameters:
                default = ... if parameter.default is parameter.empty else parameter.default
                declared[name] = (self._hints[name], default)
        return Parameters(self.name, declared)

    @cached_property
    def binder(self) -> Binder:
        """What validates the tool's arguments, and carries them through its gate."""
        return self._parameters

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        """The JSON schema of the arguments that a model or a step gives."""
        return self._parameters.json_schema

    @cached_property
    def returns(self) -> Any:
        """The type of the result, or `Any` if the annotation does not tell."""
        try:
            return result_type(self._signature.resolve(self._signature.returns))
        except NameError:
            return Any

    @cached_property
    def output_schema(self) -> dict[str, Any] | None:
        """The JSON schema of the result, when the return annotation gives one."""
        try:
            return TypeAdapter(self.returns).json_schema(mode="serialization") or None
        except PydanticUserError:
            return None

    def bind(self, arguments: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Validate JSON arguments, and return their final values as JSON and as Python.

        Raises:
            ValueError: They do not fit the function's parameters.
        """
        bound = self.binder.bind(arguments)
        return bound.shown, bound.values

    async def needs_approval(self, values: dict[str, Any], context: ToolContext) -> bool:
        """Ask the tool's gate about one call."""
        if not callable(self.approval):
            return self.approval
        given: dict[str, Any] = {}
        for name, parameter in self._condition.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given |= {key: value for key, value in values.items() if key not in self._condition.bound}
            elif self._wants_context(parameter):
                given[name] = context
            else:
                given[name] = values.get(name, self._signature.bound.get(name))
        arguments, keywords = self._condition.arrange(given)
        answer = await call_off_loop(self.approval, *arguments, **keywords)
        if not isinstance(answer, bool):
            raise TypeError(f"it returned {type(answer).__name__}, not True or False")
        return answer

    async def run(self, values: dict[str, Any], context: ToolContext) -> Any:
        """Call the function, off the event loop if it is not async. What it yields becomes a list."""
        arguments, keywords = self._signature.arrange(
            values | dict.fromkeys(self._context_parameters, context)
        )
        return await gathered(await call_off_loop(self.function, *arguments, **keywords), call_off_loop)


def _tool_inside(function: Any) -> Tool[..., Any] | None:
    return next((layer for layer in layers_of(function) if isinstance(layer, Tool)), None)


def _declare(function: Any, /, **options: Any) -> Tool[..., Any]:
    """Make a tool. One made of another keeps each of that one's options that is not given anew."""
    inner = _tool_inside(function)
    if inner is None:
        return Tool(function, **options)
    kept = dict(inner._options)
    if not options.get("idempotent", True):
        del kept["attempts"]
    return Tool(function, **(kept | options))


class ToolOptions(TypedDict, total=False):
    """The keywords of `tool`."""

    name: str | None
    description: str | None
    approval: bool | Callable[..., Any]
    approvers: PeopleLike
    required: int
    approval_timeout: DurationLike | None
    idempotent: bool
    attempts: int | None
    timeout: DurationLike
    max_result_tokens: int | None


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a typed function, sync or async, into a tool. Its docstring describes it to the model.

    Use it as a decorator, or call it on any callable, as in `tool(bank.wire, approval=True)`.

    Args:
        approval: True to ask a person before every call, or a function that says when. It takes any of
            the tool's arguments by name, and `ctx` for the `ToolContext`.
        approvers: The only people who may decide, by name or as `From("context.manager")`.
        required: How many different people must approve.
        approval_timeout: How long the gate waits before it expires.
        idempotent: Whether running twice with one idempotency key is harmless. Only then is it retried.
        attempts: For an idempotent tool, 3 by default.
        timeout: For one attempt.
        max_result_tokens: How much of a result's text a model is shown at once: 25,000 by default, and all
            of it for None. The model can read on.
    """
    return partial(_declare, **options) if function is None else _declare(function, **options)


class ToolSet(Member):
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
