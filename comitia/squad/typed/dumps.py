"""Writes a Python value as JSON: as its type shows it, or as it really is."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Iterator, Mapping
from collections.abc import Set as AbstractSet
from functools import partial
from itertools import repeat
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

MASK = "**********"
SECRETS = (SecretStr, SecretBytes, Secret)
COLLECTIONS = (list, tuple, deque, AbstractSet)
_PLAIN_FIELD = FieldInfo()


class Unordered(list[Any]):
    """The items of a set."""


def fields_of(value: Any) -> Mapping[str, FieldInfo] | None:
    """Return the declared fields of a model or a dataclass, and None for any other value."""
    if isinstance(value, BaseModel):
        return type(value).model_fields
    if not dataclasses.is_dataclass(type(value)):
        return None
    declared = getattr(value, "__pydantic_fields__", {})
    return {field.name: declared.get(field.name, _PLAIN_FIELD) for field in dataclasses.fields(value)}


def attributes_of(value: Any) -> dict[str, Any]:
    """Return what a model or a dataclass holds, by field name, with any extra fields."""
    held = {name: getattr(value, name, None) for name in fields_of(value) or ()}
    return held | (getattr(value, "__pydantic_extra__", None) or {})


def everything_in(value: Any) -> Iterator[Any]:
    """Yield a value and all that it holds, at any depth. An object may refer back to its parent."""
    waiting, entered = [value], set()
    while waiting:
        yield (part := waiting.pop())
        if type(part) in (str, int, float, bool) or id(part) in entered:
            continue
        entered.add(id(part))
        held = part if fields_of(part) is None else attributes_of(part)
        if isinstance(held, (Mapping, *COLLECTIONS)):
            waiting += held.values() if isinstance(held, Mapping) else held


def texts_in(data: Any) -> set[str]:
    """Return every text in some JSON."""
    return {part for part in everything_in(data) if isinstance(part, str)}


def in_order(items: list[Any]) -> list[Any]:
    """Sort the JSON of a set's items, because a set's own order differs from process to process."""
    are_alike = all(isinstance(i, str) for i in items) or all(isinstance(i, int | float) for i in items)
    return sorted(items) if are_alike else sorted(items, key=json.dumps)


def stable_dump(value: Any, dump: Any, spell_nan: bool = True) -> Any:
    """Return pydantic's dump of a value with its sets sorted, and NaN and the infinities as text or null."""
    while isinstance(value, RootModel):
        value = value.root
    # Pydantic may write these as null, which a person would read as no value.
    number = value if dump is None else dump
    if isinstance(number, float) and not math.isfinite(number):
        return json.dumps(number) if spell_nan else None
    if isinstance(dump, list):
        is_parallel = isinstance(value, COLLECTIONS) and len(value) == len(dump)
        items = list(map(stable_dump, value if is_parallel else repeat(None), dump, repeat(spell_nan)))
        return in_order(items) if is_parallel and isinstance(value, AbstractSet) else items
    if not isinstance(dump, dict):
        return dump
    fields = fields_of(value)
    held = value if isinstance(value, Mapping) else attributes_of(value)
    if fields:
        declared = {name: fields.get(name, _PLAIN_FIELD) for name in held}
        held = {
            one.serialization_alias or name: held[name] for name, one in declared.items() if not one.exclude
        }
    # Keys that the dump has renamed, or turned into text, keep their order.
    lost, new = [key for key in held if key not in dump], [key for key in dump if key not in held]
    if lost and len(lost) == len(new):
        held = {**held, **{key: held[old] for key, old in zip(new, lost, strict=True)}}
    return {key: stable_dump(held.get(key), item, spell_nan) for key, item in dump.items()}


def plain(value: Any, *, reveal: bool = False, within: tuple[int, ...] = ()) -> Any:
    """Return what a value holds as JSON, by field name and without its type's serializers or exclusions."""
    if isinstance(value, SECRETS):
        return plain(value.get_secret_value(), reveal=True) if reveal else MASK
    if id(value) in within:
        return None
    inner = partial(plain, reveal=reveal, within=(*within, id(value)))
    if isinstance(value, RootModel):
        return inner(value.root)
    if fields_of(value) is not None:
        value = attributes_of(value)
    if isinstance(value, Mapping):
        return {str(plain(key)): inner(item) for key, item in value.items()}
    if isinstance(value, COLLECTIONS):
        items = list(map(inner, value))
        return Unordered(in_order(items)) if isinstance(value, AbstractSet) else items
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    return stable_dump(value, to_jsonable_python(value, fallback=lambda _: None))
