"""Rewrites JSON into the form that a type takes as input, by reading the type's core schema.

A dump is not that form: it has serialization aliases, computed fields, and `Json[...]` fields parsed.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from comitia.squad.typed.origins import Origin, origin_at
from comitia.squad.typed.snapshots import type_name

Schema = dict[str, Any]
Path = list[str | int]
# Which of a field's names the JSON most likely uses: that of a dump, that of an input, or Python's.
Naming = Literal["shown", "input", "python"]

_FIELDED = ("model-fields", "typed-dict", "dataclass-args")
_LISTS = ("list", "set", "frozenset", "generator", "tuple", "deque")
_MAPS = ("dict", "ordered-dict", "counter", "frozendict")
_WRAPPED = ("schema", "json_schema", "lax_schema")
_OBJECTS = ("model", "dataclass")


def schemas_in(schema: Any) -> Iterator[Schema]:
    """Yield every part of a core schema."""
    if isinstance(schema, dict):
        is_schema = isinstance(schema.get("type"), str)
        if is_schema:
            yield schema
        schema = [item for key, item in schema.items() if not is_schema or key not in ("default", "metadata")]
    for item in schema if isinstance(schema, list | tuple) else ():
        yield from schemas_in(item)


@dataclass
class Rewriter:
    """One rewriting.

    Attributes:
        definitions: The parts of the schema, by their `ref`.
        lenient: Also parse a list or an object that came as JSON text, and leave out a null where the
            default is None.
        revive: Gives what stands for an object whose origin is known.
        computed: The computed fields that were left out, with their values.
    """

    definitions: dict[str, Schema]
    naming: Naming
    lenient: bool = False
    revive: Callable[[type, Origin], Any] | None = None
    computed: list[tuple[str, Any]] = field(default_factory=list)

    def rewrite(self, schema: Schema, data: Any, origin: Origin | None = None) -> Any:
        """Return the JSON as input for a schema. What does not fit is left for validation to refuse."""
        layers = list(self._layers(schema))
        if self.revive and origin and (cls := _class_of(layers, origin)):
            return self.revive(cls, origin)
        schema = layers[-1]
        kind = schema["type"]
        if kind == "json":
            is_text = isinstance(data, str) and _parsed(data) is not data
            return data if is_text else json.dumps(self.rewrite(schema.get("schema", {"type": "any"}), data))
        if data is None:
            return None
        if self.lenient and isinstance(data, str) and self._takes_only_containers(schema):
            data = parsed if isinstance(parsed := _parsed(data), dict | list) else data
        if choices := self._choices(schema):
            return self.rewrite(max(choices, key=lambda c: self._fit(c, data, origin)), data, origin)
        if kind in _FIELDED and isinstance(data, dict):
            config: Schema = next((layer["config"] for layer in reversed(layers) if "config" in layer), {})
            return self._fields(schema, data, origin, config.get("validate_by_alias") is not False)
        if kind in _LISTS and isinstance(data, list) and (items := schema.get("items_schema")):
            items = items if isinstance(items, list) else [items]
            return type(data)(
                self.rewrite(items[min(n, len(items) - 1)], item, origin_at(origin, n))
                for n, item in enumerate(data)
            )
        if kind in _MAPS and isinstance(data, dict) and (values := schema.get("values_schema")):
            return {key: self.rewrite(values, item, origin_at(origin, key)) for key, item in data.items()}
        return data

    def _layers(self, schema: Schema | None) -> Iterator[Schema]:
        """Yield a schema and those that it wraps, down to the one that gives the JSON its form."""
        while schema:
            yield schema
            if schema["type"] == "definition-ref":
                schema = self.definitions.get(schema["schema_ref"])
            elif schema["type"] == "chain":
                schema = schema["steps"][0]
            elif schema["type"] == "json":
                return
            else:
                schema = next((schema[key] for key in _WRAPPED if key in schema), None)

    def _choices(self, schema: Schema) -> list[Schema]:
        choices = schema.get("choices", ())
        listed = choices.values() if isinstance(choices, dict) else choices
        return [choice[0] if isinstance(choice, tuple) else choice for choice in listed]

    def _takes_only_containers(self, schema: Schema) -> bool:
        *_, inner = self._layers(schema)
        if choices := self._choices(inner):
            return all(map(self._takes_only_containers, choices))
        return inner["type"] in (*_FIELDED, *_LISTS, *_MAPS, "call", "named-tuple")

    def _fit(self, choice: Schema, data: Any, origin: Origin | None) -> float:
        """Say how well a member of a union suits some JSON."""
        layers = list(self._layers(choice))
        schema = layers[-1]
        if origin and _class_of(layers, origin):
            return float("inf")
        if choices := self._choices(schema):
            return max(self._fit(inner, data, origin) for inner in choices)
        if schema["type"] not in _FIELDED or not isinstance(data, dict):
            forms = _LISTS if isinstance(data, list) else _MAPS if isinstance(data, dict) else None
            return 0 if (schema["type"] in forms if forms else schema["type"] != "json") else -2
        score = 0.0
        for name, declared in _declared(schema).items():
            names = (declared.get("serialization_alias", name), *(p[0] for p in _paths(name, declared)))
            found = [data[key] for key in names if key in data]
            *_, inner = self._layers(declared["schema"])
            if found and inner["type"] == "literal" and found[0] not in inner["expected"]:
                return -1
            score += 1 if found else -0.001
        return score

    def _fields(self, schema: Schema, data: dict[str, Any], origin: Origin | None, by_alias: bool) -> Any:
        declared = _declared(schema)
        paths = {name: _paths(name, one if by_alias else {}) for name, one in declared.items()}
        namings: dict[Naming, Callable[[str], list[Any]]] = {
            "shown": lambda name: [declared[name].get("serialization_alias", name)],
            "input": lambda name: [path[0] for path in paths[name] if len(path) == 1],
            "python": lambda name: [name],
        }
        rest, keys = dict(data), {}
        waiting = [n for n in declared if not any(len(p) > 1 and _holds(data, p) for p in paths[n])]
        for names_of in (namings.pop(self.naming), *namings.values()):
            for name in waiting:
                if name not in keys and (found := [key for key in names_of(name) if key in rest]):
                    keys[name] = found[0]
                    del rest[found[0]]
        for computed in schema.get("computed_fields", ()):
            if (key := computed.get("alias", computed["property_name"])) in rest:
                self.computed.append((key, rest.pop(key)))
        for name, key in keys.items():
            inner = declared[name]["schema"]
            is_unset = self.lenient and data[key] is None and inner.get("default", ...) is None
            if not is_unset and declared[name].get("init", True):
                rest = _put(
                    rest, min(paths[name], key=len), self.rewrite(inner, data[key], origin_at(origin, key))
                )
        return rest


def _class_of(layers: list[Schema], origin: Origin) -> type | None:
    name = origin.get("snapshot", {}).get("type")
    return next((s["cls"] for s in layers if s["type"] in _OBJECTS and type_name(s["cls"]) == name), None)


def _declared(schema: Schema) -> dict[str, Schema]:
    fields = schema["fields"]
    return fields if isinstance(fields, dict) else {one["name"]: one for one in fields}


def _paths(name: str, declared: Schema) -> list[Path]:
    alias = declared.get("validation_alias") or name
    if isinstance(alias, str):
        return [[alias]]
    return list(alias) if isinstance(alias[0], list) else [alias]


def _holds(data: Any, path: Path) -> bool:
    for key in path:
        if not isinstance(data, dict | list):
            return False
        try:
            data = data[key]  # type: ignore[index]
        except (LookupError, TypeError):
            return False
    return True


def _put(data: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    key, *rest = path
    if isinstance(key, str):
        data = data if isinstance(data, dict) else {}
        return data | {key: _put(data.get(key), rest, value)}
    items = list(data) if isinstance(data, list) else []
    items += [None] * ((key + 1 if key >= 0 else -key) - len(items))
    items[key] = _put(items[key], rest, value)
    return items


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
