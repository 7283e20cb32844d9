"""The runs that clients have started and, for those started over HTTP, who asked and for what."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Select, select, update

from comitia.protocol.payload import Payload
from comitia.protocol.public import RunInput, trace_id_of
from comitia.store.database import insert_new
from comitia.store.records import runs
from comitia.store.tables.web_tables import api_starts


class Start(Payload):
    """One start. `fingerprint` is a hash of the request, which a repeat of its idempotency key must match."""

    run_id: str
    workflow_id: str
    squad: str
    context: dict[str, Any]
    started_by: str
    fingerprint: str = ""
    created_at: datetime


def note_launch(db: Connection, run_id: str, workflow_id: str, request: RunInput) -> None:
    """Record that a client has started a run, so that it can be found before any worker opens it."""
    parent = runs.get(db, request.resume) if request.resume else None
    squad = request.squad.get("name") if isinstance(request.squad, dict) else request.squad
    row = {
        "run_id": run_id,
        "trace_id": trace_id_of(run_id),
        "workflow_id": workflow_id,
        "squad": squad or (parent.squad if parent else ""),
        "context": parent.context if parent else request.context,
        "started_by": "",
        "fingerprint": "",
        "created_at": datetime.now(UTC),
    }
    insert_new(db, api_starts, row)


def note(db: Connection, start: Start) -> Start:
    """Record who started a run over HTTP, and return the record that stands for it."""
    insert_new(db, api_starts, {**start.model_dump(), "trace_id": trace_id_of(start.run_id)})
    unclaimed = update(api_starts).filter_by(run_id=start.run_id, started_by="")
    db.execute(unclaimed.values(started_by=start.started_by, fingerprint=start.fingerprint))
    return latest(db, start.run_id) or start


def find(db: Connection, workflow_id: str) -> Start | None:
    """Return the first start over HTTP under a workflow id."""
    query = select(api_starts).where(api_starts.c.workflow_id == workflow_id, api_starts.c.started_by != "")
    return _first(db, query.order_by(api_starts.c.created_at))


def latest(db: Connection, name: str) -> Start | None:
    """Return the start of the run with this id, or the last under this workflow id."""
    query = select(api_starts).where((api_starts.c.run_id == name) | (api_starts.c.workflow_id == name))
    return _first(db, query.order_by(api_starts.c.created_at.desc()))


def _first(db: Connection, query: Select[Any]) -> Start | None:
    row = db.execute(query.limit(1)).first()
    return Start.model_validate(row._asdict()) if row else None
