"""What earlier work can be reused. Keys hash in the lineage, so no other run's entry can match."""

from datetime import datetime

from sqlalchemy import Connection, or_, select, tuple_

from comitia.protocol.data import PAGE_BYTES
from comitia.protocol.keys import gate_id
from comitia.protocol.lifecycle import GateQuery, JournalEntries
from comitia.protocol.payload import to_json
from comitia.protocol.public import BY_TIMEOUT, DecisionRecord
from comitia.protocol.records import GateRecord, Outcome, RunRef
from comitia.store.tables import approvals, runs, steps


def finished(db: Connection, run: RunRef, keys: list[str]) -> JournalEntries:
    """Return the outcomes entered under these keys, a page at a time.

    An entry is void once a person has rejected anything at or below its path, since it may rest on an
    approval of the same thing. The step is then run again from its recorded calls.
    """
    entries, size = JournalEntries(), 0
    columns = (steps.c.journal_key, steps.c.outcome, steps.c.path, steps.c.ended_at)
    rows = db.execute(select(*columns).where(steps.c.journal_key.in_(keys)).order_by(steps.c.ended_at)).all()
    rejected = _last_rejections(db, run, min(row.ended_at for row in rows)) if rows else {}
    for key, row in {row.journal_key: row for row in rows}.items():
        if rejected.get(row.path, row.ended_at) > row.ended_at:
            continue
        if size > PAGE_BYTES:
            entries.unread.append(key)
        else:
            entries.outcomes[key] = Outcome.model_validate(row.outcome)
            size += len(to_json(row.outcome).encode())
    return entries


def _last_rejections(db: Connection, run: RunRef, after: datetime) -> dict[str, datetime]:
    """Return, by path, when a gate at or below it was last rejected."""
    query = select(approvals.c.record["gate"]["path"].as_string(), approvals.c.closed_at).where(
        approvals.c.run_id.in_(select(runs.c.run_id).where(runs.c.lineage == run.lineage)),
        approvals.c.status == "rejected",
        approvals.c.closed_at > after,
    )
    rows = db.execute(query.order_by(approvals.c.closed_at))
    return {above: closed_at for path, closed_at in rows for above in paths_to(path)}


def paths_to(path: str) -> list[str]:
    """Return a path and all those above it."""
    parts = path.split("/")
    return ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]


def decided(db: Connection, gate: GateQuery) -> tuple[GateRecord | None, bool]:
    """Return the latest settled gate with this key, and whether a rejection of its subject still stands.

    A rejection counts whatever the gate's prompt and rule were, so that editing them cannot undo it.
    """
    relatives = db.scalars(select(runs.c.run_id).where(runs.c.lineage == gate.run.lineage))
    same_place = [(run_id, gate_id(run_id, gate.path)) for run_id in relatives]
    query = select(approvals.c.record).where(
        or_(approvals.c.journal_key == gate.key, tuple_(approvals.c.run_id, approvals.c.id).in_(same_place)),
        approvals.c.status.in_(("approved", "rejected", "revised", "expired", "answered")),
    )
    earlier, is_rejected = None, False
    for record in map(GateRecord.model_validate, db.scalars(query.order_by(approvals.c.requested_at))):
        earlier = record if record.key == gate.key else earlier
        by_person = record.gate.status != "expired" and record.gate.decisions[-1].by != BY_TIMEOUT
        if by_person and (record.key == gate.key or record.subject.fingerprint == gate.subject.fingerprint):
            is_rejected = record.gate.status == "rejected"
    return earlier, is_rejected


def approvals_at(db: Connection, run_id: str, path: str) -> list[DecisionRecord]:
    """Return the decisions by which one run's gate was approved, if it was."""
    query = select(approvals.c.record).where(
        approvals.c.run_id == run_id,
        approvals.c.id == gate_id(run_id, path),
        approvals.c.status == "approved",
    )
    record = db.scalar(query)
    return GateRecord.model_validate(record).gate.decisions if record else []


def keyed_as(db: Connection, lineage: str, path: str) -> str:
    """Return the path from which the lineage's latest step at this path made its keys."""
    ours = steps.c.run_id.in_(select(runs.c.run_id).where(runs.c.lineage == lineage))
    latest = select(steps.c.state).where(ours, steps.c.path == path).order_by(steps.c.started_at.desc())
    return str((db.scalar(latest.limit(1)) or {}).get("keyed_as", path))


def item_rows(db: Connection, run_id: str, path: str) -> dict[int, tuple[Outcome | None, str | None]]:
    """Return, by index, the outcome or the error of each item of an `each` that came to an end."""
    query = select(steps.c.path, steps.c.outcome, steps.c.state, steps.c.status)
    ended = steps.c.status.in_(("done", "stopped", "skipped", "failed"))
    rows = {}
    for row in db.execute(query.where(steps.c.run_id == run_id, steps.c.parent == path, ended)):
        position = row.path[len(path) + 1 :].split("/")[0]
        if position.isdecimal() and (row.outcome is not None or row.status == "failed"):
            outcome = None if row.outcome is None else Outcome.model_validate(row.outcome)
            rows[int(position) - 1] = (outcome, row.state.get("error", {}).get("message"))
    return rows
