"""What is kept beside some JSON so that the typed values in it can be had back.

An origin is a stored format. It is either `{snapshot, given}` for one object, where `given` is the input
that it was validated from, or `{parts}` with the origins of a list's or a mapping's members.
"""

from collections.abc import Iterable
from typing import Any

Origin = dict[str, Any]


def of_parts(parts: Iterable[tuple[Any, Origin | None]]) -> Origin | None:
    """Put together the origins of a list's or a mapping's members, if any has one."""
    known = {str(key): origin for key, origin in parts if origin}
    return {"parts": known} if known else None


def origin_at(origin: Origin | None, key: str | int) -> Origin | None:
    """Return the origin of one member of some JSON."""
    if not origin:
        return None
    if "parts" in origin:
        part: Origin | None = origin["parts"].get(str(key))
        return part
    snapshot = origin["snapshot"]
    if list(snapshot.get("fields", ())) == ["root"]:
        return origin_at(_inside(snapshot["fields"]["root"]), key)
    return _inside(snapshot.get("fields", {}).get(snapshot.get("shown_as", {}).get(key, key)))


def _inside(snapshot: Any) -> Origin | None:
    if isinstance(snapshot, list):
        return of_parts(enumerate(map(_inside, snapshot)))
    if not isinstance(snapshot, dict):
        return None
    if "fields" in snapshot:
        return {"snapshot": snapshot}
    if snapshot["type"] == "tuple":
        return _inside(snapshot["items"])
    return of_parts((key, _inside(item)) for key, item in snapshot.get("pairs", ()))
