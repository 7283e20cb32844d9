"""A run's workflow in Temporal, which may be healthy, without a worker, stuck or gone."""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from comitia.errors import UnavailableError
from comitia.protocol.failures import Fault
from comitia.protocol.public import Failure, RunState
from comitia.protocol.records import RunRef
from comitia.protocol.wire import decode
from comitia.starter.connection import Connection, explained
from comitia.store import ownership
from comitia.store.database import Store
from comitia.store.records import reconciling, runs
from comitia.store.records.reconciling import BRIEFLY, Standing, WorkflowEnding

if TYPE_CHECKING:
    from temporalio.client import WorkflowHandle

# How long a worker has to answer, or to get a stuck workflow going again.
PATIENCE_SECONDS = 10.0
_FIRST_LOOK_SECONDS = 1.0
_LONGEST_LOOK_SECONDS = 15.0
_TROUBLES = {
    "stuck": (
        "The run's workflow task keeps failing; Temporal's UI and the worker's log say why. Mend the worker, "
        "or close the run with `comitia cancel {run}` and go on with `comitia resume {run}`."
    ),
    "elsewhere": (
        "This Temporal server does not have the run's workflow. Check TEMPORAL_ADDRESS and "
        "TEMPORAL_NAMESPACE. If the workflow is lost, `comitia resume {run}` goes on from the record, and "
        "`comitia cancel {run}` closes it."
    ),
}


class RunWorkflow:
    """Watches and ends one run's workflow.

    Attributes:
        trouble: Why the run cannot go on, if the last look at Temporal showed that.
    """

    def __init__(self, store: Store, connection: Connection, run_id: str, workflow_id: str) -> None:
        self._store = store
        self._connection = connection
        self._run_id = run_id
        self._workflow_id = workflow_id
        self.trouble: Failure | None = None
        self._troubled_since: float | None = None

    async def handle(self) -> "WorkflowHandle[Any, Any]":
        """Return Temporal's handle, which changes no other run that has the same workflow id."""
        temporal = await self._connection.get()
        return temporal.get_workflow_handle(self._workflow_id, first_execution_run_id=self._run_id)

    async def standing(self, *, assume_lost: bool = False) -> Standing:
        """Reconcile the run's rows with Temporal. While the server is away, the run counts as open."""
        from temporalio.service import RPCError

        standing: Standing = "open"
        with suppress(UnavailableError, RPCError):
            temporal = await self._connection.get()
            standing = await reconciling.reconcile(
                self._store, temporal, self._run_id, self._workflow_id, assume_lost=assume_lost
            )
        if isinstance(standing, str) and standing in _TROUBLES:
            self.trouble = Failure(kind=Fault.STUCK, message=_TROUBLES[standing].format(run=self._run_id))
            self._troubled_since = self._troubled_since or time.monotonic()
        else:
            self.trouble = self._troubled_since = None
        return standing

    def raise_if_stuck(self) -> None:
        """Give up on a run whose trouble has lasted."""
        if (
            self.trouble
            and self._troubled_since
            and time.monotonic() - self._troubled_since > PATIENCE_SECONDS
        ):
            raise UnavailableError(self.trouble.message)

    async def live_state(self) -> RunState | None:
        """Return the state from the workflow itself, if a worker answers soon."""
        from temporalio.client import WorkflowQueryFailedError
        from temporalio.common import RawValue
        from temporalio.service import RPCError

        try:
            raw = await (await self.handle()).query("state", result_type=RawValue, rpc_timeout=BRIEFLY)
            live = decode(RunState, raw)
        # The id may have passed to a workflow of another kind.
        except (UnavailableError, RPCError, WorkflowQueryFailedError, ValueError):
            return None
        return live if live.run_id == self._run_id else None

    async def _is_served(self) -> bool:
        """Tell whether a worker runs the workflow, or has just ended it. A listed poller may be long dead."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            if await self.live_state():
                return True
            if (standing := await self.standing()) != "open":
                return isinstance(standing, WorkflowEnding)
            await asyncio.sleep(0.2)
        return False

    async def closed(self, *, is_new: bool = False) -> None:
        """Wait until the workflow has closed, or the run has ended and no worker will close it.

        Args:
            is_new: It has only just started, so a look for trouble would load the server for nothing.
        """
        await self._connection.get()
        pause = PATIENCE_SECONDS if is_new else _FIRST_LOOK_SECONDS
        waiting = asyncio.create_task(self._until_closed())
        try:
            while not (await asyncio.wait([waiting], timeout=pause))[0]:
                pause = min(1.5 * pause, _LONGEST_LOOK_SECONDS)
                if isinstance(await self.standing(), WorkflowEnding):
                    return
                if await self._has_ended() and (await self._is_abandoned() or not await self._is_served()):
                    return
                self.raise_if_stuck()
            waiting.result()
        finally:
            waiting.cancel()

    async def _has_ended(self) -> bool:
        run = await self._store.read(runs.get, self._run_id)
        return run is not None and not run.is_open

    async def _is_abandoned(self) -> bool:
        return await self._store.read(ownership.holder, RunRef(run_id=self._run_id)) == ownership.NOBODY

    async def _until_closed(self) -> None:
        """Hear of the close as it happens, through any restart of the server."""
        from temporalio.client import WorkflowFailureError
        from temporalio.service import RPCError, RPCStatusCode

        temporal, history_id = await self._connection.get(), self._run_id
        while True:
            try:
                with suppress(WorkflowFailureError):
                    await temporal.get_workflow_handle(self._workflow_id, run_id=history_id).result()
                return
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    # A long run's first history may be past its retention.
                    with suppress(RPCError):
                        latest = await reconciling.describe(temporal, self._run_id, self._workflow_id)
                        if latest is None and await self._has_ended():
                            return
                        history_id = latest.run_id if latest else history_id
            await asyncio.sleep(_FIRST_LOOK_SECONDS)

    async def request_cancel(self) -> bool:
        """Ask the workflow to stop, and tell whether a worker has taken that up."""
        from temporalio.service import RPCError, RPCStatusCode

        with explained("cancel the run"):
            try:
                await (await self.handle()).cancel()
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
        return await self._is_served()

    async def close_by_force(self) -> None:
        """Close the run in the store, after which nothing can spend or act for it, and end its workflow."""
        from temporalio.service import RPCError

        was_open = await self._store.write(reconciling.close, self._run_id, WorkflowEnding("cancelled"))
        if was_open or not await self._has_ended():
            # With its rows closed, a workflow that Temporal could not end fails at its next activity.
            with explained("end the run"), suppress(*(UnavailableError, RPCError) if was_open else ()):
                await (await self.handle()).terminate(reason=reconciling.CANCELLED, rpc_timeout=BRIEFLY)
