"""The origins of typed values, which are kept in the store so that history never holds one."""

from typing import Any

from sqlalchemy import Connection

from comitia.protocol.records import RunRef
from comitia.protocol.values import Value
from comitia.squad.typed.origins import Origin, of_parts, origin_at
from comitia.store import content


def attach(db: Connection, run: RunRef, value: Value, origin: Origin | None) -> Value:
    """Store an origin, and return the value with a pointer to it."""
    if origin is None:
        return value
    return value.model_copy(update={"origin": {"ref": content.pack(db, run, origin, 0).ref}})


def read(db: Connection, lineage: str, value: Value) -> Origin | None:
    """Return a value's origin, if it has one."""

    def follow(pointer: dict[str, Any] | None) -> Origin | None:
        if pointer is None:
            return None
        if "parts" in pointer:
            return of_parts((name, follow(part)) for name, part in pointer["parts"].items())
        if "ref" in pointer:
            stored: Origin = content.unpack(db, lineage, Value(ref=pointer["ref"]))
            return stored
        origin = follow(pointer["of"])
        for key in pointer["at"]:
            origin = origin_at(origin, key)
        return origin

    return follow(value.whole_origin)
