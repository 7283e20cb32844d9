"""Runs grouped by the digest of their definition."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, func, select

from comitia.protocol.manifest import Manifest
from comitia.protocol.payload import Payload
from comitia.protocol.public import OPEN_STATUSES
from comitia.store.records import runs as run_records
from comitia.store.tables import runs


class DefinitionSummary(Payload):
    """The runs of one squad under one definition.

    Attributes:
        definition: None for the runs of version 0.1.0.
        not_ok: How many ended in any way but well.
    """

    definition: str | None
    squad: str
    runs: int
    open: int
    ok: int
    not_ok: int
    first_run_at: datetime
    last_run_at: datetime


def summaries(db: Connection, /, *, limit: int = 50, **filters: Any) -> list[DefinitionSummary]:
    """Count the runs that `runs.search` would find for each definition, the latest in use first.

    Dry runs are left out, since one that ends well says nothing of how its definition does in earnest.
    """

    def counted(condition: ColumnElement[bool]) -> ColumnElement[int]:
        return func.sum(case((condition, 1), else_=0))

    last = func.max(runs.c.created_at)
    query = select(
        runs.c.definition,
        runs.c.squad,
        func.count().label("runs"),
        counted(runs.c.status.in_(OPEN_STATUSES)).label("open"),
        counted(runs.c.ok.is_(True)).label("ok"),
        counted(runs.c.ok.is_(False)).label("not_ok"),
        func.min(runs.c.created_at).label("first_run_at"),
        last.label("last_run_at"),
    )
    query = query.where(*run_records.matching(**filters), runs.c.purpose != "what_if")
    query = query.group_by(runs.c.definition, runs.c.squad)
    rows = db.execute(query.order_by(last.desc()).limit(limit))
    return [DefinitionSummary.model_validate(row._asdict()) for row in rows]


def open_on(db: Connection, task_queue: str) -> Sequence[tuple[Manifest, list[str]]]:
    """Return the open runs of a task queue, oldest first, under one manifest for each definition."""
    query = select(runs.c.run_id, runs.c.definition).where(
        runs.c.status.in_(OPEN_STATUSES), runs.c.task_queue == task_queue
    )
    groups: Mapping[str, list[str]] = defaultdict(list)
    for run_id, definition in db.execute(query.order_by(runs.c.created_at)):
        groups[definition or run_id].append(run_id)
    return [(manifest, ids) for ids in groups.values() if (manifest := run_records.manifest(db, ids[0]))]
