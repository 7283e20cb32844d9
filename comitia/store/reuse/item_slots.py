"""Remembers the items of each list in a lineage, so that an item keeps its keys when a resume moves it."""

from collections import Counter
from itertools import count
from typing import Any

from pydantic import Field
from sqlalchemy import Connection, select

from comitia.protocol import keys
from comitia.protocol.data import Slot
from comitia.protocol.payload import Payload, to_json, unordered_digest
from comitia.protocol.records import RunRef
from comitia.store.database import insert_or_replace
from comitia.store.reuse import acts
from comitia.store.tables import blobs


class _ListHistory(Payload):
    """Every item that one `each` has had, each named by its content.

    Attributes:
        edition: How often the list has changed.
        latest: The items of the latest list, in order.
    """

    edition: int = 0
    latest: list[str] = Field(default_factory=list)
    slots: dict[str, Slot] = Field(default_factory=dict)


def assign(db: Connection, run: RunRef, place: str, items: list[Any]) -> None:
    """Give each item the slot that an equal item had, or else a free one: its position, if possible."""
    history, names = _history(db, run, place), _names(items)
    staying = set(history.latest).intersection(names)
    if history.slots and names != history.latest:
        history.edition += 1
    taken = {history.slots[name].number for name in staying}
    if history.edition:
        acts.reserve(db, run, place, taken)
    unused = count(max([len(names), *(slot.number for slot in history.slots.values())]) + 1)
    # Items that come back choose before new ones do.
    for position, name in sorted(enumerate(names, 1), key=lambda pair: pair[1] not in history.slots):
        if name not in staying:
            wanted = history.slots[name].number if name in history.slots else position
            number = next(unused) if wanted in taken else wanted
            history.slots[name] = Slot(number, history.edition)
            taken.add(number)
    history.latest = names
    row = {"lineage": run.lineage, "hash": keys.list_history(place), "trace_id": run.trace_id}
    insert_or_replace(db, blobs, {**row, "data": to_json(history.compact())})


def changed(db: Connection, run: RunRef, place: str, positions: range) -> dict[int, Slot]:
    """Return the slot of each of these positions whose item is not the one that the first list had there."""
    history = _history(db, run, place)
    named = enumerate(history.latest[positions.start - 1 : positions.stop - 1], positions.start)
    return {at: history.slots[name] for at, name in named if history.slots[name] != Slot(at, 0)}


def _names(items: list[Any]) -> list[str]:
    """Name each item by its content, and by how many equal ones come before it."""
    seen, names = Counter[str](), []
    for item in items:
        content = unordered_digest(item)[:20]
        seen[content] += 1
        names.append(f"{content}.{seen[content]}")
    return names


def _history(db: Connection, run: RunRef, place: str) -> _ListHistory:
    stored = select(blobs.c.data).where(
        blobs.c.lineage == run.lineage, blobs.c.hash == keys.list_history(place)
    )
    return _ListHistory.model_validate_json(db.scalar(stored) or "{}")
