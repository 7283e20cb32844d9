"""Reads and curates the catalog. A squad has one catalog, or one for each tenant."""

from sqlalchemy import ColumnElement, Connection, and_, case, func, or_, select, update

from comitia.errors import InputError, NotFoundError, did_you_mean
from comitia.protocol.catalog import Entry
from comitia.store.tables.learning_tables import catalog_entries as entries
from comitia.store.tables.learning_tables import catalog_uses as uses


def versions_where(db: Connection, *conditions: ColumnElement[bool]) -> list[Entry]:
    """Return the versions that meet some conditions, each with its record, oldest first."""
    mine = and_(uses.c.id == entries.c.id, uses.c.version == entries.c.version)
    totals = {
        "uses": func.count(),
        "successes": func.count(case((uses.c.ok, 1))),
        "mean_usd": func.avg(uses.c.usd),
    }
    record = (select(total).where(mine).scalar_subquery().label(name) for name, total in totals.items())
    query = select(entries, *record).where(*conditions)
    return [
        Entry(**row._asdict(), success_rate=row.successes / row.uses if row.uses else None)
        for row in db.execute(query.order_by(entries.c.squad, entries.c.scope, entries.c.number))
    ]


def versions_by_id(db: Connection, id: str) -> list[Entry]:
    """Return every version of the entry with exactly this id, oldest first."""
    return versions_where(db, entries.c.id == id)


def _current(versions: list[Entry]) -> list[Entry]:
    """Keep each entry's newest version that is not retired, or failing that its newest."""
    current: dict[str, Entry] = {}
    for entry in versions:
        if entry.status != "retired" or current.get(entry.id, entry).status == "retired":
            current[entry.id] = entry
    return list(current.values())


def _within(squad: str | None, scope: str | None) -> list[ColumnElement[bool]]:
    wanted = ((entries.c.squad, squad), (entries.c.scope, scope))
    return [column == value for column, value in wanted if value is not None]


def list_entries(
    db: Connection, *, squad: str | None = None, scope: str | None = None, retired: bool = False
) -> list[Entry]:
    """Return the current version of each entry, oldest first.

    Args:
        scope: Only this tenant's entries. An empty one gives those that belong to no tenant.
        retired: Include retired entries.
    """
    found = _current(versions_where(db, *_within(squad, scope)))
    return [entry for entry in found if retired or entry.status != "retired"]


def list_versions(db: Connection, *, squad: str | None = None) -> list[Entry]:
    """Return every version of every entry, oldest first."""
    return versions_where(db, *_within(squad, None))


def versions(db: Connection, name: str, *, squad: str | None = None, scope: str | None = None) -> list[Entry]:
    """Return every version of the entry with this id or name, oldest first.

    Raises:
        NotFoundError: There is none.
        InputError: Several squads or tenants have an entry of that name.
    """
    found = versions_where(db, or_(entries.c.id == name, entries.c.name == name), *_within(squad, scope))
    if not found:
        known = set(db.scalars(select(entries.c.name).where(*_within(squad, scope))))
        raise NotFoundError(f"The catalog has no entry '{name[:80]}'. {did_you_mean(name[:80], known)}")
    if len(rivals := _current(found)) > 1:
        ids = ", ".join(f"{e.id} ({' of '.join(filter(None, (e.scope, e.squad)))})" for e in rivals[:20])
        raise InputError(f"{len(rivals)} entries are called '{name}'. Give the id of one: {ids}.")
    return found


def get(
    db: Connection,
    name: str,
    *,
    version: int | None = None,
    squad: str | None = None,
    scope: str | None = None,
) -> Entry:
    """Return one version, by default the current one, of the entry with this id or name."""
    found = versions(db, name, squad=squad, scope=scope)
    if version is None:
        return _current(found)[0]
    if not (matching := [entry for entry in found if entry.version == version]):
        known = ", ".join(str(entry.version) for entry in found)
        raise NotFoundError(f"'{name}' has no version {version}. Choose from: {known}.")
    return matching[0]


def retire(
    db: Connection,
    name: str,
    *,
    version: int | None = None,
    squad: str | None = None,
    scope: str | None = None,
) -> Entry:
    """Stop offering an entry, or one version, which leaves the one before it in use. Returns it retired."""
    entry = get(db, name, version=version, squad=squad, scope=scope)
    only = [] if version is None else [entries.c.version == version]
    db.execute(update(entries).where(entries.c.id == entry.id, *only).values(status="retired"))
    return entry.model_copy(update={"status": "retired"})


def approve(
    db: Connection,
    name: str,
    by: str,
    *,
    version: int | None = None,
    squad: str | None = None,
    scope: str | None = None,
) -> Entry:
    """Let a pending or retired version be used, in a person's name, and return it."""
    if not by.strip():
        raise InputError("The approver's name is blank. Say who approves.")
    entry = get(db, name, version=version, squad=squad, scope=scope)
    change = {"status": "active", "approved_by": by}
    db.execute(update(entries).where(entries.c.id == entry.id, entries.c.version == entry.version), change)
    return entry.model_copy(update=change)
