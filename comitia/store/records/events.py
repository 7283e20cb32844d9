"""A run's changes as one numbered log, for readers who come back with the last number they saw.

Concurrent activities write a run's rows out of order, so the workflow's own `seq` cannot be a cursor: a
lower one may arrive after a higher one was sent. A change is numbered when a reader first notices it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    Table,
    Text,
    bindparam,
    cast,
    func,
    literal,
    select,
    union_all,
)

from comitia.protocol.public import Gate, Intervention, Refusal, StepState, trace_id_of
from comitia.store.calls import ledger
from comitia.store.records import chat, reading
from comitia.store.records.runs import RunSummary
from comitia.store.tables import approvals, calls, interventions, refusals, status_changes, steps
from comitia.store.tables.web_tables import chat_messages, run_events


@dataclass(frozen=True)
class Event:
    """One change. `kind` is `status`, `step`, `approval`, `message`, `call`, `intervention` or `refusal`."""

    number: int
    kind: str
    data: dict[str, Any]


class Change(NamedTuple):
    """An event that has no number yet. `version` names the row and its state."""

    at: datetime
    seq: int
    kind: str
    version: str
    data: dict[str, Any]


@dataclass
class Fingerprint:
    """Differs whenever a row of a run has changed."""

    sums: dict[str, tuple[int, int]]

    @property
    def open_calls(self) -> int:
        """How many attempts have yet to end."""
        sent, ended = self.sums.get("call", (0, 0))
        return sent - ended


@dataclass(frozen=True)
class _Source:
    """A table whose rows are events.

    Attributes:
        keys: The columns that tell one state of a row from any other.
        progress: Grows when a row changes.
        read: Gives a row's time, its place among rows of that time, and its data.
    """

    kind: str
    table: Table
    keys: tuple[str, ...]
    progress: ColumnElement[int]
    read: Callable[[Row[Any]], tuple[datetime, int, dict[str, Any]]]

    @cached_property
    def unnumbered(self) -> Select[Any]:
        version: ColumnElement[str] = literal(self.kind, Text)
        for key in self.keys:
            version = version + ":" + cast(self.table.c[key], Text)
        run = bindparam("run", type_=Text)
        known = select(run_events.c.number).where(run_events.c.run_id == run, run_events.c.version == version)
        return select(self.table, version.label("version")).where(self.table.c.run_id == run, ~known.exists())


def _status(row: Row[Any]) -> tuple[datetime, int, dict[str, Any]]:
    return row.at, row.seq, {"status": row.status, "at": row.at.isoformat()}


def _step(row: Row[Any]) -> tuple[datetime, int, dict[str, Any]]:
    state = StepState.model_validate(row.state).model_dump(mode="json", exclude={"usage"})
    return row.ended_at or row.started_at, row.seq, state


def _gate(row: Row[Any]) -> tuple[datetime, int, dict[str, Any]]:
    gate = Gate.model_validate(row.record["gate"]).model_dump(mode="json", exclude={"subject", "answer"})
    return row.closed_at or row.requested_at, row.seq, gate


def _message(row: Row[Any]) -> tuple[datetime, int, dict[str, Any]]:
    return row.at, 0, chat.message_of(row).model_dump(mode="json")


def _call(row: Row[Any]) -> tuple[datetime, int, dict[str, Any]]:
    entry = ledger.LedgerEntry(**row._asdict(), usage=ledger.usage_of(row))
    return row.ended_at or row.started_at, 0, entry.model_dump(mode="json")


def _intervention(row: Row[Any]) -> tuple[datetime, int, dict[str, Any]]:
    return Intervention.model_validate(row.intervention).at, row.seq, row.intervention


def _refusal(row: Row[Any]) -> tuple[datetime, int, dict[str, Any]]:
    return Refusal.model_validate(row.refusal).at, row.seq, row.refusal


_SOURCES = (
    _Source("status", status_changes, ("seq",), func.sum(status_changes.c.seq), _status),
    _Source("step", steps, ("seq", "path"), func.sum(steps.c.seq), _step),
    _Source("approval", approvals, ("seq", "id"), func.sum(approvals.c.seq), _gate),
    _Source("message", chat_messages, ("number", "role"), func.count(), _message),
    _Source("call", calls, ("call_id", "attempt", "state"), func.count(calls.c.ended_at), _call),
    _Source("intervention", interventions, ("seq",), func.count(), _intervention),
    _Source("refusal", refusals, ("seq",), func.sum(refusals.c.seq), _refusal),
)
_RUNS = bindparam("runs", expanding=True, type_=Text)
_SUMS = union_all(
    *(
        select(source.table.c.run_id, literal(source.kind, Text), func.count(), source.progress)
        .where(source.table.c.run_id.in_(_RUNS))
        .group_by(source.table.c.run_id)
        for source in _SOURCES
    )
)
_OF_RUN = run_events.c.run_id == bindparam("run")
_LAST = select(func.max(run_events.c.number)).where(_OF_RUN)
_AFTER = (
    select(run_events.c.number, run_events.c.kind, run_events.c.data)
    .where(_OF_RUN, run_events.c.number > bindparam("after"))
    .order_by(run_events.c.number)
    .limit(bindparam("most"))
)


def fingerprints(db: Connection, run_ids: Sequence[str]) -> dict[str, Fingerprint]:
    """Return the fingerprint of each run that has any rows. They are cheap to ask for."""
    found: dict[str, Fingerprint] = {}
    for run_id, kind, count, progress in db.execute(_SUMS, {"runs": run_ids}):
        found.setdefault(run_id, Fingerprint({})).sums[kind] = (count, int(progress))
    return found


def last_number(db: Connection, run_id: str) -> int:
    """Return how many of a run's changes have a number."""
    return db.scalar(_LAST, {"run": run_id}) or 0


def unnumbered(db: Connection, run_id: str) -> list[Change]:
    """Return, oldest first, the changes that have no number yet."""
    changes = []
    for source in _SOURCES:
        for row in db.execute(source.unnumbered, {"run": run_id}):
            at, seq, data = source.read(row)
            changes.append(Change(at, seq, source.kind, row.version, data))
    return sorted(changes, key=lambda change: change[:2])


def number(db: Connection, run_id: str, last: int, changes: Sequence[Change]) -> None:
    """Give changes the numbers that follow the last.

    Raises:
        IntegrityError: Another reader has numbered some since they were read.
    """
    run = {"run_id": run_id, "trace_id": trace_id_of(run_id)}
    rows = [
        {**run, "number": number, "kind": change.kind, "version": change.version, "data": change.data}
        for number, change in enumerate(changes, last + 1)
    ]
    db.execute(run_events.insert(), rows)


def after(db: Connection, run_id: str, number: int, most: int) -> list[Event]:
    """Return the numbered changes that follow one."""
    return [Event(*row) for row in db.execute(_AFTER, {"run": run_id, "after": number, "most": most})]


def number_of_message(db: Connection, run_id: str, number: int, role: str) -> int:
    """Return the number of a message's event, or 0 if the message is not this run's own."""
    query = select(run_events.c.number).filter_by(run_id=run_id, version=f"message:{number}:{role}")
    return db.scalar(query) or 0


def whole_gate(db: Connection, run: RunSummary, data: dict[str, Any]) -> Gate:
    """Return the gate of an event, with the subject and the answer that events leave out."""
    query = select(approvals.c.run_id, approvals.c.record, literal(run.lineage).label("lineage"))
    now = reading.gate_report(
        db, db.execute(query.where(approvals.c.run_id == run.run_id, approvals.c.id == data["id"])).one()
    )
    return Gate(**data, subject=now.subject, answer=None if data["status"] == "pending" else now.answer)
