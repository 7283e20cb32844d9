"""Names one value of a run's context, by which limits, fairness and reports tell customers apart."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

PREFIX = "context."
_NAME = re.compile(r"context\.\S(.{0,198}\S)?")


def is_name(name: str) -> bool:
    """Tell whether a name has the form `context.KEY`."""
    return bool(_NAME.fullmatch(name)) and name.isprintable()


def checked_name(name: str) -> str:
    """Return a name such as `context.tenant`, or raise `ValueError`."""
    if not is_name(name):
        key = name if re.fullmatch(r"\w{1,40}", name) and name != "context" else "tenant"
        raise ValueError(f"Name a value of the run's context, as in context.{key}, not '{name[:60]}'.")
    return name


ContextName = Annotated[str, AfterValidator(checked_name)]


def value_at(context: Mapping[str, Any], name: str) -> Any:
    """Return the value that `context.KEY` or `KEY` names, or None. Dots lead into nested values."""
    key = name.removeprefix(PREFIX)
    if key in context:
        return context[key]
    value: Any = context
    for part in key.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return value
