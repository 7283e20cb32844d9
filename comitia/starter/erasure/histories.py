"""Finds and deletes a customer's workflows in Temporal."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from temporalio.api.common.v1 import WorkflowExecution as Execution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client as TemporalClient
from temporalio.client import WorkflowExecution, WorkflowExecutionDescription
from temporalio.service import RPCError, RPCStatusCode

from comitia.errors import InputError, UnavailableError
from comitia.protocol.comparing import COMPARE_WORKFLOW
from comitia.protocol.erasure import Remains, RunInTemporal
from comitia.protocol.judging import EVALUATE_WORKFLOW
from comitia.protocol.public import WORKFLOW_TYPES, RunInput
from comitia.protocol.values import as_text
from comitia.starter.connection import Connection
from comitia.starter.first_request import first_input, first_request
from comitia.store.database import Store
from comitia.store.records import reconciling, runs
from comitia.store.records.customers import Customer

Item = TypeVar("Item")
T = TypeVar("T")

_AT_ONCE = 16
_NOTICE = re.compile(r"limit-[0-9a-f]{24}/")
# Temporal deletes a workflow only once its queues have moved past that workflow's end.
PATIENCE_SECONDS = 180


async def each(items: Iterable[Item], work: Callable[[Item], Awaitable[T]]) -> list[T]:
    """Work on several items at a time, and return the results in order."""
    listed, results = list(items), list[T]()
    for start in range(0, len(listed), _AT_ONCE):
        results += await asyncio.gather(*map(work, listed[start : start + _AT_ONCE]))
    return results


@dataclass
class Unrecorded:
    """The workflows of which the store has no row.

    Attributes:
        remains: Of the customer's: runs that wait for a worker or were refused by one, and evaluations.
        waiting: Those among them that are open.
        others_files: What the runs of others, which still wait for a worker, have uploaded.
    """

    remains: Remains = field(default_factory=Remains)
    waiting: list[RunInTemporal] = field(default_factory=list)
    others_files: set[str] = field(default_factory=set)


@dataclass
class Histories:
    """A customer's histories on one server.

    Attributes:
        parents: The ids of other workflows that started the customer's runs, and so hold their tasks.
        elsewhere: How many runs were on another server.
    """

    store: Store
    connection: Connection
    temporal: TemporalClient
    customer: Customer
    parents: set[str] = field(default_factory=set)
    elsewhere: int = 0

    async def unrecorded(self, noted: list[RunInTemporal]) -> Unrecorded:
        """Look through the workflows that may have no row. Those that a client `noted` need no listing."""
        found, kinds = Unrecorded(), ", ".join(map(_quoted, ["Squad", *WORKFLOW_TYPES.values()]))
        unfinished = "ExecutionStatus != 'Completed' AND ExecutionStatus != 'ContinuedAsNew'"
        listed = {(w.id, w.run_id) async for w in self._listed(f"WorkflowType IN ({kinds}) AND {unfinished}")}

        async def look_at_run(ids: tuple[str, str]) -> None:
            if await self.store.read(runs.get, ids[1]) or not (described := await self._describe(*ids)):
                return
            request = await first_request(self.connection, *ids)
            if request is None or request.store not in (None, self.store.id):
                return
            uploads = {
                file.sha256 for file in (*request.files, request.input_file, request.outputs_file) if file
            }
            run, is_open = RunInTemporal(workflow_id=ids[0], run_id=ids[1]), described.close_time is None
            if await self._asked_by_customer(request):
                found.remains.include(Remains(runs=[run], files=uploads))
                found.waiting += [run] if is_open else []
            elif is_open:
                found.others_files |= uploads

        async def look_at_evaluation(listed: WorkflowExecution) -> None:
            if await self._describe(listed.id, listed.run_id):
                asked = await first_input(self.connection, listed.id, listed.run_id)
                if await self._is_customers_run(str(asked.get("run_id"))):
                    found.remains.runs.append(RunInTemporal(workflow_id=listed.id, run_id=listed.run_id))

        async def look_at_notice(listed: WorkflowExecution) -> None:
            if await self._describe(listed.id, listed.run_id):
                notice = await first_input(self.connection, listed.id, listed.run_id)
                pot, is_ours = (
                    notice.get("limit", {}).get("pot"),
                    notice.get("run", {}).get("store") == self.store.id,
                )
                if is_ours and [pot] == [as_text(value) for value in self.customer.values.values()]:
                    found.remains.runs.append(RunInTemporal(workflow_id=listed.id, run_id=listed.run_id))

        # The notice that a limit is nearly used up names its pot, and belongs to no run.
        await each(
            [w async for w in self._listed("WorkflowId STARTS_WITH 'limit-'") if _NOTICE.match(w.id)],
            look_at_notice,
        )
        await each(listed | {(run.workflow_id, run.run_id) for run in noted}, look_at_run)
        await each(
            [w async for w in self._listed(f"WorkflowType = '{EVALUATE_WORKFLOW}'")], look_at_evaluation
        )
        return found

    async def _asked_by_customer(self, request: RunInput) -> bool:
        return (
            await self._is_customers_run(request.resume)
            if request.resume
            else self.customer.has(request.context)
        )

    async def _is_customers_run(self, name: str) -> bool:
        with suppress(InputError):
            return self.customer.has((await self.store.read(runs.find, name)).context)
        return False

    async def terminate(self, run: RunInTemporal) -> None:
        """End a workflow that no worker has opened, before one does."""
        with suppress(RPCError):
            await self.temporal.get_workflow_handle(run.workflow_id, run_id=run.run_id).terminate()

    async def of(self, theirs: list[RunInTemporal]) -> list[WorkflowExecutionDescription]:
        """Return every history of some runs and of their hooks, the oldest first."""
        marks = set(await reconciling.server_marks(self.temporal, self.store.home))
        by_run = await each(theirs, self._of_run)
        found = {history.run_id: history for histories in by_run for history in histories}
        self.elsewhere = sum(
            bool(run.server_marks and not marks & set(run.server_marks) and not histories)
            for run, histories in zip(theirs, by_run, strict=True)
        )
        own = {history.id for history in found.values()}
        self.parents = {history.parent_id for history in found.values() if history.parent_id} - own
        self.parents = {name for name in self.parents if not name.startswith(f"{COMPARE_WORKFLOW.lower()}-")}
        return sorted(found.values(), key=lambda history: history.start_time)

    async def _of_run(self, run: RunInTemporal) -> list[WorkflowExecutionDescription]:
        # A hook's id begins with its run's. Listings lag, so the known ends of the chain are followed too.
        query = (
            f"WorkflowId = {_quoted(run.workflow_id)} OR WorkflowId STARTS_WITH {_quoted(run.run_id + '/')}"
        )
        waiting = [(listed.id, listed.run_id) async for listed in self._listed(query)]
        waiting += [(run.workflow_id, history_id) for history_id in (run.run_id, run.history_id or "", "")]
        found, seen = {}, set()
        while waiting:
            if (ids := waiting.pop()) in seen:
                continue
            seen.add(ids)
            history = await self._describe(*ids)
            if history and (history.id != run.workflow_id or history.raw_info.first_run_id == run.run_id):
                found[history.run_id] = history
                if history.run_id != history.raw_info.first_run_id and (
                    earlier := await self._before(history)
                ):
                    waiting.append((history.id, earlier))
        return list(found.values())

    async def _before(self, history: WorkflowExecutionDescription) -> str:
        handle = self.temporal.get_workflow_handle(history.id, run_id=history.run_id)
        started = await anext(handle.fetch_history_events(page_size=1))
        return started.workflow_execution_started_event_attributes.continued_execution_run_id

    async def delete(self, histories: list[WorkflowExecutionDescription]) -> None:
        """Delete histories, and wait until the server has done so.

        Raises:
            UnavailableError: It has not done so in time.
        """

        async def ask(history: WorkflowExecutionDescription) -> None:
            execution = Execution(workflow_id=history.id, run_id=history.run_id)
            request = DeleteWorkflowExecutionRequest(
                namespace=self.temporal.namespace, workflow_execution=execution
            )
            try:
                await self.temporal.workflow_service.delete_workflow_execution(request)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise

        await each(histories, ask)
        deadline = time.monotonic() + PATIENCE_SECONDS
        for history in histories:
            while await self._describe(history.id, history.run_id):
                if time.monotonic() > deadline:
                    raise UnavailableError("Temporal has agreed to delete them, but has not yet done so.")
                await asyncio.sleep(0.2)

    async def _describe(self, workflow_id: str, history_id: str) -> WorkflowExecutionDescription | None:
        try:
            return await self.temporal.get_workflow_handle(workflow_id, run_id=history_id or None).describe()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return None

    def _listed(self, query: str) -> AsyncIterator[WorkflowExecution]:
        return self.temporal.list_workflows(query)


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'"
