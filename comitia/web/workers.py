"""Makes sure that a worker will answer before a run is steered."""

import asyncio
import logging
import shlex
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from importlib import import_module

from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError

from comitia.errors import ComitiaError, UnavailableError
from comitia.settings import Settings
from comitia.squad.loading.files import load_squads
from comitia.starter import Client
from comitia.starter.connection import is_embedded
from comitia.store.records import runs
from comitia.store.records.runs import RunSummary

log = logging.getLogger("comitia")

ANSWER_SECONDS = 10.0
_IDLE_SECONDS = 3
_PRIVATE_PREFIX = "comitia-cli-"


@dataclass
class _Borrowed:
    ready: "asyncio.Future[None]"
    users: int = 0
    run_ids: set[str] = field(default_factory=set)


class Workers:
    """Serves the private queues of `comitia run` for as long as their runs have work to do."""

    def __init__(
        self, client: Client, settings: Settings, *, has_worker: bool, may_start: bool, has_key: bool
    ) -> None:
        self._client = client
        self._settings = settings
        self._has_worker = has_worker
        self._may_start = may_start
        self._has_key = has_key
        self._borrowed: dict[str, _Borrowed] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serving(
        self, run: RunSummary, *, must_answer: bool = True, needs_model: bool = False
    ) -> AsyncIterator[set[str]]:
        """Have a worker on the run's queue, and give the ids of the runs that it stays for.

        Raises:
            UnavailableError: There is none, and this server cannot start one that could do the work.
        """
        queue = run.task_queue
        is_ours = self._has_worker and queue == self._client.task_queue
        source = [] if is_ours else await self._sources(queue)
        if needs_model and not run.rehearsal and not self._has_key and (is_ours or source):
            raise UnavailableError(
                "That needs the model, and this server has no ANTHROPIC_API_KEY, so nothing was changed. "
                "Restart it with one."
            )
        if not (source and self._may_start):
            if must_answer and not is_ours and not await self._answers(run):
                raise UnavailableError(
                    f"No worker is serving this run, so nothing was changed. Start one, then try again: "
                    f"comitia worker {shlex.join(source) or 'FILES'} --task-queue {queue}"
                )
            yield set()
            return
        borrowed = self._borrowed.get(queue) or self._borrow(queue, source)
        borrowed.users += 1
        borrowed.run_ids.add(run.run_id)
        try:
            await asyncio.shield(borrowed.ready)
            yield borrowed.run_ids
        finally:
            borrowed.users -= 1

    async def _sources(self, queue: str) -> list[str]:
        # On a shared server, any other queue is some deployment's own.
        if not queue.startswith(_PRIVATE_PREFIX) and not is_embedded():
            return []
        noted = await self._client.store.read(runs.queue_source, queue, socket.gethostname())
        return noted.splitlines() if noted else []

    async def _answers(self, run: RunSummary) -> bool:
        # Temporal goes on listing a poller for minutes after it has gone; only an answer proves one.
        workflow = (await self._client.connection.get()).get_workflow_handle(run.workflow_id)
        try:
            with suppress(WorkflowQueryFailedError):
                await workflow.query("state", rpc_timeout=timedelta(seconds=ANSWER_SECONDS))
        except RPCError:
            return False
        return True

    def _borrow(self, queue: str, source: list[str]) -> _Borrowed:
        borrowed = self._borrowed[queue] = _Borrowed(asyncio.get_running_loop().create_future())
        task = asyncio.create_task(self._serve(queue, source, borrowed))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return borrowed

    async def _serve(self, queue: str, source: list[str], borrowed: _Borrowed) -> None:
        try:
            await asyncio.to_thread(import_module, "comitia.worker")
            from comitia.worker import ComitiaPlugin
            from comitia.worker.serving import working

            store = self._client.store
            squads = await asyncio.to_thread(load_squads, source)
            plugin = ComitiaPlugin(*squads, settings=self._settings, store=store)
            async with working(Client(store, self._client.connection, queue), plugin):
                borrowed.ready.set_result(None)
                await self._idle(borrowed)
                del self._borrowed[queue]
        except Exception as error:
            if borrowed.ready.done() or not isinstance(error, ComitiaError):
                log.exception("The worker for %s stopped", queue)
            if not borrowed.ready.done():
                message = (
                    f"This run's worker cannot be started from its files, so nothing was changed. {error}"
                )
                borrowed.ready.set_exception(UnavailableError(message))
        finally:
            if self._borrowed.get(queue) is borrowed:
                del self._borrowed[queue]

    async def _idle(self, borrowed: _Borrowed) -> None:
        """Wait until the runs have ended or need a person. Rows lag a moment, so look twice."""
        quiet = 0
        while quiet < 2:
            await asyncio.sleep(_IDLE_SECONDS)
            found = [await self._client.store.read(runs.get, run_id) for run_id in list(borrowed.run_ids)]
            is_busy = any(run is not None and run.status in ("pending", "running") for run in found)
            quiet = 0 if is_busy or borrowed.users else quiet + 1

    async def close(self) -> None:
        """Stop every worker that was started here."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
