"""Who started a run over HTTP, and with what request."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, select

from comitia.protocol.payload import Payload
from comitia.protocol.public import trace_id_of
from comitia.store.database import insert_new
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


def note(db: Connection, start: Start) -> Start:
    """Record a start, and return the record that stands for its run."""
    insert_new(db, api_starts, {**start.model_dump(), "trace_id": trace_id_of(start.run_id)})
    return find(db, start.run_id) or start


def find(db: Connection, name: str) -> Start | None:
    """Return the start of the run with this id, or the first under this workflow id."""
    query = select(api_starts).where((api_starts.c.run_id == name) | (api_starts.c.workflow_id == name))
    row = db.execute(query.order_by(api_starts.c.created_at).limit(1)).first()
    return Start.model_validate(row._asdict()) if row else None
