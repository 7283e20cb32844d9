"""Answers that a run got from things that change, kept so that asking again gives the same."""

from typing import Any

from sqlalchemy import Connection, select

from comitia.protocol.records import RunRef
from comitia.store.database import insert_new
from comitia.store.tables.learning_tables import lookups


def find(db: Connection, key: str) -> Any:
    """Return the answer recorded under a key, or None."""
    return db.scalar(select(lookups.c.answer).where(lookups.c.key == key))


def record(db: Connection, run: RunRef, key: str, answer: Any) -> Any:
    """Record an answer unless there is one, and return the one that stands."""
    row = {"key": key, "lineage": run.lineage, "run_id": run.run_id, "trace_id": run.trace_id}
    insert_new(db, lookups, {**row, "answer": answer})
    return find(db, key)
