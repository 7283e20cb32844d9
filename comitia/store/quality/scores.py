"""Evaluations of runs, with their scores."""

from collections import defaultdict

from sqlalchemy import Connection, select

from comitia.protocol.public import trace_id_of
from comitia.protocol.scores import Evaluation, Score
from comitia.store.calls import ledger
from comitia.store.database import insert_new
from comitia.store.tables.quality_tables import evaluations, scores


def record(db: Connection, evaluation: Evaluation) -> None:
    """Store an evaluation. Storing it again is harmless."""
    shared = {"run_id": evaluation.run_id, "trace_id": trace_id_of(evaluation.run_id)}
    insert_new(db, evaluations, {**evaluation.model_dump(exclude={"scores", "usage"}), **shared})
    rows = [
        {**score.model_dump(), **shared, "evaluation_id": evaluation.id, "position": position}
        for position, score in enumerate(evaluation.scores)
    ]
    insert_new(db, scores, rows)


def evaluations_of(db: Connection, run_id: str) -> list[Evaluation]:
    """Return a run's evaluations, newest first. One that failed has an `error` and no scores."""
    given = defaultdict(list)
    for row in db.execute(select(scores).where(scores.c.run_id == run_id).order_by(scores.c.position)):
        given[row.evaluation_id].append(Score.model_validate(row._asdict()))
    query = (
        select(evaluations).where(evaluations.c.run_id == run_id).order_by(evaluations.c.created_at.desc())
    )
    found = [Evaluation(**row._asdict(), scores=given[row.id]) for row in db.execute(query)]
    spent = ledger.usage_by_run(db, [each.judging_run_id for each in found if each.judging_run_id])
    for evaluation in found:
        evaluation.usage = spent.get(evaluation.judging_run_id or "", evaluation.usage)
    return found
