"""A worker and a client in one process."""

import atexit
import gc
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import cache
from typing import Any

from temporalio.client import Client as TemporalClient
from temporalio.worker import Worker

from comitia.activities.heartbeats import QUICKEST_INTERVAL
from comitia.protocol.payload import digest
from comitia.protocol.public import DEFAULT_TASK_QUEUE
from comitia.settings import Settings
from comitia.squad.squad import Squad
from comitia.squad.tools.tool import Deps
from comitia.starter import Client, connect
from comitia.starter.local_guards import ServedCode
from comitia.worker.plugin import ComitiaPlugin

_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


@asynccontextmanager
async def serve(
    *squads: Squad,
    task_queue: str | None = None,
    tools: Iterable[object] = (),
    deps: Deps | None = None,
    model_client: Any = None,
    settings: Settings | None = None,
    temporal: TemporalClient | None = None,
) -> AsyncIterator[Client]:
    """Run a worker for some squads, and give its client. With no server configured, start the embedded one.

    Args:
        task_queue: By default one named after the squads, so that a restarted program picks its runs up
            again and never takes another program's.
    """
    names = sorted(squad.name for squad in squads)
    task_queue = task_queue or (f"{DEFAULT_TASK_QUEUE}-{digest(names)[:8]}" if squads else DEFAULT_TASK_QUEUE)
    settings = settings or Settings.load()
    async with connect(
        task_queue=task_queue, settings=settings, temporal=temporal, start_server=True
    ) as client:
        plugin = ComitiaPlugin(
            *squads, tools=tools, deps=deps, model_client=model_client, settings=settings, store=client.store
        )
        async with working(client, plugin):
            yield client


@asynccontextmanager
async def working(
    client: Client, plugin: ComitiaPlugin, *, owns_process: bool = False
) -> AsyncIterator[Worker]:
    """Run a worker on a client's task queue. On leaving, calls in flight get time to finish.

    Args:
        owns_process: The process is Comitia's own command, so its garbage collector may be tuned.
    """
    settings = plugin.services.settings
    # Before the worker starts, so that what is wrong is raised here and not in its task.
    async with plugin.running():
        worker = Worker(
            await client.connection.get(),
            task_queue=client.task_queue,
            plugins=[plugin],
            max_concurrent_activities=settings.max_activities,
            max_cached_workflows=settings.cached_runs,
            # How long a run waits for a dead worker before another takes it.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            # The activities keep their own pace, which the SDK would slow to nearly the whole timeout.
            max_heartbeat_throttle_interval=QUICKEST_INTERVAL,
            graceful_shutdown_timeout=timedelta(seconds=settings.drain_timeout),
            max_eager_activity_reservations_per_workflow_task=10,
        )
        if owns_process:
            tune_collector()
        services = plugin.services
        with client.connection.guards.beside(
            ServedCode(services.squads, services.code.guards, services.deps_for_guard)
        ):
            async with worker:
                yield worker


# Only once, because what is frozen is never collected.
@cache
def tune_collector() -> None:
    """Keep the collector off modules and models: walking them again stalls heartbeats and workflow tasks."""
    gc.collect()
    gc.freeze()
    # By default it would run several times in each step, over objects that are about to be freed anyway.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # Otherwise some of torch's extensions print a report of leaks.
    atexit.register(gc.unfreeze)
