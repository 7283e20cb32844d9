"""The items of an `each` and what became of them, while it runs and however it ended."""

from collections import Counter
from typing import Any, Literal

from sqlalchemy import Connection, Row, select

from comitia.errors import InputError
from comitia.protocol import keys
from comitia.protocol.payload import Payload
from comitia.protocol.public import StepState, StepStatus
from comitia.protocol.records import Outcome, RunRef
from comitia.protocol.values import Value
from comitia.store import content
from comitia.store.records import reading
from comitia.store.records.runs import RunSummary
from comitia.store.reuse import lookups
from comitia.store.reuse.journal import paths_to
from comitia.store.tables import steps

ItemStatus = StepStatus | Literal["not_begun"]

# Each is a condition of one query, and SQLite bounds their number.
_MOST_LISTS = 200
_STATUSES = {True: ("done", "skipped"), False: ("failed", "stopped")}


class ListedItem(Payload):
    """One item.

    Attributes:
        number: Its place in the list, from 1.
        path: Of its step, once that has begun.
        item: None in a run that version 0.1.0 began, which did not note its list.
        output: None if there is none yet, or if a person refused it.
        reason: Its error's message, or its stop reason.
    """

    number: int
    item: Any = None
    output: Any = None
    status: ItemStatus = "not_begun"
    reason: str | None = None
    path: str | None = None


class ItemPage(Payload):
    """Some of the `total` items that were asked for. `counts` are of the whole list, by status."""

    items: list[ListedItem]
    total: int
    counts: dict[ItemStatus, int]


def note_list(db: Connection, run: RunRef, place: str, items: Value) -> None:
    """Keep what an `each` was given. Its steps' rows hold only what they gave."""
    lookups.record(db, run, keys.list_input(run.run_id, place), items.compact())


def steps_outside(db: Connection, run: RunSummary, recent: list[StepState]) -> list[StepState]:
    """Return the open and the latest steps that are in no list. `recent` are those of the run's state."""
    query = select(steps.c.path).where(steps.c.run_id == run.run_id, steps.c.kind == "each")
    lists = set(db.scalars(query))
    outermost = sorted(path for path in lists if lists.isdisjoint(paths_to(path)[:-1]))
    if not lists or len(recent) < reading.RECENT_STEPS:
        return [step for step in recent if lists.isdisjoint(paths_to(step.path)[:-1])]
    found = reading.step_reports(db, run, recent=reading.RECENT_STEPS, not_below=outermost[:_MOST_LISTS])
    return [StepState(**step.__dict__) for step in found]


def page(
    db: Connection,
    run: RunSummary,
    path: str,
    *,
    ok: bool | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> ItemPage:
    """Return items in the list's order: all, those that ended well, or those that failed or were stopped."""
    of_run = steps.c.run_id == run.run_id
    each = db.scalar(select(steps.c.state).where(of_run, steps.c.path == path, steps.c.kind == "each"))
    if each is None:
        raise InputError(f"The run has no `each` at '{path}'. Its state lists the steps with their kinds.")
    noted = lookups.find(db, keys.list_input(run.run_id, each.get("keyed_as", path)))
    given = content.unpack(db, run.lineage, Value.model_validate(noted)) if noted else []
    listed = {number: ListedItem(number=number, item=item) for number, item in enumerate(given, 1)}
    for row in db.execute(select(steps.c.path, steps.c.status).where(of_run, steps.c.parent == path)):
        number = int(row.path[len(path) + 1 :].partition("/")[0])
        entry = listed.setdefault(number, ListedItem(number=number))
        entry.path, entry.status = row.path, row.status
    matching = [entry for _, entry in sorted(listed.items()) if ok is None or entry.status in _STATUSES[ok]]
    shown = matching[offset:][:limit]
    by_path = {entry.path: entry for entry in shown if entry.path}
    endings = select(steps.c.path, steps.c.state, steps.c.outcome).where(of_run, steps.c.parent == path)
    for ending in db.execute(endings if limit is None else endings.where(steps.c.path.in_(by_path))).all():
        if ending.path in by_path:
            _add_ending(db, run, by_path[ending.path], ending)
    counts = Counter(entry.status for entry in listed.values())
    return ItemPage(items=shown, total=len(matching), counts=counts)


def _add_ending(db: Connection, run: RunSummary, entry: ListedItem, row: Row[Any, Any, Any]) -> None:
    if row.outcome is None:
        entry.reason = row.state.get("error", {}).get("message", "").removeprefix(f"{row.path}: ") or None
        return
    outcome = Outcome.model_validate(row.outcome)
    entry.output = None if outcome.is_withheld else content.unpack(db, run.lineage, outcome.output)
    entry.reason = None if outcome.ok else outcome.stop_reason
