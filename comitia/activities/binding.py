"""Turns plain async functions into Temporal activities."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel
from temporalio import activity
from temporalio.common import RawValue

from comitia.activities.services import Services
from comitia.errors import InputError
from comitia.protocol.failures import Fault, fault
from comitia.protocol.records import RunRef
from comitia.protocol.wire import Activity, decode, encode
from comitia.store import recording

Request = TypeVar("Request", bound=BaseModel)
Response = TypeVar("Response", bound=BaseModel)

HEARTBEAT_SECONDS = 0.5

# For log lines, including those of users' tools.
current_run: ContextVar[RunRef | None] = ContextVar("comitia_run", default=None)


@dataclass(frozen=True)
class Implementation:
    """An activity's function, before it is given a worker's services."""

    signature: Activity[Any, Any]
    function: Callable[[Services, Any], Awaitable[Any]]
    writes_records: bool


IMPLEMENTATIONS: list[Implementation] = []


def implements(
    signature: Activity[Request, Response], *, writes_records: bool = False
) -> Callable[
    [Callable[[Services, Request], Awaitable[Response]]], Callable[[Services, Request], Awaitable[Response]]
]:
    """Register a function as an activity.

    Args:
        writes_records: It writes the request's rows in a transaction of its own, which saves one.
    """

    def register(function: Any) -> Any:
        IMPLEMENTATIONS.append(Implementation(signature, function, writes_records))
        return function

    return register


def bind(implementation: Implementation, services: Services) -> Callable[..., Any]:
    """Return the activity for one worker."""

    @activity.defn(name=implementation.signature.name)
    async def run(raw: RawValue) -> RawValue:
        request = decode(implementation.signature.request, raw)
        ref: RunRef | None = getattr(request, "run", None)
        current_run.set(ref)
        require_store(services, ref.store if ref else None)
        heartbeats = asyncio.create_task(_keep_beating()) if activity.info().heartbeat_timeout else None
        try:
            if ref and not implementation.writes_records and getattr(request, "records", None):
                await services.write_patiently(recording.write_records, ref, request.records)
            response: BaseModel = await implementation.function(services, request)
            return encode(response)
        except InputError as error:
            raise fault(Fault.BAD_INPUT, str(error)) from None
        finally:
            if heartbeats:
                heartbeats.cancel()

    return run


def require_store(services: Services, store_id: str | None) -> None:
    """Fail at once on a worker that has another store than the run."""
    if store_id and store_id != services.store.id:
        raise fault(
            Fault.WRONG_STORE,
            f"This run's records are in store {store_id}, but a worker on its task queue uses store "
            f"{services.store.id}. Give workers and clients the same COMITIA_DATABASE_URL or COMITIA_HOME.",
        )


async def _keep_beating() -> None:
    # Sleeping first spares a quick activity the request.
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        activity.heartbeat()
