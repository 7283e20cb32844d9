"""Gates as a person needs to see them: with their run, and what they replace."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, func, select

from comitia.protocol.payload import Payload, to_json
from comitia.protocol.records import GateRecord
from comitia.store import content
from comitia.store.records.reading import GateReport, gate_report
from comitia.store.records.runs import manifest, with_context
from comitia.store.tables import approvals, runs


class Revision(Payload):
    """The version that a person sent back, and what they asked for."""

    subject: Any = None
    by: str
    comment: str | None = None


class InboxItem(GateReport):
    """A gate, with the start of its run's task and the version before it."""

    squad: str
    task: str
    rehearsal: bool
    previous: Revision | None = None


class Inbox(Payload):
    """One page of pending gates, oldest first, out of `total`."""

    items: list[InboxItem]
    total: int


_JOINED = approvals.join(runs, approvals.c.run_id == runs.c.run_id)
_ITEMS = select(
    approvals.c.run_id, approvals.c.record, runs.c.lineage, runs.c.squad, runs.c.task, runs.c.rehearsal
).select_from(_JOINED)
_OLDEST_FIRST = (approvals.c.requested_at, approvals.c.id)


def waiting(
    db: Connection, *, approver: str | None, context: Mapping[str, Any], limit: int, offset: int = 0
) -> Inbox:
    """Return the pending gates that one person may decide, or with no `approver` all of them."""
    conditions = [approvals.c.status == "pending", *with_context(context)]
    if approver is not None:
        names = approvals.c.record[("gate", "approvers")].as_string()
        # Not LIKE, which ignores case in SQLite.
        conditions.append(names.is_(None) | (func.replace(names, to_json(approver), "") != names))
    rows = db.execute(_ITEMS.where(*conditions).order_by(*_OLDEST_FIRST).limit(limit).offset(offset)).all()
    total = db.execute(select(func.count()).select_from(_JOINED).where(*conditions)).scalar_one()
    return Inbox(items=_items(db, rows), total=total)


def backlog(db: Connection) -> tuple[int, datetime | None]:
    """Return how many gates are pending, and when the oldest of them opened."""
    query = select(func.count(), func.min(approvals.c.requested_at)).where(approvals.c.status == "pending")
    pending, oldest = db.execute(query).one()
    return pending, oldest


def of_run(db: Connection, run_id: str, gate_id: str | None = None) -> list[InboxItem]:
    """Return a run's gates, decided or not, or just the one with an id."""
    query = _ITEMS.where(approvals.c.run_id == run_id).order_by(*_OLDEST_FIRST)
    return _items(db, db.execute(query if gate_id is None else query.where(approvals.c.id == gate_id)).all())


def by_id(db: Connection, gate_id: str, context: Mapping[str, Any]) -> InboxItem | None:
    """Return the gate with an id, decided or not, of any run that has this context."""
    query = _ITEMS.where(approvals.c.id == gate_id, *with_context(context))
    return next(iter(_items(db, db.execute(query.limit(1)).all())), None)


def subject_schema(db: Connection, run_id: str, gate_id: str) -> dict[str, Any] | None:
    """Return the JSON Schema that a gate's subject was checked against, if it was."""
    data = db.scalar(
        select(approvals.c.record).where(approvals.c.run_id == run_id, approvals.c.id == gate_id)
    )
    shape, facts = data and GateRecord.model_validate(data).subject.shape, manifest(db, run_id)
    return facts.shapes[shape].json_schema if facts and shape in facts.shapes else None


def _items(db: Connection, rows: Any) -> list[InboxItem]:
    revised: dict[str, list[GateRecord]] = {row.run_id: [] for row in rows}
    query = select(approvals).where(approvals.c.run_id.in_(revised)).order_by(*_OLDEST_FIRST)
    for earlier in db.execute(query.where(approvals.c.status == "revised")):
        revised[earlier.run_id].append(GateRecord.model_validate(earlier.record))
    return [_item(db, row, revised[row.run_id]) for row in rows]


def _item(db: Connection, row: Row[Any], revised: list[GateRecord]) -> InboxItem:
    item = InboxItem(**gate_report(db, row).__dict__, squad=row.squad, task=row.task, rehearsal=row.rehearsal)
    before = [r for r in revised if r.gate.id != item.id and r.gate.requested_at <= item.requested_at]
    by_place = {_place(earlier.gate.path): earlier for earlier in before}
    # A person who reviews is asked again one round later, at `review/2/approval` after `review/1/approval`.
    last_round = re.sub(r"/(\d+)(?=/[^/]+$)", lambda found: f"/{int(found[1]) - 1}", _place(item.path))
    if earlier := by_place.get(_place(item.path)) or by_place.get(last_round):
        decision = earlier.gate.decisions[-1]
        subject = content.unpack(db, row.lineage, earlier.subject)
        item.previous = Revision(subject=subject, by=decision.by, comment=decision.comment)
    return item


def _place(path: str) -> str:
    return re.sub(r"~\d+", "", path)
