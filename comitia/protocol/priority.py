"""Puts a run's priority and fairness key in the form that Temporal orders its task queues by."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from comitia.protocol.limits import text_at
from comitia.protocol.payload import digest

if TYPE_CHECKING:
    from temporalio.common import Priority

# What Temporal allows.
_KEY_BYTES = 64


def temporal_priority(priority: int | None, fair_by: str | None, context: Mapping[str, Any]) -> "Priority":
    """Return a run's priority. What it leaves unset, Temporal takes from the parent workflow."""
    from temporalio.common import Priority

    key = text_at(context, fair_by)
    return Priority(priority, (key if len(key.encode()) <= _KEY_BYTES else digest(key)) or None)
