"""The tables of runs and of all that they write."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Double,
    Index,
    Integer,
    Table,
)

from comitia.protocol.usage import COUNTS
from comitia.store.tables.columns import Moment, key, metadata, optional, required

facts = Table("facts", metadata, key("name"), required("value"))

queue_notes = Table("queue_notes", metadata, key("task_queue"), required("host"), required("source"))

runs = Table(
    "runs",
    metadata,
    key("run_id"),
    required("trace_id"),
    required("lineage"),
    optional("parent_run_id"),
    required("workflow_id"),
    required("task_queue"),
    required("squad"),
    required("task"),
    required("purpose"),
    required("rehearsal", Boolean),
    required("seq", Integer),
    required("status"),
    optional("ok", Boolean),
    optional("stop_reason"),
    optional("error", JSON),
    required("budget", JSON),
    required("context", JSON),
    required("created_at", Moment),
    optional("ended_at", Moment),
    # Who may work for the run, and where. See `ownership`.
    optional("history_id"),
    optional("server_marks", JSON),
    optional("leaving_history_id"),
    optional("definition"),
    # The task, the names, the context and the start of the input, as a search compares them.
    optional("words"),
    Index("runs_by_definition", "definition", "created_at"),
    # The limit across runs that stopped it.
    optional("limit"),
    Index("runs_by_time", "created_at", "run_id"),
    Index("runs_by_status", "status", "created_at"),
    Index("runs_by_workflow", "workflow_id", "created_at"),
    Index("runs_by_lineage", "lineage"),
)

# Apart from `runs`, so that lists never read these large values.
run_details = Table(
    "run_details",
    metadata,
    key("run_id"),
    required("trace_id"),
    required("manifest", JSON),
    optional("outcome", JSON),
)

run_context = Table(
    "run_context",
    metadata,
    key("run_id"),
    key("name"),
    required("value"),
    required("trace_id"),
    Index("run_context_by_value", "name", "value"),
)

status_changes = Table(
    "status_changes",
    metadata,
    key("run_id"),
    key("seq", Integer),
    required("trace_id"),
    required("status"),
    required("at", Moment),
)

refusals = Table(
    "refusals", metadata, key("run_id"), key("seq", Integer), required("trace_id"), required("refusal", JSON)
)

interventions = Table(
    "interventions",
    metadata,
    key("run_id"),
    key("seq", Integer),
    required("trace_id"),
    required("intervention", JSON),
)

# Events from outside, numbered through their lineage. `taken_by` is the key of the wait that took one.
sent_events = Table(
    "sent_events",
    metadata,
    key("lineage"),
    key("number", Integer),
    required("seq", Integer),
    required("run_id"),
    required("trace_id"),
    optional("taken_by"),
    optional("mark"),
    required("event", JSON),
)

steps = Table(
    "steps",
    metadata,
    key("run_id"),
    key("path"),
    required("trace_id"),
    required("seq", Integer),
    optional("parent"),
    required("kind"),
    required("name"),
    required("status"),
    optional("stop_reason"),
    required("started_at", Moment),
    optional("ended_at", Moment),
    required("state", JSON),
    optional("outcome", JSON),
    optional("journal_key"),
    Index("steps_by_journal_key", "journal_key"),
    Index("steps_by_parent", "run_id", "parent"),
    Index("steps_by_kind", "kind", "run_id"),
)

approvals = Table(
    "approvals",
    metadata,
    key("run_id"),
    key("id"),
    required("trace_id"),
    required("seq", Integer),
    required("journal_key"),
    required("kind"),
    required("status"),
    required("requested_at", Moment),
    optional("closed_at", Moment),
    required("record", JSON),
    Index("approvals_by_status", "status", "requested_at"),
    Index("approvals_by_journal_key", "journal_key"),
)

# The ledger: one row for each attempt, written before it is sent.
calls = Table(
    "calls",
    metadata,
    key("run_id"),
    key("call_id"),
    key("attempt", Integer),
    required("trace_id"),
    required("path"),
    required("agent"),
    required("model"),
    required("state"),
    required("estimated", Boolean),
    required("batch", Boolean),
    optional("usd", Double),
    # What the input alone cost, and would have cost with no cache.
    optional("context_usd", Double),
    optional("uncached_context_usd", Double),
    *(required(name, BigInteger) for name in COUNTS),
    optional("error"),
    optional("head"),
    required("started_at", Moment),
    optional("ended_at", Moment),
)

replies = Table(
    "replies",
    metadata,
    key("call_id"),
    required("lineage"),
    required("run_id"),
    required("trace_id"),
    required("head"),
    required("stop_reason"),
    required("max_tokens", Integer),
    required("usage", JSON),
    required("discarded", Boolean),
    Index("replies_by_lineage", "lineage"),
)

messages = Table(
    "messages",
    metadata,
    key("lineage"),
    key("hash"),
    required("trace_id"),
    optional("parent"),
    required("role"),
    required("content", JSON),
)

blobs = Table("blobs", metadata, key("lineage"), key("hash"), required("trace_id"), required("data"))

tool_calls = Table(
    "tool_calls",
    metadata,
    key("idempotency_key"),
    required("lineage"),
    required("run_id"),
    required("trace_id"),
    required("path"),
    required("tool"),
    required("arguments", JSON),
    required("attempts", Integer),
    required("state"),
    optional("result", JSON),
    required("started_at", Moment),
    optional("ended_at", Moment),
    Index("tool_calls_by_run", "run_id"),
)

# Which call holds each idempotency key. See `store.acts`.
acts = Table(
    "acts",
    metadata,
    key("idempotency_key"),
    required("lineage"),
    required("trace_id"),
    required("signature"),
    required("call_key"),
    required("place"),
    required("layout"),
    required("claimed_in"),
    optional("reserved_for"),
    Index("acts_by_call", "call_key"),
    Index("acts_by_signature", "signature"),
    Index("acts_by_lineage", "lineage"),
)

leases = Table(
    "leases",
    metadata,
    key("run_id"),
    key("attempt"),
    required("trace_id"),
    required("renewals", Integer),
    required("state"),
)

files = Table(
    "files",
    metadata,
    key("run_id"),
    key("role"),
    key("name"),
    required("trace_id"),
    required("sha256"),
    required("bytes", BigInteger),
    Index("files_by_hash", "sha256"),
)
