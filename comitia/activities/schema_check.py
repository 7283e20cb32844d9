"""Checking a value against a JSON Schema."""

from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry

_MOST_PROBLEMS = 5


def check_against(schema: dict[str, Any], value: Any) -> None:
    """Check a value against a schema.

    Raises:
        ValueError: It does not match, in words that a model or a person can act on.
    """
    # An empty registry, so that no $ref is ever fetched.
    validator = Draft202012Validator(schema, registry=Registry())
    if errors := list(islice(validator.iter_errors(value), _MOST_PROBLEMS)):
        raise ValueError("; ".join(f"{error.json_path}: {error.message[-300:]}" for error in errors))
