"""Where `comitia serve` listens, so that other commands can print links to it."""

from datetime import UTC, datetime

from sqlalchemy import Connection, delete, select

from comitia.store.database import insert_or_replace
from comitia.store.tables import facts

_SITE = "site:"
_STOPPED = "stopped"


def note_started(db: Connection, url: str) -> None:
    """Note that a server answers at an address."""
    insert_or_replace(db, facts, {"name": _SITE + url, "value": datetime.now(UTC).isoformat()})


def note_stopped(db: Connection, url: str) -> None:
    """Note that a server has stopped. The last to stop is remembered, as the likeliest to start again."""
    db.execute(delete(facts).where(facts.c.name.startswith(_SITE), facts.c.value == _STOPPED))
    insert_or_replace(db, facts, {"name": _SITE + url, "value": _STOPPED})


def latest(db: Connection) -> str | None:
    """Return the address of the server that started last, or if all have stopped, of the last to stop."""
    query = select(facts.c.name).where(facts.c.name.startswith(_SITE))
    name = db.scalar(query.order_by(facts.c.value == _STOPPED, facts.c.value.desc()).limit(1))
    return str(name).removeprefix(_SITE) if name else None
