"""Takes an erased customer's values off the pots of limits, which stay as full as they are."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, select, update

from comitia.protocol.limits import text_at
from comitia.squad.context_values import PREFIX
from comitia.store.limits.pots import label_of
from comitia.store.records.recording import indexed_text
from comitia.store.tables import run_context
from comitia.store.tables.limit_tables import pots


def forget(db: Connection, contexts: Iterable[Mapping[str, Any]]) -> None:
    """Blank every value of these contexts that names a pot, unless a run that is still stored has it too."""
    names = db.scalars(select(pots.c.split_by).where(pots.c.split_by != "").distinct()).all()
    for name, value in sorted({(name, text_at(context, name)) for context in contexts for name in names}):
        same = (run_context.c.name == name.removeprefix(PREFIX), run_context.c.value == indexed_text(value))
        if value and db.scalar(select(run_context.c.run_id).where(*same).limit(1)) is None:
            theirs = (pots.c.split_by == name, pots.c.label == label_of(value))
            db.execute(update(pots).where(*theirs).values(label=None))
