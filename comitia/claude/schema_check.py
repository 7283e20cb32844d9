"""Checking a value against a JSON Schema."""

from typing import Any

from comitia.formats.json_schema import schema_errors


def check_against(schema: dict[str, Any], value: Any) -> None:
    """Check a value against a schema.

    Raises:
        ValueError: It does not match, in words that a model or a person can act on.
    """
    if errors := schema_errors(schema, value):
        raise ValueError("; ".join(f"{error.json_path[:1000]}: {error.message[-300:]}" for error in errors))
