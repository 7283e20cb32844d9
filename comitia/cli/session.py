"""Clients and in-process workers for the length of one command.

Import this inside a command, not at the top of its module: it loads the store and Temporal's SDK.
"""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager

from comitia.errors import InputError
from comitia.protocol.public import DEFAULT_TASK_QUEUE
from comitia.settings import Settings
from comitia.squad.squad import Squad
from comitia.stack import embedded_server
from comitia.starter import Client, connect
from comitia.starter.connection import is_embedded

PRIVATE_PREFIX = f"{DEFAULT_TASK_QUEUE}-cli-"
_CREDENTIALS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_PROFILE",
    "ANTHROPIC_FEDERATION_RULE_ID",
)


def private_queue() -> str:
    """Name a task queue that no other command serves."""
    return f"{PRIVATE_PREFIX}{secrets.token_hex(6)}"


def has_key() -> bool:
    """Tell whether the environment gives a credential, or a model client that has its own."""
    return any(os.environ.get(name) for name in (*_CREDENTIALS, "COMITIA_MODEL_CLIENT"))


def require_key(remedy: str = "add --rehearse to walk the squad with placeholder replies") -> None:
    """Refuse, before anything starts, work that needs a model when there is no key."""
    if not has_key():
        raise InputError(f"ANTHROPIC_API_KEY is not set. Set it, or {remedy}.")


@asynccontextmanager
async def private_worker(*squads: Squad, tools: Iterable[object] = ()) -> AsyncIterator[Client]:
    """Give a client whose task queue only this process serves, starting the embedded stack if need be.

    The worker has every workflow and activity, so it also runs jobs that are not squads:
    `(await client.connection.get()).execute_workflow(..., task_queue=client.task_queue)`.
    """
    async with (
        connect(task_queue=private_queue(), start_server=True) as client,
        worker_on(client, client.task_queue, squads, tools=tools),
    ):
        yield client


@asynccontextmanager
async def worker_on(
    client: Client, task_queue: str, squads: Iterable[Squad], *, tools: Iterable[object] = ()
) -> AsyncIterator[None]:
    """Serve a task queue from this process. On leaving, calls in flight get time to finish."""
    settings = Settings.load()
    with ExitStack() as held:
        # Each takes seconds, so the server starts while the worker's modules load.
        starting = None
        if is_embedded():
            server = embedded_server(settings.home)
            starting = asyncio.get_running_loop().run_in_executor(None, held.enter_context, server)
        from comitia.worker import ComitiaPlugin
        from comitia.worker.serving import working

        if starting:
            await starting
        plugin = ComitiaPlugin(*squads, tools=tools, settings=settings, store=client.store)
        async with working(Client(client.store, client.connection, task_queue), plugin):
            yield
