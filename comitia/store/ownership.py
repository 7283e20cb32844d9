"""Decides who may work for a run, and so for its lineage.

Temporal can start a workflow twice, rewind it, retry it or forget it. So the store names the one history
(a Temporal run id) that may work for each run, and lets a lineage have one open run. A run that is closed
from outside is held by nobody, which stops whatever is left of its workflow.
"""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection, Row, Select, bindparam, func, select, update

from comitia.errors import ComitiaError, InputError, NotFoundError
from comitia.protocol.records import RunRef
from comitia.store.tables import runs

NOBODY = ""

_RUN = runs.c.run_id == bindparam("run")
_HOLDER = select(runs.c.history_id, runs.c.leaving_history_id, runs.c.ended_at, runs.c.status).where(_RUN)
# On PostgreSQL, a run's own writes pass each other, and only its closing waits for them.
KEEP_OPEN = _HOLDER.with_for_update(read=True, key_share=True)
_EXCLUSIVE = _HOLDER.with_for_update()
_HAND_TO = update(runs).where(_RUN)


class NotOwnerError(ComitiaError):
    """A workflow or an activity may not work for its run."""


def _refusal(run: RunRef, status: str | None) -> NotOwnerError:
    if status is None:
        return NotOwnerError(
            f"The store has no run {run.run_id}: it was pruned, or the store was restored from before the "
            "run began. Restore a later backup, or start a new run."
        )
    return NotOwnerError(
        f"This workflow may no longer work for run {run.run_id}, so it did nothing more. Temporal reset or "
        "retried it, the run was closed without it, or the store was restored from a backup. "
        f"`comitia resume {run.run_id}` goes on from the record."
    )


def holder(db: Connection, run: RunRef) -> str | None:
    """Return the history that holds a run. One that version 0.1.0 opened has none until it is claimed."""
    row = db.execute(_HOLDER, {"run": run.run_id}).first()
    return row.history_id if row else None


def claim(db: Connection, run: RunRef, history_id: str, previous: str | None) -> None:
    """Have a history hold an open run that it takes over from `previous`, or that none has claimed.

    Raises:
        NotOwnerError: Another history holds the run, or it has ended.
    """
    row = db.execute(_EXCLUSIVE, {"run": run.run_id}).first()
    if row and row.history_id == history_id:
        return
    if row is None or row.ended_at or previous is None or row.history_id not in (None, previous):
        raise _refusal(run, row.status if row else None)
    hand_to(db, run, history_id)


def hand_to(db: Connection, run: RunRef, history_id: str) -> None:
    """Name the history that holds a run."""
    db.execute(_HAND_TO, {"run": run.run_id, "history_id": history_id})


def begin_hand_over(db: Connection, run: RunRef) -> None:
    """Note that the history which asks is about to continue as new."""
    db.execute(_HAND_TO, {"run": run.run_id, "leaving_history_id": run.history_id})


def hand_over_stage(db: Connection, run: RunRef) -> Literal["leaving", "left"] | None:
    """Tell whether the history which asks is handing its run over to the next, or has done so."""
    row = db.execute(_HOLDER, {"run": run.run_id}).first()
    if row is None or row.history_id in (None, NOBODY):
        return None
    if row.history_id != run.history_id:
        return "left"
    return "leaving" if row.leaving_history_id == run.history_id else None


def is_open(db: Connection, run: RunRef) -> bool:
    """Tell whether a run has yet to end."""
    row = db.execute(_HOLDER, {"run": run.run_id}).first()
    return row is not None and row.ended_at is None


def require_open(db: Connection, run: RunRef, query: Select[Any] = KEEP_OPEN) -> Row[Any]:
    """Keep a run open until this transaction ends. Call it in the one that notes a charge or an act.

    A resume therefore sees all that its earlier runs will ever begin, and so does a next history.

    Args:
        query: `KEEP_OPEN` with any further columns that the caller wants of the row that is returned.

    Raises:
        NotOwnerError: The run has ended, or another history has taken it over.
    """
    row = db.execute(query, {"run": run.run_id}).first()
    if row is None or row.ended_at or run.history_id not in (None, row.history_id):
        raise _refusal(run, row.status if row else None)
    return row


def require_held(db: Connection, run: RunRef, *, exclusive: bool = False) -> None:
    """Keep a run from being closed from outside until this transaction ends.

    Raises:
        NotOwnerError: That has already happened.
    """
    row = db.execute(_EXCLUSIVE if exclusive else KEEP_OPEN, {"run": run.run_id}).first()
    if row is None or row.history_id == NOBODY:
        raise _refusal(run, row.status if row else None)


def lock_if_open(db: Connection, run: RunRef) -> bool:
    """Wait for a run's writes under way, hold back any more, and tell whether it is open."""
    row = db.execute(_EXCLUSIVE, {"run": run.run_id}).first()
    return row is not None and row.ended_at is None


def open_run_of(db: Connection, lineage: str) -> str | None:
    """Return the id of the run that owns a lineage, if one is open."""
    owners = select(runs.c.run_id).where(runs.c.lineage == lineage, runs.c.ended_at.is_(None))
    owner: str | None = db.scalar(owners)
    return owner


def take_lineage(db: Connection, run: RunRef) -> datetime:
    """Reserve a lineage for a resume that this transaction opens, and return when its latest run began.

    Raises:
        InputError: Another of its runs is open, and the two would each spend the whole budget.
    """
    # Pruning locks the same row, so a resume cannot open on a lineage that is being removed.
    if db.execute(_EXCLUSIVE, {"run": run.lineage}).first() is None:
        raise NotFoundError(f"Run {run.lineage} was pruned. Start a new run.")
    if (rival := open_run_of(db, run.lineage)) and rival != run.run_id:
        raise InputError(f"Run {rival} is still open. Wait for it, or cancel it, before you resume.")
    latest: datetime = db.execute(
        select(func.max(runs.c.created_at)).where(runs.c.lineage == run.lineage)
    ).scalar_one()
    return latest


def require_stored(db: Connection, run: RunRef) -> None:
    """Refuse a reply or a result that comes after its run was erased, which would bring its text back."""
    if db.scalar(select(runs.c.run_id).where(runs.c.run_id == run.run_id)) is None:
        raise NotOwnerError(f"Run {run.run_id} is no longer in the store, so nothing more is kept of it.")
