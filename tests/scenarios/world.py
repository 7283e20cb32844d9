"""What one life has to itself: a double, tools, a task queue and a worker that can be stopped."""

import asyncio
import uuid
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
from anthropic import AsyncAnthropic
from temporalio.worker import Worker

from comitia import ComitiaPlugin, Settings, Squad, connect
from comitia.testing import ScriptedModel
from tests.scenarios.channel import Channel
from tests.scenarios.double import RandomModel, Wire
from tests.scenarios.guards import guard_of
from tests.scenarios.nodes import squad_data
from tests.scenarios.tools import Tools


class Ground:
    """What lives share: a Temporal server, and one store with its client."""

    def __init__(self, temporal):
        self.temporal = temporal

    @asynccontextmanager
    async def opened(self):
        with TemporaryDirectory(ignore_cleanup_errors=True) as home:
            # Built without the environment, so that no life can reach a real database or webhook.
            self.settings = Settings.model_construct(
                home=Path(home), heartbeat_timeout=30, heartbeat_interval=0.5, outage_wait=0
            )
            async with connect(settings=self.settings, temporal=self.temporal) as self.client:
                yield self


class World:
    """Its `name` is that of its squad, task queue and workflow, which keeps it apart from other lives."""

    def __init__(self, life, ground):
        self.life, self.temporal, self.client = life, ground.temporal, ground.client
        self.name = f"life-{life.seed}-{uuid.uuid4().hex[:8]}"
        self.context = {"life": self.name}
        self.log = []
        self.model = RandomModel(life.seed, life.temper, life.tree)
        self.tools = Tools(life.tree, self.log, life.temper.secret("result"))
        self.chapter = 0
        self._guards = [guard_of(self)] if life.temper.guarding else []
        self._declared = [*self.tools.declared(), *self._guards]
        self._settings = ground.settings.model_copy(update=life.settings)
        self._worker = AsyncExitStack()

    def events(self):
        """Return what all the witnesses have written, in order."""
        return sorted([*self.log, *self.model.calls()], key=lambda event: event.at)

    def squad_in(self, chapter):
        data = squad_data(self.name, self.life.tree_in(chapter), self.life.budget)
        return Squad(**data, tools=self._declared, guards=self._guards)

    async def start_worker(self):
        plugin = ComitiaPlugin(
            tools=self._declared,
            model_client=self._model_client,
            settings=self._settings,
            store=self.client.store,
        )
        worker = Worker(
            self.temporal,
            task_queue=self.name,
            plugins=[plugin],
            max_concurrent_activities=self._settings.max_activities,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            max_heartbeat_throttle_interval=timedelta(seconds=0.5),
            # Many workers share one interpreter, so a pause in one workflow task is no deadlock.
            debug_mode=True,
        )
        await self._worker.enter_async_context(plugin.running())
        await self._worker.enter_async_context(worker)

    async def stop_worker(self):
        """Stop the worker with no time to drain, so that what it has in flight is broken off."""
        await self._worker.aclose()

    @asynccontextmanager
    async def opened(self):
        async with AsyncExitStack() as stack:
            if self.life.has_notices:
                self._settings.notify = stack.enter_context(Channel(self.log)).address
            self.double = ScriptedModel().__enter__()
            stack.push_async_callback(asyncio.to_thread, self.double.__exit__)
            self.double.always("*", self.model)
            http_client = httpx2.AsyncClient(transport=Wire(self.model))
            self._model_client = await stack.enter_async_context(
                AsyncAnthropic(base_url=self.double.url, api_key="scripted", http_client=http_client)
            )
            stack.push_async_callback(self.stop_worker)
            stack.callback(self.tools.release)
            await self.start_worker()
            yield self
