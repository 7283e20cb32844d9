"""Reads a run back in full, with no worker and no server."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pydantic import Field
from sqlalchemy import Connection, bindparam, func, select

from comitia.protocol.calls import StandIn
from comitia.protocol.chat import ChatMessage
from comitia.protocol.payload import Payload
from comitia.protocol.public import (
    Gate,
    Intervention,
    Refusal,
    Result,
    RunState,
    Source,
    Status,
    StepState,
    StoredFile,
)
from comitia.protocol.records import GateRecord, Outcome
from comitia.protocol.usage import Usage
from comitia.squad.typed.origins import Origin
from comitia.store import content, origins, sources, tables
from comitia.store.calls import ledger, tool_calls
from comitia.store.calls.ledger import LedgerEntry
from comitia.store.records import chat, interventions, runs
from comitia.store.records.runs import RunSummary
from comitia.store.reuse.journal import paths_to
from comitia.store.tables import approvals, steps

RECENT_STEPS = 200

# Built once, because every run's end reads them.
_OUTCOME = select(tables.run_details.c.outcome).where(tables.run_details.c.run_id == bindparam("run"))
_FILES = (
    select(tables.files)
    .where(tables.files.c.run_id == bindparam("run"), tables.files.c.role == bindparam("role"))
    .order_by(tables.files.c.name)
)


class StatusChange(Payload):
    """When a run took a status."""

    status: Status
    at: datetime


class StepReport(StepState):
    """A step with its output, the web pages behind that, and the heads of the conversations that it had."""

    output: Any = None
    heads: list[str] = []  # noqa: RUF012
    sources: list[Source] = []  # noqa: RUF012


class GateReport(Gate):
    """A gate with its run, and the edit that replaced its subject."""

    run_id: str
    edit: Any = None


class ToolReport(Payload):
    """A tool call with its arguments and result. In a dry run, `stand_in` says where that came from."""

    idempotency_key: str
    path: str
    tool: str
    arguments: Any
    attempts: int
    state: str
    result: Any = None
    is_error: bool = False
    started_at: datetime
    ended_at: datetime | None
    stand_in: StandIn | None = None


class RunReport(Payload):
    """All that the store holds of a run. `conversations` maps a head to its messages.

    Attributes:
        messages: What a person and the squad said to each other, in this run and all of its lineage.
    """

    run: RunSummary
    squad: dict[str, Any]
    task: str
    input: Any
    result: Result[Any] | None
    status_changes: list[StatusChange]
    steps: list[StepReport]
    approvals: list[GateReport]
    refused: list[Refusal]
    calls: list[LedgerEntry]
    tool_calls: list[ToolReport]
    conversations: dict[str, list[dict[str, Any]]]
    messages: list[ChatMessage] = Field(default_factory=list)
    interventions: list[Intervention] = Field(default_factory=list)


def state(db: Connection, run: RunSummary) -> RunState:
    """Return a run's state as last recorded. An open run's own query may be a moment ahead."""
    pending = [Gate(**gate.__dict__) for gate in gates(db, run_id=run.run_id, pending=True)]
    return RunState(
        **{
            name: getattr(run, name)
            for name in RunState.model_fields.keys() & RunSummary.model_fields.keys() - {"usage"}
        },
        dry=run.dry,
        steps=[StepState(**step.__dict__) for step in step_reports(db, run, recent=RECENT_STEPS)],
        pending_approvals=pending,
        **interventions.in_force(db, run),
        listening=run.status == "waiting_human" and not pending,
        refused=refused(db, run.run_id),
        usage=ledger.lineage_usage(db, run.lineage, run.created_at, reserved=False),
        reserved=ledger.reserved_usage(db, run.run_id) if run.is_open else Usage(),
    )


def result(db: Connection, run: RunSummary) -> Result[Any] | None:
    """Return the result of a completed run, with its whole output."""
    data = db.scalar(_OUTCOME, {"run": run.run_id})
    if data is None or run.status != "completed":
        return None
    outcome = Outcome.model_validate(data)
    return Result[Any](
        run_id=run.run_id,
        trace_id=run.trace_id,
        ok=outcome.ok,
        stop_reason=outcome.stop_reason,
        unverified=outcome.unverified,
        limit=outcome.limit,
        rehearsal=run.rehearsal,
        dry=run.dry,
        output=content.unpack(db, run.lineage, outcome.output),
        files=files(db, run.run_id),
        sources=sources.read(db, run.lineage, outcome.output.all_sources),
        usage=ledger.lineage_usage(db, run.lineage, run.created_at),
    )


def result_of(db: Connection, run_id: str) -> Result[Any] | None:
    """Return the result of the run with this id, if it has completed."""
    run = runs.get(db, run_id)
    return result(db, run) if run else None


def output_origin(db: Connection, run_id: str) -> Origin | None:
    """Return the origin of a completed run's output, from which its typed values are rebuilt."""
    run = runs.get(db, run_id)
    data = db.scalar(_OUTCOME, {"run": run_id})
    return origins.read(db, run.lineage, Outcome.model_validate(data).output) if run and data else None


def files(db: Connection, run_id: str, role: str = "output") -> list[StoredFile]:
    """Return the files that a run saved, or with the role `input` was given."""
    rows = db.execute(_FILES, {"run": run_id, "role": role})
    return [StoredFile.model_validate(row._asdict()) for row in rows]


def refused(db: Connection, run_id: str) -> list[Refusal]:
    """Return the signals that changed nothing."""
    table = tables.refusals
    query = select(table.c.refusal).where(table.c.run_id == run_id).order_by(table.c.seq)
    return [Refusal.model_validate(data) for data in db.scalars(query)]


def status_changes(db: Connection, run_id: str) -> list[StatusChange]:
    """Return every status that a run has had."""
    table = tables.status_changes
    rows = db.execute(select(table).where(table.c.run_id == run_id).order_by(table.c.seq))
    return [StatusChange(status=row.status, at=row.at) for row in rows]


def step_paths(db: Connection, run_id: str) -> list[str]:
    """Return the path of each of a run's steps."""
    return list(db.scalars(select(steps.c.path).where(steps.c.run_id == run_id)))


def kind_of_step_at(db: Connection, run_id: str, path: str) -> str | None:
    """Return the kind of the step at a path, or else of the nearest one above it."""
    query = select(steps.c.kind).where(steps.c.run_id == run_id, steps.c.path.in_(paths_to(path)))
    kind: str | None = db.scalar(query.order_by(func.length(steps.c.path).desc()).limit(1))
    return kind


def children(db: Connection, run_id: str, path: str) -> list[StepState]:
    """Return the first steps directly below one, without their usage."""
    query = select(steps.c.state).where(steps.c.run_id == run_id, steps.c.parent == path)
    found = db.scalars(query.order_by(steps.c.started_at, steps.c.seq).limit(RECENT_STEPS))
    return [StepState.model_validate({**state, "usage": Usage()}) for state in found]


def step_reports(
    db: Connection,
    run: RunSummary,
    *,
    path: str | None = None,
    recent: int | None = None,
    not_below: Sequence[str] = (),
) -> list[StepReport]:
    """Return steps in the order they began: all, one, or without outputs the open and the `recent` ones."""
    outside = (~steps.c.path.startswith(f"{above}/", autoescape=True) for above in not_below)
    query = select(steps).where(steps.c.run_id == run.run_id, *outside)
    if recent:
        finished = query.where(steps.c.ended_at.is_not(None)).order_by(steps.c.seq.desc()).limit(recent)
        rows = [*db.execute(query.where(steps.c.ended_at.is_(None))), *db.execute(finished)]
    else:
        rows = list(db.execute(query if path is None else query.where(steps.c.path == path)))
    reports = {row.path: StepReport.model_validate({**row.state, "usage": Usage()}) for row in rows}
    for row in () if recent else rows:
        if row.outcome is not None:
            output = Outcome.model_validate(row.outcome).output
            reports[row.path].output = content.unpack(db, run.lineage, output)
            reports[row.path].sources = sources.read(db, run.lineage, output.all_sources)
    for spender, usage in ledger.usage_below(db, run.run_id, reports).items():
        reports[spender].usage = usage
    if not recent:
        _add_heads(db, run, reports)
    # The stages that a resume reuses begin and end at one moment, so only their rows' order tells theirs.
    turns = {row.path: row.seq if row.state.get("reused") else math.inf for row in rows}
    return sorted(
        reports.values(),
        key=lambda report: (report.started_at, report.path.count("/"), turns[report.path], report.path),
    )


def _add_heads(db: Connection, run: RunSummary, reports: dict[str, StepReport]) -> None:
    calls, messages = tables.calls, tables.messages
    links = select(messages.c.hash, messages.c.parent).where(messages.c.lineage == run.lineage)
    parents: dict[str, str | None] = {row.hash: row.parent for row in db.execute(links)}
    replied = select(calls.c.path, calls.c.head).where(
        calls.c.run_id == run.run_id, calls.c.head.is_not(None)
    )
    for path, head in db.execute(replied.order_by(calls.c.started_at)):
        if report := reports.get(path):
            # A reply follows a user turn, or directly a paused reply.
            continued = (parents[head], parents.get(parents[head] or ""))
            report.heads = [*(earlier for earlier in report.heads if earlier not in continued), head]


def gates(db: Connection, *, run_id: str, pending: bool = False) -> list[GateReport]:
    """Return a run's gates with their whole subjects, oldest first."""
    joined = approvals.join(tables.runs, approvals.c.run_id == tables.runs.c.run_id)
    query = select(approvals.c.run_id, approvals.c.record, tables.runs.c.lineage).select_from(joined)
    query = query.where(approvals.c.run_id == run_id).order_by(approvals.c.requested_at, approvals.c.id)
    rows = db.execute(query.where(approvals.c.status == "pending") if pending else query).all()
    return [gate_report(db, row) for row in rows]


def gate_report(db: Connection, row: Any) -> GateReport:
    """Read a gate from a row that has its `record`, `run_id` and `lineage`."""
    record = GateRecord.model_validate(row.record)
    subject = content.unpack(db, row.lineage, record.subject)
    edit = content.unpack(db, row.lineage, record.edit) if record.edit else None
    answer = content.unpack(db, row.lineage, record.answer) if record.answer else None
    whole = {**record.gate.__dict__, "subject": subject, "answer": answer}
    return GateReport(**whole, run_id=row.run_id, edit=edit)


def tool_reports(db: Connection, run: RunSummary, path: str | None = None) -> list[ToolReport]:
    """Return a run's tool calls, or one step's."""
    return [
        ToolReport(
            **call.model_dump(exclude={"arguments", "result"}),
            arguments=content.unpack(db, run.lineage, call.arguments),
            result=content.unpack(db, run.lineage, call.result.value) if call.result else None,
            is_error=bool(call.result and call.result.status != "done"),
            stand_in=call.result.stand_in if call.result else None,
        )
        for call in tool_calls.of_run(db, run.run_id, path)
    ]


def transcript(db: Connection, run: RunSummary, head: str) -> list[dict[str, Any]]:
    """Return one conversation as `{role, content}`, starting with its prompt."""
    return [{"role": m.role, "content": m.content} for m in content.conversation(db, run.lineage, head)]


def report(db: Connection, run: RunSummary) -> RunReport:
    """Return a run in full."""
    manifest = runs.manifest(db, run.run_id)
    assert manifest is not None
    reports = step_reports(db, run)
    return RunReport(
        run=run.model_copy(update={"usage": ledger.usage_by_run(db, [run.run_id]).get(run.run_id, Usage())}),
        squad=manifest.squad,
        task=content.unpack(db, run.lineage, manifest.task),
        input=content.unpack(db, run.lineage, manifest.input),
        result=result(db, run),
        status_changes=status_changes(db, run.run_id),
        steps=reports,
        approvals=gates(db, run_id=run.run_id),
        refused=refused(db, run.run_id),
        interventions=interventions.of_run(db, run.run_id),
        calls=ledger.entries(db, run.run_id),
        tool_calls=tool_reports(db, run),
        conversations={head: transcript(db, run, head) for step in reports for head in step.heads},
        messages=chat.history(db, run),
    )
