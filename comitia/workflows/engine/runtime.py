"""The one door through which steps wait and start activities.

Because every step passes here, the run can stop them all (budget, cancellation), pause them all or park
them all (continue-as-new). Stopping is cooperative, since the SDK swallows a task's cancellation when its
activity finishes anyway.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from pydantic import BaseModel
from temporalio import workflow
from temporalio.common import Priority, RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, FailureError

from comitia.protocol.data import PACK_VALUE, PAGE_BYTES, PackRequest
from comitia.protocol.failures import Fault
from comitia.protocol.lifecycle import WRITE_RECORDS
from comitia.protocol.public import Failure
from comitia.protocol.records import Nothing, Records, RunRef, RunRequest, SpilledRequest
from comitia.protocol.values import Value
from comitia.protocol.wire import Activity, decode, encode
from comitia.workflows.engine.outbox import Outbox
from comitia.workflows.engine.pacing import BYTES_PER_UNIT, MAX_CALLS_IN_FLIGHT, TaskPacer
from comitia.workflows.engine.stops import AbandonedError, OverBudgetError, StepFailedError

Request = TypeVar("Request", bound=RunRequest)
AnyRequest = TypeVar("AnyRequest", bound=BaseModel)
Response = TypeVar("Response", bound=BaseModel)

# A worker with another store does nothing and hands the task on. The run fails if none has the right one.
_MISROUTED_ROUNDS = 3
_MISROUTED_ATTEMPTS = 30
# Half of what Temporal takes as one payload. A larger request goes through the store.
_SPILLED_BYTES = 2 * PAGE_BYTES
# Quoting a piece as JSON at most doubles it.
_PIECE_CHARACTERS = PAGE_BYTES // 2
_PAUSE = "pause"


@dataclass(frozen=True)
class ActivityPolicy:
    """An activity's timeouts in seconds, its retries, and the fault that its failure becomes."""

    timeout: float = 60
    heartbeat: float | None = None
    # About 45 minutes. A deadline would also count the time that no worker was up.
    attempts: int = 100
    fault: Fault = Fault.INTERNAL

    @property
    def retries(self) -> RetryPolicy:
        """The retries, as Temporal takes them."""
        return RetryPolicy(timedelta(seconds=0.25), 4, timedelta(seconds=30), self.attempts)


@dataclass
class CancelScope:
    """Work that is abandoned together."""

    parent: "CancelScope | None" = None
    is_closed: bool = False

    @property
    def is_abandoned(self) -> bool:
        """Whether this scope or one around it was closed."""
        return self.is_closed or (self.parent is not None and self.parent.is_abandoned)


current_scope: ContextVar[CancelScope] = ContextVar("comitia_scope")


async def _answer(activity: Activity[Any, Response], handle: Awaitable[RawValue]) -> Response:
    try:
        return decode(activity.response, await handle)
    except FailureError as error:
        cause = error.cause if isinstance(error, ActivityError) else error
        raise StepFailedError.caused_by(cause, Fault.INTERNAL) from None


@dataclass(eq=False)
class _InFlight:
    """An activity that has been asked for. One without a scope is bookkeeping, which nothing stops.

    Attributes:
        is_quick: It has started and has no heartbeat, so a hand-over waits for it and does not repeat it.
    """

    scope: CancelScope | None
    is_write: bool
    call_key: str | None = None
    records: Records | None = None
    is_quick: bool = False


class Runtime:
    """Starts a run's activities, and knows which are in flight.

    Attributes:
        is_parked: Steps stop at their next wait or call, so that they can be checkpointed.
        paused_by: Who has paused the run. Steps then start nothing, and their waits go on.
        progress: Counts new work in this history, so that continuing as new cannot loop.
        limit: The limit across runs that stopped the run, if it `is_over_budget` for that.
        disowned: Why this history may no longer work for the run. It then starts nothing, and fails.
        is_paced: False only while a history of 0.1.0 goes on, whose order of work must not change.
        priority: Of its activities. A workflow that Temporal's own tools started may have none to hand down.
        inherited_calls: The keys of the calls that an earlier history left in flight.
    """

    def __init__(self, ref: RunRef, seq: int, inherited_calls: Iterable[str]) -> None:
        self.ref = ref
        self.outbox = Outbox(seq)
        self.root = CancelScope()
        self.in_flight: dict[_InFlight, None] = {}
        self.progress = 0
        self.is_parked = False
        self.paused_by: str | None = None
        self.is_over_budget = False
        self.limit: str | None = None
        self.disowned: Failure | None = None
        self.is_paced = False
        self.priority = Priority.default
        self.pacer = TaskPacer()
        self.inherited_calls = set(inherited_calls)
        self._call_slots = asyncio.Semaphore(MAX_CALLS_IN_FLIGHT)
        self._bookkeeping_slots = asyncio.Semaphore(MAX_CALLS_IN_FLIGHT)
        self._sleepers: dict[str, dict[asyncio.Future[None], CancelScope]] = {}
        self._writes: list[asyncio.Task[Nothing]] = []

    def abandon(self, *scopes: CancelScope) -> None:
        """Stop the steps in some scopes."""
        if not all(scope.is_closed for scope in scopes):
            for scope in scopes:
                scope.is_closed = True
            self._wake_stopped()

    def stop_over_budget(self, limit: str | None = None) -> None:
        """Stop every step, but let the calls that are paid for finish."""
        if not self.is_over_budget:
            self.is_over_budget, self.limit = True, limit
            self._wake_stopped()

    def disown(self, reason: str) -> None:
        """Stop every step, for good."""
        self.disowned = self.disowned or Failure(kind=Fault.TERMINATED, message=reason)
        self.abandon(self.root)

    def raise_if_disowned(self) -> None:
        """Fail unless this history may still work for the run."""
        if self.disowned:
            raise StepFailedError(self.disowned.kind, self.disowned.message)

    def raise_if_stopped(self) -> None:
        """End the calling step if its work is no longer wanted."""
        if current_scope.get(self.root).is_abandoned:
            raise AbandonedError
        if self.is_over_budget:
            raise OverBudgetError

    def set_pause(self, by: str | None) -> None:
        """Pause the run in a person's name, or with None let it go on."""
        self.paused_by = by
        self.notify(_PAUSE)

    async def proceed(self) -> None:
        """Return at once, unless the run is paused, stopping or about to continue as new."""
        await self.carry_on()
        while self.paused_by is not None:
            await self.wait_for_notice(_PAUSE, lambda: self.paused_by is None)

    async def carry_on(self) -> None:
        """Do as `proceed` does, where nothing is about to start. A pause does not hold that back."""
        while self.is_parked:
            await workflow.wait_condition(lambda: not self.is_parked)
        self.raise_if_stopped()

    async def wait(self, condition: Callable[[], object], timeout: timedelta | None = None) -> None:
        """Wait for a condition or a timeout. Check the condition again: another step may have run first."""
        scope = current_scope.get(self.root)
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: bool(condition()) or scope.is_abandoned or self.is_over_budget, timeout=timeout
            )
        await self.carry_on()

    async def wait_for_notice(
        self, subject: str, condition: Callable[[], object], timeout: timedelta | None = None
    ) -> None:
        """Do as `wait` does, for a condition that changes only with `notify`.

        The SDK tests every condition at every event, which thousands of gates would make slow.
        """
        if not self.is_paced:
            return await self.wait(condition, timeout)
        scope = current_scope.get(self.root)
        if not (condition() or scope.is_abandoned or self.is_over_budget):
            woken: asyncio.Future[None] = asyncio.Future()
            self._sleepers.setdefault(subject, {})[woken] = scope
            with suppress(TimeoutError):
                await asyncio.wait_for(woken, timeout.total_seconds() if timeout else None)
        return await self.carry_on()

    def notify(self, subject: str) -> None:
        """Wake the steps that wait for a notice."""
        for woken in self._sleepers.pop(subject, ()):
            if not woken.done():
                woken.set_result(None)

    def _wake_stopped(self) -> None:
        for subject, sleepers in list(self._sleepers.items()):
            if self.is_over_budget or any(scope.is_abandoned for scope in sleepers.values()):
                self.notify(subject)

    async def take_turn(self) -> None:
        """Leave further work to the next workflow task, if this one has done its share."""
        if self.is_paced:
            await self.pacer.take_turn()

    async def call(
        self,
        activity: Activity[Request, Response],
        request: Request,
        policy: ActivityPolicy = ActivityPolicy(),
        *,
        summary: str | None = None,
        even_if_stopped: bool = False,
    ) -> Response:
        """Run an activity, sending it any rows that are waiting.

        Args:
            even_if_stopped: This is bookkeeping, which must happen even while the run stops or is parked.
        """
        for _ in range(_MISROUTED_ROUNDS - 1):
            try:
                return await self._call(activity, request, policy, summary, even_if_stopped)
            except StepFailedError as error:
                if error.kind != Fault.WRONG_STORE:
                    raise
        return await self._call(activity, request, policy, summary, even_if_stopped)

    async def _call(
        self,
        activity: Activity[Request, Response],
        request: Request,
        policy: ActivityPolicy,
        summary: str | None,
        even_if_stopped: bool,
    ) -> Response:
        call = _InFlight(
            None if even_if_stopped else current_scope.get(self.root), activity.name == WRITE_RECORDS.name
        )
        slots = self._bookkeeping_slots if even_if_stopped else self._call_slots
        if even_if_stopped:
            self.in_flight[call] = None
        try:
            async with slots if self.is_paced else nullcontext():
                await self.take_turn()
                payload = await self._payload(call, request)
                return decode(
                    activity.response, await self._execute(activity.name, payload, call, policy, summary)
                )
        except (StepFailedError, AbandonedError, OverBudgetError):
            self.outbox.put_back(call.records)
            raise
        finally:
            self.in_flight.pop(call, None)

    async def _payload(self, call: _InFlight, request: RunRequest) -> RawValue:
        """Wait until the activity may start, and return its input."""
        if call.scope:
            await self.proceed()
        self.in_flight[call] = None
        call.records = request.records or self.outbox.take()
        attach = {"attach": True} if request.call_key in self.inherited_calls else {}
        request = request.model_copy(update={"run": self.ref, "records": call.records, **attach})
        self.raise_if_disowned()
        payload = encode(request)
        if self.is_paced and len(payload.payload.data) > _SPILLED_BYTES:
            pieces = await self.store_text(json.dumps(request.compact()))
            payload = encode(SpilledRequest(pieces=pieces, run=self.ref))
            if call.scope:
                await self.proceed()
        self.pacer.charge(len(payload.payload.data) // BYTES_PER_UNIT)
        call.call_key = request.call_key
        self.inherited_calls.discard(call.call_key or "")
        return payload

    async def _execute(
        self, name: str, payload: RawValue, call: _InFlight, policy: ActivityPolicy, summary: str | None
    ) -> RawValue:
        handle = workflow.start_activity(
            name,
            payload,
            result_type=RawValue,
            start_to_close_timeout=timedelta(seconds=policy.timeout),
            heartbeat_timeout=timedelta(seconds=policy.heartbeat) if policy.heartbeat else None,
            retry_policy=policy.retries,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            summary=summary and summary[-150:],
            priority=self.priority,
        )
        scope, call.is_quick = call.scope or CancelScope(), not policy.heartbeat
        try:
            if policy.heartbeat:
                await workflow.wait_condition(lambda: handle.done() or scope.is_abandoned)
                handle.cancel()
                if call.scope and self.is_paced:
                    await self._hold_while_parked(handle, scope)
            result: RawValue = await handle
            return result
        except ActivityError as error:
            if isinstance(error.cause, ApplicationError) and error.cause.type == Fault.TERMINATED:
                self.disown(error.cause.message)
            if scope.is_abandoned or isinstance(error.cause, CancelledError):
                raise AbandonedError from None
            raise StepFailedError.caused_by(error.cause, policy.fault) from None
        except asyncio.CancelledError:
            if not scope.is_abandoned:
                raise
            raise AbandonedError from None

    async def _hold_while_parked(self, handle: "asyncio.Future[Any]", scope: CancelScope) -> None:
        """Keep an activity's end from its step during a hand-over, so that the checkpoint stays true."""
        if not handle.done():
            await workflow.wait([handle])
        while self.is_parked and not scope.is_abandoned:
            await workflow.wait_condition(lambda: not self.is_parked or scope.is_abandoned)

    @property
    def calls_to_attach(self) -> list[str]:
        """The keys of the calls that a next history would find in flight."""
        return sorted({call.call_key for call in self.in_flight if call.call_key} | self.inherited_calls)

    @property
    def can_leave_calls(self) -> bool:
        """Whether all that is in flight could be left to a next history."""
        return all(call.scope and not (call.scope.is_abandoned or call.is_quick) for call in self.in_flight)

    async def store_text(self, text: str) -> list[str]:
        """Put ASCII text of any length in the store, and return references to its pieces."""
        pieces = []
        for start in range(0, len(text), _PIECE_CHARACTERS):
            piece = Value(data=text[start : start + _PIECE_CHARACTERS])
            # Waiting rows could make this request too large in its turn.
            request = PackRequest(value=piece, limit=0, records=Records() if self.is_paced else None)
            pieces.append(str((await self.call(PACK_VALUE, request, even_if_stopped=True)).ref))
        return pieces

    async def call_locally(self, activity: Activity[AnyRequest, Response], request: AnyRequest) -> Response:
        """Run a local activity, which is quicker. Only for a run's two ends, when nothing else goes on."""
        options: dict[str, Any] = {"result_type": RawValue, "start_to_close_timeout": timedelta(minutes=5)}
        local = workflow.execute_local_activity(
            activity.name,
            encode(request),
            retry_policy=ActivityPolicy().retries,
            local_retry_threshold=timedelta(seconds=2),
            **options,
        )
        try:
            return await _answer(activity, local)
        except StepFailedError as error:
            if error.kind != Fault.WRONG_STORE:
                raise
        # A local activity cannot leave its worker, and another may have the right store.
        retries = ActivityPolicy(attempts=_MISROUTED_ATTEMPTS).retries
        return await _answer(
            activity,
            workflow.execute_activity(activity.name, encode(request), retry_policy=retries, **options),
        )

    async def flush(self) -> None:
        """Write every waiting row now. Those of a disowned history are dropped."""
        try:
            await (self._write_all() if self.is_paced else self._write_in_turn())
        except StepFailedError:
            if not self.disowned:
                raise
            while self.outbox.take():
                pass

    async def _write_all(self) -> None:
        # The rows are taken at once, or a slow call could take some of them first.
        self._writes = [write for write in self._writes if not write.done()]
        while records := self.outbox.take():
            request = RunRequest(records=records)
            self._writes.append(asyncio.create_task(self.call(WRITE_RECORDS, request, even_if_stopped=True)))
        await asyncio.gather(*self._writes)

    async def _write_in_turn(self) -> None:
        while self.outbox:
            await self.call(WRITE_RECORDS, RunRequest(), even_if_stopped=True)

    async def settle_records(self) -> None:
        """Get every row so far into the store, without waiting for the slow calls that carry some."""
        for call in self.in_flight:
            if not (self.is_paced and call.is_write):
                self.outbox.put_back(call.records)
                call.records = None if self.is_paced else call.records
        await self.flush()
        self.raise_if_disowned()
