"""Schemas: what the API can enforce of one, and a value that fits one."""

import math
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import count, takewhile
from typing import Any

import anthropic

from comitia.protocol.payload import to_json

_PLACEHOLDER_DEPTH = 8
# Shared definitions and nested lists multiply a placeholder. Past this many values, the rest is null.
_PLACEHOLDER_VALUES = 20_000
# Few enough for the allowance that a call with a schema reserves.
_OUTLINE_BYTES = 150
_FORMATS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "time": "00:00:00",
    "duration": "P1D",
    "email": "placeholder@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def enforceable(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Return the schema as the API can enforce it, or None if that would change its meaning."""
    # The SDK turns a map into an always-empty object, and lets recursion through to be rejected.
    if any(_is_map(part) for part in _subschemas(schema)) or _is_recursive(schema):
        return None
    try:
        return anthropic.transform_schema(schema)
    except (ValueError, TypeError, AssertionError):
        return None


def in_words(schema: dict[str, Any]) -> str:
    """Ask for a value of a schema."""
    asked = f"Give your final answer as JSON alone, matching: {to_json(schema)}"
    # Small models answer with the schema itself unless they are shown the answer's own keys.
    outline = ", ".join(f"{to_json(name)}: ..." for name in schema.get("properties", ()))
    if not 0 < len(outline.encode()) <= _OUTLINE_BYTES:
        return asked
    return f"{asked}\nThat is its schema. The answer itself has the form {{{outline}}}"


def _subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
    for item in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _subschemas(item)


def _is_map(schema: dict[str, Any]) -> bool:
    is_open = schema.get("additionalProperties") or not schema.get("properties")
    return schema.get("type") == "object" and bool(is_open)


def _target(root: dict[str, Any], ref: str) -> Any:
    found: Any = root
    for key in ref.removeprefix("#").split("/")[1:]:
        found = found.get(key, {}) if isinstance(found, dict) else {}
    return found


def _is_recursive(root: dict[str, Any]) -> bool:
    leads_to: dict[str, set[str]] = {}
    waiting = ["#"]
    while waiting:
        if (ref := waiting.pop()) not in leads_to:
            schema = _target(root, ref)
            own = [item for key, item in schema.items() if key != "$defs"] if isinstance(schema, dict) else []
            parts = [schema, *_subschemas(own)] if own else []
            leads_to[ref] = {part["$ref"] for part in parts if isinstance(part.get("$ref"), str)}
            waiting += leads_to[ref]
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError:
        return True
    return False


def placeholder(schema: Any) -> Any:
    """Make a value of a schema's form. Truth values are true, so that a rehearsed review accepts."""
    made = count()

    def make(part: Any, depth: int) -> Any:
        if not isinstance(part, dict) or depth > _PLACEHOLDER_DEPTH or next(made) > _PLACEHOLDER_VALUES:
            return None
        return _placeholder(part, schema, lambda inner: make(inner, depth + 1))

    return make(schema, 0)


def _placeholder(schema: dict[str, Any], root: dict[str, Any], make: Callable[[Any], Any]) -> Any:
    if isinstance(schema.get("$ref"), str):
        return make(_target(root, schema["$ref"]))
    if "const" in schema or schema.get("enum"):
        return schema["const"] if "const" in schema else schema["enum"][0]
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return make(options[0])
    kind = schema.get("type", "object" if "properties" in schema else "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            return {name: make(item) for name, item in schema.get("properties", {}).items()}
        case "array":
            length = min(max(schema.get("minItems", 1), 1), schema.get("maxItems", 100), 100)
            items = (make(schema.get("items", {})) for _ in range(int(length)))
            return list(takewhile(lambda item: item is not None, items))
        case "integer" | "number":
            least = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
            return min(math.ceil(least), schema.get("maximum", math.inf))
        case "boolean":
            return True
        case "null":
            return None
    words = "placeholder".ljust(min(schema.get("minLength", 0), 1000), ".")
    return _FORMATS.get(schema.get("format", ""), words[: schema.get("maxLength")])
