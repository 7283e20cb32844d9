"""Gives a dry run a lineage of its own, which begins as a copy of what a real one has recorded.

The dry run then reuses those replies and results, and nothing that it writes can reach a real run.
"""

from collections import defaultdict
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, literal, select
from sqlalchemy.dialects import postgresql, sqlite

from comitia.errors import NotFoundError
from comitia.protocol import keys
from comitia.protocol.calls import ToolRequest
from comitia.protocol.payload import to_json
from comitia.protocol.records import RunRef
from comitia.store import content
from comitia.store.calls.tool_calls import ToolCallRecord
from comitia.store.database import insert_new
from comitia.store.tables import acts, approvals, blobs, messages, replies, runs, sent_events, tool_calls
from comitia.store.tables.learning_tables import lookups
from comitia.store.tables.web_tables import chat_messages


def fork(db: Connection, run: RunRef) -> None:
    """Copy the lineage that a dry run is forked from into its own."""
    source = str(run.forked_from)
    # Pruning locks the same row.
    if db.scalar(select(runs.c.run_id).where(runs.c.run_id == source).with_for_update()) is None:
        raise NotFoundError(f"Run {source} was pruned. Start a new run.")
    # Read before the values and messages that they point to, so that none of those is missed.
    _copy(db, run, replies, call_id=replies.c.call_id + run.key_suffix)
    _copy(db, run, lookups, key=lookups.c.key + run.key_suffix)
    _copy(db, run, sent_events, taken_by=sent_events.c.taken_by + run.key_suffix)
    shared = {"lineage": run.lineage, "trace_id": run.trace_id}
    results = _tool_results(db, source).items()
    insert_new(db, blobs, [{**shared, "hash": key, "data": to_json(data)} for key, data in results])
    _copy(db, run, chat_messages, run_id=literal(run.run_id))
    _copy(db, run, messages)
    _copy(db, run, blobs)


def _copy(db: Connection, run: RunRef, table: Table, **changes: ColumnElement[Any]) -> None:
    changes |= {"lineage": literal(run.lineage), "trace_id": literal(run.trace_id)}
    rows = select(*(changes.get(column.name, column) for column in table.c))
    insert: Any = (postgresql.insert if db.dialect.name == "postgresql" else sqlite.insert)(table)
    theirs = rows.where(table.c.lineage == run.forked_from)
    db.execute(insert.from_select(list(table.c), theirs).on_conflict_do_nothing())


def _tool_results(db: Connection, lineage: str) -> dict[str, Any]:
    """Index a lineage's finished tool calls by their keys, and by their tools and arguments."""
    holders = select(acts.c.idempotency_key, acts.c.call_key).where(acts.c.lineage == lineage)
    call_keys = {row.idempotency_key: row.call_key for row in db.execute(holders)}
    relatives = select(runs.c.run_id).where(runs.c.lineage == lineage)
    finished = select(tool_calls).where(tool_calls.c.run_id.in_(relatives), tool_calls.c.state == "finished")
    gates = select(approvals.c.record).where(
        approvals.c.run_id.in_(relatives), approvals.c.status == "approved"
    )
    # An agent has read its approvers' comments, and its later calls follow from them.
    decisions = {
        record.get("act"): record["gate"]["decisions"]
        for record in db.scalars(gates.order_by(approvals.c.closed_at))
    }
    index: dict[str, Any] = defaultdict(list)
    for row in db.execute(finished.order_by(tool_calls.c.started_at)).all():
        # Version 0.1.0 recorded no acts, and a call's key was its idempotency key.
        key = call_keys.get(row.idempotency_key, row.idempotency_key)
        result = {**row.result, "decisions": decisions.get(key, [])}
        call = ToolCallRecord.model_validate({**row._asdict(), "result": result})
        index[keys.recorded_call(key)] = call.compact()
        index[keys.recorded_calls(call.tool, content.unpack(db, lineage, call.arguments))].append(
            {"key": key, "run_id": call.run_id, "path": call.path, "is_done": "status" not in result}
        )
    return index


def _recorded(db: Connection, run: RunRef, key: str) -> ToolCallRecord | None:
    found = content.find_blob(db, run.lineage, keys.recorded_call(key))
    return None if found is None else ToolCallRecord.model_validate(found)


def very_call(db: Connection, call: ToolRequest) -> ToolCallRecord | None:
    """Return the real lineage's record of this very call, if it made it."""
    return _recorded(db, call.run, call.run.shared_key(call.key))


def same_call(db: Connection, call: ToolRequest, arguments: Any) -> ToolCallRecord | None:
    """Return a call of the tool with these arguments from anywhere in the real lineage.

    The same step's calls are preferred, in their order, so that a tool which was polled answers as it did.
    """
    found = content.find_blob(db, call.run.lineage, keys.recorded_calls(call.tool, arguments)) or []
    # An agent can be told of an error. A step would fail on it, where a real resume tries again.
    found = [each for each in found if call.for_agent or each["is_done"]]
    here = [each for each in found if each["path"] == call.path]
    choices = [each for each in here if each["run_id"] == here[-1]["run_id"]] or found[-1:]
    return _recorded(db, call.run, choices[: call.occurrence][-1]["key"]) if choices else None
