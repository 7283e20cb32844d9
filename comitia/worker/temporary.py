"""The workers that a server starts on demand, and keeps until their runs have nothing left to do."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError

from comitia.errors import ComitiaError, UnavailableError
from comitia.squad.loading.files import load_squads
from comitia.squad.squad import Squad
from comitia.starter import Client
from comitia.starter.needs import Needs
from comitia.store.records import runs
from comitia.store.records.runs import RunSummary
from comitia.worker.on_demand import ensure_worker, no_worker, noted_sources

log = logging.getLogger("comitia")

ANSWER_SECONDS = 10.0
_IDLE_SECONDS = 3


@dataclass
class _TemporaryWorker:
    ready: "asyncio.Future[None]"
    users: int = 0
    run_ids: set[str] = field(default_factory=set)


class TemporaryWorkers:
    """Makes sure that a worker will answer before a request steers a run."""

    def __init__(self, client: Client, *, has_worker: bool, may_start: bool, has_key: bool) -> None:
        self._client = client
        self._has_worker = has_worker
        self._may_start = may_start
        self._has_key = has_key
        self._running: dict[str, _TemporaryWorker] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serving(
        self, run: RunSummary, needs: Needs, *, must_answer: bool = True
    ) -> AsyncIterator[set[str]]:
        """Have a worker on the run's queue, and give the ids of the runs that it stays for.

        Raises:
            UnavailableError: There is none, and this server cannot start one that could do the work.
        """
        queue = run.task_queue
        is_ours = self._has_worker and queue == self._client.task_queue
        files = None if is_ours else await noted_sources(self._client, queue)
        if needs == "models" and not run.rehearsal and not self._has_key and (is_ours or files):
            raise UnavailableError(
                "That needs the model, and this server has no ANTHROPIC_API_KEY, so nothing was changed. "
                "Restart it with one."
            )
        if not (files and self._may_start):
            if must_answer and not is_ours and not await self._answers(run):
                raise no_worker(queue, files or ())
            yield set()
            return
        worker = self._running.get(queue) or self._start(run)
        worker.users += 1
        worker.run_ids.add(run.run_id)
        try:
            await asyncio.shield(worker.ready)
            yield worker.run_ids
        finally:
            worker.users -= 1

    async def _answers(self, run: RunSummary) -> bool:
        # Temporal goes on listing a poller for minutes after it has gone; only an answer proves one.
        workflow = (await self._client.connection.get()).get_workflow_handle(run.workflow_id)
        try:
            with suppress(WorkflowQueryFailedError):
                await workflow.query("state", rpc_timeout=timedelta(seconds=ANSWER_SECONDS))
        except RPCError:
            return False
        return True

    def _start(self, run: RunSummary) -> _TemporaryWorker:
        worker = self._running[run.task_queue] = _TemporaryWorker(asyncio.get_running_loop().create_future())
        task = asyncio.create_task(self._serve(run, worker))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return worker

    async def _serve(self, run: RunSummary, worker: _TemporaryWorker) -> None:
        queue = run.task_queue
        try:
            async with ensure_worker(self._client, run, _load):
                worker.ready.set_result(None)
                await self._idle(worker)
                del self._running[queue]
        except Exception as error:
            if worker.ready.done() or not isinstance(error, ComitiaError):
                log.exception("The worker for %s stopped", queue)
            if not worker.ready.done():
                message = (
                    f"This run's worker cannot be started from its files, so nothing was changed. {error}"
                )
                worker.ready.set_exception(UnavailableError(message))
        finally:
            if self._running.get(queue) is worker:
                del self._running[queue]

    async def _idle(self, worker: _TemporaryWorker) -> None:
        """Wait until the runs have ended or need a person. Rows lag a moment, so look twice."""
        quiet = 0
        while quiet < 2:
            await asyncio.sleep(_IDLE_SECONDS)
            found = [await self._client.store.read(runs.get, run_id) for run_id in list(worker.run_ids)]
            is_busy = any(run is not None and run.status in ("pending", "running") for run in found)
            quiet = 0 if is_busy or worker.users else quiet + 1

    async def close(self) -> None:
        """Stop every worker that was started here."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def _load(files: list[Path]) -> tuple[list[Squad], list[object]]:
    """Load squads off the event loop. A broken file is an error, since nobody here would see a warning."""
    return await asyncio.to_thread(load_squads, files), []
