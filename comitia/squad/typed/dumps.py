"""Writes a Python value as JSON: as its type shows it, or as it really is."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Iterator, Mapping
from collections.abc import Set as AbstractSet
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
    """Yield a value and all that it holds, at any depth."""
    yield value
    if fields_of(value) is not None:
        value = attributes_of(value)
    if isinstance(value, (Mapping, *COLLECTIONS)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from everything_in(item)


def texts_in(data: Any) -> set[str]:
    """Return every text in some JSON."""
    return {part for part in everything_in(data) if isinstance(part, str)}


def in_order(items: list[Any]) -> list[Any]:
    """Sort the JSON of a set's items, because a set's own order differs from process to process."""
    are_alike = all(isinstance(i, str) for i in items) or all(isinstance(i, int | float) for i in items)
    return sorted(items) if are_alike else sorted(items, key=json.dumps)


def steadied(value: Any, dump: Any, spell_nan: bool = True) -> Any:
    """Return pydantic's dump of a value with its sets sorted, and NaN and the infinities as text or null."""
    while isinstance(value, RootModel):
        value = value.root
    # Pydantic may write these as null, which a person would read as no value.
    number = value if dump is None else dump
    if isinstance(number, float) and not math.isfinite(number):
        return json.dumps(number) if spell_nan else None
    if isinstance(dump, list):
        is_parallel = isinstance(value, COLLECTIONS) and len(value) == len(dump)
        items = list(map(steadied, value if is_parallel else repeat(None), dump, repeat(spell_nan)))
        return in_order(items) if isinstance(value, AbstractSet) else items
    if not isinstance(dump, dict):
        return dump
    fields = fields_of(value)
    held = value if isinstance(value, Mapping) else attributes_of(value)
    if fields:
        held = {fields.get(name, _PLAIN_FIELD).serialization_alias or name: v for name, v in held.items()}
    if len(held) == len(dump) and held.keys() != dump.keys():
        held = dict(zip(dump, held.values(), strict=True))
    return {key: steadied(held.get(key), item, spell_nan) for key, item in dump.items()}


def plain(value: Any, *, reveal: bool = False) -> Any:
    """Return what a value holds as JSON, by field name and without its type's serializers or exclusions."""
    if isinstance(value, SECRETS):
        return plain(value.get_secret_value(), reveal=True) if reveal else MASK
    if isinstance(value, RootModel):
        return plain(value.root, reveal=reveal)
    if fields_of(value) is not None:
        value = attributes_of(value)
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item, reveal=reveal) for key, item in value.items()}
    if isinstance(value, COLLECTIONS):
        items = [plain(item, reveal=reveal) for item in value]
        return Unordered(in_order(items)) if isinstance(value, AbstractSet) else items
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    return steadied(value, to_jsonable_python(value, fallback=lambda _: None))
