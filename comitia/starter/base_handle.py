"""What all parts of a run's handle rest on: its recorded state, its events, and the sending of updates."""

import asyncio
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from comitia.errors import InputError, UnavailableError
from comitia.protocol.failures import BUSY, Fault, RefusedError
from comitia.protocol.guards import BLOCKED_TEXT, CHANGED_ARGUMENTS
from comitia.protocol.public import (
    Decision,
    Failure,
    Guarded,
    RunState,
    trace_id_of,
)
from comitia.protocol.wire import encode
from comitia.squad.base import problems_of
from comitia.starter.connection import Connection, explained
from comitia.starter.events import StreamEvent
from comitia.starter.guarding import guarded_sent
from comitia.starter.run_workflow import RunWorkflow
from comitia.starter.streaming import Feed, TextWanted
from comitia.store.database import Store
from comitia.store.records import reading, runs
from comitia.store.records.reconciling import Standing, WorkflowEnding

Sent = TypeVar("Sent", bound=BaseModel)
Words = TypeVar("Words", bound=Guarded)

POLL_SECONDS = 0.1
_DECIDE_SECONDS = 60
_MOST_FAILED_TASKS = 10
UNRECORDED = (
    "The run has ended, and this store has no record of it. Its worker used another store, or this one was "
    "pruned or restored from before the run began. `temporal workflow result` shows how it ended."
)


class BaseHandle:
    """Names a run, and reaches it in the store and in Temporal."""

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
        self.differs: list[str] = []
        self.first_message: tuple[str, str] | None = None
        self._store = store
        self._connection = connection
        self._output = output
        self._workflow = RunWorkflow(store, connection, run_id, workflow_id)

    async def recorded_state(self, *, reconcile: bool = False) -> RunState:
        """Return the run's state from the store, first correcting it against Temporal if asked."""
        run = await self._store.read(runs.get, self.run_id)
        standing: Standing = "open"
        if reconcile and (run is None or run.is_open):
            standing = await self._workflow.standing()
            run = await self._store.read(runs.get, self.run_id)
        if run is None:
            state = RunState(
                run_id=self.run_id, trace_id=trace_id_of(self.run_id), workflow_id=self.workflow_id
            )
            # A run that was refused as it opened has no rows; only Temporal knows why.
            if isinstance(standing, WorkflowEnding):
                state.status, state.error, state.ok = standing.status, standing.error, False
                if standing.status != "failed" and standing.error:
                    state.status, state.error = "failed", Failure(kind=Fault.WRONG_STORE, message=UNRECORDED)
            return state
        state = await self._store.read(reading.state, run)
        if state.is_open:
            state.error = self._workflow.trouble
        return state

    def raise_if_stuck(self) -> None:
        """Raise `UnavailableError` if Temporal has shown for a while that the run cannot go on."""
        self._workflow.raise_if_stuck()

    def stream(self, *, after: int = 0, text: bool = True) -> AsyncGenerator[StreamEvent]:
        """Yield the run's events from its beginning to its end: text as it is written, steps, gates and more.

        Args:
            after: The `number` of the last event that you have, to go on from there.
            text: Whether to yield the text of replies.

        Raises:
            UnavailableError: The run's workflow is stuck, or is not on this server.
        """
        if after < 0:
            raise InputError(f"'after' is {after}. Give the number of the last event that you have, or 0.")
        return self._events(after, "all" if text else "none")

    async def _events(self, after: int, text: TextWanted) -> AsyncGenerator[StreamEvent]:
        async with aclosing(Feed(self._store, self.run_id, self.check, after, text).batches()) as batches:
            async for batch in batches:
                for event in batch:
                    yield event
                if not batch:
                    self.raise_if_stuck()

    async def reconcile(self, *, assume_lost: bool = False) -> bool:
        """Close the run's rows if its workflow has ended without doing so. Tell whether that happened.

        Args:
            assume_lost: Also if this server lacks the workflow and is not known to be the run's own.
        """
        run = await self._store.read(runs.get, self.run_id)
        if run is None or not run.is_open:
            return False
        return isinstance(await self._workflow.standing(assume_lost=assume_lost), WorkflowEnding)

    async def check(self) -> RunState | None:
        """Correct the run against Temporal, as cheaply as can be. Return its state if it has no rows."""
        if await self._store.read(runs.get, self.run_id) is None:
            return await self.recorded_state(reconcile=True)
        await self.reconcile()
        return None

    async def _require_open(self) -> RunState:
        state = await self.recorded_state(reconcile=True)
        if not state.is_open:
            raise RefusedError(f"Run {self.run_id} has ended ({state.status}), so nothing can change it.")
        return state

    async def _prompt_update(self, name: str, payload: BaseModel, what: str) -> Any:
        """Send an update that a worker answers at once."""
        try:
            async with asyncio.timeout(_DECIDE_SECONDS):
                return await self._update(name, payload)
        except TimeoutError:
            raise UnavailableError(
                f"No worker answered within {_DECIDE_SECONDS} seconds. Start one on the run's task queue, "
                f"and see with `comitia status` whether {what} applied."
            ) from None

    async def _guarded(self, sent: Words) -> Words:
        if getattr(sent, "guarded", None):
            return sent
        passed = await guarded_sent(self._store, self._connection, self.workflow_id, self.run_id, sent)
        if isinstance(sent, Decision) and passed.words.get("edit") not in (sent.edit, BLOCKED_TEXT):
            pending = (await self.recorded_state()).pending_approvals
            if any(gate.id == sent.id and gate.tool for gate in pending):
                raise RefusedError(CHANGED_ARGUMENTS)
        return passed

    async def _update(self, name: str, payload: BaseModel) -> Any:
        from temporalio.client import WorkflowUpdateFailedError, WorkflowUpdateRPCTimeoutOrCancelledError
        from temporalio.common import RawValue
        from temporalio.service import RPCError, RPCStatusCode

        if isinstance(payload, Guarded):
            payload = await self._guarded(payload)
        workflow, update_id = await self._workflow.handle(), str(uuid.uuid4())
        failed_tasks = 0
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
                    # Temporal drops an update with a task that fails, as a sound one can at a hand-over.
                    if (
                        error.status == RPCStatusCode.FAILED_PRECONDITION
                        and failed_tasks < _MOST_FAILED_TASKS
                    ):
                        failed_tasks += 1
                    elif error.status != RPCStatusCode.RESOURCE_EXHAUSTED:
                        raise
            await asyncio.sleep(POLL_SECONDS / 2)


def checked(kind: type[Sent], fields: dict[str, Any]) -> Sent:
    """Make a payload from what a caller gave, or say what is wrong with that."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InputError("\n".join(map(str, problems_of(error)))) from None
