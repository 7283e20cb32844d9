"""What earlier work can be reused. Keys hash in the lineage, so no other run's entry can match."""

from sqlalchemy import Connection, select

from comitia.protocol.data import PAGE_BYTES
from comitia.protocol.lifecycle import JournalEntries
from comitia.protocol.payload import to_json
from comitia.protocol.records import GateRecord, Outcome
from comitia.store.tables import approvals, steps


def finished(db: Connection, keys: list[str]) -> JournalEntries:
    """Return the outcomes entered under these keys, a page at a time."""
    entries, size = JournalEntries(), 0
    query = select(steps.c.journal_key, steps.c.outcome).where(steps.c.journal_key.in_(keys))
    query = query.order_by(steps.c.ended_at)
    for key, outcome in {row.journal_key: row.outcome for row in db.execute(query)}.items():
        if size > PAGE_BYTES:
            entries.unread.append(key)
        else:
            entries.outcomes[key] = Outcome.model_validate(outcome)
            size += len(to_json(outcome).encode())
    return entries


def decided(db: Connection, key: str) -> GateRecord | None:
    """Return the latest gate with this place and subject that was decided or expired."""
    settled = approvals.c.status.in_(("approved", "rejected", "revised", "expired"))
    query = select(approvals.c.record).where(approvals.c.journal_key == key, settled)
    record = db.scalar(query.order_by(approvals.c.requested_at.desc()).limit(1))
    return GateRecord.model_validate(record) if record else None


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
