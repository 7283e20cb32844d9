"""Asks a model for output of a JSON Schema: as the API can enforce it, and in words."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

import anthropic

from comitia.formats.placeholders import ref_target
from comitia.protocol.payload import to_json

# Few enough for the allowance that a call with a schema reserves.
_OUTLINE_BYTES = 150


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


def _is_recursive(root: dict[str, Any]) -> bool:
    leads_to: dict[str, set[str]] = {}
    waiting = ["#"]
    while waiting:
        if (ref := waiting.pop()) not in leads_to:
            schema = ref_target(root, ref)
            own = [item for key, item in schema.items() if key != "$defs"] if isinstance(schema, dict) else []
            parts = [schema, *_subschemas(own)] if own else []
            leads_to[ref] = {part["$ref"] for part in parts if isinstance(part.get("$ref"), str)}
            waiting += leads_to[ref]
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError:
        return True
    return False
