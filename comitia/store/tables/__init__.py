"""Every table. A change to one needs a migration."""

from comitia.store.tables import batch_tables, learning_tables, limit_tables, quality_tables, web_tables
from comitia.store.tables.columns import metadata
from comitia.store.tables.run_tables import (
    acts,
    approvals,
    blobs,
    calls,
    facts,
    files,
    leases,
    messages,
    queue_notes,
    refusals,
    replies,
    run_context,
    run_details,
    runs,
    status_changes,
    steps,
    tool_calls,
)

__all__ = [
    "acts",
    "approvals",
    "batch_tables",
    "blobs",
    "calls",
    "facts",
    "files",
    "learning_tables",
    "leases",
    "limit_tables",
    "messages",
    "metadata",
    "quality_tables",
    "queue_notes",
    "refusals",
    "replies",
    "run_context",
    "run_details",
    "runs",
    "status_changes",
    "steps",
    "tool_calls",
    "web_tables",
]
