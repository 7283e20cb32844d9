"""Which calls are in which batch. A run and its resumes share them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, and_, func, select, update

from comitia.protocol.calls import ModelCall
from comitia.protocol.public import Failure
from comitia.protocol.records import RunRef
from comitia.store.tables.batch_tables import batch_requests, batches

_requests = batch_requests.c


@dataclass(frozen=True)
class Batch:
    """A batch that is open. Without a `provider_id`, nobody knows whether the API has it."""

    batch_id: str
    size: int
    provider_id: str | None
    created_at: datetime

    @property
    def age(self) -> float:
        """Seconds since it was about to be submitted."""
        return (datetime.now(UTC) - self.created_at).total_seconds()


@dataclass(frozen=True)
class BatchRequest:
    """One attempt at a call."""

    call: ModelCall
    attempt: int


class TakenError(Exception):
    """Another attempt at the activity has put these requests into a batch."""


def queue(db: Connection, call: ModelCall, attempt: int) -> None:
    """Keep a call for the next batch."""
    row = {"call_id": call.id, "attempt": attempt, "is_open": True, "call": call.compact()}
    db.execute(batch_requests.insert(), {**_of(call.run), **row})


def is_waiting(db: Connection, call_id: str) -> bool:
    """Tell whether this run or an earlier one has the call queued or in a batch."""
    query = select(_requests.attempt).where(_requests.call_id == call_id, _requests.is_open)
    return db.execute(query).first() is not None


def final_failure(db: Connection, call: ModelCall) -> Failure | None:
    """Return why the call cannot be tried again in this run, if that is so."""
    mine = (_requests.run_id == call.run.run_id, _requests.call_id == call.id)
    last = db.execute(select(batch_requests).where(*mine).order_by(_requests.attempt.desc())).first()
    # The workflow has seen the first `attempts`. If it asks again, it is for a fallback model.
    is_news = last is not None and last.failure and last.attempt > call.attempts
    return Failure.model_validate(last.failure) if last and is_news else None


def open_requests(db: Connection, lineage: str, batch_id: str | None) -> list[BatchRequest]:
    """Return a batch's unanswered requests, or with None those that are queued."""
    query = select(batch_requests).where(
        _requests.lineage == lineage, _requests.is_open, _requests.batch_id == batch_id
    )
    return [BatchRequest(ModelCall.model_validate(row.call), row.attempt) for row in db.execute(query)]


def intend(db: Connection, run: RunRef, requests: list[BatchRequest]) -> Batch:
    """Record that these queued requests are about to be submitted.

    Raises:
        TakenError: Some are queued no longer.
    """
    batch = Batch(uuid4().hex[:24], len(requests), None, datetime.now(UTC))
    db.execute(batches.insert(), {**_of(run), **batch.__dict__})
    for request in requests:
        queued = update(batch_requests).where(_is(request), _requests.is_open, _requests.batch_id.is_(None))
        if not db.execute(queued.values(batch_id=batch.batch_id)).rowcount:
            raise TakenError
    return batch


def confirm(db: Connection, batch: Batch, provider_id: str) -> None:
    """Record the id under which the API has a batch."""
    db.execute(update(batches).where(batches.c.batch_id == batch.batch_id).values(provider_id=provider_id))


def is_known(db: Connection, provider_id: str) -> bool:
    """Tell whether some run in this store is known to have submitted a batch."""
    return db.scalar(select(batches.c.size).where(batches.c.provider_id == provider_id)) is not None


def end_request(db: Connection, request: BatchRequest, failure: Failure | None = None) -> bool:
    """Close a request, with a `failure` if no other attempt may follow. Tell whether it was open."""
    ending = {"is_open": False, "call": None, "failure": failure.compact() if failure else None}
    return bool(db.execute(update(batch_requests).where(_is(request), _requests.is_open), ending).rowcount)


def requeue(db: Connection, request: BatchRequest) -> None:
    """Keep an attempt for the next batch, because the API could not take it up in this one."""
    db.execute(update(batch_requests).where(_is(request), _requests.is_open), {"batch_id": None})


def some_call(db: Connection, batch: Batch) -> ModelCall | None:
    """Return one of a batch's unanswered calls. They all have the same model."""
    query = select(_requests.call).where(_requests.batch_id == batch.batch_id, _requests.is_open)
    call = db.scalar(query.limit(1))
    return None if call is None else ModelCall.model_validate(call)


def end(db: Connection, batch: Batch) -> None:
    """Close a batch whose requests have all ended."""
    mine = batches.c.batch_id == batch.batch_id
    # One that the API never had is of no use later, and an outage would leave many.
    db.execute(batches.delete().where(mine, batches.c.provider_id.is_(None)))
    db.execute(update(batches).where(mine).values(ended_at=datetime.now(UTC)))


def open_batches(db: Connection, lineage: str) -> list[Batch]:
    """Return the batches that are still to be heard from."""
    query = select(batches).where(batches.c.lineage == lineage, batches.c.ended_at.is_(None))
    return [Batch(row.batch_id, row.size, row.provider_id, row.created_at) for row in db.execute(query)]


def ended_requests(db: Connection, lineage: str) -> int:
    """Count the requests that have ended, in whatever way."""
    query = select(func.count()).where(_requests.lineage == lineage, ~_requests.is_open)
    return db.execute(query).scalar_one()


def _of(run: RunRef) -> dict[str, str]:
    return {"lineage": run.lineage, "run_id": run.run_id, "trace_id": run.trace_id}


def _is(request: BatchRequest) -> ColumnElement[bool]:
    call = request.call
    return and_(
        _requests.run_id == call.run.run_id,
        _requests.call_id == call.id,
        _requests.attempt == request.attempt,
    )
