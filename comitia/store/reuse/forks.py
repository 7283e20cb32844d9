"""Gives a dry run a lineage of its own, which begins as a copy of what a real one has recorded.

The dry run then reuses those replies and results, and nothing that it writes can reach a real run.
"""

from collections import defaultdict
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, literal, select
from sqlalchemy.dialects import postgresql, sqlite

from comitia.errors import NotFoundError
from comitia.protocol import keys
from comitia.protocol.calls import ToolRequest, ToolResult
from comitia.protocol.payload import to_json
from comitia.protocol.records import RunRef
from comitia.protocol.values import Value
from comitia.store import content
from comitia.store.database import insert_new
from comitia.store.tables import acts, approvals, blobs, messages, replies, runs, tool_calls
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
    for call in db.execute(finished.order_by(tool_calls.c.started_at)).all():
        # Version 0.1.0 recorded no acts, and a call's key was its idempotency key.
        call_key = call_keys.get(call.idempotency_key, call.idempotency_key)
        index[keys.recorded_call(call_key)] = [
            call.arguments,
            {**call.result, "decisions": decisions.get(call_key, [])},
        ]
        arguments = content.unpack(db, lineage, Value.model_validate(call.arguments))
        index[keys.recorded_calls(call.tool, arguments)].append(
            {"run_id": call.run_id, "path": call.path, "result": call.result}
        )
    return index


def result_of_call(db: Connection, call: ToolRequest) -> tuple[Value, ToolResult] | None:
    """Return the final arguments and the result of this very call, if the real lineage made it."""
    found = content.find_blob(db, call.run.lineage, keys.recorded_call(call.run.shared_key(call.key)))
    return None if found is None else (Value.model_validate(found[0]), ToolResult.model_validate(found[1]))


def result_of_same(db: Connection, call: ToolRequest, arguments: Any) -> ToolResult | None:
    """Return what the tool gave for these arguments anywhere in the real lineage.

    The same step's calls are preferred, in their order, so that a tool which was polled answers as it did.
    """
    found = content.find_blob(db, call.run.lineage, keys.recorded_calls(call.tool, arguments)) or []
    # An agent can be told of an error. A step would fail on it, where a real resume tries again.
    found = [each for each in found if call.for_agent or "status" not in each["result"]]
    if not (here := [each for each in found if each["path"] == call.path]):
        return ToolResult.model_validate(found[-1]["result"]) if found else None
    here = [each for each in here if each["run_id"] == here[-1]["run_id"]]
    return ToolResult.model_validate(here[min(call.occurrence, len(here)) - 1]["result"])
