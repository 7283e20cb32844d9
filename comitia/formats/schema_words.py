"""Says how a value breaks a JSON schema, in words for someone who has never seen one."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from jsonschema import ValidationError

from comitia.errors import did_you_mean
from comitia.formats.json_schema import schema_errors

_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping of fields",
    "null": "empty",
}
_BOUNDS = {
    "minimum": "This should be at least {bound}, not {found}.",
    "maximum": "This should be at most {bound}, not {found}.",
    "exclusiveMinimum": "This should be more than {bound}, not {found}.",
    "exclusiveMaximum": "This should be less than {bound}, not {found}.",
    "multipleOf": "This should be a multiple of {bound}, not {found}.",
    "minLength": "This is too short. Give it a length of at least {bound}.",
    "maxLength": "This is too long. Give it a length of at most {bound}.",
    "minItems": "This list is too short. Give it a length of at least {bound}.",
    "maxItems": "This list is too long. Give it a length of at most {bound}.",
    "const": "This should be {bound}, not {found}.",
    "pattern": "{found} does not have the form {bound}.",
    "uniqueItems": "This list has the same item twice. Remove one.",
}


class Mistake(NamedTuple):
    """What is wrong, and the keys and indexes that lead to it."""

    location: tuple[str | int, ...]
    message: str


def mistakes(schema: dict[str, Any], value: Any) -> list[Mistake]:
    """Return the first few ways in which a value breaks a schema."""
    try:
        errors = schema_errors(schema, value)
    except ValueError as error:
        return [Mistake((), f"This cannot be checked: {error}")]
    return list(dict.fromkeys(mistake for error in errors for mistake in _reworded(error)))


def _reworded(error: ValidationError) -> Iterator[Mistake]:
    at, keyword = tuple(error.absolute_path), str(error.validator)
    bound: Any = error.validator_value
    schema: Any = error.schema
    found: Any = error.instance
    known = schema.get("properties", {}) if isinstance(schema, dict) else {}
    # An optional field is a choice between its type and null, of which only the first is worth explaining.
    meant = [each for each in error.context or () if each.validator_value != "null"]
    if keyword == "required":
        others = [name for name in found if name not in known]
        for name in (name for name in bound if name not in found):
            hint = did_you_mean(name.lower(), {other.lower() for other in others})
            close = next((other for other in others if hint == f"Did you mean '{other.lower()}'?"), None)
            remedy = f"Rename '{close}' if that is it." if close else "Add it."
            yield Mistake((*at, name), f"This is required. {remedy}")
    elif keyword == "additionalProperties" and "patternProperties" not in schema:
        for name in [name for name in found if name not in known][:5]:
            yield Mistake((*at, name), f"There is no such field. {did_you_mean(name, known)}")
    elif keyword == "type":
        kinds = [bound] if isinstance(bound, str) else [kind for kind in bound if kind != "null"] or ["null"]
        yield Mistake(
            at, f"This should be {' or '.join(_TYPES[kind] for kind in kinds)}, not {_shown(found)}."
        )
    elif keyword == "enum":
        choices = [each if isinstance(each, str) else json.dumps(each) for each in bound]
        yield Mistake(at, f"This cannot be {_shown(found)}. {did_you_mean(str(found), choices)}")
    elif keyword in _BOUNDS:
        yield Mistake(at, _BOUNDS[keyword].format(bound=_shown(bound), found=_shown(found)))
    elif len({each.relative_schema_path[0] for each in meant}) == 1:
        yield from (mistake for each in meant[:5] for mistake in _reworded(each))
    elif meant:
        yield Mistake(at, f"This cannot be {_shown(found)}, which has none of the forms that are allowed.")
    else:
        yield Mistake(at, f"{error.message[-300:]}.")


def _shown(value: Any) -> str:
    if value is None or value == "":
        return "empty"
    if isinstance(value, dict | list):
        return _TYPES["object" if isinstance(value, dict) else "array"]
    return f"'{value[:60]}'" if isinstance(value, str) else json.dumps(value)[:60]
