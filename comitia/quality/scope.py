"""Which runs a report covers, and the tasks that they make up."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, case, func, literal_column, select

from comitia.protocol.payload import Payload
from comitia.protocol.periods import clock_changes, zone_named
from comitia.store.records.anonymous_totals import of_erased
from comitia.store.records.runs import with_context, with_definition
from comitia.store.tables import runs

# Stands for the digest of a run that has none, such as one of version 0.1.0.
NO_DEFINITION = "unknown"


class Scope(Payload):
    """What a report covers. Money counts when it was spent, and a task when it ended.

    Attributes:
        since: The first moment included.
        until: The first moment left out.
        context: Values that a run's context must all have.
        lineage: Only this run and its resumes. Otherwise rehearsals are left out.
        time_zone: The one whose days and months a report is split by.
        definition: Only runs whose definition's digest starts so.
    """

    since: datetime | None = None
    until: datetime | None = None
    squad: str | None = None
    context: dict[str, Any] = Field(default_factory=dict)
    lineage: str | None = None
    time_zone: str = "UTC"
    definition: str | None = None

    def of_runs(self) -> list[ColumnElement[bool]]:
        """Make the conditions on `runs`, all but those of time."""
        which = runs.c.lineage == self.lineage if self.lineage else runs.c.rehearsal.is_(False)
        squad = [runs.c.squad == self.squad] if self.squad else []
        return [which, *with_context(self.context), *squad, *with_definition(self.definition)]

    def during(self, moment: ColumnElement[Any]) -> list[ColumnElement[bool]]:
        """Make the conditions that keep a time within the period."""
        return [
            *([moment >= self.since] if self.since else []),
            *([moment < self.until] if self.until else []),
        ]

    def day_of(self, db: Connection, moment: ColumnElement[Any]) -> ColumnElement[Any]:
        """Make the expression for the date of a time in the scope's zone. SQLite knows no zones itself."""
        if (zone := zone_named(self.time_zone)) is UTC:
            return func.date(moment)

        def shifted_as_at(sample: datetime) -> ColumnElement[Any]:
            seconds = f"'{(sample.astimezone(zone).utcoffset() or timedelta()).total_seconds():.0f} seconds'"
            if db.dialect.name == "sqlite":
                return func.date(moment, literal_column(seconds))
            return func.date(moment.op("+")(literal_column(f"interval {seconds}")))

        now = datetime.now(UTC)
        first, last = (db.scalar(select(end(runs.c.created_at))) or now for end in (func.min, func.max))
        changes = [(moment >= at, shifted_as_at(at)) for at in clock_changes(zone, first, max(last, now))]
        return case(*changes[::-1], else_=shifted_as_at(first)) if changes else shifted_as_at(first)


class TaskRuns(NamedTuple):
    """A run and its resumes, once none of them is open. It is completed if any ended `ok`."""

    lineage: str
    squad: str
    completed: bool
    day: str
    definition: str

    @property
    def month(self) -> str:
        """The month in which it ended."""
        return self.day[:7]


class Tally(Payload):
    """How many tasks ended, and how many of them well."""

    ended: int = 0
    completed: int = 0

    @classmethod
    def of(cls, tasks: Iterable[TaskRuns]) -> "Tally":
        """Count tasks."""
        verdicts = [task.completed for task in tasks]
        return cls(ended=len(verdicts), completed=sum(verdicts))


def ended_tasks(db: Connection, scope: Scope, *, with_erased: bool = False) -> list[TaskRuns]:
    """Return the tasks of real work that ended in the period."""
    ended_at = func.max(runs.c.ended_at)
    query = (
        select(
            runs.c.lineage,
            func.max(runs.c.squad),
            func.max(case((runs.c.ok, 1), else_=0)),
            scope.day_of(db, ended_at),
            func.coalesce(func.max(case((runs.c.ok, runs.c.definition))), NO_DEFINITION),
        )
        .where(runs.c.purpose == "work", *scope.of_runs())
        .group_by(runs.c.lineage)
        .having(func.count() == func.count(runs.c.ended_at), *scope.during(ended_at))
    )
    rows = [*db.execute(query), *(db.execute(of_erased(query)) if with_erased else ())]
    return [TaskRuns(lineage, squad, bool(ok), str(day), digest) for lineage, squad, ok, day, digest in rows]
