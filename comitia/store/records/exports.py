"""Takes all that a replay of a run needs out of one store, and puts it into another."""

import base64
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection, Select, Table, select

from comitia.errors import InputError
from comitia.protocol.files import StoredFile
from comitia.protocol.payload import Payload
from comitia.protocol.public import Result
from comitia.store import content, tables
from comitia.store.database import insert_new
from comitia.store.files.artifacts import Artifacts
from comitia.store.records import reading, runs
from comitia.store.records.reading import ToolReport
from comitia.store.records.runs import RunSummary
from comitia.store.tables.columns import Moment
from comitia.store.tables.learning_tables import lookups
from comitia.store.tables.web_tables import chat_messages

MAX_FILES_BYTES = 500_000_000

# No finished step is among them, so a replay has to work each one out again from its calls.
_TABLES = (
    *(tables.runs, tables.run_details, tables.files, tables.approvals, tables.calls, tables.replies),
    *(tables.tool_calls, tables.acts, tables.sent_events, lookups, tables.messages, tables.blobs),
)
# These name the deployment, and a replay has no use for them.
_LEFT_OUT = ("history_id", "leaving_history_id", "server_marks")

Row = dict[str, Any]


class SentMessage(Payload):
    """A person's message. With `ended`, the conversation ended at its reply."""

    text: str
    ended: bool = False


class Export(Payload):
    """A run as one file. The fields before `rows` are for people to read, and for a replay to compare with.

    Attributes:
        tool_calls: Those of this run itself, without the runs that it resumes.
        sent: The messages that its conversation answered after the task. An empty one ended it.
        rows: By table, what the run and those that it resumes have recorded.
        files: By hash, the content of each file in base64.
    """

    comitia_export: Literal[1] = 1
    run: RunSummary
    task: str
    result: Result[Any] | None
    tool_calls: list[ToolReport]
    sent: list[SentMessage]
    rows: dict[str, list[Row]]
    files: dict[str, str]


def take(db: Connection, artifacts: Artifacts, run: RunSummary) -> Export:
    """Read an ended run, with the runs that it resumes."""
    if run.is_open:
        raise InputError(f"Run {run.run_id} is still open ({run.status}). Wait for it, or cancel it.")
    if run.dry:
        raise InputError(f"Run {run.run_id} is a dry run, in which no tool acted. Export a real one.")
    so_far = select(tables.runs.c.run_id).where(
        tables.runs.c.lineage == run.lineage, tables.runs.c.created_at <= run.created_at
    )
    rows = {table.name: _rows(db, table, run.lineage, so_far) for table in _TABLES}
    files = {row["sha256"]: StoredFile.model_validate(row) for row in rows[tables.files.name]}
    if sum(file.bytes for file in files.values()) > MAX_FILES_BYTES:
        raise InputError(f"The run's files are over {MAX_FILES_BYTES // 10**6} MB. Export a smaller run.")
    manifest = runs.manifest(db, run.run_id)
    assert manifest is not None
    return Export(
        run=run,
        task=content.unpack(db, run.lineage, manifest.task),
        result=reading.result(db, run),
        tool_calls=reading.tool_reports(db, run),
        sent=_sent(db, run.lineage, so_far),
        rows=rows,
        files={name: base64.b64encode(artifacts.get(file)).decode() for name, file in files.items()},
    )


def _sent(db: Connection, lineage: str, run_ids: Select[str]) -> list[SentMessage]:
    rows = sorted(_rows(db, chat_messages, lineage, run_ids), key=lambda row: row["number"])
    replies = {row["number"]: row["details"] for row in rows if row["role"] == "assistant"}
    return [
        SentMessage(text=row["text"], ended=replies[row["number"]].get("ended", False))
        for row in rows
        # Nobody sent the task, or the empty message that opens a later conversation.
        if row["role"] == "user" and row["number"] > 1 and row["number"] in replies
        if not row["key"].startswith("opening/")
    ]


def _rows(db: Connection, table: Table, lineage: str, run_ids: Select[str]) -> list[Row]:
    theirs = [table.c.lineage == lineage] if "lineage" in table.c else []
    theirs += [table.c.run_id.in_(run_ids)] if "run_id" in table.c else []
    query = select(*(column for column in table.c if column.name not in _LEFT_OUT)).where(*theirs)
    return [row._asdict() for row in db.execute(query.order_by(*table.primary_key))]


def put(db: Connection, artifacts: Artifacts, export: Export) -> None:
    """Store an exported run, so that a dry resume of it meets all that the run met, its faults included."""
    for name, encoded in export.files.items():
        artifacts.put(name, base64.b64decode(encoded))
    for table in _TABLES:
        rows = [_as_stored(table, row) for row in export.rows.get(table.name, [])]
        insert_new(
            db, table, [_for_replay(table, row, export.run.run_id) for row in rows if _is_met(table, row)]
        )


def _as_stored(table: Table, row: Row) -> Row:
    known = {name: value for name, value in row.items() if name in table.c}
    moments = [name for name, value in known.items() if value and isinstance(table.c[name].type, Moment)]
    return known | {name: datetime.fromisoformat(known[name]) for name in moments}


def _is_met(table: Table, row: Row) -> bool:
    # The replay must save its own files, or it would pass with those that it began with.
    return not (table is tables.files and row["role"] == "output")


def _for_replay(table: Table, row: Row, run_id: str) -> Row:
    """A resume tries again what failed its run, where a replay must fail in the same way."""
    if table is tables.replies and row["run_id"] == run_id:
        return row | {"discarded": False}
    if table is tables.tool_calls and row["run_id"] == run_id and row["result"]:
        return row | {"state": "finished"}
    return row
