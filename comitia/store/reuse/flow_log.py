"""A flow's turns in one run, and what it must remember from run to run.

Both are blobs whose keys share a prefix, so that one query reads a range of them.
"""

import json
from typing import Any

from sqlalchemy import Connection, select

from comitia.errors import NotFoundError
from comitia.protocol import keys
from comitia.protocol.flows import Turn
from comitia.protocol.payload import to_json
from comitia.protocol.records import RunRef
from comitia.store.database import insert_or_replace
from comitia.store.tables import blobs


def _turn_key(run: RunRef, path: str, number: int) -> str:
    return f"{keys.flow_turns(run.run_id, path)}{number:08}"


def _between(db: Connection, lineage: str, first: str, last: str) -> list[tuple[str, Any]]:
    query = select(blobs.c.hash, blobs.c.data).where(
        blobs.c.lineage == lineage, blobs.c.hash.between(first, last)
    )
    return [(key, json.loads(data)) for key, data in sorted(map(tuple, db.execute(query)))]


def write(db: Connection, run: RunRef, path: str, turn: Turn, place: str, memories: dict[str, Any]) -> None:
    """Store a turn, and what the flow at a place came to remember in it."""
    entries = {f"{keys.flow_memories(place)}1{name}": memory for name, memory in sorted(memories.items())}
    entries[_turn_key(run, path, turn.number)] = turn.compact()
    shared = {"lineage": run.lineage, "trace_id": run.trace_id}
    insert_or_replace(
        db, blobs, [{**shared, "hash": key, "data": to_json(data)} for key, data in entries.items()]
    )


def turns(db: Connection, run: RunRef, path: str, numbers: range) -> list[Turn]:
    """Return some of a flow's turns, in order."""
    found = _between(db, run.lineage, _turn_key(run, path, numbers[0]), _turn_key(run, path, numbers[-1]))
    if len(found) != len(numbers):
        raise NotFoundError(
            "The store lacks some of this flow's turns. Resume the run, which needs none of them."
        )
    return [Turn.model_validate(data) for _, data in found]


def memories(db: Connection, lineage: str, place: str) -> dict[str, Any]:
    """Return all that the flow at a place remembers, by name."""
    prefix = keys.flow_memories(place)
    return {key[len(prefix) + 1 :]: data for key, data in _between(db, lineage, f"{prefix}0", f"{prefix}2")}
