"""Values and messages, each stored once in its lineage under the hash of its content."""

import json
from typing import Any

from sqlalchemy import Connection, bindparam, delete, literal, select

from comitia.errors import InputError, NotFoundError
from comitia.protocol import keys
from comitia.protocol.messages import StoredMessage
from comitia.protocol.payload import to_json
from comitia.protocol.records import RunRef
from comitia.protocol.values import INLINE_BYTES, MAX_VALUE_BYTES, PREVIEW_CHARACTERS, Value
from comitia.store.database import insert_new
from comitia.store.tables import blobs, messages

_BLOB = select(blobs.c.data).where(blobs.c.lineage == bindparam("lineage"), blobs.c.hash == bindparam("hash"))


def put_blob(db: Connection, run: RunRef, key: str, data: Any) -> None:
    """Store JSON under a key in the run's lineage, unless the key is taken."""
    insert_new(
        db, blobs, {"lineage": run.lineage, "hash": key, "trace_id": run.trace_id, "data": to_json(data)}
    )


def find_blob(db: Connection, lineage: str, key: str) -> Any:
    """Return the JSON that is stored under a key, or None."""
    text = db.scalar(_BLOB, {"lineage": lineage, "hash": key})
    return None if text is None else json.loads(text)


def delete_blob(db: Connection, lineage: str, key: str) -> None:
    """Delete what is stored under a key."""
    db.execute(delete(blobs).where(blobs.c.lineage == lineage, blobs.c.hash == key))


def pack(db: Connection, run: RunRef, data: Any, limit: int = INLINE_BYTES) -> Value:
    """Return JSON as a value: inline if within `limit` bytes, and otherwise stored."""
    text = to_json(data)
    size = len(text.encode())
    if size <= limit:
        return Value(data=data)
    if size > MAX_VALUE_BYTES:
        raise InputError(
            f"A value of {size:,} bytes is over the limit of {MAX_VALUE_BYTES:,}. Save it as a file."
        )
    ref = keys.value_ref(data)
    insert_new(db, blobs, {"lineage": run.lineage, "hash": ref, "trace_id": run.trace_id, "data": text})
    return Value(ref=ref, bytes=size, preview=(data if isinstance(data, str) else text)[:PREVIEW_CHARACTERS])


def unpack(db: Connection, lineage: str, value: Value) -> Any:
    """Return the whole JSON of a value."""
    if value.parts is not None:
        return {name: unpack(db, lineage, part) for name, part in value.parts.items()}
    if value.ref is None:
        return value.data
    text = db.scalar(_BLOB, {"lineage": lineage, "hash": value.ref})
    if text is None:
        raise NotFoundError(
            f"The store has no value {value.ref}. Restore it from a backup, or start a new run."
        )
    return json.loads(text)


def put_messages(db: Connection, run: RunRef, new: list[StoredMessage]) -> None:
    """Store messages. Storing one again is harmless."""
    shared = {"lineage": run.lineage, "trace_id": run.trace_id}
    rows = [{**shared, "hash": m.hash, "parent": m.parent, "role": m.role, "content": m.content} for m in new]
    insert_new(db, messages, rows)


def conversation(db: Connection, lineage: str, head: str) -> list[StoredMessage]:
    """Return the messages that lead to `head`, oldest first."""
    mine = messages.c.lineage == lineage
    columns = (messages.c.parent, messages.c.role, messages.c.content)
    chain = (
        select(*columns, literal(0).label("depth")).where(mine, messages.c.hash == head).cte(recursive=True)
    )
    chain = chain.union_all(
        select(*columns, chain.c.depth + 1).where(mine, messages.c.hash == chain.c.parent)
    )
    rows = db.execute(select(chain).order_by(chain.c.depth.desc())).all()
    if not rows:
        raise NotFoundError(
            f"The store has no conversation {head}. Restore it from a backup, or start a new run."
        )
    return [StoredMessage(row.parent, row.role, row.content) for row in rows]


def message(db: Connection, lineage: str, head: str) -> StoredMessage:
    """Return one message."""
    row = db.execute(select(messages).where(messages.c.lineage == lineage, messages.c.hash == head)).one()
    return StoredMessage(row.parent, row.role, row.content)
