"""What runs write to the catalog. Any of it can be done twice, or by two runs at once."""

from collections.abc import Callable
from datetime import UTC, datetime
from itertools import count
from typing import Any

from sqlalchemy import Connection, delete, func, or_, select, update

from comitia.protocol import keys
from comitia.protocol.catalog import CatalogFlow, Entry, EntryEvent, Learned, LearnRequest, SimilarEntries
from comitia.store.database import insert_new, insert_or_replace
from comitia.store.learning.catalog import versions_where
from comitia.store.tables import calls, runs
from comitia.store.tables.learning_tables import catalog_entries as entries
from comitia.store.tables.learning_tables import catalog_uses as uses

_KIN = 10


def _of(squad: str, scope: str) -> Any:
    return (entries.c.squad == squad) & (entries.c.scope == scope)


def size(db: Connection, squad: str, scope: str) -> int:
    """Return how far a catalog has grown. Whatever is added later has a higher number."""
    return db.scalar(select(func.max(entries.c.number)).where(_of(squad, scope))) or 0


def _append(db: Connection, squad: str, scope: str, next_row: Callable[[], dict[str, Any] | None]) -> bool:
    """Add the rows that `next_row` asks for until it is content, and tell whether one of ours went in.

    A writer that loses the next number to another looks again, and sees the winner's row.
    """
    added = False
    while True:
        number = size(db, squad, scope) + 1
        if (row := next_row()) is None:
            return added
        entry_id, now = keys.catalog_entry_id(squad, scope, row["name"]), datetime.now(UTC)
        latest = db.scalar(select(func.max(entries.c.version)).where(entries.c.id == entry_id)) or 0
        place = {"squad": squad, "scope": scope, "number": number, "id": entry_id, "version": latest + 1}
        insert_new(db, entries, {**row, **place, "created_at": now})
        written = select(entries.c.created_at).where(_of(squad, scope), entries.c.number == number)
        added = added or db.scalar(written) == now


def declared_versions(db: Connection, squad: str, flows: list[CatalogFlow]) -> dict[str, Entry]:
    """Return, by name, the versions that the catalog holds of a squad's own pipelines."""
    signatures = {flow.name: flow.signature for flow in flows}
    held = versions_where(db, _of(squad, ""), entries.c.origin == "declared")
    return {entry.name: entry for entry in held if signatures.get(entry.name) == entry.signature}


def declare(db: Connection, squad: str, flows: list[CatalogFlow]) -> dict[str, Entry]:
    """Enter a squad's own pipelines, an edited one as a new version, and return them by name."""

    def next_row() -> dict[str, Any] | None:
        held = declared_versions(db, squad, flows)
        new = (flow.model_dump() for flow in flows if flow.name not in held)
        return next(({**flow, "origin": "declared", "status": "active"} for flow in new), None)

    _append(db, squad, "", next_row)
    return declared_versions(db, squad, flows)


def similar_entries(db: Connection, squad: str, scope: str, signature: str, seen: int) -> SimilarEntries:
    """Return the entries of one structure, retired ones too."""
    alike = (_of(squad, scope), entries.c.signature == signature)
    rows = db.execute(select(entries).where(*alike).order_by(entries.c.number.desc()).limit(_KIN)).all()
    return SimilarEntries(
        descriptions={row.name: row.description for row in rows},
        meanwhile=next((row.name for row in rows if row.number > seen), None),
    )


def learn(db: Connection, squad: str, scope: str, lesson: LearnRequest) -> Learned:
    """Enter a plan as a new entry or version, unless the catalog has it.

    It has it if an entry of the same structure does the same job, or came after this run was routed. Two
    runs cannot compare their wordings, and if their jobs did differ, the next such briefing is learned.
    """
    flow, mine = lesson.flow, _of(squad, scope)
    own = (entries.c.origin_run == lesson.run.lineage) & (entries.c.origin_path == lesson.path)
    same_job = entries.c.name.in_([flow.name, lesson.same_as or flow.name])
    is_held = (entries.c.signature == flow.signature) & or_(own, same_job, entries.c.number > lesson.seen)
    holder = select(entries.c.name, entries.c.version).where(mine, is_held).order_by(entries.c.number.desc())

    def next_row() -> dict[str, Any] | None:
        if db.execute(holder).first():
            return None
        visible = (entries.c.squad == squad, entries.c.scope.in_([scope, ""]))
        taken = set(db.scalars(select(entries.c.name).where(*visible)))
        names = (flow.name if n == 1 else f"{flow.name}-{n}" for n in count(1))
        return flow.model_dump() | {
            "name": lesson.same_as or next(name for name in names if name not in taken),
            "origin": "learned",
            "origin_run": lesson.run.lineage,
            "origin_path": lesson.path,
            "status": "pending" if lesson.needs_approval else "active",
        }

    is_new = _append(db, squad, scope, next_row)
    name, version = db.execute(holder.limit(1)).one()
    return Learned(name=name, version=version, is_new=is_new)


def record_news(db: Connection, news: EntryEvent) -> None:
    """Count a use with its cost, or record a person's decision."""
    version = update(entries).where(entries.c.id == news.id, entries.c.version == news.version)
    if news.event == "approved":
        # It may have been retired while the person was deciding.
        db.execute(version.where(entries.c.status != "retired").values(status="active", approved_by=news.by))
    elif news.event == "rejected":
        db.execute(version.values(status="retired"))
    else:
        under = or_(calls.c.path == news.path, calls.c.path.startswith(f"{news.path}/", autoescape=True))
        relatives = select(runs.c.run_id).where(runs.c.lineage == news.run.lineage)
        costs = list(db.scalars(select(calls.c.usd).where(calls.c.run_id.in_(relatives), under)))
        use = {"used_by": news.run.lineage, "path": news.path, "id": news.id, "version": news.version}
        record = {"ok": news.event == "succeeded", "usd": None if None in costs else sum(costs)}
        insert_or_replace(db, uses, use | record)


def disown(db: Connection, lineage: str) -> None:
    """Take back the credit of a run whose work a person rejected, and what only it has taught."""
    db.execute(update(uses).where(uses.c.used_by == lineage).values(ok=False))
    for entry in versions_where(db, entries.c.origin_run == lineage, entries.c.status != "retired"):
        if not (entry.uses or entry.approved_by):
            db.execute(delete(entries).where(entries.c.id == entry.id, entries.c.version == entry.version))
