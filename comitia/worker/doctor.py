"""Checks what a worker depends on. It contacts only what is configured, and spends nothing."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, closing
from importlib.util import find_spec
from typing import Literal

import anthropic
from temporalio.service import RPCError

from comitia.activities.notices.addresses import check_addresses
from comitia.claude.endpoints import Endpoints
from comitia.claude.errors import failure_from
from comitia.claude.prices import price_of
from comitia.errors import ComitiaError, InputError, UnavailableError, needs_extra
from comitia.protocol.identity import workers_on
from comitia.protocol.payload import Payload
from comitia.settings import Settings
from comitia.squad.checks.soundness import needed_extras
from comitia.squad.squad import Squad
from comitia.stack import running_server
from comitia.stack.dev_server import SEARCH_ATTRIBUTES
from comitia.starter.connection import Connection, explained, is_embedded
from comitia.store.database import Store
from comitia.telemetry import tracing
from comitia.worker.plugin import has_search_attributes

Verdict = Literal["ok", "warning", "failed", "skipped"]
Diagnosis = tuple[Verdict, str]

_SECONDS = 10
_EXTRAS = {
    "memory": "qdrant_edge",
    "postgres": "psycopg",
    "s3": "obstore",
    "mcp": "mcp",
    "web": "fastapi",
    "otel": "prometheus_client",
    "notify": "apprise",
}


class Finding(Payload):
    """One check's result. Unless it is `ok`, the message names the remedy."""

    check: str
    verdict: Verdict
    message: str


async def diagnose(settings: Settings, task_queue: str, squads: Sequence[Squad] = ()) -> list[Finding]:
    """Run every check. One that fails never keeps another from running."""
    async with AsyncExitStack() as cleanup:
        doctor = _Doctor(settings, task_queue, squads, cleanup)
        checks = {
            "store": doctor.store,
            "files": doctor.files,
            "temporal": doctor.temporal,
            "workers": doctor.workers,
            "search attributes": doctor.search_attributes,
            "model": doctor.model,
            "prices": doctor.prices,
            "extras": doctor.extras,
            **({"notices": lambda: asyncio.to_thread(_notices, settings)} if settings.address_book else {}),
            "qdrant": lambda: asyncio.to_thread(_qdrant),
            "neo4j": lambda: asyncio.to_thread(_neo4j),
        }
        return [await _finding(name, check) for name, check in checks.items()]


async def _finding(name: str, check: Callable[[], Awaitable[Diagnosis]]) -> Finding:
    try:
        verdict, message = await check()
    except ComitiaError as error:
        verdict, message = "failed", str(error)
    return Finding(check=name, verdict=verdict, message=message)


class _Doctor:
    def __init__(
        self, settings: Settings, task_queue: str, squads: Sequence[Squad], cleanup: AsyncExitStack
    ) -> None:
        self._settings, self._task_queue, self._squads, self._cleanup = settings, task_queue, squads, cleanup
        self._store: Store | None = None
        self._connection = Connection(settings)
        self._is_connected = False
        cleanup.push_async_callback(self._connection.close)

    async def store(self) -> Diagnosis:
        self._store = await asyncio.to_thread(Store, self._settings)
        self._cleanup.callback(self._store.close)
        return "ok", f"Store {self._store.id} at {self._store.location}"

    async def files(self) -> Diagnosis:
        if self._store is None:
            return "skipped", "It needs the store."
        await asyncio.to_thread(self._store.require_artifacts, claim=False)
        await asyncio.to_thread(self._store.artifacts.try_writing)
        if self._settings.database_url and not self._settings.artifacts_url:
            return "warning", "Files are kept on this machine alone. For several, set COMITIA_ARTIFACTS_URL."
        return "ok", f"Wrote and read in {self._store.artifacts.location}"

    async def temporal(self) -> Diagnosis:
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest

        if is_embedded() and running_server(self._settings.home) is None:
            return "ok", "The embedded server is stopped. `comitia run` and `comitia up` start it."
        client = await self._connection.get()
        where = f"namespace '{client.namespace}' at {client.service_client.config.target_host}"
        try:
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=client.namespace)
            )
        except RPCError as error:
            return "failed", f"Cannot use {where}: {error.message} Check TEMPORAL_NAMESPACE and its key."
        self._is_connected = True
        return "ok", f"Reached {where}"

    async def workers(self) -> Diagnosis:
        if not self._is_connected:
            return "skipped", "It needs Temporal."
        with explained("list the workers"):
            found = await workers_on(await self._connection.get(), self._task_queue)
        queue, stores = f"'{self._task_queue}'", {who: store for who, store in found.items() if store}
        if not stores:
            return "failed", f"No worker of Comitia's polls {queue}. Start `comitia worker FILES`."
        if self._store and (others := sorted(who for who, id in stores.items() if id != self._store.id)):
            return "failed", (
                f"On {queue}, another store than {self._store.id} is used by {', '.join(others)}. "
                "Give all the same COMITIA_DATABASE_URL or COMITIA_HOME."
            )
        return "ok", f"{len(stores)} polled {queue} in the last minute or so"

    async def search_attributes(self) -> Diagnosis:
        if not self._is_connected:
            return "skipped", "It needs Temporal."
        if await has_search_attributes(await self._connection.get()):
            return "ok", ", ".join(sorted(SEARCH_ATTRIBUTES))
        options = " ".join(f"--name {name} --type Keyword" for name in sorted(SEARCH_ATTRIBUTES))
        return "warning", (
            "Runs cannot be searched by squad or status in Temporal. Run this, and restart the workers: "
            f"temporal operator search-attribute create {options}"
        )

    async def model(self) -> Diagnosis:
        endpoints = Endpoints(self._settings)
        self._cleanup.push_async_callback(endpoints.close)
        usual = self._settings.model or self._settings.model_standard
        models = dict.fromkeys([usual, *endpoints.listed_models])
        found = [await self._endpoint(endpoints, model) for model in models]
        worst = max((verdict for verdict, _ in found), key=("ok", "warning", "failed").index)
        return worst, "\n".join(message for _, message in found)

    async def _endpoint(self, endpoints: Endpoints, model: str) -> Diagnosis:
        if not endpoints.can_call(model):
            if endpoints.listed_models:
                return "warning", f"There is no key, so {model} cannot be called. Set ANTHROPIC_API_KEY."
            return "failed", "There is no key, so only rehearsals can run. Set ANTHROPIC_API_KEY."
        try:
            client = endpoints.client_for(model)
        except anthropic.AnthropicError as error:
            return "failed", f"The credentials cannot be read: {error} Check the ANTHROPIC_* variables."
        try:
            # Counting is free, and proves the key and the model's name together.
            await client.messages.count_tokens(
                model=model, messages=[{"role": "user", "content": "Hello"}], timeout=_SECONDS
            )
        except (anthropic.APIConnectionError, anthropic.AuthenticationError) as error:
            return "failed", failure_from(error, client).message
        except anthropic.PermissionDeniedError as error:
            return "failed", f"{failure_from(error, client).message} Check what the key may use."
        except Exception as error:
            remedy = "" if model in endpoints.listed_models else ", and set COMITIA_MODEL_STANDARD if not"
            return "warning", (
                f"Tokens could not be counted, so nothing is proved: {failure_from(error, client).message} "
                f"Check that this account has '{model}'{remedy}."
            )
        return "ok", f"The credentials work for {model}"

    async def prices(self) -> Diagnosis:
        settings = self._settings
        wanted = [(model, settings.prices) for model in settings.tiers.values()]
        for squad in self._squads:
            named = [*squad.models.values(), *(agent.model for agent in squad.agents.values())]
            wanted += [(model, settings.prices | squad.prices) for model in named if model]
        wanted = [(settings.model, settings.prices)] if settings.model else wanted
        if unknown := sorted({model for model, prices in wanted if price_of(model, prices) is None}):
            return "warning", (
                f"No price is known for {', '.join(unknown)}, so a run capped in dollars will not start. "
                "Give it in COMITIA_PRICES."
            )
        return "ok", f"Known for {', '.join(sorted({model for model, _ in wanted}))}"

    async def extras(self) -> Diagnosis:
        needed = {extra: why for squad in self._squads for extra, why in needed_extras(squad).items()}
        if tracing.is_tracing() or self._settings.metrics_address:
            needed["otel"] = "Sending traces or metrics"
        installed = [extra for extra, module in _EXTRAS.items() if find_spec(module)]
        for extra in sorted(needed.keys() - set(installed)):
            with needs_extra(extra, needed[extra]):
                raise ModuleNotFoundError(name=_EXTRAS[extra])
        return "ok", f"Installed: {', '.join(installed) or 'none, and none is needed'}"


def _notices(settings: Settings) -> Diagnosis:
    names = ", ".join(sorted(set(check_addresses(settings).values())))
    found = f"Read the addresses for {names}. `comitia notify` tries them."
    if settings.public_url is None:
        return "warning", f"{found} Links open on this machine alone, until you set COMITIA_PUBLIC_URL."
    return "ok", found


def _qdrant() -> Diagnosis:
    if not (url := os.getenv("QDRANT_URL")):
        return "skipped", "QDRANT_URL is not set, so memory uses its embedded index."
    with needs_extra("memory", "QDRANT_URL"):
        from comitia.memory.indexes.qdrant import ServerTables
    try:
        with closing(ServerTables.connect(url, os.getenv("QDRANT_API_KEY") or None, _SECONDS)) as tables:
            return "ok", f"Reached Qdrant {tables.check()}"
    except InputError:
        raise
    except Exception as error:
        raise UnavailableError(
            f"Qdrant cannot be used ({type(error.__cause__ or error).__name__}). "
            "Start it, or check QDRANT_URL and QDRANT_API_KEY."
        ) from None


def _neo4j() -> Diagnosis:
    if not (uri := os.getenv("NEO4J_URI")):
        return "skipped", "NEO4J_URI is not set, so memory keeps its graph in tables."
    with needs_extra("memory", "NEO4J_URI"):
        from neo4j import GraphDatabase
    password = os.getenv("NEO4J_PASSWORD")
    auth = (os.getenv("NEO4J_USER") or "neo4j", password) if password else None
    try:
        with GraphDatabase.driver(uri, auth=auth, connection_timeout=_SECONDS) as driver:
            return "ok", f"Reached {driver.get_server_info().agent}"
    except Exception as error:
        raise InputError(
            f"Neo4j cannot be used ({type(error).__name__}). "
            "Start it, or check NEO4J_URI, NEO4J_USER and NEO4J_PASSWORD."
        ) from None
