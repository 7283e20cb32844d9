"""Takes an erased customer's values off the pots of limits, which stay as full as they are."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, select, update

from comitia.protocol.limits import text_at
from comitia.store.limits.pots import label_of
from comitia.store.records.customers import is_stored
from comitia.store.tables.limit_tables import pots


def forget(db: Connection, contexts: Iterable[Mapping[str, Any]]) -> None:
    """Blank every value of these contexts that names a pot, unless a run that is still stored has it too."""
    names = db.scalars(select(pots.c.split_by).where(pots.c.split_by != "").distinct()).all()
    for name, value in sorted({(name, text_at(context, name)) for context in contexts for name in names}):
        if value and not is_stored(db, name, value):
            theirs = (pots.c.split_by == name, pots.c.label == label_of(value))
            db.execute(update(pots).where(*theirs).values(label=None))
