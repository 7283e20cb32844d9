"""Starts a worker in this process for a run whose task queue nobody serves.

The command and the API both do it this way. A queue is noted in the store with the squad files that serve it,
so that a later process on the same machine can serve it again.
"""

import asyncio
import os
import secrets
import shlex
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib import import_module
from pathlib import Path

from filelock import FileLock, Timeout

from comitia.errors import InputError, UnavailableError
from comitia.protocol.identity import workers_on
from comitia.protocol.manifest import Manifest
from comitia.protocol.public import DEFAULT_TASK_QUEUE
from comitia.squad.base import SquadError
from comitia.squad.code import Code
from comitia.squad.loading.files import load_squad, load_squads
from comitia.squad.loading.tools_file import load_code
from comitia.squad.squad import Squad
from comitia.stack import prepare_home
from comitia.starter import Client
from comitia.starter.connection import explained, is_embedded
from comitia.starter.needs import Needs, has_key, require_key
from comitia.store.records import runs
from comitia.store.records.runs import RunSummary

# Turns a queue's squad files into the squads and the further tools that its worker serves.
Loader = Callable[[list[Path]], Awaitable[tuple[list[Squad], list[object]]]]

PRIVATE_PREFIX = f"{DEFAULT_TASK_QUEUE}-cli-"
_KEPT = "The run keeps the definition that it started with."
_LOOK_SECONDS = 0.5
# After a restart of the server, its workers take a moment to poll again.
_POLLER_LOOKS = 6


def private_queue() -> str:
    """Name a new task queue, which only one process at a time will serve."""
    return f"{PRIVATE_PREFIX}{secrets.token_hex(6)}"


async def note_sources(client: Client, queue: str, files: Iterable[Path]) -> None:
    """Note which squad files serve a queue, so that a later command can serve it again."""
    source = "\n".join(str(file.absolute()) for file in files)
    await client.store.write(runs.note_queue, queue, socket.gethostname(), source)


async def noted_sources(client: Client, queue: str) -> list[Path] | None:
    """Return the squad files of a queue, or None if it may not be served on demand."""
    # On a shared server, any other queue is some deployment's own.
    if not queue.startswith(PRIVATE_PREFIX) and not is_embedded():
        return None
    source = await client.store.read(runs.queue_source, queue, socket.gethostname())
    return None if source is None else [Path(line) for line in source.splitlines()]


async def is_polled(client: Client, queue: str, *, patient: bool = False, elsewhere: bool = False) -> bool:
    """Tell whether a worker polls a queue.

    Args:
        patient: Give one a few seconds to appear.
        elsewhere: Leave out this process, whose stopped workers Temporal may still list.
    """
    temporal = await client.connection.get()
    for look in range(_POLLER_LOOKS if patient else 1):
        await asyncio.sleep(_LOOK_SECONDS if look else 0)
        with explained("list the workers"):
            identities = await workers_on(temporal, queue)
        if any(_may_be_alive(identity, elsewhere) for identity in identities):
            return True
    return False


def _may_be_alive(identity: str, elsewhere: bool) -> bool:
    """Look for the process of a worker on the embedded server, since Temporal lists dead ones for a while."""
    pid, _, host = identity.partition(" ")[0].partition("@")
    if host != socket.gethostname() or not pid.isdecimal() or not is_embedded():
        return True
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return not (elsewhere and int(pid) == os.getpid())


def _claim(client: Client, queue: str, held: AsyncExitStack) -> bool:
    """Become the one process that serves a private queue, until `held` closes or the process dies."""
    home = client.store.home
    prepare_home(home)
    try:
        held.enter_context(FileLock(home / "queues" / f"{queue}.lock", timeout=0))
    except Timeout:
        return False
    return True


@asynccontextmanager
async def worker_on(
    client: Client, queue: str, squads: Iterable[Squad], *, tools: Iterable[object] = ()
) -> AsyncIterator[None]:
    """Serve a task queue from a command's process. On leaving, calls in flight get time to finish."""
    # Each takes seconds, so the embedded server starts while the worker's modules load.
    await asyncio.gather(client.connection.get(), asyncio.to_thread(import_module, "comitia.worker.serving"))
    from comitia.worker.plugin import ComitiaPlugin
    from comitia.worker.serving import working

    plugin = ComitiaPlugin(*squads, tools=tools, settings=client.connection.settings, store=client.store)
    async with working(Client(client.store, client.connection, queue), plugin, owns_process=True):
        yield


def no_worker(queue: str, files: Iterable[Path] = ()) -> UnavailableError:
    """Make the error for a run that cannot be steered because nobody serves its queue."""
    command = shlex.join(["comitia", "worker", *([*map(str, files)] or ["FILES"]), "--task-queue", queue])
    return UnavailableError(
        f"No worker serves the run's task queue, '{queue}', so nothing was changed. "
        f"Start the program that began it, or: {command}"
    )


@asynccontextmanager
async def own_queue(
    client: Client, files: Iterable[Path], squads: Iterable[Squad], tools: Iterable[object] = ()
) -> AsyncIterator[str]:
    """Serve a new private queue, noted with its squad files, and give its name."""
    queue = private_queue()
    async with AsyncExitStack() as held:
        _claim(client, queue, held)
        await held.enter_async_context(worker_on(client, queue, squads, tools=tools))
        await note_sources(client, queue, files)
        yield queue


@asynccontextmanager
async def ensure_worker(client: Client, run: RunSummary, load: Loader) -> AsyncIterator[None]:
    """Have a worker on a run's queue: a live one elsewhere, or else one in this process."""
    queue = run.task_queue
    files = await noted_sources(client, queue)
    if files is None:
        if not await is_polled(client, queue, patient=True):
            raise no_worker(queue)
        yield
        return

    async def serve_if_free(held: AsyncExitStack) -> bool:
        is_private = queue.startswith(PRIVATE_PREFIX)
        if not (
            _claim(client, queue, held) if is_private else not await is_polled(client, queue, elsewhere=True)
        ):
            return False
        squads, tools = await load(files)
        await held.enter_async_context(worker_on(client, queue, squads, tools=tools))
        return True

    async def stand_by() -> None:
        async with AsyncExitStack() as held:
            while not await serve_if_free(held):
                await asyncio.sleep(_LOOK_SECONDS)
            await asyncio.Future()

    async with AsyncExitStack() as held:
        if await serve_if_free(held):
            yield
            return
        manifest = await client.store.read(runs.manifest, run.run_id)
        if manifest and manifest.guards.messages:
            # Another process serves the run, but this one sends the text, and so must guard it.
            with suppress(SquadError):
                client.connection.guards.add(*await asyncio.to_thread(load_squads, files))
        # The process that serves it now may leave before the run has ended.
        async with asyncio.TaskGroup() as group:
            standby = group.create_task(stand_by())
            yield
            standby.cancel()


async def load_for(
    client: Client, run: RunSummary, needs: Needs, warn: Callable[[str], None], files: list[Path]
) -> tuple[list[Squad], list[object]]:
    """Load the squads of a run's files for a command, and the code beside any file that is broken."""
    manifest = await client.store.read(runs.manifest, run.run_id)
    assert manifest is not None
    if manifest.squad.get("agents") and not manifest.rehearse:
        if needs == "models":
            require_key("leave the run as it is: nothing was changed")
        elif needs == "maybe models" and not has_key():
            warn("ANTHROPIC_API_KEY is not set. A later step that calls a model will fail, until resumed.")
    squads: list[Squad] = []
    loose: list[Code] = []
    for file in files:
        try:
            squads.append(load_squad(file))
        except SquadError as error:
            warn(f"{error.problems[0]}\n{_KEPT}")
            with suppress(SquadError):
                loose.append(load_code(file.parent))
        else:
            if _is_edited(squads[-1], manifest):
                warn(f"{file} has been edited. {_KEPT}")
    if needs != "nothing" and (missing := _missing(manifest, [*loose, *(squad.code for squad in squads)])):
        places = " or ".join(str(file.with_name("tools.py")) for file in files)
        remedy = f"Restore it in {places}" if files else "Start its worker"
        instead = ("cancel", run.run_id) if run.is_open else ("resume", run.run_id, "--squad", "FILE")
        raise InputError(f"The run needs {', '.join(missing)}. {remedy}, or: comitia {shlex.join(instead)}")
    return squads, tools_of(loose)


def tools_of(codes: Iterable[Code]) -> list[object]:
    """Return the tools, tool sets, output models and deps that a worker needs to serve some code."""
    return [item for code in codes for item in code.objects() if item is not code.tier_policy]


def _is_edited(squad: Squad, manifest: Manifest) -> bool:
    # `--price` changes the prices without an edit.
    now, then = ({**data, "prices": None} for data in (squad.to_data(), manifest.squad))
    return now["name"] == then["name"] and now != then


def _missing(manifest: Manifest, codes: list[Code]) -> list[str]:
    needed = {shape.model for shape in manifest.shapes.values() if shape.model} | manifest.flows.keys()
    # A tool set names its tools only once it has connected.
    if not any(code.toolsets for code in codes):
        needed.update(manifest.tools)
    needed.update(manifest.guards.points)
    served = {name for code in codes for name in (*code.tools, *code.models, *code.guards, *code.flows)}
    return [f"'{name}'" for name in sorted(needed - served)]
