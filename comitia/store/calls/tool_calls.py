"""Tool calls: that each was started, and what it gave."""

from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import Connection, bindparam, select, update

from comitia.protocol.calls import ToolRequest, ToolResult
from comitia.protocol.payload import Payload
from comitia.protocol.values import Value
from comitia.store.database import insert_new
from comitia.store.ownership import require_open
from comitia.store.tables import tool_calls

# A `failed` call is known to have ended in an error, and may be tried again. A `started` one may have acted.
CallState = Literal["started", "failed", "finished"]

_KEYED = tool_calls.c.idempotency_key == bindparam("key")
_FIND = select(tool_calls).where(_KEYED)
_STARTED_AT = select(tool_calls.c.started_at).where(_KEYED)
_END = update(tool_calls).where(_KEYED, tool_calls.c.state != "finished")


class ToolCallRecord(Payload):
    """One call, over all its attempts."""

    idempotency_key: str
    run_id: str
    path: str
    tool: str
    arguments: Value
    attempts: int
    state: CallState
    result: ToolResult | None
    started_at: datetime
    ended_at: datetime | None


def find(db: Connection, key: str) -> ToolCallRecord | None:
    """Return the call with an idempotency key."""
    row = db.execute(_FIND, {"key": key}).first()
    return ToolCallRecord.model_validate(row._asdict()) if row else None


def begin(
    db: Connection, call: ToolRequest, arguments: Value, attempt: int, earlier: ToolCallRecord | None
) -> bool:
    """Note that a tool is about to act. Return False if another attempt has begun since `earlier`."""
    require_open(db, call.run)
    row = {
        "idempotency_key": call.key,
        "lineage": call.run.lineage,
        "run_id": call.run.run_id,
        "trace_id": call.run.trace_id,
        "path": call.path,
        "tool": call.tool,
        "arguments": arguments.compact(),
        "attempts": attempt,
        "state": "started",
        "result": None,
        "started_at": datetime.now(UTC),
        "ended_at": None,
    }
    if earlier is None:
        insert_new(db, tool_calls, row)
    else:
        unchanged = (tool_calls.c.started_at == earlier.started_at, tool_calls.c.state == earlier.state)
        db.execute(update(tool_calls).where(_KEYED, *unchanged), {**row, "key": call.key})
    return bool(db.scalar(_STARTED_AT, {"key": call.key}) == row["started_at"])


def end(db: Connection, key: str, state: CallState, result: ToolResult) -> bool:
    """Record how a call ended, and tell whether that was news. A finished call's result is never replaced."""
    ending = {"state": state, "result": result.compact(), "ended_at": datetime.now(UTC)}
    return bool(db.execute(_END, {"key": key, **ending}).rowcount)


def replace_result(db: Connection, key: str, result: ToolResult) -> None:
    """Put a result as its guards left it in the place of the note that they had failed."""
    db.execute(update(tool_calls).where(_KEYED), {"key": key, "result": result.compact()})


def stop_waiting(db: Connection, key: str) -> None:
    """Note that no worker waits for a call any more. It may still have acted, and may still report."""
    db.execute(
        update(tool_calls).where(_KEYED, tool_calls.c.ended_at.is_(None)),
        {"key": key, "ended_at": datetime.now(UTC)},
    )


def of_run(db: Connection, run_id: str, path: str | None = None) -> list[ToolCallRecord]:
    """Return a run's calls, or one step's, oldest first."""
    query = select(tool_calls).where(tool_calls.c.run_id == run_id).order_by(tool_calls.c.started_at)
    rows = db.execute(query if path is None else query.where(tool_calls.c.path == path))
    return [ToolCallRecord.model_validate(row._asdict()) for row in rows]
