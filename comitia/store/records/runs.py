"""Finds and lists runs."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from pydantic import computed_field
from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from comitia.errors import InputError, NotFoundError
from comitia.protocol.manifest import Manifest
from comitia.protocol.payload import Payload
from comitia.protocol.periods import Period
from comitia.protocol.public import OPEN_STATUSES, Failure, Purpose, Status, StopReason
from comitia.protocol.records import RunRef
from comitia.protocol.usage import Usage
from comitia.protocol.values import as_text
from comitia.squad.budget import Budget
from comitia.store.calls import ledger
from comitia.store.database import insert_or_replace
from comitia.store.records.recording import indexed_text
from comitia.store.records.words import with_words
from comitia.store.tables import queue_notes, run_context, run_details, runs

_SHORTEST_PREFIX = 8
# A run id starts with the time, which runs of one minute share, and ends in twelve random digits.
_SHORT_ID_DIGITS = 12
_ID_END = re.compile("[0-9a-f]{8,12}")
_OFFERED_RUNS, _OFFERED_VALUES, _LONGEST_OFFERED = 2000, 200, 200
_BY_ID = select(runs).where(runs.c.run_id == bindparam("run"))


class RunSummary(Payload):
    """A run's names, status and budget, as a list of runs shows them.

    Attributes:
        task: Its first 500 characters.
        usage: In lists, this run's own, without that of the runs it resumes.
        definition: A digest of its squad, prompts, tools and models. Runs of version 0.1.0 have none.
        limit: The limit across runs that stopped it, if one did.
    """

    run_id: str
    trace_id: str
    lineage: str
    parent_run_id: str | None
    workflow_id: str
    task_queue: str
    squad: str
    task: str
    purpose: Purpose
    rehearsal: bool
    status: Status
    ok: bool | None
    stop_reason: StopReason | None
    error: Failure | None
    budget: Budget
    context: dict[str, Any]
    created_at: datetime
    ended_at: datetime | None
    usage: Usage = Usage()
    definition: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def short_id(self) -> str:
        """The end of the run's id, which names the run wherever the whole id does."""
        return self.run_id[-_SHORT_ID_DIGITS:]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def dry(self) -> bool:
        """Whether the run is a what-if, in which no tool acts."""
        return self.purpose == "what_if"

    limit: str | None = None

    @property
    def is_open(self) -> bool:
        """Whether the run has yet to end."""
        return self.status in OPEN_STATUSES

    @property
    def ref(self) -> RunRef:
        """The reference that the store's functions take for this run."""
        return RunRef(run_id=self.run_id, root_id=self.lineage)


def get(db: Connection, run_id: str) -> RunSummary | None:
    """Return the run with exactly this id."""
    row = db.execute(_BY_ID, {"run": run_id}).first()
    return RunSummary.model_validate(row._asdict()) if row else None


def find(db: Connection, name: str) -> RunSummary:
    """Return the run that a run id, its start or its end, or a workflow id for its latest run names."""
    if run := get(db, name):
        return run
    latest = select(runs).order_by(runs.c.created_at.desc())
    rows = db.execute(latest.where(runs.c.workflow_id == name).limit(1)).all()
    if not rows and len(name) >= _SHORTEST_PREFIX:
        rows = db.execute(latest.where(runs.c.run_id.startswith(name, autoescape=True)).limit(2)).all()
    if not rows and _ID_END.fullmatch(name):
        # The ids alone, which their index gives without reading any row.
        ids = db.scalars(select(runs.c.run_id).where(runs.c.run_id.endswith(name))).all()
        rows = db.execute(latest.where(runs.c.run_id.in_(ids))).all()
    if len(rows) > 1:
        shown = " and ".join(row.run_id[-_SHORT_ID_DIGITS:] for row in rows[:2])
        end = "starts" if rows[0].run_id.startswith(name) else "ends"
        raise InputError(
            f"More than one run's id {end} with '{name}', such as the runs {shown}. "
            "Give more of it, or one of those short ids."
        )
    if not rows:
        raise NotFoundError(f"There is no run '{name}' in this store. `comitia list` shows the runs.")
    return RunSummary.model_validate(rows[0]._asdict())


def with_context(context: Mapping[str, Any] | None) -> list[ColumnElement[bool]]:
    """Make the conditions that keep runs whose context has all these values."""
    holders = select(run_context.c.run_id)
    return [
        runs.c.run_id.in_(
            holders.where(run_context.c.name == name, run_context.c.value == indexed_text(value))
        )
        for name, value in (context or {}).items()
    ]


def with_definition(start: str | None) -> list[ColumnElement[bool]]:
    """Make the condition that keeps runs whose definition's digest starts so."""
    return [runs.c.definition.startswith(start, autoescape=True)] if start else []


def matching(
    *,
    status: Sequence[str] = (),
    squad: str | None = None,
    purpose: Sequence[str] = (),
    lineage: str | None = None,
    context: Mapping[str, Any] | None = None,
    words: str | None = None,
    period: Period | None = None,
    ok: bool | None = None,
    stop_reason: Sequence[str] = (),
    definition: str | None = None,
) -> list[ColumnElement[bool]]:
    """Make the conditions that keep the runs which pass all these filters."""
    since, until = period or (None, None)
    among = ((runs.c.status, status), (runs.c.purpose, purpose), (runs.c.stop_reason, stop_reason))
    equal = ((runs.c.squad, squad), (runs.c.lineage, lineage), (runs.c.ok, ok))
    return [
        *with_context(context),
        *with_definition(definition),
        *([runs.c.created_at >= since] if since else []),
        *([runs.c.created_at < until] if until else []),
        *(column.in_(allowed) for column, allowed in among if allowed),
        *(column == wanted for column, wanted in equal if wanted is not None),
        *with_words(words),
    ]


def search(db: Connection, /, *, limit: int = 50, offset: int = 0, **filters: Any) -> list[RunSummary]:
    """List runs, newest first. The filters are those of `matching`."""
    newest = (runs.c.created_at.desc(), runs.c.run_id.desc())
    # The ids first, since their index can skip to a late page without reading the rows before it.
    page = select(runs.c.run_id).where(*matching(**filters)).order_by(*newest).limit(limit).offset(offset)
    rows = db.execute(select(runs).where(runs.c.run_id.in_(page)).order_by(*newest)).all()
    usage = ledger.usage_by_run(db, [row.run_id for row in rows])
    return [RunSummary(**row._asdict(), usage=usage.get(row.run_id, Usage())) for row in rows]


def later_in_lineage(db: Connection, run: RunSummary) -> list[str]:
    """Return the ids of the runs that went on from a run, directly or not, oldest first."""
    later = select(runs.c.run_id).where(runs.c.lineage == run.lineage, runs.c.created_at > run.created_at)
    return list(db.scalars(later.order_by(runs.c.created_at)))


class RunFilters(Payload):
    """The squads and context values of the latest runs, for a person to choose a filter from."""

    squads: list[str]
    context: dict[str, list[str]]


def filters(db: Connection, context: Mapping[str, Any] | None = None) -> RunFilters:
    """Return what the latest runs with this context can be filtered by."""
    query = select(runs.c.squad, runs.c.context).where(*with_context(context))
    rows = db.execute(query.order_by(runs.c.created_at.desc()).limit(_OFFERED_RUNS)).all()
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for name, value in (pair for row in rows for pair in row.context.items()):
        if not isinstance(value, dict | list) and len(text := as_text(value)) <= _LONGEST_OFFERED:
            values[name][text] = None
    offered = {
        name: sorted(list(values[name])[:_OFFERED_VALUES]) for name in sorted(values)[:_OFFERED_VALUES]
    }
    return RunFilters(squads=sorted({row.squad for row in rows}), context=offered)


def count_open(db: Connection) -> dict[str, int]:
    """Count the runs that have yet to end, by status."""
    query = select(runs.c.status, func.count()).where(runs.c.status.in_(OPEN_STATUSES))
    return {row[0]: row[1] for row in db.execute(query.group_by(runs.c.status))}


def manifest(db: Connection, run_id: str) -> Manifest | None:
    """Return the facts that a run started with."""
    data = db.scalar(select(run_details.c.manifest).where(run_details.c.run_id == run_id))
    return Manifest.model_validate(data) if data else None


def note_queue(db: Connection, task_queue: str, host: str, source: str) -> None:
    """Note which squad file serves a task queue, so that a later command can start its worker."""
    insert_or_replace(db, queue_notes, {"task_queue": task_queue, "host": host, "source": source})


def queue_source(db: Connection, task_queue: str, host: str) -> str | None:
    """Return the squad file noted for a task queue on this machine."""
    noted = (queue_notes.c.task_queue == task_queue, queue_notes.c.host == host)
    source: str | None = db.scalar(select(queue_notes.c.source).where(*noted))
    return source
