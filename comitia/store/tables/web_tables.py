"""The tables behind clients and the HTTP API: who may use it, and what it streams."""

from sqlalchemy import JSON, Index, Integer, Table

from comitia.store.tables.columns import Moment, key, metadata, required

tokens = Table(
    "tokens",
    metadata,
    key("name"),
    required("hash"),
    required("role"),
    required("context", JSON),
    required("namespaces", JSON),
    required("created_at", Moment),
    Index("tokens_by_hash", "hash", unique=True),
)

# Sign-in links and browser sessions, each standing in for a token until it expires.
passes = Table(
    "passes", metadata, key("hash"), required("kind"), required("token_hash"), required("expires_at", Moment)
)

# Runs that a client started. It says whose a run is before any worker has opened it.
api_starts = Table(
    "api_starts",
    metadata,
    key("run_id"),
    required("trace_id"),
    required("workflow_id"),
    required("squad"),
    required("context", JSON),
    required("started_by"),
    required("fingerprint"),
    required("created_at", Moment),
    Index("api_starts_by_workflow", "workflow_id", "created_at"),
    Index("api_starts_by_time", "created_at"),
)

run_events = Table(
    "run_events",
    metadata,
    key("run_id"),
    key("number", Integer),
    required("trace_id"),
    required("kind"),
    required("version"),
    required("data", JSON),
    Index("run_events_by_version", "run_id", "version"),
)

# What people said to a lineage, and its replies. A message and its reply share a number.
chat_messages = Table(
    "chat_messages",
    metadata,
    key("lineage"),
    key("number", Integer),
    key("role"),
    required("run_id"),
    required("trace_id"),
    # Tells a repeat from a new message.
    required("key"),
    required("text"),
    required("details", JSON),
    required("at", Moment),
    Index("chat_messages_by_key", "lineage", "key"),
    Index("chat_messages_by_run", "run_id"),
)

live_text = Table(
    "live_text",
    metadata,
    key("run_id"),
    key("stream"),
    key("start", Integer),
    required("trace_id"),
    required("call_id"),
    required("path"),
    required("agent"),
    required("text"),
)
