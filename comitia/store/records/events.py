"""A run's changes as one numbered log, for readers who come back with the last number they saw.

Concurrent activities write a run's rows out of order, so the workflow's own `seq` cannot be a cursor: a
lower one may arrive after a higher one was sent. A change is numbered when a reader first notices it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func, select

from comitia.protocol.public import Gate, Refusal, StepState, trace_id_of
from comitia.store.calls import ledger
from comitia.store.tables import approvals, calls, refusals, status_changes, steps
from comitia.store.tables.web_tables import run_events


@dataclass(frozen=True)
class Event:
    """One change. `kind` is `status`, `step`, `approval`, `call` or `refusal`."""

    number: int
    kind: str
    data: dict[str, Any]


def fingerprint(db: Connection, run_id: str) -> tuple[Any, ...]:
    """Return a value that differs whenever a row of the run has changed. It is cheap to ask for."""
    sums = [
        select(func.count(), func.sum(table.c.seq)).where(table.c.run_id == run_id)
        for table in (status_changes, steps, approvals, refusals)
    ]
    attempts = select(func.count(), func.count(calls.c.ended_at)).where(calls.c.run_id == run_id)
    return tuple(tuple(db.execute(query).one()) for query in (*sums, attempts))


def catch_up(db: Connection, run_id: str) -> None:
    """Number the changes that have no number yet.

    Raises:
        IntegrityError: Another server numbered some at the same moment. Try again.
    """
    known = set(db.scalars(select(run_events.c.version).where(run_events.c.run_id == run_id)))
    new = [
        {"run_id": run_id, "trace_id": trace_id_of(run_id), "kind": kind, "version": version, "data": data}
        for _, _, kind, version, data in sorted(_changes(db, run_id, known), key=lambda change: change[:2])
    ]
    if new:
        db.execute(run_events.insert(), [{**row, "number": n} for n, row in enumerate(new, len(known) + 1)])


def _changes(db: Connection, run_id: str, known: set[str]) -> Iterator[tuple[Any, int, str, str, Any]]:
    def unnumbered(kind: str, table: Any, *keys: str) -> Iterator[tuple[Any, str]]:
        for row in db.execute(select(table).where(table.c.run_id == run_id)).all():
            version = ":".join([kind, *(str(getattr(row, key)) for key in keys)])
            if version not in known:
                yield row, version

    for row, version in unnumbered("status", status_changes, "seq"):
        yield row.at, row.seq, "status", version, {"status": row.status, "at": row.at.isoformat()}
    for row, version in unnumbered("step", steps, "seq", "path"):
        state = StepState.model_validate(row.state).model_dump(mode="json", exclude={"usage"})
        yield row.ended_at or row.started_at, row.seq, "step", version, state
    for row, version in unnumbered("approval", approvals, "seq", "id"):
        gate = Gate.model_validate(row.record["gate"]).model_dump(mode="json", exclude={"subject", "answer"})
        yield row.closed_at or row.requested_at, row.seq, "approval", version, gate
    for row, version in unnumbered("call", calls, "call_id", "attempt", "state"):
        entry = ledger.LedgerEntry(**row._asdict(), usage=ledger.usage_of(row))
        yield row.ended_at or row.started_at, 0, "call", version, entry.model_dump(mode="json")
    for row, version in unnumbered("refusal", refusals, "seq"):
        yield Refusal.model_validate(row.refusal).at, row.seq, "refusal", version, row.refusal


def after(db: Connection, run_id: str, number: int) -> list[Event]:
    """Return the numbered changes that follow one."""
    query = select(run_events).where(run_events.c.run_id == run_id, run_events.c.number > number)
    return [Event(row.number, row.kind, row.data) for row in db.execute(query.order_by(run_events.c.number))]
