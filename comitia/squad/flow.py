"""Flows: async Python functions that stand as nodes, and the `Flow` through which they do their work."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict, TypeVar, Unpack, overload

from comitia.errors import did_you_mean
from comitia.squad.base import (
    DurationLike,
    Member,
    Problem,
    SquadError,
    members_in,
    name_of,
    parse_duration,
)
from comitia.squad.flow_errors import StepError
from comitia.squad.flow_function import FlowFunction
from comitia.squad.node import Node, NodeLike, labels
from comitia.squad.patterns import Approval, FlowStep, Question, Wait
from comitia.squad.tools.signatures import name_and_doc, runs_on_loop
from comitia.squad.tools.tool import Tool

if TYPE_CHECKING:
    from comitia.squad.agent import Agent

T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")

_NO_TIME = timedelta(milliseconds=1)


class AskOptions(TypedDict, total=False):
    """The keywords of `Flow.ask`, besides its output.

    Attributes:
        choices: The answers to pick from.
        people: The only people who may answer; by default anyone.
        subject: What to show them beside the question.
    """

    choices: Sequence[str]
    people: Sequence[str]
    timeout: DurationLike | None
    subject: Any


class FlowHost(Protocol):
    """What carries out a flow's requests, on a worker."""

    task: str
    context: Mapping[str, Any]

    def now(self) -> datetime: ...
    def use(self, label: str, node: Node, input: Any, output: Any, key: str | None) -> Awaitable[Any]: ...
    def built_in(self, node: Node, input: Any, output: Any) -> Awaitable[Any]: ...
    def gather(self, steps: Sequence[Any], return_exceptions: bool) -> Awaitable[Any]: ...
    def race(self, steps: Sequence[Any]) -> Awaitable[Any]: ...
    def refuse(self, mistake: str) -> Awaitable[Any]: ...


class Flow:
    """A flow's first parameter, and the only thing that a flow awaits.

    The function is run again from its top whenever a worker needs to, and finished steps then answer at once.
    So it must make the same requests each time, and leave all else that it does to tools.
    """

    def __init__(self, function: FlowFunction[Any], host: FlowHost) -> None:
        self._host = host
        self._uses: dict[str, Node] = dict(zip(labels(function.uses), function.uses, strict=True))

    @property
    def task(self) -> str:
        """The task that the flow was given."""
        return self._host.task

    @property
    def context(self) -> Mapping[str, Any]:
        """The run's trusted values."""
        return self._host.context

    def now(self) -> datetime:
        """Return the time in UTC at which the flow got here, the same on every pass and in a resume."""
        return self._host.now()

    @overload
    def step(
        self, node: NodeLike, input: Any = None, *, output: type[T], key: str | int | None = None
    ) -> Awaitable[T]: ...
    @overload
    def step(self, node: "Agent[T]", input: Any = None, *, key: str | int | None = None) -> Awaitable[T]: ...
    @overload
    def step(
        self, node: Tool[..., Coroutine[Any, Any, T]], input: Any = None, *, key: str | int | None = None
    ) -> Awaitable[T]: ...
    @overload
    def step(
        self, node: Tool[..., T] | FlowFunction[T], input: Any = None, *, key: str | int | None = None
    ) -> Awaitable[T]: ...
    @overload
    def step(
        self, node: NodeLike, input: Any = None, *, output: Any = None, key: str | int | None = None
    ) -> Awaitable[Any]: ...
    def step(
        self, node: NodeLike, input: Any = None, *, output: Any = None, key: str | int | None = None
    ) -> Awaitable[Any]:
        """Run an agent, a tool, a team, a flow or a pattern that is listed in `uses`, and give its output.

        Args:
            input: JSON or pydantic models. A tool takes its first argument, or a mapping of them by name.
            output: The type or JSON schema that the output must match, and that an agent is asked for.
            key: Names the step, so that it is known again within the run even if its input has changed.

        Raises:
            StepError: It failed, or stopped at a limit of its own.
            RejectedError: A person refused it or a part of it.
            TimeoutError: A gate or a wait inside it expired.
        """
        if (label := self._label_of(node)) is None:
            name = name_of(node)
            if not isinstance(name, str):
                what = f"a {node.kind}" if isinstance(node, Node) else f"a {type(node).__name__}"
                return self._host.refuse(f"runs {what} that is not in its uses. List that node there.")
            hint = did_you_mean(name, self._uses) if self._uses else ""
            return self._host.refuse(f"runs '{name[:80]}', which is not in its uses. List it there. {hint}")
        return self._host.use(label, self._uses[label], input, output, None if key is None else str(key))

    @overload
    def gather(self, a: Awaitable[A], b: Awaitable[B], /) -> Awaitable[tuple[A, B]]: ...
    @overload
    def gather(self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], /) -> Awaitable[tuple[A, B, C]]: ...
    @overload
    def gather(
        self, *steps: Awaitable[T], return_exceptions: Literal[False] = False
    ) -> Awaitable[list[T]]: ...
    @overload
    def gather(
        self, *steps: Awaitable[T], return_exceptions: bool
    ) -> Awaitable[list[T | StepError | TimeoutError]]: ...
    def gather(self, *steps: Awaitable[Any], return_exceptions: bool = False) -> Awaitable[Any]:
        """Run steps, waits or your own async functions at once, and give their results in order.

        At the first error the rest are abandoned, and it is raised.

        Args:
            return_exceptions: Give a `StepError` or an event's `TimeoutError` in place of its result.
        """
        return self._host.gather(steps, return_exceptions)

    @overload
    def race(self, a: Awaitable[A], b: Awaitable[B], /) -> Awaitable[A | B]: ...
    @overload
    def race(self, *steps: Awaitable[T]) -> Awaitable[T]: ...
    def race(self, *steps: Awaitable[Any]) -> Awaitable[Any]:
        """Give the result of the first to succeed. The rest are abandoned, and what they spent is charged.

        If all fail, the first one's error is raised. A person's no is raised at once.
        """
        if not steps:
            return self._host.refuse("has a race of nothing. Give it at least one step.")
        return self._host.race(steps)

    def approve(
        self,
        subject: T,
        prompt: str = "Approve?",
        *,
        timeout: DurationLike | None = None,
        on_timeout: Literal["expire", "approve"] = "expire",
        approvers: Sequence[str] | EllipsisType = ...,
        required: int = 1,
        escalate_after: DurationLike | None = None,
        escalate_to: Sequence[str] = (),
    ) -> Awaitable[T]:
        """Wait for a person's approval, and give the subject or their edit. The options are `Approval`'s.

        Raises:
            RejectedError: They rejected it.
            TimeoutError: Nobody decided in time.
        """
        if _finds_nobody(approvers):
            return self._host.refuse("found no approvers. To let anyone decide, leave 'approvers' out.")
        fields = {
            "prompt": prompt,
            "timeout": timeout,
            "on_timeout": on_timeout,
            "approvers": _people(approvers),
            "required": required,
            "escalate_after": escalate_after,
            "escalate_to": _people(escalate_to),
        }
        return self._built_in(Approval, fields, subject)

    @overload
    def ask(self, prompt: str, *, output: type[T], **options: Unpack[AskOptions]) -> Awaitable[T]: ...
    @overload
    def ask(
        self, prompt: str, *, output: dict[str, Any], **options: Unpack[AskOptions]
    ) -> Awaitable[Any]: ...
    @overload
    def ask(self, prompt: str, **options: Unpack[AskOptions]) -> Awaitable[str]: ...
    def ask(self, prompt: str, *, output: Any = None, **options: Any) -> Awaitable[Any]:
        """Ask a person a question, and give their answer. One that does not match `output` is refused.

        Raises:
            RejectedError: They declined to answer.
            TimeoutError: Nobody answered in time.
        """
        people, subject = options.pop("people", ...), options.pop("subject", None)
        if _finds_nobody(people):
            return self._host.refuse("found nobody to ask. To let anyone answer, leave 'people' out.")
        return self._built_in(
            Question, {**options, "prompt": prompt, "people": _people(people)}, subject, output
        )

    def sleep(self, duration: DurationLike) -> Awaitable[None]:
        """Wait for some seconds, or a time such as `3d`, whatever happens to the worker meanwhile."""
        return self._built_in(Wait, {"for_": _time_left(duration)})

    @overload
    def event(self, name: str, timeout: DurationLike | None = None, *, output: type[T]) -> Awaitable[T]: ...
    @overload
    def event(
        self, name: str, timeout: DurationLike | None = None, *, output: Any = None
    ) -> Awaitable[Any]: ...
    def event(self, name: str, timeout: DurationLike | None = None, *, output: Any = None) -> Awaitable[Any]:
        """Wait for an event from outside, and give its data. One that came early is kept.

        Raises:
            TimeoutError: None came in time.
            StepError: Its data does not match `output`.
        """
        return self._built_in(Wait, {"event": name, "timeout": _time_left(timeout)}, output=output)

    def _built_in(
        self, kind: type[Node], fields: dict[str, Any], input: Any = None, output: Any = None
    ) -> Awaitable[Any]:
        try:
            node = kind(**fields)
        except SquadError as error:
            first = error.problems[0]
            where = "".join(f"'{str(key).removesuffix('_')}' " for key in first.location[1:2])
            return self._host.refuse(f"has a mistake in {where}of its {kind.kind}: {first.message}")
        return self._host.built_in(node, input, output)

    def _label_of(self, wanted: object) -> str | None:
        if isinstance(wanted, Node):
            return next((label for label, node in self._uses.items() if node == wanted), None)
        if not isinstance(wanted, str | Member):
            return None
        name = name_of(wanted)
        named = (label for label, node in self._uses.items() if getattr(node, "name", None) == name)
        return name if name in self._uses else next(named, None)


def _time_left(duration: DurationLike | None) -> DurationLike | None:
    """A duration that was worked out from a deadline may have run out, which is no mistake."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return _NO_TIME if isinstance(seconds, int | float) and seconds < _NO_TIME.total_seconds() else duration


def _people(given: Sequence[str] | EllipsisType) -> Sequence[str]:
    return () if given is ... else [given] if isinstance(given, str) else given or ()


def _finds_nobody(given: Sequence[str] | EllipsisType) -> bool:
    """A lookup that gave `None` or a blank must not come to mean anyone."""
    return given is not ... and not any(_people(given))


class FlowOptions(TypedDict, total=False):
    """The keywords of `flow`."""

    uses: Sequence[NodeLike]
    name: str | None
    description: str | None
    timeout: DurationLike


def _declare(
    function: Any,
    /,
    *,
    uses: Sequence[NodeLike] = (),
    name: str | None = None,
    description: str | None = None,
    timeout: DurationLike = "10s",
) -> FlowFunction[Any]:
    own_name, doc = name_and_doc(function)
    at = ("flow", str(name or own_name))
    if not runs_on_loop(function) or inspect.isasyncgenfunction(function):
        remedy = (
            "Write it with `async def`, and return." if callable(function) else "Give a list as uses=[…]."
        )
        raise SquadError([Problem(f"A flow is an async function. {remedy}", at)])
    try:
        node = FlowStep(name or own_name, uses=[uses] if isinstance(uses, str | Member | Node) else uses)
        limit = parse_duration(timeout)
    except SquadError as error:
        raise SquadError([Problem(p.message, (*at, *p.location[1:])) for p in error.problems]) from None
    except ValueError as error:
        raise SquadError([Problem(str(error), (*at, "timeout"))]) from None
    declared: FlowFunction[Any] = FlowFunction(
        function,
        name=node.name,
        description=description or doc,
        uses=tuple(dict.fromkeys(node.uses)),
        members=tuple(members_in(node)),
        timeout=limit,
    )
    if not declared.parameters or any(one.default is one.empty for one in declared.parameters[2:]):
        message = "A flow takes the run and one input, as in (run: Flow, brief: str). Put more in a model."
        raise SquadError([Problem(message, at)])
    return declared


@overload
def flow(
    function: Callable[..., Coroutine[Any, Any, T]], /, **options: Unpack[FlowOptions]
) -> FlowFunction[T]: ...
@overload
def flow(
    **options: Unpack[FlowOptions],
) -> Callable[[Callable[..., Coroutine[Any, Any, T]]], FlowFunction[T]]: ...
def flow(function: Any = None, /, **options: Any) -> Any:
    """Make an async function into a node. It is given a `Flow` and the node's input, and returns the output.

    Args:
        uses: All that it may run: names in the squad, or agents, tools, teams, flows and nodes themselves.
        description: What it is good for, shown to leads and planners; by default its docstring.
        timeout: How long its own code may run between two awaits, ten seconds by default.
    """
    return partial(_declare, **options) if function is None else _declare(function, **options)
