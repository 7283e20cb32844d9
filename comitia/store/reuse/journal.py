"""What earlier work can be reused. Keys hash in the lineage, which only its dry runs share."""

from datetime import datetime

from sqlalchemy import Connection, or_, select, tuple_

from comitia.protocol.data import PAGE_BYTES
from comitia.protocol.keys import gate_id
from comitia.protocol.lifecycle import GateQuery, JournalEntries
from comitia.protocol.payload import to_json
from comitia.protocol.public import BY_TIMEOUT, DecisionRecord
from comitia.protocol.records import GateRecord, Outcome, RunRef
from comitia.store.tables import approvals, runs, steps


def _relatives(db: Connection, run: RunRef) -> set[str]:
    """Return the runs whose work a run may reuse. A real run sees no dry one."""
    kin = runs.c.lineage == run.lineage
    if run.forked_from:
        # What later runs record is not in the dry run's copy.
        forked_at = select(runs.c.created_at).where(runs.c.run_id == run.lineage)
        kin |= (runs.c.lineage == run.forked_from) & (runs.c.ended_at < db.scalar(forked_at))
    return set(db.scalars(select(runs.c.run_id).where(kin)))


def finished(db: Connection, run: RunRef, keys: list[str]) -> JournalEntries:
    """Return the outcomes entered under these keys, a page at a time.

    An entry is void once a person has rejected anything at or below its path, since it may rest on an
    approval of the same thing. The step is then run again from its recorded calls.
    """
    entries, size = JournalEntries(), 0
    columns = (steps.c.journal_key, steps.c.outcome, steps.c.path, steps.c.ended_at, steps.c.run_id)
    rows = db.execute(select(*columns).where(steps.c.journal_key.in_(keys)).order_by(steps.c.ended_at)).all()
    relatives = _relatives(db, run) if rows else set()
    rows = [row for row in rows if row.run_id in relatives]
    rejected = _last_rejections(db, relatives, min(row.ended_at for row in rows)) if rows else {}
    for key, row in {row.journal_key: row for row in rows}.items():
        if rejected.get(row.path, row.ended_at) > row.ended_at:
            continue
        if size > PAGE_BYTES:
            entries.unread.append(key)
        else:
            entries.outcomes[key] = Outcome.model_validate(row.outcome)
            size += len(to_json(row.outcome).encode())
    return entries


def _last_rejections(db: Connection, relatives: set[str], after: datetime) -> dict[str, datetime]:
    """Return, by path, when a gate at or below it was last rejected."""
    query = select(approvals.c.record["gate"]["path"].as_string(), approvals.c.closed_at).where(
        approvals.c.run_id.in_(relatives),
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
    relatives = _relatives(db, gate.run)
    same_place = [(run_id, gate_id(run_id, gate.path)) for run_id in relatives]
    query = select(approvals.c.run_id, approvals.c.record).where(
        or_(approvals.c.journal_key == gate.key, tuple_(approvals.c.run_id, approvals.c.id).in_(same_place)),
        approvals.c.status.in_(("approved", "rejected", "revised", "expired", "answered")),
    )
    earlier, is_rejected = None, False
    rows = db.execute(query.order_by(approvals.c.requested_at))
    for record in (GateRecord.model_validate(row.record) for row in rows if row.run_id in relatives):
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
