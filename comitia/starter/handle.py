"""One run, to follow, steer and read."""

import asyncio
import os
import time
import uuid
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from comitia.errors import InputError, NotFoundError, UnavailableError, did_you_mean
from comitia.protocol.failures import BUSY, Fault, RefusedError, RunCancelledError, RunFailedError
from comitia.protocol.payload import repaired
from comitia.protocol.public import (
    Action,
    Answer,
    Decision,
    Failure,
    Gate,
    Message,
    Result,
    RunState,
    trace_id_of,
)
from comitia.protocol.wire import decode, encode
from comitia.squad.base import problems_of
from comitia.squad.budget import Budget
from comitia.starter.connection import Connection, explained
from comitia.store import reading, recording, runs
from comitia.store.database import Store
from comitia.store.reading import RunReport
from comitia.store.runs import RunSummary

if TYPE_CHECKING:
    from temporalio.client import WorkflowExecutionDescription, WorkflowHandle

T = TypeVar("T")
Sent = TypeVar("Sent", bound=BaseModel)

_BRIEFLY = timedelta(seconds=2)
_POLL_SECONDS = 0.1
_IDLE_POLL_SECONDS = 0.5
_RECONCILE_SECONDS = 2
_DECIDE_SECONDS = 60
MAX_EDIT_BYTES = 1_000_000


class RunHandle(Generic[T]):
    """A run. Reading it needs only the store; steering it needs a server and a worker.

    Attributes:
        is_new: This handle started the run, and did not find it already there.
    """

    def __init__(
        self,
        store: Store,
        connection: Connection,
        run_id: str,
        workflow_id: str,
        output: Any = None,
        *,
        is_new: bool = False,
    ) -> None:
        self.run_id = run_id
        self.workflow_id = workflow_id
        self.is_new = is_new
        self._store = store
        self._connection = connection
        self._output = output

    async def state(self) -> RunState:
        """Return the run's state: from its workflow if a worker answers, and otherwise as last recorded."""
        from temporalio.client import WorkflowQueryFailedError
        from temporalio.common import RawValue
        from temporalio.service import RPCError

        recorded = await self.recorded_state(reconcile=True)
        if not recorded.is_open:
            return recorded
        try:
            raw = await (await self._workflow()).query("state", result_type=RawValue, rpc_timeout=_BRIEFLY)
        except (UnavailableError, RPCError, WorkflowQueryFailedError):
            return recorded
        live = decode(RunState, raw)
        if live.run_id != self.run_id:
            return recorded
        whole = {gate.id: gate.subject for gate in recorded.pending_approvals}
        for gate in live.pending_approvals:
            gate.subject = whole.get(gate.id, gate.subject)
        return live

    async def recorded_state(self, *, reconcile: bool = False) -> RunState:
        """Return the run's state from the store, first correcting it against Temporal if asked."""
        run = await self._store.read(runs.get, self.run_id)
        if reconcile and (run is None or run.is_open):
            await self.reconcile()
            run = await self._store.read(runs.get, self.run_id)
        if run is not None:
            return await self._store.read(reading.state, run)
        state = RunState(run_id=self.run_id, trace_id=trace_id_of(self.run_id), workflow_id=self.workflow_id)
        # A run that was refused as it opened has no rows; only Temporal knows why.
        if reconcile and (ending := await self._ending_in_temporal()):
            state.status, state.error, state.ok = "failed", ending, False
        return state

    async def follow(self) -> AsyncIterator[RunState]:
        """Yield the state whenever it changes, until the run ends."""
        last, checked, pause = None, time.monotonic() - _RECONCILE_SECONDS, _POLL_SECONDS
        while True:
            is_due = time.monotonic() - checked >= _RECONCILE_SECONDS or (
                last is not None and last.status == "pending"
            )
            checked = time.monotonic() if is_due else checked
            state = await self.recorded_state(reconcile=is_due)
            if state != last:
                pause = _POLL_SECONDS
                yield (last := state)
            if not state.is_open:
                return
            await asyncio.sleep(pause)
            pause = min(1.2 * pause, _IDLE_POLL_SECONDS)

    async def wait(self) -> RunState:
        """Return the state once the run has ended or needs a person."""
        async for state in self.follow():
            if not state.is_open or state.status == "waiting_human":
                return state
        raise AssertionError("Following ends only with the run.")

    async def approvals(self) -> AsyncIterator[Gate]:
        """Yield each gate as it opens, until the run ends."""
        seen = set()
        async for state in self.follow():
            for gate in state.pending_approvals:
                if gate.id not in seen:
                    seen.add(gate.id)
                    yield gate

    async def result(self) -> Result[T]:
        """Wait for the run to end, and return its result with the whole output.

        Only an `ok` result is typed: the best output of a run that stopped early may be any step's.

        Raises:
            RunFailedError: It ended with a fault.
            RunCancelledError: It was cancelled.
        """
        run = await self._store.read(runs.get, self.run_id) if not self.is_new else None
        if run is None or run.is_open:
            await self.closed()
        result = await self._store.read(reading.result_of, self.run_id)
        if result is None:
            state = await self.recorded_state(reconcile=True)
            if state.status == "cancelled":
                raise RunCancelledError(
                    f"Run {self.run_id} was cancelled. `comitia resume {self.run_id}` continues it."
                )
            error = state.error or Failure(
                kind=Fault.WRONG_STORE, message="Its worker recorded it in another store."
            )
            raise RunFailedError(self.run_id, error.kind, error.message)
        if self._output is not None and result.ok:
            try:
                result.output = TypeAdapter(self._output).validate_python(result.output, strict=False)
            except ValidationError as error:
                problems = "; ".join(map(str, problems_of(error)[:3]))
                raise InputError(
                    f"Run {self.run_id}'s output is not the type asked for: {problems}"
                ) from None
        return result

    async def closed(self) -> None:
        """Wait until Temporal has closed the run's workflow, through any restart of the server."""
        from temporalio.client import WorkflowFailureError
        from temporalio.service import RPCError, RPCStatusCode

        temporal, history_id = await self._connection.get(), self.run_id
        while True:
            try:
                await temporal.get_workflow_handle(self.workflow_id, run_id=history_id).result()
            except WorkflowFailureError:
                pass
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    await asyncio.sleep(1)
                    continue
                # A long run's first history may be past its retention.
                latest = await self._describe()
                if latest and latest.run_id != history_id:
                    history_id = latest.run_id
                    continue
            return

    async def decide(
        self,
        action: Action,
        id: str | None = None,
        *,
        by: str,
        comment: str | None = None,
        edit: Any = None,
        budget: Budget | None = None,
    ) -> Gate:
        """Decide a gate, by default the only pending one, and return it.

        Raises:
            RefusedError: The decision cannot apply, and nothing changed.
        """
        edit = edit.model_dump(mode="json", by_alias=True) if isinstance(edit, BaseModel) else edit
        fields = {
            "action": action,
            "by": by,
            "comment": comment,
            "edit": edit,
            "id": id or await self._only_gate(),
        }
        decision = _checked(Decision, {**repaired(fields), "budget": budget})
        if len(decision.model_dump_json().encode()) > MAX_EDIT_BYTES:
            raise InputError(f"An edit can have up to {MAX_EDIT_BYTES:,} bytes. Ask for a revision instead.")
        try:
            async with asyncio.timeout(_DECIDE_SECONDS):
                return decode(Gate, await self._update("decide", decision))
        except TimeoutError:
            raise UnavailableError(
                f"No worker answered within {_DECIDE_SECONDS} seconds. Start one on the run's task queue, "
                "and see with `comitia status` whether the decision applied."
            ) from None

    async def approve(
        self,
        id: str | None = None,
        *,
        by: str,
        comment: str | None = None,
        edit: Any = None,
        budget: Budget | None = None,
    ) -> Gate:
        """Approve a gate, optionally replacing its subject or, at a budget gate, adding to the budget."""
        return await self.decide("approve", id, by=by, comment=comment, edit=edit, budget=budget)

    async def reject(self, id: str | None = None, *, by: str, comment: str | None = None) -> Gate:
        """Reject a gate."""
        return await self.decide("reject", id, by=by, comment=comment)

    async def revise(self, id: str | None = None, *, by: str, comment: str) -> Gate:
        """Send the work back to the stage before the gate."""
        return await self.decide("revise", id, by=by, comment=comment)

    async def say(self, text: str | None = None, *, end: bool = False) -> Answer:
        """Send a message to an interactive swarm, and return its reply. With `end`, the run then moves on."""
        message = _checked(Message, {"text": repaired(text), "end": end})
        return decode(Answer, await self._update("say", message))

    async def cancel(self) -> None:
        """Ask the run to stop. It ends `cancelled` once the calls in flight have settled."""
        await self._require_open()
        with explained("cancel the run"):
            await (await self._workflow()).cancel()

    async def summary(self) -> RunSummary:
        """Return the run's row."""
        await self.recorded_state(reconcile=True)
        return await self._store.read(runs.find, self.run_id)

    async def report(self) -> RunReport:
        """Return all that is recorded: steps, conversations, calls and approvals."""
        return await self._store.read(reading.report, await self.summary())

    async def read_file(self, name: str) -> bytes:
        """Return a file that the run saved."""
        files = {file.name: file for file in await self._store.read(reading.files, self.run_id)}
        if name not in files:
            raise NotFoundError(f"The run saved no file '{name}'. {did_you_mean(name, files)}")
        return await asyncio.to_thread(self._store.artifacts.get, files[name])

    async def download(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the run's saved files into a folder, and return their paths."""
        from comitia.formats import write_files

        files = await self._store.read(reading.files, self.run_id)
        contents = {file.name: await asyncio.to_thread(self._store.artifacts.get, file) for file in files}
        await asyncio.to_thread(write_files, Path(folder), contents)
        return [Path(folder, name) for name in contents]

    async def reconcile(self) -> bool:
        """Close the run's rows if Temporal ended it without letting it do so. Tell whether that happened."""
        error = await self._ending_in_temporal()
        run = await self._store.read(runs.get, self.run_id) if error else None
        if error is None or run is None or not run.is_open:
            return False
        await self._store.write(recording.close_abandoned, run.ref, "failed", error, datetime.now(UTC))
        return True

    async def _ending_in_temporal(self) -> Failure | None:
        from temporalio.client import WorkflowFailureError
        from temporalio.exceptions import ApplicationError
        from temporalio.service import RPCError

        try:
            latest = await self._describe()
            # Not knowing the run proves nothing: this may be another server than the run's.
            if latest is None:
                latest = await self._describe(self.run_id)
                if latest is None:
                    return None
            elif latest.status is not None and latest.status.name in ("RUNNING", "CONTINUED_AS_NEW"):
                return None
            temporal = await self._connection.get()
            await temporal.get_workflow_handle(self.workflow_id, run_id=latest.run_id).result(
                rpc_timeout=_BRIEFLY
            )
        except WorkflowFailureError as failure:
            if isinstance(failure.cause, ApplicationError):
                return Failure(kind=failure.cause.type or Fault.INTERNAL, message=failure.cause.message)
            return Failure(
                kind=Fault.TERMINATED, message=f"Temporal ended the run ({failure.cause}). Resume it."
            )
        except (UnavailableError, RPCError):
            pass
        return None

    async def _describe(self, history_id: str | None = None) -> "WorkflowExecutionDescription | None":
        """Describe one of this run's histories, by default the workflow id's latest if that is this run's."""
        from temporalio.service import RPCError

        temporal = await self._connection.get()
        try:
            described = await temporal.get_workflow_handle(self.workflow_id, run_id=history_id).describe(
                rpc_timeout=_BRIEFLY
            )
        except RPCError:
            return None
        return described if described.raw_info.first_run_id == self.run_id else None

    async def _workflow(self) -> "WorkflowHandle[Any, Any]":
        temporal = await self._connection.get()
        return temporal.get_workflow_handle(self.workflow_id, first_execution_run_id=self.run_id)

    async def _require_open(self) -> RunState:
        state = await self.recorded_state(reconcile=True)
        if not state.is_open:
            raise RefusedError(f"Run {self.run_id} has ended ({state.status}), so nothing can change it.")
        return state

    async def _only_gate(self) -> str:
        pending = (await self._require_open()).pending_approvals
        if not pending:
            raise RefusedError(f"Run {self.run_id} is not waiting for an approval.")
        if len(pending) > 1:
            raise InputError(
                f"{len(pending)} approvals are pending. Name one: {', '.join(g.id for g in pending[:20])}."
            )
        return pending[0].id

    async def _update(self, name: str, payload: BaseModel) -> Any:
        from temporalio.client import WorkflowUpdateFailedError, WorkflowUpdateRPCTimeoutOrCancelledError
        from temporalio.common import RawValue
        from temporalio.service import RPCError, RPCStatusCode

        workflow, update_id = await self._workflow(), str(uuid.uuid4())
        while True:
            with explained(f"deliver '{name}'"):
                try:
                    return await workflow.execute_update(
                        name, encode(payload), id=update_id, result_type=RawValue
                    )
                except WorkflowUpdateFailedError as failure:
                    if getattr(failure.cause, "type", None) != BUSY:
                        raise RefusedError(getattr(failure.cause, "message", str(failure.cause))) from None
                    update_id = str(uuid.uuid4())
                except WorkflowUpdateRPCTimeoutOrCancelledError:
                    if (task := asyncio.current_task()) and task.cancelling():
                        raise asyncio.CancelledError from None
                except RPCError as error:
                    await self._require_open()
                    if error.status != RPCStatusCode.RESOURCE_EXHAUSTED:
                        raise
            await asyncio.sleep(_POLL_SECONDS / 2)


def _checked(kind: type[Sent], fields: dict[str, Any]) -> Sent:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InputError("\n".join(map(str, problems_of(error)))) from None
