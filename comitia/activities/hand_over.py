"""Lets a model call or a tool outlive the history that started it, when its run continues as new.

Temporal then gives the activity up, and the worker carries its work on under a lease in the store. The next
history asks for the same call with `attach`, which waits for that work, and then finds what it recorded.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection
from temporalio import activity

from comitia.activities.services import Services
from comitia.protocol.records import RunRef
from comitia.store import ownership
from comitia.store.calls import leases

T = TypeVar("T")

# Given a call's key, names its attempt that has begun and not ended, if there is one.
OpenAttempt = Callable[[Connection, RunRef, str], str | None]

_POLL_SECONDS = 0.1
_RENEW_SECONDS = 0.5
_STOP_SECONDS = 10
_HOLD_SECONDS = 5


@dataclass(frozen=True)
class LeasedCall:
    """One call whose work must not be begun twice."""

    services: Services
    run: RunRef
    key: str
    open_attempt: OpenAttempt

    async def perform(self, work: Awaitable[T]) -> T:
        """Do the work, and leave it running if the activity is given up because of a hand-over."""
        task, running = asyncio.ensure_future(work), self.services.calls_in_flight
        name = (self.run.run_id, self.key)
        running[name] = task
        task.add_done_callback(lambda done: running.get(name) is done and running.pop(name))
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if task.done() or not await self._is_given_up():
                task.cancel()
                return await task
            self.services.in_background(self._hold_lease(task))
            raise

    async def attach(self) -> None:
        """Wait until the work that an earlier history began has ended, or its worker is taken for dead."""
        local = self.services.calls_in_flight.get((self.run.run_id, self.key))
        try:
            await (asyncio.wait([local]) if local else self._wait_for_lease())
        except asyncio.CancelledError:
            details = activity.cancellation_details()
            if details and details.cancel_requested:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stop(local), _STOP_SECONDS)
            raise

    async def _is_given_up(self) -> bool:
        return is_forgotten() and bool(
            await self.services.read_patiently(ownership.hand_over_stage, self.run)
        )

    async def _hold_lease(self, task: "asyncio.Task[Any]") -> None:
        def renew(db: Connection) -> bool:
            attempt = self.open_attempt(db, self.run, self.key)
            is_wanted = attempt is None or leases.renew(db, self.run, attempt, is_over=task.done())
            return is_wanted and ownership.is_open(db, self.run)

        is_stopping = False
        while True:
            was_done = task.done()
            if not await self.services.write_patiently(renew) and not is_stopping:
                is_stopping = task.cancel()
            if was_done:
                return
            await asyncio.wait([task], timeout=_RENEW_SECONDS)

    async def _wait_for_lease(self) -> None:
        def renewals(db: Connection) -> int | None:
            attempt = self.open_attempt(db, self.run, self.key)
            return leases.renewals(db, self.run, attempt) if attempt else None

        # The other worker learns of the hand-over only from a heartbeat. Counting needs no shared clock.
        timeout = activity.info().heartbeat_timeout
        patience = 2 * (timeout.total_seconds() if timeout else 0)
        seen, deadline, pause = 0, time.monotonic() + patience, _POLL_SECONDS
        while (count := await self.services.read_patiently(renewals)) is not None:
            if count != seen:
                seen, deadline = count, time.monotonic() + patience
            elif time.monotonic() > deadline:
                return
            await asyncio.sleep(pause)
            pause = min(1.05 * pause, _RENEW_SECONDS)

    async def _stop(self, local: "asyncio.Task[Any] | None") -> None:
        if local:
            local.cancel()
            await asyncio.wait([local])
        elif attempt := await self.services.read_patiently(self.open_attempt, self.run, self.key):
            await self.services.write_patiently(leases.revoke, self.run, attempt)
            await self._wait_for_lease()


def is_forgotten() -> bool:
    """Tell whether this activity was cancelled because Temporal no longer knows it."""
    details = activity.cancellation_details()
    return details is not None and details.not_found


async def hold_back_if_handing_over(services: Services, run: RunRef) -> None:
    """Keep an activity's end from a history that is handing over, since the next one will ask again.

    Temporal refuses to continue a workflow as new if an event arrives meanwhile, and a busy run would
    otherwise hardly find a gap.
    """
    deadline = time.monotonic() + _HOLD_SECONDS
    while (stage := await services.read_patiently(ownership.hand_over_stage, run)) == "leaving":
        if time.monotonic() > deadline:
            return
        await asyncio.sleep(_POLL_SECONDS)
    if stage == "left":
        activity.raise_complete_async()
