"""Deletes old runs. A run and its resumes share rows, so they go together or not at all."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, Select, Table, Text, cast, delete, func, or_, select

from comitia.protocol.payload import Payload
from comitia.protocol.public import StoredFile
from comitia.store import tables
from comitia.store.database import Store, insert_or_replace
from comitia.store.files.artifacts import DIGEST
from comitia.store.tables import facts, files, runs, tool_calls

# An upload has no row until a worker opens its run, which may be waiting in Temporal.
UNCLAIMED_FILE_AGE = timedelta(days=30)
# Small transactions, so that workers' writes never wait long.
LINEAGES_AT_ONCE = 50
_PIN = "pin:"


class Pruned(Payload):
    """What was deleted, or in a dry run would be.

    Attributes:
        rows: By table.
    """

    dry_run: bool
    before: datetime
    runs: int = 0
    rows: dict[str, int] = Field(default_factory=dict)
    files: int = 0
    bytes: int = 0


def all_tables() -> list[Table]:
    """Return every table of the store, those that depend on others first."""
    return tables.metadata.sorted_tables[::-1]


def pin(db: Connection, holder: str, pinned: list[StoredFile]) -> None:
    """Keep files that something other than a run needs, in place of those that it pinned before."""
    db.execute(delete(facts).where(facts.c.name == _PIN + holder))
    if pinned:
        insert_or_replace(db, facts, {"name": _PIN + holder, "value": " ".join(f.sha256 for f in pinned)})


def prune(store: Store, older_than: timedelta, *, dry_run: bool = False) -> Pruned:
    """Delete each lineage whose runs all ended longer ago than this, and files that nothing else needs."""
    now = datetime.now(UTC)
    before, rows = now - older_than, Counter[str]()
    last_used: dict[str, datetime] = {}
    with store.reading() as db:
        lineages = list(db.scalars(_ended_lineages(before)))
    for start in range(0, len(lineages), LINEAGES_AT_ONCE):
        with store.reading() if dry_run else store.writing() as db:
            batch = lineages[start : start + LINEAGES_AT_ONCE]
            if not dry_run:
                # A resume takes the same lock, so it is either seen below or finds its parent gone.
                db.execute(select(runs.c.run_id).where(runs.c.run_id.in_(batch)).with_for_update())
                batch = list(db.scalars(_ended_lineages(before).where(runs.c.lineage.in_(batch))))
            for digest, ended_at in _files_of(db, batch):
                last_used[digest] = max(ended_at, last_used.get(digest, ended_at))
            rows += clear(db, batch, dry_run)
    # Listed first: a file that is kept again after this is spared by its new time.
    listing = store.artifacts.listing()
    with store.reading() as db:
        needed = needed_files(db, _ended_lineages(before) if dry_run else None)
    unclaimed_before = min(before, now - UNCLAIMED_FILE_AGE)
    with store.reading() if dry_run else store.writing() as db:
        rows += _clear_unopened(db, unclaimed_before, dry_run)
    removed = [
        file
        for file in listing
        if file.sha256 not in needed
        # Written after its last run ended, it is an upload for a run that is yet to open.
        and file.written_at <= max(unclaimed_before, last_used.get(file.sha256, unclaimed_before))
        and (dry_run or store.artifacts.remove(file))
    ]
    return Pruned(
        dry_run=dry_run,
        before=before,
        runs=rows[runs.name],
        rows=dict(sorted(rows.items())),
        files=len(removed),
        bytes=sum(file.bytes for file in removed),
    )


def _ended_lineages(before: datetime) -> Select[str]:
    every_run_ended = func.count() == func.count(runs.c.ended_at)
    by_lineage = select(runs.c.lineage).group_by(runs.c.lineage)
    return by_lineage.having(every_run_ended, func.max(runs.c.ended_at) < before)


def _files_of(db: Connection, lineages: list[str]) -> list[tuple[str, datetime]]:
    query = select(files.c.sha256, runs.c.ended_at).join_from(files, runs, files.c.run_id == runs.c.run_id)
    return [(row.sha256, row.ended_at) for row in db.execute(query.where(runs.c.lineage.in_(lineages)))]


def _belonging(table: Table, lineages: list[str] | Select[str]) -> ColumnElement[bool] | None:
    # One column is enough, and `lineage` leads the key of the largest tables.
    if "lineage" in table.c and (table is not tool_calls):
        return table.c.lineage.in_(lineages)
    if "run_id" in table.c:
        return table.c.run_id.in_(select(runs.c.run_id).where(runs.c.lineage.in_(lineages)))
    return None


def clear(db: Connection, lineages: list[str], dry_run: bool) -> Counter[str]:
    """Delete some lineages from every table, or only count, and return the rows by table."""
    cleared = Counter[str]()
    for table in sorted(all_tables(), key=lambda table: table is runs):
        if (theirs := _belonging(table, lineages)) is None:
            continue
        if dry_run:
            cleared[table.name] = db.scalar(select(func.count()).select_from(table).where(theirs)) or 0
        else:
            cleared[table.name] = db.execute(delete(table).where(theirs)).rowcount
    return cleared


def _clear_unopened(db: Connection, before: datetime, dry_run: bool) -> Counter[str]:
    """Delete the starts of runs that were refused, or that no worker ever opened."""
    starts = tables.web_tables.api_starts
    unopened = (starts.c.created_at < before, ~select(runs).where(runs.c.run_id == starts.c.run_id).exists())
    count = db.scalar(select(func.count()).select_from(starts).where(*unopened)) or 0
    if count and not dry_run:
        db.execute(delete(starts).where(*unopened))
    return Counter({starts.name: count})


def needed_files(db: Connection, without: Select[str] | None) -> set[str]:
    """Return the hashes of the files that anything needs, as if the lineages `without` were gone."""
    result = cast(tool_calls.c.result, Text)
    # A tool's files are in its result before they are in `files`.
    queries = [(tool_calls, select(result).where(result.contains('"sha256"')))]
    queries += [(table, select(table.c.sha256).distinct()) for table in all_tables() if "sha256" in table.c]
    queries += [(facts, select(facts.c.value).where(facts.c.name.startswith(_PIN)))]
    needed = set()
    for table, query in queries:
        going = None if without is None else _belonging(table, without)
        for text in db.scalars(query if going is None else query.where(or_(~going, going.is_(None)))):
            needed.update(DIGEST.findall(text or ""))
    return needed
