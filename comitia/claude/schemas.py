"""Asks a model for output of a JSON Schema: as the API can enforce it, and in words."""

from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

import anthropic

from comitia.protocol.payload import to_json

# Few enough for the allowance that a call with a schema reserves.
_OUTLINE_BYTES = 150
# The most that the API compiles for one request.
_LIMITS = Counter(unions=16, optional=24)
COMBINATORS = ("anyOf", "oneOf", "allOf")
# The SDK would move these into a description, and the API would then forbid values that they allow.
_WIDENING = ("patternProperties", "prefixItems", "if", "dependentSchemas", "$dynamicRef")


def enforceable(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Return the schema as the API can enforce it, or None if it would refuse that or change its meaning."""
    definitions = {f"#/$defs/{name}": part for name, part in schema.get("$defs", {}).items()}
    parts = {ref: list(_parts(part)) for ref, part in {"#": schema, **definitions}.items()}
    if not all(_keeps_meaning(part) for found in parts.values() for part in found):
        return None
    refs = {ref: [part["$ref"] for part in found if "$ref" in part] for ref, found in parts.items()}
    sizes: dict[str, Counter[str]] = {}
    try:
        # The API takes no recursion, and the SDK keeps only the definitions under the root's `$defs`.
        for ref in TopologicalSorter(refs).static_order():
            sizes[ref] = sum([*map(_size, parts[ref]), *(sizes[used] for used in refs[ref])], Counter())
        return anthropic.transform_schema(schema) if sizes["#"] <= _LIMITS else None
    except (CycleError, KeyError, ValueError, TypeError, AssertionError):
        return None


def in_words(schema: dict[str, Any]) -> str:
    """Ask for a value of a schema."""
    asked = f"Give your final answer as JSON alone, matching: {to_json(schema)}"
    # Small models answer with the schema itself unless they are shown the answer's own keys.
    outline = ", ".join(f"{to_json(name)}: ..." for name in schema.get("properties", ()))
    if not 0 < len(outline.encode()) <= _OUTLINE_BYTES:
        return asked
    return f"{asked}\nThat is its schema. The answer itself has the form {{{outline}}}"


def _parts(schema: Any) -> Iterator[Any]:
    """Yield a schema and those inside it that the API would enforce, without following references."""
    yield schema
    if isinstance(schema, dict):
        options = [option for name in COMBINATORS for option in schema.get(name, ())]
        items = [schema["items"]] if "items" in schema else []
        for inner in (*schema.get("properties", {}).values(), *items, *options):
            yield from _parts(inner)


def _types(schema: dict[str, Any]) -> list[str]:
    given = schema.get("type", [])
    return [given] if isinstance(given, str) else list(given)


def _keeps_meaning(schema: Any) -> bool:
    """Tell whether the SDK's rewriting leaves room for every value that one part of a schema asks for."""
    if not isinstance(schema, dict) or any(name in schema for name in _WIDENING):
        return False
    # The SDK keeps one of these and drops the rest, and closes each member of an `allOf` to the others.
    forms = [name for name in (*COMBINATORS, "$ref", "properties", "items") if name in schema]
    if len(forms) > 1 or len(schema.get("allOf", ())) > 1:
        return False
    if any("$ref" in member for member in schema.get("allOf", ()) if isinstance(member, dict)):
        return False
    if "array" in _types(schema):
        return "items" in schema
    if "object" not in _types(schema):
        return True
    # Every object is closed to names that it does not list, which would leave a map always empty.
    named = schema.get("properties", {})
    is_open = any(
        schema.get(name, False) is not False for name in ("additionalProperties", "unevaluatedProperties")
    )
    return bool(named) and not is_open and set(schema.get("required", ())) <= named.keys()


def _size(schema: dict[str, Any]) -> Counter[str]:
    is_union = "anyOf" in schema or "oneOf" in schema or len(_types(schema)) > 1
    optional = schema.get("properties", {}).keys() - set(schema.get("required", ()))
    return Counter(unions=int(is_union), optional=len(optional))
