"""Adds Comitia's workflows and activities to a Temporal worker."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from importlib import import_module
from typing import Any

from pydantic import BaseModel
from temporalio.api.operatorservice.v1 import ListSearchAttributesRequest
from temporalio.client import Client as TemporalClient
from temporalio.plugin import SimplePlugin
from temporalio.service import RPCError
from temporalio.worker import WorkerConfig

from comitia.activities.binding import HEARTBEAT_SECONDS
from comitia.activities.registry import activities_for
from comitia.activities.services import Services
from comitia.errors import needs_extra
from comitia.protocol.payload import Payload
from comitia.settings import Settings
from comitia.squad.base import Definition
from comitia.squad.check import needed_extras, require_sound
from comitia.squad.code import Code
from comitia.squad.squad import Squad
from comitia.squad.tools import Deps
from comitia.store.database import Store
from comitia.workflows.registry import WORKFLOWS

SEARCH_ATTRIBUTES = {"ComitiaSquad", "ComitiaRunId", "ComitiaStatus"}


class ComitiaPlugin(SimplePlugin):
    """Serves squads from a Temporal worker.

    Args:
        squads: Served by name, with their tools.
        tools: Further tools, tool sets and output models that a run's own definition may name.
        deps: For tools that came with no `@deps` function of their own.
        model_client: An async Anthropic client of any kind, such as Bedrock's or Vertex's.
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
        settings = settings or Settings.load()
        self.services = Services(
            settings, store or Store(settings), squads, Code.of([*tools, deps]), model_client
        )
        self._client: TemporalClient | None = None
        for squad in squads:
            require_sound(squad, self.services.code)
            for extra, reason in needed_extras(squad).items():
                with needs_extra(extra, reason):
                    import_module("qdrant_edge")
        _build_models()
        super().__init__(
            "comitia",
            workflows=WORKFLOWS,
            activities=activities_for(self.services),
            run_context=self._running,
        )

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        """Also let heartbeats through often enough for a cancellation to arrive promptly."""
        config = super().configure_worker(config)
        config["max_heartbeat_throttle_interval"] = timedelta(seconds=HEARTBEAT_SECONDS)
        self._client = config["client"]
        return config

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        async with self.services.cleanup:
            await self.prepare()
            yield

    async def prepare(self) -> None:
        """Open the worker's deps and tool sets. It happens once, before the worker polls."""
        if not self.services.is_open:
            await self.services.open()
        if self._client:
            self.services.is_searchable = await _has_search_attributes(self._client)


async def _has_search_attributes(client: TemporalClient) -> bool:
    # Setting one that the namespace lacks would leave a run stuck.
    with suppress(RPCError, asyncio.TimeoutError):
        request = ListSearchAttributesRequest(namespace=client.namespace)
        listed = await client.operator_service.list_search_attributes(request, timeout=timedelta(seconds=5))
        return SEARCH_ATTRIBUTES.issubset(listed.custom_attributes)
    return False


def _build_models() -> None:
    """Build now what clients build lazily, since a workflow that pauses for two seconds is taken as stuck."""
    waiting: list[type[BaseModel]] = [Payload, Definition]
    while waiting:
        model = waiting.pop()
        model.model_rebuild(raise_errors=False)
        waiting.extend(model.__subclasses__())
