"""Writes a run's rows, from its opening to its end."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select, update

from comitia.protocol.calls import ToolResult
from comitia.protocol.files import Attachment
from comitia.protocol.lifecycle import CloseRequest, OpenRequest
from comitia.protocol.manifest import Manifest
from comitia.protocol.payload import digest
from comitia.protocol.public import Failure, Status, StoredFile
from comitia.protocol.records import GateRecord, Outcome, Records, RunRef, StatusRecord, StepRecord
from comitia.protocol.values import Value, as_text
from comitia.store import ownership, tables
from comitia.store.calls import ledger, tool_calls
from comitia.store.database import insert_new, insert_or_replace
from comitia.store.records.words import words_of
from comitia.store.reuse import acts, forks, sent_events
from comitia.store.tables import approvals, replies, run_details, runs, status_changes, steps

_TASK_CHARACTERS = 500
_INDEXED_CHARACTERS = 200
_RUN = runs.c.run_id == bindparam("run")
_ADVANCE = update(runs).where(_RUN, runs.c.seq < bindparam("newer"), runs.c.ended_at.is_(None))
_END = update(runs).where(_RUN)
_OUTCOME = update(run_details).where(run_details.c.run_id == bindparam("run"))


class Holder(NamedTuple):
    """The Temporal history that opens a run, and the names of its server."""

    history_id: str
    server_marks: list[str]


def _of(run: RunRef) -> dict[str, str]:
    return {"run_id": run.run_id, "trace_id": run.trace_id}


def indexed_text(value: Any) -> str:
    """Spell a context value as filters compare it, short enough for an index."""
    text = as_text(value)
    return text if len(text) <= _INDEXED_CHARACTERS else digest(text)


def open_run(db: Connection, opening: OpenRequest, manifest: Manifest, task: str, holder: Holder) -> Manifest:
    """Write a new run, and return the manifest that stands for it.

    Raises:
        InputError: It resumes a lineage that has an open run.
        NotOwnerError: Another history has opened this run.
    """
    run, created_at = manifest.run, opening.at
    is_fork = run.forked_from is not None and run.root_id is None
    if manifest.parent_run_id and not is_fork:
        # Usage is summed over the runs that began no later, so a resume must be its lineage's latest.
        created_at = max(created_at, ownership.take_lineage(db, run) + timedelta(microseconds=1))
        manifest.usage = ledger.inherited_usage(db, run.lineage)
    row = {
        **_of(run),
        "lineage": run.lineage,
        "parent_run_id": manifest.parent_run_id,
        "workflow_id": opening.workflow_id,
        "task_queue": opening.task_queue,
        "squad": manifest.squad["name"],
        "task": task[:_TASK_CHARACTERS],
        "purpose": manifest.purpose,
        "rehearsal": manifest.rehearse,
        "seq": 0,
        "status": "running",
        "budget": manifest.budget.model_dump(),
        "context": manifest.context,
        "created_at": created_at,
        "definition": manifest.definition,
        "words": words_of(
            task,
            manifest.squad["name"],
            opening.workflow_id,
            manifest.context,
            [file.name for file in manifest.files],
            manifest.input.preview or manifest.input.data,
        ),
        **holder._asdict(),
    }
    insert_new(db, runs, row)
    ownership.claim(db, run, holder.history_id, None)
    if standing := db.scalar(select(run_details.c.manifest).where(run_details.c.run_id == run.run_id)):
        return Manifest.model_validate(standing)
    insert_new(db, run_details, {**_of(run), "manifest": manifest.compact()})
    pairs = [{"name": name, "value": indexed_text(value)} for name, value in manifest.context.items()]
    insert_new(db, tables.run_context, [{**_of(run), **pair} for pair in pairs])
    changes = [{"seq": -1, "status": "pending"}, {"seq": 0, "status": "running"}]
    insert_new(db, status_changes, [{**_of(run), **change, "at": opening.at} for change in changes])
    _write_files(db, run, "input", list(manifest.files))
    _hold_shown(db, run, manifest.files)
    if is_fork:
        forks.fork(db, run)
    # Uploads that the manifest does not name: a large input, and files of which guards made copies.
    named, given = {file.sha256 for file in manifest.files}, opening.request
    hold_files(
        db,
        run,
        [f for f in (*given.files, given.input_file, given.outputs_file) if f and f.sha256 not in named],
    )
    if manifest.parent_run_id:
        # A step reused from the journal does not save its files again.
        kept = select(tables.files).join(runs, runs.c.run_id == tables.files.c.run_id)
        oldest_first = kept.where(runs.c.lineage == (run.forked_from if is_fork else run.lineage)).order_by(
            runs.c.created_at
        )
        latest = {(row.role, row.name): row._asdict() for row in db.execute(oldest_first)}
        insert_new(db, tables.files, [{**row, **_of(run)} for row in latest.values()])
    return manifest


def write_records(db: Connection, run: RunRef, records: Records | None) -> None:
    """Write what a workflow has noted since its last activity."""
    if records is None:
        return
    ownership.require_held(db, run)
    # In one order, so that concurrent transactions cannot deadlock.
    insert_or_replace(
        db, steps, [_step_row(run, r) for r in sorted(records.steps, key=lambda r: r.state.path)]
    )
    insert_or_replace(
        db, approvals, [_gate_row(run, r) for r in sorted(records.gates, key=lambda r: r.gate.id)]
    )
    for status in records.statuses:
        _change_status(db, run, status)
    refusals = [{"seq": seq, "refusal": refusal.compact()} for seq, refusal in records.refusals.items()]
    insert_new(db, tables.refusals, [{**_of(run), **refusal} for refusal in refusals])
    done = [{"seq": seq, "intervention": one.compact()} for seq, one in records.interventions.items()]
    insert_new(db, tables.interventions, [{**_of(run), **row} for row in done])
    _write_files(db, run, "output", records.files)
    for lost in records.lost_tools:
        key = acts.held_by(db, lost.key) or lost.key
        tool_calls.end(db, key, "finished", ToolResult(status="error", value=Value(data=lost.told)))
    sent_events.write(db, run, records.events)
    if records.discarded:
        db.execute(update(replies).where(replies.c.call_id.in_(records.discarded)).values(discarded=True))


def close_run(db: Connection, closing: CloseRequest) -> None:
    """Write a run's end."""
    run, outcome = closing.run, closing.outcome
    ownership.require_held(db, run, exclusive=True)
    write_records(db, run, closing.records)
    insert_new(
        db, status_changes, {**_of(run), "seq": closing.seq, "status": closing.status, "at": closing.at}
    )
    ending = {
        "seq": closing.seq,
        "status": closing.status,
        "ok": bool(outcome and outcome.ok),
        "stop_reason": outcome.stop_reason if outcome else None,
        "limit": outcome.limit if outcome else None,
        "error": closing.error.compact() if closing.error else None,
        "ended_at": closing.at,
    }
    db.execute(_END, {"run": run.run_id, **ending})
    if outcome:
        db.execute(_OUTCOME, {"run": run.run_id, "outcome": outcome.compact()})


def close_abandoned(
    db: Connection, run: RunRef, status: Status, error: Failure | None, at: datetime, outcome: Outcome | None
) -> bool:
    """Close the rows of a run whose workflow has not written its end. Tell whether it was still open."""
    if not ownership.lock_if_open(db, run):
        return False
    seq = db.execute(
        select(func.max(status_changes.c.seq)).where(status_changes.c.run_id == run.run_id)
    ).scalar_one()
    records = Records()
    for row in db.execute(
        select(steps).where(steps.c.run_id == run.run_id, steps.c.ended_at.is_(None))
    ).all():
        state = {**row.state, "status": "cancelled", "ended_at": at}
        records.steps.append(StepRecord.model_validate({"seq": row.seq + 1, "state": state}))
    waiting = select(approvals.c.record).where(
        approvals.c.run_id == run.run_id, approvals.c.status == "pending"
    )
    for record in map(GateRecord.model_validate, db.scalars(waiting).all()):
        record.seq += 1
        record.gate.status, record.gate.closed_at = "withdrawn", at
        records.gates.append(record)
    close_run(
        db,
        CloseRequest(
            run=run, records=records, seq=seq + 1, at=at, status=status, outcome=outcome, error=error
        ),
    )
    ownership.hand_to(db, run, ownership.NOBODY)
    return True


def _change_status(db: Connection, run: RunRef, change: StatusRecord) -> None:
    if change.budget:
        # A run has one budget gate at a time, and its raise is flushed before the next can open.
        db.execute(_END, {"run": run.run_id, "budget": change.budget.model_dump()})
        return
    insert_new(db, status_changes, {**_of(run), "seq": change.seq, "status": change.status, "at": change.at})
    db.execute(_ADVANCE, {"run": run.run_id, "newer": change.seq, "seq": change.seq, "status": change.status})


def write_tool_files(db: Connection, run: RunRef, saved: list[StoredFile], shown: list[Attachment]) -> None:
    """Add a tool's files to its run's."""
    ownership.require_held(db, run)
    _write_files(db, run, "output", saved)
    _hold_shown(db, run, shown)


def _hold_shown(db: Connection, run: RunRef, files: list[Attachment]) -> None:
    """Keep what conversations point to as long as their run, even a copy, or a file that was replaced."""
    hold_files(db, run, [file.sent for file in files])


def hold_files(db: Connection, run: RunRef, files: list[StoredFile]) -> None:
    """Make files a run's, to be kept and erased with it, without listing them among its own."""
    _write_files(db, run, "shown", [file.model_copy(update={"name": file.sha256}) for file in files])


def _write_files(db: Connection, run: RunRef, role: str, files: list[StoredFile]) -> None:
    latest = {file.name: file for file in files}
    rows = [
        {"role": role, "name": name, "sha256": f.sha256, "bytes": f.bytes}
        for name, f in sorted(latest.items())
    ]
    insert_or_replace(db, tables.files, [{**_of(run), **row} for row in rows])


def _step_row(run: RunRef, record: StepRecord) -> dict[str, Any]:
    columns = ("path", "parent", "kind", "name", "status", "stop_reason", "started_at", "ended_at")
    return {
        **_of(run),
        **{name: getattr(record.state, name) for name in columns},
        "seq": record.seq,
        "state": record.state.compact(),
        "outcome": record.outcome.compact() if record.outcome else None,
        "journal_key": record.key,
    }


def _gate_row(run: RunRef, record: GateRecord) -> dict[str, Any]:
    return {
        **_of(run),
        **{
            name: getattr(record.gate, name) for name in ("id", "kind", "status", "requested_at", "closed_at")
        },
        "seq": record.seq,
        "journal_key": record.key,
        "record": record.compact(),
    }
