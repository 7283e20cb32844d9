"""Signs of life from attempts that go on after their run has continued as new."""

from typing import Literal

from sqlalchemy import ColumnElement, Connection, select, update

from comitia.protocol.records import RunRef
from comitia.store.database import insert_new
from comitia.store.tables import leases


def renew(db: Connection, run: RunRef, attempt: str, *, is_over: bool) -> bool:
    """Show that an attempt still goes on, or that it no longer does. Return False if it was revoked."""
    _count(db, run, attempt, "over" if is_over else None)
    return bool(db.scalar(select(leases.c.state).where(*_named(run, attempt))) != "revoked")


def revoke(db: Connection, run: RunRef, attempt: str) -> None:
    """Ask the worker that has an attempt to break it off."""
    _count(db, run, attempt, "revoked")


def renewals(db: Connection, run: RunRef, attempt: str) -> int | None:
    """Return how often a lease has been renewed, or None if its attempt is over."""
    row = db.execute(select(leases.c.renewals, leases.c.state).where(*_named(run, attempt))).first()
    return 0 if row is None else None if row.state == "over" else row.renewals


def _named(run: RunRef, attempt: str) -> list[ColumnElement[bool]]:
    return [leases.c.run_id == run.run_id, leases.c.attempt == attempt]


def _count(db: Connection, run: RunRef, attempt: str, state: Literal["over", "revoked"] | None) -> None:
    row = {"run_id": run.run_id, "attempt": attempt, "trace_id": run.trace_id}
    insert_new(db, leases, {**row, "renewals": 0, "state": "held"})
    change = update(leases).where(*_named(run, attempt), leases.c.state != "over")
    db.execute(change.values(renewals=leases.c.renewals + 1, state=state or leases.c.state))
