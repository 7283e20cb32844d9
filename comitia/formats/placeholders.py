"""Makes a value that fits a JSON Schema, for a rehearsal to use in place of a real one."""

import math
from collections.abc import Callable
from itertools import count, takewhile
from typing import Any

_PLACEHOLDER_DEPTH = 8
# Shared definitions and nested lists multiply a placeholder. Past this many values, the rest is null.
_PLACEHOLDER_VALUES = 20_000
_FORMATS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "time": "00:00:00",
    "duration": "P1D",
    "email": "placeholder@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def ref_target(root: dict[str, Any], ref: str) -> Any:
    """Return the part of a schema that a `$ref` names, or an empty schema."""
    found: Any = root
    for key in ref.removeprefix("#").split("/")[1:]:
        found = found.get(key, {}) if isinstance(found, dict) else {}
    return found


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
        return make(ref_target(root, schema["$ref"]))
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
