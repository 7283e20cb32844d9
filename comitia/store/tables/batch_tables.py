"""The tables of calls that go through the Message Batches API."""

from sqlalchemy import JSON, Boolean, Index, Integer, Table

from comitia.store.tables.columns import Moment, key, metadata, optional, required

# A row is written before its batch is submitted. With no `provider_id`, the outcome of that is unknown.
batches = Table(
    "batches",
    metadata,
    key("batch_id"),
    required("lineage"),
    required("run_id"),
    required("trace_id"),
    required("size", Integer),
    optional("provider_id"),
    required("created_at", Moment),
    optional("ended_at", Moment),
    Index("batches_by_lineage", "lineage"),
    Index("batches_by_provider_id", "provider_id"),
)

# One for each batched attempt in the ledger. With no `batch_id`, it is queued.
batch_requests = Table(
    "batch_requests",
    metadata,
    key("run_id"),
    key("call_id"),
    key("attempt", Integer),
    required("lineage"),
    required("trace_id"),
    optional("batch_id"),
    required("is_open", Boolean),
    optional("call", JSON),
    optional("failure", JSON),
    Index("batch_requests_by_lineage", "lineage", "is_open"),
    Index("batch_requests_by_call", "call_id"),
)
