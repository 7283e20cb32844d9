"""Turns plain async functions into Temporal activities."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar

from pydantic import BaseModel
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from comitia.activities.hand_over import LeasedCall, OpenAttempt, hold_back_if_handing_over, is_forgotten
from comitia.activities.services import Services, log
from comitia.errors import InputError
from comitia.protocol.calls import ToolRequest
from comitia.protocol.failures import Fault, fault
from comitia.protocol.identity import workers_on
from comitia.protocol.lifecycle import OpenRequest
from comitia.protocol.operations import MISROUTED
from comitia.protocol.records import RunRef, RunRequest, SpilledRequest
from comitia.protocol.values import Value
from comitia.protocol.wire import Activity, decode, encode, raw_json
from comitia.squad.guards.guard import GuardError
from comitia.store import ownership
from comitia.store.records import reconciling, recording, runs
from comitia.telemetry import tracing

Request = TypeVar("Request", bound=BaseModel)
Response = TypeVar("Response", bound=BaseModel)

_QUICK_SECONDS = 0.25
_TURNS_BETWEEN_CALLS = 3

# For log lines, including those of users' tools.
current_run: ContextVar[RunRef | None] = ContextVar("comitia_run", default=None)


@dataclass(frozen=True)
class Implementation(Generic[Request, Response]):
    """An activity's function, before it is given a worker's services."""

    signature: Activity[Request, Response]
    function: Callable[[Services, Request], Awaitable[Response]]
    writes_records: bool
    open_attempt: OpenAttempt | None
    checks_owner: bool


def implements(
    signature: Activity[Request, Response],
    *,
    writes_records: bool = False,
    open_attempt: OpenAttempt | None = None,
    checks_owner: bool = False,
) -> Callable[[Callable[[Services, Request], Awaitable[Response]]], Implementation[Request, Response]]:
    """Say which activity a function is. List it in `registry.py` too.

    Args:
        writes_records: It writes the request's rows in a transaction of its own, which saves one.
        open_attempt: Given for work that goes on when its run continues as new.
        checks_owner: It calls `ownership.require_open` before it does anything that matters, so a history
            that this worker has admitted once need not be looked up again.
    """
    return lambda function: Implementation(signature, function, writes_records, open_attempt, checks_owner)


def bind(implementation: Implementation[Any, Any], services: Services) -> Callable[..., Any]:
    """Return the activity for one worker."""

    @activity.defn(name=implementation.signature.name)
    async def run(raw: RawValue) -> RawValue:
        request = decode(implementation.signature.request, await _whole(services, raw))
        ref: RunRef | None = getattr(request, "run", None)
        current_run.set(ref)
        if isinstance(request, OpenRequest):
            await _require_some_worker(services, request)
            require_store(services, request.request.store)
        require_store(services, ref.store if ref else None)
        heartbeats = (
            asyncio.create_task(services.heartbeats.keep_beating())
            if activity.info().heartbeat_timeout
            else None
        )
        began, response = time.monotonic(), None
        is_traced = isinstance(request, ToolRequest) and tracing.is_tracing()
        try:
            with tracing.inside_tool_span(request.run.trace_id, request.key) if is_traced else nullcontext():
                response = await (
                    _for_run(implementation, services, request)
                    if isinstance(request, RunRequest)
                    else implementation.function(services, request)
                )
            return encode(response)
        except InputError as error:
            raise fault(Fault.BAD_INPUT, str(error)) from None
        except GuardError as error:
            raise fault(Fault.GUARD_FAILED, str(error)) from None
        except ownership.NotOwnerError as error:
            await reconcile_run(
                services, request.run_id if isinstance(request, OpenRequest) else request.run.run_id
            )
            raise fault(Fault.TERMINATED, str(error)) from None
        finally:
            if heartbeats:
                heartbeats.cancel()
            if services.metrics:
                name = implementation.signature.name
                services.metrics.count_activity(name, request, response, time.monotonic() - began)

    return run


async def _whole(services: Services, raw: RawValue) -> RawValue:
    """Return a request's JSON, from the store if it was too large to travel."""
    if not raw.payload.data.startswith(b'{"pieces":'):
        return raw
    spilled = decode(SpilledRequest, raw)
    require_store(services, spilled.run.store)
    return raw_json("".join([await services.unpack(spilled.run, Value(ref=ref)) for ref in spilled.pieces]))


async def _for_run(implementation: Implementation[Any, Any], services: Services, request: RunRequest) -> Any:
    """Do an activity of a run, for the history that holds it alone."""
    run, began = request.run, time.monotonic()
    run.history_id = history_id()
    try:
        attaches = getattr(request, "attach", False)
        if attaches or not (implementation.checks_owner and run.history_id in services.admitted_histories):
            await _admit(services, run)
        if request.records and (attaches or not implementation.writes_records):
            await services.write_patiently(recording.write_records, run, request.records)
        if not (implementation.open_attempt and request.call_key):
            response = await implementation.function(services, request)
        else:
            call = LeasedCall(services, run, request.call_key, implementation.open_attempt)
            if attaches:
                await call.attach()
            await _stagger(services)
            response = await call.perform(implementation.function(services, request))
    except asyncio.CancelledError:
        if is_forgotten():
            # There is nobody to report to, and the SDK would log a traceback.
            activity.raise_complete_async()
        raise
    except Exception:
        # To the store, a reset history looks like one that has handed over. But it still waits for an answer.
        if activity.info().heartbeat_timeout and run.history_id in services.admitted_histories:
            await hold_back_if_handing_over(services, run)
        raise
    # Quick activities end before a hand-over does, and those without heartbeats may be what it waits for.
    if activity.info().heartbeat_timeout and time.monotonic() - began > _QUICK_SECONDS:
        await hold_back_if_handing_over(services, run)
    return response


async def _stagger(services: Services) -> None:
    """Let a burst of calls in over many turns of the event loop.

    All in one turn, they would hold heartbeats back for seconds, and be taken for dead and paid for again.
    """
    async with services.starting_call:
        for _ in range(_TURNS_BETWEEN_CALLS):
            await asyncio.sleep(0)


def history_id() -> str:
    """Return Temporal's id for the history that scheduled this activity."""
    return str(activity.info().workflow_run_id)


async def _admit(services: Services, run: RunRef) -> None:
    """Refuse an activity of any history but the one that holds its run."""
    if await services.store.read(ownership.holder, run) != history_id():
        await services.write_patiently(ownership.claim, run, history_id(), history_id())
    if history_id() not in services.admitted_histories:
        services.admitted_histories.append(history_id())


async def reconcile_run(services: Services, run_id: str) -> None:
    """Close an open run's rows if its workflow has ended or been lost."""
    run = await services.store.read(runs.get, run_id)
    if run and run.is_open:
        with suppress(RPCError):
            await reconciling.reconcile(services.store, activity.client(), run_id, run.workflow_id)


def _mismatch(services: Services, store_id: str) -> str:
    message = (
        f"This run's records are in store {store_id}, but a worker on its task queue uses store "
        f"{services.store.id}. Give workers and clients the same COMITIA_DATABASE_URL or COMITIA_HOME."
    )
    log.error("%s This is that worker, and its store is at %s.", message, services.store.location)
    return message


def require_store(services: Services, store_id: str | None) -> None:
    """On a worker that has another store than the run, do nothing and leave the task to another."""
    if store_id and store_id != services.store.id:
        raise ApplicationError(
            _mismatch(services, store_id),
            type=MISROUTED,
            # A local activity's retry would stay on this worker.
            non_retryable=activity.info().is_local,
            next_retry_delay=timedelta(seconds=0.2),
        )


async def _require_some_worker(services: Services, opening: OpenRequest) -> None:
    """Fail a new run at once if no worker on its queue has its store."""
    if (store_id := opening.request.store) and store_id != services.store.id:
        with suppress(RPCError):
            if store_id not in (await workers_on(activity.client(), opening.task_queue)).values():
                raise fault(Fault.WRONG_STORE, _mismatch(services, store_id))
