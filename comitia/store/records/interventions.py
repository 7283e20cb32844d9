"""What people did to a run as it went: their notes to its agents, and their pauses."""

from typing import Any

from sqlalchemy import Connection, select

from comitia.protocol.public import Intervention
from comitia.store.records.runs import RunSummary
from comitia.store.tables import interventions, runs


def of_run(db: Connection, run_id: str) -> list[Intervention]:
    """Return one run's interventions, oldest first."""
    query = select(interventions.c.intervention).where(interventions.c.run_id == run_id)
    return [Intervention.model_validate(data) for data in db.scalars(query.order_by(interventions.c.seq))]


def notes_of(db: Connection, lineage: str) -> list[Intervention]:
    """Return the notes that a lineage has been sent, oldest first."""
    return [done for _, done in _of_lineage(db, lineage) if done.action == "steer"]


def in_force(db: Connection, run: RunSummary) -> dict[str, Any]:
    """Return the fields of a run's state that say how people have steered it."""
    found = _of_lineage(db, run.lineage, runs.c.created_at <= run.created_at)
    pauses = [done for run_id, done in found if run_id == run.run_id and done.action != "steer"]
    by = pauses[-1].by if run.is_open and pauses and pauses[-1].action == "pause" else None
    notes = [done for _, done in found if done.action == "steer"]
    return {"paused": by is not None, "paused_by": by, "notes": notes}


def _of_lineage(db: Connection, lineage: str, *conditions: Any) -> list[tuple[str, Intervention]]:
    query = (
        select(interventions.c.run_id, interventions.c.intervention)
        .join_from(interventions, runs, interventions.c.run_id == runs.c.run_id)
        .where(runs.c.lineage == lineage, *conditions)
        .order_by(runs.c.created_at, interventions.c.seq)
    )
    return [(run_id, Intervention.model_validate(data)) for run_id, data in db.execute(query)]
