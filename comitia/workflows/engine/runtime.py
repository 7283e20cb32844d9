"""The one door through which steps wait and start activities.

Because every step passes here, the run can stop them all (budget, cancellation) or park them all
(continue-as-new). Stopping is cooperative, since the SDK swallows a task's cancellation when its
activity finishes anyway.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from pydantic import BaseModel
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, FailureError

from comitia.protocol.failures import Fault
from comitia.protocol.lifecycle import WRITE_RECORDS
from comitia.protocol.public import Failure
from comitia.protocol.records import Records, RunRef, RunRequest
from comitia.protocol.wire import Activity, decode, encode
from comitia.workflows.engine.outbox import Outbox
from comitia.workflows.engine.stops import AbandonedError, OverBudgetError, StepFailedError

Request = TypeVar("Request", bound=RunRequest)
AnyRequest = TypeVar("AnyRequest", bound=BaseModel)
Response = TypeVar("Response", bound=BaseModel)

# A worker with another store does nothing and hands the task on. The run fails if none has the right one.
_MISROUTED_ROUNDS = 3
_MISROUTED_ATTEMPTS = 30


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


class Runtime:
    """Starts a run's activities, and knows when none is in flight.

    Attributes:
        is_parked: Steps stop at their next wait or call, so that they can be checkpointed.
        progress: Counts new work in this history, so that continuing as new cannot loop.
        disowned: Why this history may no longer work for the run. It then starts nothing, and fails.
    """

    def __init__(self, ref: RunRef, seq: int) -> None:
        self.ref = ref
        self.outbox = Outbox(seq)
        self.root = CancelScope()
        self.in_flight = 0
        self.progress = 0
        self.is_parked = False
        self.is_over_budget = False
        self.disowned: Failure | None = None
        self._carried: list[Records] = []

    def disown(self, reason: str) -> None:
        """Stop every step, for good."""
        self.disowned = self.disowned or Failure(kind=Fault.TERMINATED, message=reason)
        self.root.is_closed = True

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

    async def proceed(self) -> None:
        """Return at once, unless the run is stopping or about to continue as new."""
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
        await self.proceed()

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
        if not even_if_stopped:
            await self.proceed()
        records = self.outbox.take()
        self.raise_if_disowned()
        handle = workflow.start_activity(
            activity.name,
            encode(request.model_copy(update={"run": self.ref, "records": records})),
            result_type=RawValue,
            start_to_close_timeout=timedelta(seconds=policy.timeout),
            heartbeat_timeout=timedelta(seconds=policy.heartbeat) if policy.heartbeat else None,
            retry_policy=policy.retries,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            summary=summary and summary[-150:],
        )
        scope = CancelScope() if even_if_stopped else current_scope.get(self.root)
        self.in_flight += 1
        self._carried += [records] if records else []
        try:
            if policy.heartbeat:
                await workflow.wait_condition(lambda: handle.done() or scope.is_abandoned)
                handle.cancel()
            return decode(activity.response, await handle)
        except ActivityError as error:
            self.outbox.put_back(records)
            if isinstance(error.cause, ApplicationError) and error.cause.type == Fault.TERMINATED:
                self.disown(error.cause.message)
            if scope.is_abandoned or isinstance(error.cause, CancelledError):
                raise AbandonedError from None
            raise StepFailedError.caused_by(error.cause, policy.fault) from None
        except asyncio.CancelledError:
            if not scope.is_abandoned:
                raise
            self.outbox.put_back(records)
            raise AbandonedError from None
        finally:
            self.in_flight -= 1
            self._carried = [others for others in self._carried if others is not records]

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
        while self.outbox:
            try:
                await self.call(WRITE_RECORDS, RunRequest(), even_if_stopped=True)
            except StepFailedError:
                if not self.disowned:
                    raise

    async def settle_records(self) -> None:
        """Get every row so far into the store, without waiting for the slow calls that carry some."""
        for records in self._carried:
            self.outbox.put_back(records)
        await self.flush()
        self.raise_if_disowned()
