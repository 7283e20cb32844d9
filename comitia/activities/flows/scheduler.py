"""Drives a flow's coroutines in an order that follows from the order of its replies alone.

What a flow awaits forms a tree. Its leaves are steps, whose ends travel up to the coroutines that wait.
"""

import ctypes
import time
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import Any, Protocol

from comitia.activities.flows.naming import NamingWatch
from comitia.activities.flows.places import place_among, place_now, place_of_waiting, suspended_in
from comitia.activities.flows.threads import AWAITS_SOMETHING_ELSE, FlowStopped
from comitia.protocol.failures import Fault
from comitia.protocol.payload import digest
from comitia.squad.flow_errors import RejectedError, StepError
from comitia.squad.flow_function import FlowFunction

_TRIES_TO_CLOSE = 20
USES_AN_UNAWAITED_STEP = "takes a step for its result. Put `await` before the step."


class GateTimeoutError(TimeoutError):
    """A gate expired. That is a person's no, so a flow goes on only where it names `TimeoutError`."""


def is_refusal(error: BaseException | None) -> bool:
    """Tell whether an error is a person's no."""
    return isinstance(error, RejectedError | GateTimeoutError)


def _is_tolerable(error: BaseException | None) -> bool:
    return isinstance(error, StepError | TimeoutError) and not is_refusal(error)


class Owner(Protocol):
    """What a scheduler needs of the execution that it serves."""

    function: FlowFunction[Any]

    @property
    def has_ended(self) -> bool: ...
    def fail(self, mistake: str, place: str, kind: Fault = ...) -> None: ...
    def uphold(self, refusal: BaseException, place: str) -> None: ...
    def recall(self, *name: Any) -> Any: ...
    def remember(self, memory: Any, *name: Any) -> None: ...


class Scheduler:
    """What the nodes of one flow's tree share.

    Attributes:
        asked: The identities of the steps that have been asked for, in order.
        stretch: Counts the times that user code was given control, and `resumed_at` is when that last was.
        forgotten: The place of a step that was thrown away without being awaited.
    """

    def __init__(self, owner: Owner) -> None:
        self.owner = owner
        self.ready: deque[Callable[[], None]] = deque()
        self.asked: list[str] = []
        self.current: Branch | None = None
        self.stretch = 0
        self.resumed_at: float | None = None
        self.forgotten: str | None = None
        self.is_closing = False

    def drain(self) -> None:
        """Run until every coroutine waits for a step, or the flow has ended."""
        while self.ready and not self.owner.has_ended:
            self.ready.popleft()()

    def node_for(self, awaitable: Any, place: str) -> "Pending":
        """Return the node for something that was given to `gather` or `race`."""
        if isinstance(awaitable, Pending):
            awaitable.is_claimed = True
            return awaitable
        if isinstance(awaitable, Coroutine):
            return Branch(self, awaitable)
        remedy = "Write *steps for a list." if isinstance(awaitable, list | tuple | Iterator) else ""
        self.owner.fail(
            f"gives gather or race a {type(awaitable).__name__}. They take steps that are not yet awaited, "
            f"and calls of async functions. {remedy}",
            place,
        )
        return Pending(self)


class Pending:
    """Something that a flow can await. As it is, it never ends.

    Attributes:
        scope: Set on a branch of a race, so that its later steps are counted apart from all others.
        is_held: It lost its race in an earlier run, so its steps do not start unless the winner now fails.
        marker: Names the point in the flow that its end leads to.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.place = place_now(scheduler.owner.function)
        self.parent: Pending | None = None
        self.is_running = self.is_done = self.is_held = False
        self.is_claimed = scheduler.is_closing
        self.value: Any = None
        self.error: BaseException | None = None
        self.scope: str | None = None
        self.marker: str | None = None
        self._stretch = scheduler.stretch

    def __await__(self) -> Generator["Pending", Any, Any]:
        self.is_claimed = True
        return (yield self)

    def __del__(self) -> None:
        if not self.is_claimed and self._stretch == self.scheduler.stretch:
            self.scheduler.forgotten = self.scheduler.forgotten or self.place

    def __repr__(self) -> str:
        return "<a step that was not awaited>"

    def __str__(self) -> str:
        self._require_claimed()
        return repr(self)

    def __bool__(self) -> bool:
        self._require_claimed()
        return True

    def _require_claimed(self) -> None:
        """Otherwise an approval that was never asked for would count as a yes."""
        if not self.is_claimed:
            self.scheduler.owner.fail(USES_AN_UNAWAITED_STEP, self.place)

    def line(self) -> Iterator["Pending"]:
        """Yield this node and those that wait for it, from the inside out."""
        node: Pending | None = self
        while node:
            yield node
            node = node.parent

    def start(self, parent: "Pending | None") -> None:
        """Begin, or if this has ended already, give the same result again."""
        if self.is_running:
            mistake = "waits for one step in two places at once. Call run.step once for each."
            self.scheduler.owner.fail(mistake, self.place)
        elif self.is_done:
            self.parent, self.marker = parent, None
            self._tell_parent()
        else:
            self.parent, self.is_running, self.is_held, self.scope = parent, True, False, None
            self._begin()

    def stop(self, *, is_excused: bool = False) -> None:
        """Abandon this and all that it waits for."""
        if self.is_running:
            self.is_running = False
            self._abandon(is_excused)

    def end(self, value: Any = None, error: BaseException | None = None) -> None:
        """Finish, and have the parent told in its turn."""
        self.is_running, self.is_done, self.value, self.error = False, True, value, error
        self._tell_parent()

    def _tell_parent(self) -> None:
        if parent := self.parent:
            self.scheduler.ready.append(lambda: parent._hear_of(self) if parent.is_running else None)

    def _begin(self) -> None: ...

    def _abandon(self, is_excused: bool) -> None: ...

    def _hear_of(self, child: "Pending") -> None: ...


class Branch(Pending):
    """A coroutine: the flow's function, or a helper that it gave to `gather` or `race`."""

    def __init__(self, scheduler: Scheduler, coroutine: Coroutine[Any, Any, Any]) -> None:
        super().__init__(scheduler)
        self.is_claimed = True
        self._coroutine = coroutine
        self._awaited: Pending | None = None

    def _begin(self) -> None:
        above = (node for node in self.line() if isinstance(node, Branch) and node is not self)
        self.marker = next((node.marker for node in above), None)
        self._resume(None, None)

    def _hear_of(self, child: Pending) -> None:
        self.marker = child.marker or self.marker
        self._resume(child.value, child.error)

    def _resume(self, value: Any, thrown: BaseException | None) -> None:
        scheduler, owner = self.scheduler, self.scheduler.owner
        if owner.has_ended:
            return
        named = RejectedError if isinstance(thrown, RejectedError) else TimeoutError
        watch = NamingWatch(thrown, named, owner.function) if thrown and is_refusal(thrown) else None
        scheduler.current, scheduler.resumed_at = self, time.monotonic()
        scheduler.stretch += 1
        awaited, raised, is_over = None, None, True
        try:
            with watch or nullcontext():
                awaited = self._coroutine.throw(thrown) if thrown else self._coroutine.send(value)
            is_over = False
        except StopIteration as returned:
            value = returned.value
        except BaseException as error:
            raised = error
        scheduler.resumed_at = None
        forgotten, scheduler.forgotten = scheduler.forgotten, None
        if thrown and watch and not watch.is_named and raised is not thrown:
            owner.uphold(thrown, place_among(watch.line, owner.function))
        elif forgotten and not raised:
            owner.fail("does not await a step, so it would never run. Put `await` before it.", forgotten)
        elif is_over:
            self.end(value, raised)
        elif not (isinstance(awaited, Pending) and awaited.scheduler is scheduler):
            owner.fail(AWAITS_SOMETHING_ELSE, place_of_waiting(self._coroutine, owner.function))
        elif not owner.has_ended:
            self._awaited = awaited
            awaited.start(self)

    def _abandon(self, is_excused: bool) -> None:
        if self._awaited:
            self._awaited.stop(is_excused=is_excused)
        self.close()

    def close(self) -> None:
        """Close the coroutine. Its `finally` blocks run, and the steps that they ask for do not."""
        scheduler = self.scheduler
        was_closing, scheduler.is_closing, scheduler.resumed_at = scheduler.is_closing, True, time.monotonic()
        scheduler.stretch += 1
        left = suspended_in(self._coroutine)
        for _ in range(_TRIES_TO_CLOSE):
            if not left:
                break
            with suppress(Exception, SystemExit, FlowStopped):
                left[-1].close()
            left = list(dict.fromkeys(inner for one in left for inner in suspended_in(one)))
        for coroutine in left:
            # It swallows every request to close. Freeing it would run it again, in any thread, so it is kept.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(coroutine))
        scheduler.is_closing, scheduler.resumed_at = was_closing, None


class _Group(Pending):
    def __init__(self, scheduler: Scheduler, awaitables: Sequence[Any]) -> None:
        super().__init__(scheduler)
        self._children = [scheduler.node_for(awaitable, self.place) for awaitable in awaitables]
        self._left = 0

    def _abandon(self, is_excused: bool) -> None:
        for child in self._children:
            child.stop(is_excused=is_excused)

    def _end_as(self, child: Pending) -> None:
        self.marker = child.marker
        self._abandon(is_refusal(child.error))
        self.end(child.value, child.error)


class Gather(_Group):
    """Waits for all of its children."""

    def __init__(self, scheduler: Scheduler, awaitables: Sequence[Any], returns_errors: bool) -> None:
        super().__init__(scheduler, awaitables)
        self._returns_errors = returns_errors

    def _begin(self) -> None:
        self._left = len(self._children)
        for child in self._children:
            child.start(self)
        if not self._children:
            self.end([])

    def _hear_of(self, child: Pending) -> None:
        self._left -= 1
        if child.error and not (self._returns_errors and _is_tolerable(child.error)):
            self._end_as(child)
        elif not self._left:
            self.marker = digest([one.marker for one in self._children])
            self.end([one.error or one.value for one in self._children])


class Race(_Group):
    """Waits for the first of its children to succeed. It is known by the steps that they start with."""

    _name = ""

    def _begin(self) -> None:
        scheduler, self._left = self.scheduler, len(self._children)
        before = len(scheduler.asked)
        for child in self._children:
            child.start(self)
        self._name = digest(scheduler.asked[before:])
        winner = scheduler.owner.recall("winner", self._name)
        for number, child in enumerate(self._children):
            child.scope, child.is_held = f"{self._name}/{number}", winner not in (None, number)

    def _hear_of(self, child: Pending) -> None:
        self._left -= 1
        if child.error is None:
            self.scheduler.owner.remember(self._children.index(child), "winner", self._name)
        if not _is_tolerable(child.error):
            self._end_as(child)
        elif not self._left:
            self._end_as(self._children[0])
        elif not child.is_held:
            for other in self._children:
                other.is_held = False
