"""The trials of comparisons."""

from sqlalchemy import Connection, select

from comitia.protocol.comparing import Trial, Trials
from comitia.protocol.public import trace_id_of
from comitia.store.database import insert_new
from comitia.store.tables.quality_tables import trials


def record(db: Connection, new: Trials) -> None:
    """Store trials. Storing one again is harmless."""
    rows = [
        {
            "comparison_id": new.comparison_id,
            "task": trial.task,
            "variant": trial.variant,
            "run_id": trial.ending.run_id,
            "trace_id": trace_id_of(trial.ending.run_id),
            "record": trial.compact(),
        }
        for trial in new.trials
    ]
    insert_new(db, trials, rows)


def of_comparison(db: Connection, comparison_id: str) -> list[Trial]:
    """Return a comparison's trials, by task and then variant."""
    query = select(trials.c.record).where(trials.c.comparison_id == comparison_id)
    return [
        Trial.model_validate(data) for data in db.scalars(query.order_by(trials.c.task, trials.c.variant))
    ]
