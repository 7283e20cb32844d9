"""Adds Comitia's workflows and activities to a Temporal worker."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from importlib import import_module
from typing import Any

from pydantic import BaseModel
from temporalio.api.operatorservice.v1 import ListSearchAttributesRequest
from temporalio.client import Client as TemporalClient
from temporalio.plugin import SimplePlugin
from temporalio.service import RPCError
from temporalio.worker import Worker, WorkerConfig, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from comitia.activities.heartbeats import QUICKEST_INTERVAL, Heartbeats
from comitia.activities.memory.access import warm_memory
from comitia.activities.notices.addresses import check_addresses
from comitia.activities.registry import activities_for
from comitia.activities.services import Services, log
from comitia.claude.endpoints import Endpoints
from comitia.errors import needs_extra
from comitia.lazy_exports import exports_of
from comitia.protocol.identity import with_store, workers_on
from comitia.protocol.payload import Payload
from comitia.settings import Settings
from comitia.squad.base import Definition
from comitia.squad.checks.soundness import needed_extras, require_sound
from comitia.squad.code import Code
from comitia.squad.squad import Squad
from comitia.squad.tools.tool import Deps
from comitia.stack import running_server
from comitia.stack.dev_server import SEARCH_ATTRIBUTES
from comitia.store.database import Store
from comitia.telemetry import tracing
from comitia.telemetry.metrics import serving_metrics
from comitia.worker.changed_code import warn_of_changed_code
from comitia.workflows.registry import WORKFLOWS


class ComitiaPlugin(SimplePlugin):
    """Serves squads from a Temporal worker. Give it to the worker, or to the client that it is made from.

    Args:
        squads: Served by name, with their tools.
        tools: Further tools, tool sets and output models that a run's own definition may name.
        deps: For tools that came with no `@deps` function of their own.
        model_client: An async Anthropic client of any kind, such as Bedrock's or Vertex's. Or a map from
            model ids to clients or to servers' URLs, in which `*` stands for every other model.
    """

    def __init__(
        self,
        *squads: Squad,
        tools: Iterable[object] = (),
        deps: Deps | None = None,
        model_client: Any = None,
        settings: Settings | None = None,
        store: Store | None = None,
    ) -> None:
        super().__init__("comitia", workflows=WORKFLOWS, workflow_runner=_passing_comitia_through)
        self._squads, self._code = squads, Code.of([*tools, deps])
        self._model_client, self._settings, self._store = model_client, settings, store
        self._services: Services | None = None
        self._users = 0
        self._turn = asyncio.Lock()

    @property
    def services(self) -> Services:
        """What the activities share. It is made at first use, so a client or a replayer opens no store."""
        if self._services is None:
            settings = self._settings or Settings.load()
            endpoints = Endpoints(settings, self._model_client)
            services = Services(settings, self._store or Store(settings), self._squads, self._code, endpoints)
            if self._store is None:
                services.cleanup.push_async_callback(asyncio.to_thread, services.store.close)
            for squad in services.squads.values():
                require_sound(squad, services.code)
                for extra, reason in needed_extras(squad).items():
                    with needs_extra(extra, reason):
                        import_module("qdrant_edge")
            if tracing.is_tracing():
                tracing.require_tracing_extra()
            check_addresses(settings)
            self._services = services
        return self._services

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        """Add the workflows and activities, and name the store in the worker's identity."""
        config = super().configure_worker(config)
        config["activities"] = [*(config.get("activities") or ()), *activities_for(self.services)]
        identity = config.get("identity") or config["client"].identity
        config["identity"] = with_store(identity, self.services.store.id)
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        """Make everything ready before the worker polls."""
        async with self.running():
            self.services.is_searchable = await has_search_attributes(worker.client)
            settings = self.services.settings
            self.services.heartbeats = Heartbeats.of(settings, is_embedded=_beats_freely(worker, settings))
            await _warn_of_other_stores(worker, self.services.store)
            await warn_of_changed_code(self.services, worker.task_queue)
            await next(worker)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep deps, tool sets and metrics open. Workers that share the plugin share them."""
        services = self.services
        self._users += 1
        try:
            async with self._turn:
                if not services.is_open:
                    await asyncio.to_thread(services.store.require_artifacts)
                    if services.settings.metrics_address:
                        serving = serving_metrics(services.store, *services.settings.metrics_socket)
                        services.metrics = await services.cleanup.enter_async_context(serving)
                    await services.open()
                    warm_memory(services)
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._services = None
                await services.cleanup.aclose()


def _passing_comitia_through(runner: WorkflowRunner | None) -> WorkflowRunner:
    """Let an application's sandboxed workflows import from `comitia` without loading it again."""
    _build_models()
    runner = runner or SandboxedWorkflowRunner()
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    # The package imports its names at first use, which inside the sandbox would make second copies.
    package = sys.modules["comitia"]
    import_module("comitia.workflows.child")
    for name, module in exports_of("comitia").items():
        if module in sys.modules:
            setattr(package, name, getattr(package, name))
    return replace(runner, restrictions=runner.restrictions.with_passthrough_modules("comitia"))


def _beats_freely(worker: Worker, settings: Settings) -> bool:
    """Tell whether a worker is on the embedded server, and the SDK will not hold its heartbeats back."""
    server, throttle = (
        running_server(settings.home),
        worker.config(active_config=True)["max_heartbeat_throttle_interval"],
    )
    address = worker.client.service_client.config.target_host.replace("localhost:", "127.0.0.1:")
    return server is not None and server.address == address and throttle <= QUICKEST_INTERVAL


async def _warn_of_other_stores(worker: Worker, store: Store) -> None:
    # Only a warning, since the others may be the ones that are wrong, or may have just stopped.
    with suppress(RPCError):
        for identity, theirs in (await workers_on(worker.client, worker.task_queue)).items():
            if theirs not in (None, store.id):
                log.warning(
                    "This worker uses store %s at %s, but %s is on the same task queue. "
                    "Give them the same COMITIA_DATABASE_URL, or different task queues.",
                    *(store.id, store.location, identity),
                )


async def has_search_attributes(client: TemporalClient) -> bool:
    """Tell whether the namespace has them all. Setting one that it lacks would leave a run stuck."""
    with suppress(RPCError, asyncio.TimeoutError):
        request = ListSearchAttributesRequest(namespace=client.namespace)
        listed = await client.operator_service.list_search_attributes(request, timeout=timedelta(seconds=5))
        return set(SEARCH_ATTRIBUTES).issubset(listed.custom_attributes)
    return False


def _build_models() -> None:
    """Build now what clients build lazily, since a workflow that pauses for two seconds is taken as stuck."""
    waiting: list[type[BaseModel]] = [Payload, Definition]
    while waiting:
        model = waiting.pop()
        model.model_rebuild(raise_errors=False)
        waiting.extend(model.__subclasses__())
