"""What is known of a value before the run, read from JSON schemas. `UNKNOWN` never causes a complaint."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import BeforeValidator, WithJsonSchema

from comitia.squad.base import Location, Problem

_DEEPEST = 30


@dataclass(frozen=True, eq=False)
class StaticShape:
    """A JSON type with, where they are known, all its fields, its items or all its values."""

    type: str | None = None
    fields: Mapping[str, "StaticShape"] | None = None
    items: "StaticShape | None" = None
    values: tuple[str, ...] | None = None


UNKNOWN = StaticShape()
TEXT = StaticShape("string")
NUMBER = StaticShape("number")
BOOLEAN = StaticShape("boolean", values=("true", "false"))
_WORDS = {"string": "text", "array": "a list", "object": "a mapping", "boolean": "true or false"}


def as_choice(value: Any) -> Any:
    """Spell a number or a truth value as JSON does, so that it can be a choice or a case."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, int | float) else value


Choice = Annotated[str, BeforeValidator(as_choice), WithJsonSchema({"type": ["string", "number", "boolean"]})]


def in_words(shape: StaticShape) -> str:
    """Name a known type for a person."""
    return _WORDS.get(shape.type or "", "a number")


def either(*shapes: StaticShape) -> StaticShape:
    """Return what is known of a value that may have any of the shapes."""
    return shapes[0] if shapes and all(shape is shapes[0] for shape in shapes) else UNKNOWN


def shape_of(root: Mapping[str, Any] | None) -> StaticShape:
    """Read a JSON schema. An object that lists its properties is taken to have no others."""
    known: dict[int, StaticShape] = {}

    def read(schema: Any, depth: int) -> StaticShape:
        if not isinstance(schema, dict) or depth > _DEEPEST:
            return UNKNOWN
        if id(schema) not in known:
            known[id(schema)] = UNKNOWN  # What a recursive schema finds when it meets itself.
            known[id(schema)] = convert(schema, depth + 1)
        return known[id(schema)]

    def convert(schema: dict[str, Any], depth: int) -> StaticShape:
        combined = schema.keys() & {"$ref", "anyOf", "oneOf", "allOf", "if", "dependentSchemas"}
        if combined == {"$ref"} and "properties" not in schema:
            return read(_target(root, schema["$ref"]), depth)
        if combined == {"anyOf"} and "properties" not in schema:
            options = [option for option in schema["anyOf"] if option != {"type": "null"}]
            return read(options[0], depth) if len(options) == 1 else UNKNOWN
        if combined:
            return UNKNOWN
        kind = schema.get("type", "object" if "properties" in schema else None)
        kind = kind if isinstance(kind, str) and kind != "null" else None
        if values := [schema["const"]] if "const" in schema else schema.get("enum"):
            return StaticShape(kind, values=tuple("null" if v is None else str(as_choice(v)) for v in values))
        is_open = schema.get("additionalProperties", False) is not False or "patternProperties" in schema
        if kind == "object" and "properties" in schema and not is_open:
            fields = {name: read(field, depth) for name, field in schema["properties"].items()}
            return StaticShape(kind, dict.fromkeys(schema.get("required", ()), UNKNOWN) | fields)
        if kind == "array" and "prefixItems" not in schema:
            return StaticShape(kind, items=read(schema.get("items"), depth))
        return {"string": TEXT, "boolean": BOOLEAN}.get(kind or "", StaticShape(kind))

    return read(root, 0)


def _target(root: Any, reference: str) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        return None
    for part in unquote(reference).split("/")[1:]:
        entries = {str(i): item for i, item in enumerate(root)} if isinstance(root, list) else root
        root = entries.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(entries, dict) else None
    return root


def schema_problems(schema: dict[str, Any], at: Location) -> Iterator[Problem]:
    """Find what makes a JSON schema invalid, or makes it point outside itself."""
    # Imported here because most commands never meet a schema, and it is slow to load.
    from jsonschema import Draft202012Validator, SchemaError

    from comitia.formats.json_schema import has_long_list_of_non_names

    if has_long_list_of_non_names(schema):
        yield Problem("A list of types or of required fields holds other things than names. Correct it.", at)
        return
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        yield Problem(f"This is not a JSON schema: {error.message[:200]}. Correct it.", (*at, *error.path))
    except (RecursionError, OverflowError):
        yield Problem("This schema is nested too deeply. Flatten it.", at)
    if schema and not schema.keys() & {*Draft202012Validator.VALIDATORS, "description", "title"}:
        message = "This has no JSON schema keyword. Write it as {type: object, properties: {…}}."
        yield Problem(message, at)
    waiting: list[tuple[Any, Location]] = [(schema, at)]
    ending: set[int] = set()
    while waiting:
        part, place = waiting.pop()
        for key, value in part.items() if isinstance(part, dict) else enumerate(part):
            if isinstance(value, dict | list):
                waiting.append((value, (*place, key)))
            elif key in ("$ref", "$dynamicRef", "$recursiveRef") and isinstance(value, str):
                if mistake := _reference_mistake(schema, value, ending):
                    yield Problem(mistake, (*place, key))
                    return
            elif key == "$id" and part is not schema:
                yield Problem("An inner $id would make $ref point elsewhere. Remove it.", (*place, key))


def _reference_mistake(schema: dict[str, Any], reference: str, ending: set[int]) -> str | None:
    if not reference.startswith("#"):
        return f"'{reference[:200]}' is outside the schema. Copy it under $defs, and write '#/$defs/NAME'."
    target, seen = _target(schema, reference), set()
    if not isinstance(target, dict | bool):
        return f"'{reference[:200]}' points at nothing. Define it under $defs, and write '#/$defs/NAME'."
    while isinstance(target, dict) and isinstance(target.get("$ref"), str) and id(target) not in ending:
        if id(target) in seen:
            return f"'{reference[:200]}' only leads back to itself. Give it a type."
        seen.add(id(target))
        target = _target(schema, target["$ref"])
    ending |= seen
    return None
