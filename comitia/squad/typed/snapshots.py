"""A value's exact content as JSON, from which it is put back without running a validator.

A dump cannot do this: a validator may change a value each time it sees it, a default may be the time of
day, and a serializer may not be reversible. Snapshots are a stored format. One is a JSON scalar, a list, or
an object with a `type` and one of `fields`, `pairs`, `items`, `bytes`, `json`, `hidden` and `opaque`.
A secret is masked in one, unless the input that is stored beside it has that secret already.
"""

import base64
import copy
import dataclasses
import json
import math
import re
from collections import OrderedDict, deque
from collections.abc import Callable, Container, Iterable, Mapping
from collections.abc import Set as AbstractSet
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, partial
from hashlib import sha256
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel, HttpUrl, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

from comitia.squad.typed.dumps import COLLECTIONS, MASK, SECRETS, attributes_of, fields_of, in_order, plain

_COMMON = (
    *(dict, OrderedDict, tuple, set, frozenset, deque, bytes, bytearray, float, complex, Decimal, Fraction),
    *(date, datetime, time, timedelta, UUID, type(Path()), IPv4Address, IPv6Address, AnyUrl, HttpUrl),
)
_TEXT_SECRETS = {"SecretStr": SecretStr, "SecretBytes": SecretBytes}
# Stands for a place where validating again gave no value.
NOTHING: Any = object()


class UnrestorableError(Exception):
    """A snapshot names a type that is not here, or leaves out a value that nothing else provides."""


def _type_name(cls: type) -> str:
    """Name a class so that another process knows it, whatever module it is in there, unless it changed."""
    if issubclass(cls, BaseModel):
        declared: Any = {name: field.annotation for name, field in cls.model_fields.items()}
    elif dataclasses.is_dataclass(cls):
        declared = {field.name: field.type for field in dataclasses.fields(cls)}
    else:
        return cls.__name__
    outline = re.sub(r"\b\w+\.|<locals>\.| at 0x\w+", "", repr(declared))
    return f"{cls.__name__}:{sha256(outline.encode()).hexdigest()[:8]}"


type_name: Callable[[type], str] = lru_cache(maxsize=1024)(_type_name)


def take(
    value: Any, *, excluded: bool = True, disclosed: Container[str] = (), within: tuple[int, ...] = ()
) -> Any:
    """Return a value's snapshot.

    Args:
        excluded: Keep the fields that its types exclude from dumps.
        disclosed: Texts that are stored beside it anyway, and so may be kept although they are secrets.
        within: The ids of the objects that hold this one, to which it may refer back.
    """
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if id(value) in within:
        return {"type": type_name(kind), "opaque": True}
    inner = partial(take, excluded=excluded, disclosed=disclosed, within=(*within, id(value)))
    if kind is list:
        return list(map(inner, value))
    named = {"type": type_name(kind)}
    if isinstance(value, SECRETS):
        text = plain(value, reveal=True)
        return named | {"hidden": text if isinstance(text, str) and text in disclosed else MASK}
    if (fields := fields_of(value)) is not None:
        hidden = () if excluded else [name for name, field in fields.items() if field.exclude]
        held = {
            name: {"type": "", "hidden": MASK} if name in hidden else inner(item)
            for name, item in attributes_of(value).items()
        }
        names = {f.serialization_alias: name for name, f in fields.items() if f.serialization_alias}
        return named | {"fields": held} | ({"shown_as": names} if names else {})
    if isinstance(value, Mapping):
        return named | {"pairs": [inner(list(pair)) for pair in value.items()]}
    if isinstance(value, COLLECTIONS):
        items = inner(list(value))
        return named | {"items": in_order(items) if isinstance(value, AbstractSet) else items}
    if isinstance(value, bytes | bytearray):
        return named | {"bytes": base64.b64encode(value).decode()}
    if kind is float:
        return named | {"json": json.dumps(value)}
    try:
        return named | {"json": to_jsonable_python(value)}
    except Exception:
        return named | {"opaque": True}


def is_whole(snapshot: Any) -> bool:
    """Tell whether a snapshot could record everything that it does not hide on purpose."""
    if isinstance(snapshot, dict):
        return "opaque" not in snapshot and all(map(is_whole, snapshot.values()))
    return not isinstance(snapshot, list) or all(map(is_whole, snapshot))


class Restorer:
    """Makes values from snapshots, of no other classes than the given ones and a few common ones."""

    def __init__(self, classes: Iterable[type]) -> None:
        self._classes = {type_name(cls): cls for cls in (*_COMMON, *classes)}

    def restore(self, snapshot: Any, fresh: Any = NOTHING) -> Any:
        """Return the value of a snapshot.

        Args:
            fresh: The same input validated again. It provides whatever a snapshot leaves out.

        Raises:
            UnrestorableError: The value cannot be made here.
        """
        if isinstance(snapshot, list):
            return self._items(snapshot, fresh)
        if not isinstance(snapshot, dict):
            return snapshot
        name = snapshot["type"]
        if "hidden" in snapshot or "opaque" in snapshot:
            if fresh is NOTHING and name not in _TEXT_SECRETS:
                raise UnrestorableError(name)
            return (
                _adapter(_TEXT_SECRETS[name]).validate_python(snapshot["hidden"])
                if fresh is NOTHING
                else fresh
            )
        if type_name(type(fresh)) != name:
            fresh = NOTHING
        elif snapshot in (take(fresh), take(fresh, excluded=False)):
            return fresh
        cls = self._classes.get(name) if fresh is NOTHING else type(fresh)
        if cls is None:
            raise UnrestorableError(name)
        try:
            return self._make(cls, snapshot, fresh)
        except Exception as error:
            raise UnrestorableError(name) from error

    def _make(self, cls: Any, snapshot: dict[str, Any], fresh: Any) -> Any:
        if "fields" in snapshot:
            held = attributes_of(fresh)
            values = {k: self.restore(item, held.get(k, NOTHING)) for k, item in snapshot["fields"].items()}
            return _with_attributes(cls, values, fresh)
        if "pairs" in snapshot:
            old = {} if fresh is NOTHING else fresh
            made = cls() if fresh is NOTHING else copy.copy(fresh)
            made.clear()
            for key_snapshot, item in snapshot["pairs"]:
                key = self.restore(key_snapshot)
                made[key] = self.restore(item, old.get(key, NOTHING))
            return made
        if "items" in snapshot:
            return getattr(cls, "_make", cls)(self._items(snapshot["items"], fresh))
        if "bytes" in snapshot:
            return cls(base64.b64decode(snapshot["bytes"]))
        return _adapter(cls).validate_python(snapshot["json"])

    def _items(self, snapshots: list[Any], fresh: Any) -> list[Any]:
        items = list(fresh) if isinstance(fresh, COLLECTIONS) else []
        # Pairing by place would give one item another's secret unless the two lists run in step.
        if len(items) != len(snapshots) or isinstance(fresh, AbstractSet):
            alike = {json.dumps(take(item, excluded=False)): item for item in items}
            items = [alike.get(json.dumps(snapshot), NOTHING) for snapshot in snapshots]
        return list(map(self.restore, snapshots, items))


_adapter = lru_cache(maxsize=256)(TypeAdapter)


def _with_attributes(cls: Any, values: dict[str, Any], fresh: Any) -> Any:
    if not issubclass(cls, BaseModel):
        made = object.__new__(cls) if fresh is NOTHING else copy.copy(fresh)
    elif fresh is not NOTHING:
        made = fresh.model_copy()
    else:
        made = cls.model_construct(**values)
    put_attributes(made, values)
    return made


def put_attributes(value: Any, attributes: Mapping[str, Any]) -> None:
    """Set the fields of a model or a dataclass, even a frozen one, without validating them."""
    declared = fields_of(value) or {}
    for name in declared.keys() & attributes.keys():
        object.__setattr__(value, name, attributes[name])
    if getattr(value, "__pydantic_extra__", None) is not None:
        extra = {name: item for name, item in attributes.items() if name not in declared}
        object.__setattr__(value, "__pydantic_extra__", extra)
