"""Corrects the record of a run whose workflow has ended, or been lost, without writing its end."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sqlalchemy import Connection, select

from comitia.protocol.failures import Fault
from comitia.protocol.outputs import is_reference
from comitia.protocol.public import Failure, Result, Status
from comitia.protocol.records import Outcome
from comitia.protocol.usage import RunUsage, Usage
from comitia.protocol.values import Value
from comitia.protocol.wire import decode
from comitia.stack import running_server
from comitia.store import tables
from comitia.store.calls import ledger
from comitia.store.database import Store, insert_new
from comitia.store.records import recording, runs

if TYPE_CHECKING:
    from temporalio.api.history.v1 import HistoryEvent
    from temporalio.client import Client as TemporalClient
    from temporalio.client import WorkflowExecutionDescription

BRIEFLY = timedelta(seconds=2)
CANCELLED = "Cancelled through Comitia, with no worker."
# A worker that dies or stalls costs a workflow task an attempt or two.
_STUCK_ATTEMPTS = 4
_RESTORED = (
    "The workflow ended, but the store has no record of that, as after a restore from a backup. Whatever "
    "the run did since the backup is missing from its record, and a resume would do it again."
)
_LOST = "Temporal no longer has the run's workflow: it was deleted, expired or wiped. Resume the run."


@dataclass(frozen=True)
class WorkflowEnding:
    """How Temporal says that a run ended."""

    status: Status
    error: Failure | None = None
    result: Result[Any] | None = None


# A `stuck` workflow's task keeps failing. One that is `elsewhere` may be on another server than this.
Standing = WorkflowEnding | Literal["open", "stuck", "elsewhere"]


async def server_marks(temporal: "TemporalClient", home: Path) -> list[str]:
    """Identify a namespace by both its address and its id: moving it changes one, and wiping it the other."""
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.service import RPCError

    address = temporal.service_client.config.target_host
    marks = [f"{address.replace('localhost:', '127.0.0.1:')}/{temporal.namespace}"]
    if (embedded := running_server(home)) and embedded.address == address:
        marks.append(f"embedded in {home.resolve()}/{temporal.namespace}")
    with suppress(RPCError):
        request = DescribeNamespaceRequest(namespace=temporal.namespace)
        described = await temporal.workflow_service.describe_namespace(request, timeout=BRIEFLY)
        marks.append(described.namespace_info.id)
    return marks


async def reconcile(
    store: Store, temporal: "TemporalClient", run_id: str, workflow_id: str, *, assume_lost: bool = False
) -> Standing:
    """Ask Temporal how a run stands, and close its rows if it has ended there.

    Args:
        assume_lost: Take the workflow for lost if this server lacks it, even if the run began on another.
            Otherwise a client with the wrong address would close every run that it listed.

    Raises:
        RPCError: Temporal did not answer.
    """
    row = await store.read(_location_row, run_id)
    standing = await _standing(temporal, run_id, workflow_id, row.history_id if row else None)
    if standing == "elsewhere" and (
        assume_lost
        or row is None
        or set(row.server_marks or ()) & set(await server_marks(temporal, store.home))
    ):
        standing = _failed(_LOST)
    if isinstance(standing, WorkflowEnding) and row and row.ended_at is None:
        await store.write(close, run_id, standing)
    return standing


def close(db: Connection, run_id: str, ending: WorkflowEnding) -> bool:
    """Close a run without its workflow, and tell whether it was still open."""
    run, result, status, outcome = runs.get(db, run_id), ending.result, ending.status, None
    if result and is_reference(result.output):
        # Only the store ever had the whole of a large output.
        status = "failed"
    elif result:
        told = result.model_dump(include={"ok", "stop_reason", "unverified", "limit"})
        outcome = Outcome(output=Value(data=result.output), **told)
    now = datetime.now(UTC)
    if run is None or not recording.close_abandoned(db, run.ref, status, ending.error, now, outcome):
        return False
    if result:
        _charge_unrecorded(db, run, result.usage, now)
    return True


def _charge_unrecorded(db: Connection, run: runs.RunSummary, spent: RunUsage, at: datetime) -> None:
    """Enter what a run's result counts and a restored ledger lacks, so that a resume's cap still holds."""
    recorded = ledger.lineage_usage(db, run.lineage, None).by_agent
    for agent, usage in spent.by_agent.items():
        gap = usage.plus(recorded.get(agent, Usage()), -1).model_dump()
        missing = {name: amount and max(amount, 0) for name, amount in gap.items()}
        if any(missing.values()):
            names = {"run_id": run.run_id, "trace_id": run.trace_id, "call_id": f"unrecorded/{agent}"}
            where = {"attempt": 1, "path": "", "agent": agent, "model": "unrecorded", "batch": False}
            how = {"state": "replied", "estimated": True, "context_usd": 0, "uncached_context_usd": 0}
            row = {**names, **where, **how, **missing, "started_at": at, "ended_at": at}
            insert_new(db, tables.calls, row)


def _location_row(db: Connection, run_id: str) -> Any:
    table = tables.runs
    columns = select(table.c.history_id, table.c.server_marks, table.c.ended_at)
    return db.execute(columns.where(table.c.run_id == run_id)).first()


async def describe(
    temporal: "TemporalClient", run_id: str, workflow_id: str, history_id: str | None = None
) -> "WorkflowExecutionDescription | None":
    """Describe one of a run's histories, by default its workflow id's latest if that is the run's."""
    from temporalio.service import RPCError, RPCStatusCode

    try:
        found = await temporal.get_workflow_handle(workflow_id, run_id=history_id).describe(
            rpc_timeout=BRIEFLY
        )
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    return found if found.raw_info.first_run_id == run_id else None


async def _standing(
    temporal: "TemporalClient", run_id: str, workflow_id: str, holder: str | None
) -> Standing:
    found = await describe(temporal, run_id, workflow_id, holder or run_id)
    status = found.status.name if found and found.status else None
    # A later history may have yet to claim the run: after a continue-as-new, or a retry before it opened.
    if status in (None, "CONTINUED_AS_NEW") or (not holder and status in ("TIMED_OUT", "TERMINATED")):
        found = await describe(temporal, run_id, workflow_id) or found
    while found and found.close_time:
        last = await _last_event(temporal, found)
        if not (following := last.workflow_execution_continued_as_new_event_attributes.new_execution_run_id):
            return await _ending(temporal, last)
        found = await describe(temporal, run_id, workflow_id, following)
    if found is None:
        return "elsewhere"
    return "stuck" if found.raw_description.pending_workflow_task.attempt >= _STUCK_ATTEMPTS else "open"


async def _last_event(temporal: "TemporalClient", closed: "WorkflowExecutionDescription") -> "HistoryEvent":
    from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest

    # Waiting for the result would follow a retry or a cron schedule past the history's own end.
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=temporal.namespace, execution=closed.raw_info.execution, maximum_page_size=1
    )
    page = await temporal.workflow_service.get_workflow_execution_history_reverse(request, timeout=BRIEFLY)
    return page.history.events[0]


async def _ending(temporal: "TemporalClient", last: "HistoryEvent") -> WorkflowEnding:
    from temporalio.common import RawValue

    restored = Failure(kind=Fault.TERMINATED, message=_RESTORED)
    match last.WhichOneof("attributes"):
        case "workflow_execution_completed_event_attributes":
            payloads = last.workflow_execution_completed_event_attributes.result.payloads
            try:
                (raw,) = await temporal.data_converter.decode(payloads, [RawValue])
                return WorkflowEnding("completed", restored, decode(Result, raw))
            except ValueError:
                return _failed("That workflow is no run of a squad.", Fault.BAD_INPUT)
        case "workflow_execution_failed_event_attributes":
            failure = last.workflow_execution_failed_event_attributes.failure
            cause = await temporal.data_converter.decode_failure(failure)
            return _failed(getattr(cause, "message", ""), getattr(cause, "type", None) or Fault.INTERNAL)
        case "workflow_execution_canceled_event_attributes":
            return WorkflowEnding("cancelled", restored)
        case "workflow_execution_terminated_event_attributes":
            reason = last.workflow_execution_terminated_event_attributes.reason[:500]
            if reason == CANCELLED:
                return WorkflowEnding("cancelled")
            return _failed(
                f"Temporal terminated or reset the run ({reason or 'no reason given'}). Resume it."
            )
    return _failed("The run's workflow timed out. Resume it.")


def _failed(message: str, kind: str = Fault.TERMINATED) -> WorkflowEnding:
    return WorkflowEnding("failed", Failure(kind=kind, message=message))
