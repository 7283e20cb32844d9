"""Which runs a report covers, and the tasks that they make up."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, case, func, select

from comitia.protocol.payload import Payload
from comitia.store.records.runs import with_context
from comitia.store.tables import runs


class Scope(Payload):
    """What a report covers. Money counts when it was spent, and a task when it ended.

    Attributes:
        since: The first moment included.
        until: The first moment left out.
        context: Values that a run's context must all have.
        lineage: Only this run and its resumes. Otherwise rehearsals are left out.
    """

    since: datetime | None = None
    until: datetime | None = None
    squad: str | None = None
    context: dict[str, Any] = Field(default_factory=dict)
    lineage: str | None = None

    def of_runs(self) -> list[ColumnElement[bool]]:
        """Make the conditions on `runs`, all but those of time."""
        which = runs.c.lineage == self.lineage if self.lineage else runs.c.rehearsal.is_(False)
        return [which, *with_context(self.context), *([runs.c.squad == self.squad] if self.squad else [])]

    def during(self, moment: ColumnElement[Any]) -> list[ColumnElement[bool]]:
        """Make the conditions that keep a time within the period."""
        return [
            *([moment >= self.since] if self.since else []),
            *([moment < self.until] if self.until else []),
        ]


class TaskRuns(NamedTuple):
    """A run and its resumes, once none of them is open. It is completed if any ended `ok`."""

    lineage: str
    squad: str
    completed: bool
    day: str


class Tally(Payload):
    """How many tasks ended, and how many of them well."""

    ended: int = 0
    completed: int = 0

    @classmethod
    def of(cls, tasks: Iterable[TaskRuns]) -> "Tally":
        """Count tasks."""
        verdicts = [task.completed for task in tasks]
        return cls(ended=len(verdicts), completed=sum(verdicts))


def ended_tasks(db: Connection, scope: Scope) -> list[TaskRuns]:
    """Return the tasks of real work that ended in the period."""
    ended_at = func.max(runs.c.ended_at)
    query = (
        select(
            runs.c.lineage,
            func.max(runs.c.squad),
            func.max(case((runs.c.ok, 1), else_=0)),
            func.date(ended_at),
        )
        .where(runs.c.purpose == "work", *scope.of_runs())
        .group_by(runs.c.lineage)
        .having(func.count() == func.count(runs.c.ended_at), *scope.during(ended_at))
    )
    return [TaskRuns(lineage, squad, bool(ok), str(day)) for lineage, squad, ok, day in db.execute(query)]
