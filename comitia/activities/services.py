"""What a worker's activities share."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic import BaseModel
from sqlalchemy import Connection
from sqlalchemy.exc import InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from comitia.activities.heartbeats import Heartbeats
from comitia.activities.hold_keeper import HoldKeeper
from comitia.claude.backoff import Backoff
from comitia.claude.endpoints import Endpoints
from comitia.errors import UnavailableError
from comitia.protocol.payload import to_json
from comitia.protocol.public import StoredFile
from comitia.protocol.records import RunRef
from comitia.protocol.values import INLINE_BYTES, Value
from comitia.settings import Settings
from comitia.squad.code import Code, add_once
from comitia.squad.flow_links import with_flows
from comitia.squad.squad import Squad
from comitia.squad.tools.tool import Deps, Tool
from comitia.squad.tools.versions import code_version, version_of
from comitia.store import content
from comitia.store.database import Store
from comitia.store.limits import pots
from comitia.store.transcripts import Transcripts
from comitia.telemetry.metrics import Metrics

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("comitia")

_STORE_PATIENCE_SECONDS = 45 * 60
_MOST_THREADS = 10_000
_SHORTEST_HOLD_SECONDS = 10
_REMEMBERED_HISTORIES = 500


async def _patiently(write: Callable[[], Awaitable[T]]) -> T:
    deadline, pause = time.monotonic() + _STORE_PATIENCE_SECONDS, 0.1
    while True:
        try:
            return await write()
        except (OperationalError, InterfaceError, PoolTimeoutError, UnavailableError, OSError) as error:
            if time.monotonic() > deadline:
                raise
            reason = getattr(error, "orig", error)
            log.warning("The store is unavailable, and the write will be retried: %s", reason)
            await asyncio.sleep(pause)
            pause = min(2 * pause, 5)


class Services:
    """The store, the model clients, and the squads and code that one worker serves.

    Attributes:
        code: Of all the squads together. A run that brings its own definition can name any of it.
        admitted_histories: The latest Temporal histories that were found to hold their runs.
        backoffs: By endpoint of the API and model.
        cleanup: Closed when the worker stops.
        tool_recordings: By idempotency key, the results that are on their way into the store.
        calls_in_flight: By run and call, the work of model calls and tools.
        calls_at_front: How many calls stay here while they wait for room under a limit.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        squads: Iterable[Squad] = (),
        code: Code | None = None,
        endpoints: Endpoints | None = None,
    ) -> None:
        self.settings = settings
        self.store = store
        self.squads: dict[str, Squad] = {}
        self.code = Code()
        self.toolset_members: dict[str, list[str]] = {}
        self.metrics: Metrics | None = None
        self.is_open = False
        self.is_searchable = False
        self.heartbeats = Heartbeats.of(settings)
        self.server_marks: list[str] = []
        self.admitted_histories: deque[str] = deque(maxlen=_REMEMBERED_HISTORIES)
        self.transcripts = Transcripts(store)
        self.cleanup = AsyncExitStack()
        # A tool takes one of `free_threads` before it starts, so the pool itself never has to queue it.
        self.tool_threads = ThreadPoolExecutor(_MOST_THREADS, "comitia-tool")
        self.free_threads = asyncio.Semaphore(settings.max_activities)
        self.starting_call = asyncio.Lock()
        self.calls_in_flight: dict[tuple[str, str], asyncio.Task[Any]] = {}
        self._background: set[asyncio.Task[Any]] = set()
        self.tool_recordings: dict[str, asyncio.Event] = {}
        self.endpoints = endpoints or Endpoints(settings)
        self.cleanup.push_async_callback(self.endpoints.close)
        self.backoffs: defaultdict[tuple[str, str], Backoff] = defaultdict(Backoff)
        self.calls_at_front = 0
        self.holds = HoldKeeper(lambda ids, lease: self.write_patiently(pots.renew, ids, lease))
        self._shared: dict[object, Any] = {}
        self._deps_of_tool: dict[str, Deps] = {}
        self._deps_of_guard: dict[str, Deps] = {}
        self._opened_deps: dict[Deps, Any] = {}
        self._add(code or Code())
        if code:
            self.code.deps, self.code.tier_policy = code.deps, code.tier_policy
        for squad in squads:
            add_once(self.squads, squad.name, squad, "squads")
            self._add(squad.code)
        # A squad may name a flow that came with another squad, or among the worker's tools.
        self.squads = {name: self.linked(squad) for name, squad in self.squads.items()}

    @property
    def hold_seconds(self) -> float:
        """The silence after which limits take one of this worker's calls for lost."""
        return max(self.heartbeats.timeout, _SHORTEST_HOLD_SECONDS)

    def _add(self, code: Code) -> None:
        for kind, plural in (
            ("tools", "tools"),
            ("toolsets", "tool sets"),
            ("models", "output models"),
            ("flows", "flows"),
        ):
            for name, item in getattr(code, kind).items():
                add_once(getattr(self.code, kind), name, item, plural)
        for name, guard in code.guards.items():
            add_once(self.code.guards, name, guard, "guards")
        if code.deps:
            self._deps_of_guard |= dict.fromkeys(code.guards, code.deps)
            self._deps_of_tool |= dict.fromkeys([*code.tools, *code.toolsets], code.deps)

    def linked(self, squad: Squad) -> Squad:
        """Return a squad with its flows as this worker has them."""
        return with_flows(squad, self.code, keeps_members=True)

    def shared(self, kind: Callable[["Services"], T]) -> T:
        """Return the one object of a class that this worker's activities share."""
        if kind not in self._shared:
            self._shared[kind] = kind(self)
        found: T = self._shared[kind]
        return found

    async def open(self) -> None:
        """Open every `@deps` function and tool set, until `cleanup` is closed."""
        self.is_open = True
        self.cleanup.callback(self.tool_threads.shutdown, wait=False)
        for deps in dict.fromkeys(
            [*self._deps_of_tool.values(), *self._deps_of_guard.values(), self.code.deps]
        ):
            if deps:
                self._opened_deps[deps] = await self.cleanup.enter_async_context(deps.open())
        for name, toolset in self.code.toolsets.items():
            members = await self.cleanup.enter_async_context(toolset.open())
            self.toolset_members[name] = [member.name for member in members]
            self._add(Code.of([*members, self._deps_of_tool.get(name)]))
        # Now, while their files still hold the code that was imported.
        for tool in self.code.tools.values():
            version_of(tool)
        for guard in self.code.guards.values():
            code_version(guard)
        self.cleanup.push_async_callback(self._drain)

    def in_background(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Start work that may outlast its activity. The event loop itself keeps only a weak reference."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    async def _drain(self) -> None:
        """Give the calls that outlived their activities the time that a stopping worker gives the others."""
        if calls := list(self.calls_in_flight.values()):
            await asyncio.wait(calls, timeout=self.settings.drain_timeout)
            for call in calls:
                call.cancel()
            await asyncio.wait(calls)

    def deps_for(self, tool: Tool[..., Any]) -> Any:
        """Return what the `@deps` function that came with a tool, or else the worker's, has yielded."""
        deps = self._deps_of_tool.get(tool.name, self.code.deps)
        return self._opened_deps[deps] if deps else None

    def deps_for_guard(self, name: str) -> Any:
        """Return what the `@deps` function that came with a guard, or else the worker's, has yielded."""
        deps = self._deps_of_guard.get(name, self.code.deps)
        return self._opened_deps[deps] if deps else None

    def output_model(self, name: str | None) -> type[BaseModel] | None:
        """Return the pydantic model behind a shape, if this worker has it."""
        flow, is_a_flows, _ = (name or "").partition("/")
        if is_a_flows and flow in self.code.flows:
            return self.code.flows[flow].model_named(str(name))
        return self.code.models.get(name or "")

    async def write_patiently(
        self, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Outwait a store that is down, because failing the activity would repeat its call or side effect."""
        return await _patiently(lambda: self.store.write(change, *args, **kwargs))

    async def read_patiently(
        self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Read, outwaiting a store that is down."""
        return await _patiently(lambda: self.store.read(query, *args, **kwargs))

    async def put_patiently(self, name: str, data: bytes) -> StoredFile:
        """Keep a file, outwaiting a file store that is down."""
        return await _patiently(lambda: asyncio.to_thread(self.store.artifacts.put, name, data))

    async def pack(self, run: RunRef, data: Any, limit: int = INLINE_BYTES) -> Value:
        """Return JSON as a value, touching the store only if it is large."""
        if len(to_json(data).encode()) <= limit:
            return Value(data=data)
        return await self.write_patiently(content.pack, run, data, limit)

    async def unpack(self, run: RunRef, value: Value) -> Any:
        """Return the whole JSON of a value."""
        return (
            value.inline() if value.is_inline else await self.store.read(content.unpack, run.lineage, value)
        )
