"""Who serves a run's task queue, and serving it from this command when nobody does."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path

from filelock import FileLock, Timeout
from temporalio.service import RPCError

from comitia.cli import output
from comitia.cli.session import PRIVATE_PREFIX, has_key, private_queue, require_key, worker_on
from comitia.errors import InputError, UnavailableError
from comitia.protocol.identity import workers_on
from comitia.protocol.manifest import Manifest
from comitia.settings import Settings
from comitia.squad.base import SquadError
from comitia.squad.code import Code
from comitia.squad.loading.files import load_squad
from comitia.squad.loading.tools_file import load_code
from comitia.squad.squad import Squad
from comitia.stack import prepare_home
from comitia.starter import Client
from comitia.starter.connection import explained, is_embedded
from comitia.starter.needs import Needs
from comitia.store.records import runs
from comitia.store.records.runs import RunSummary

_KEPT = "The run keeps the definition that it started with."
_LOOK_SECONDS = 0.5
# After a restart of the server, its workers take a moment to poll again.
_POLLER_LOOKS = 6


async def note_sources(client: Client, queue: str, files: Iterable[Path]) -> None:
    """Note which squad files serve a queue, so that a later command can serve it again."""
    source = "\n".join(str(file.absolute()) for file in files)
    await client.store.write(runs.note_queue, queue, socket.gethostname(), source)


async def noted_sources(client: Client, queue: str) -> list[Path] | None:
    """Return the squad files of a queue, or None if it is not for a command to serve."""
    if not queue.startswith(PRIVATE_PREFIX) and not is_embedded():
        return None
    source = await client.store.read(runs.queue_source, queue, socket.gethostname())
    return None if source is None else [Path(line) for line in source.splitlines()]


async def is_polled(client: Client, queue: str, *, patient: bool = False) -> bool:
    """Tell whether a worker polls a queue. With `patient`, give one a few seconds to appear."""
    temporal = await client.connection.get()
    for look in range(_POLLER_LOOKS if patient else 1):
        await asyncio.sleep(_LOOK_SECONDS if look else 0)
        with explained("list the workers"):
            identities = await workers_on(temporal, queue)
        if any(map(_may_be_alive, identities)):
            return True
    return False


async def is_unclosed(client: Client, run: RunSummary) -> bool:
    """Tell whether Temporal still has a run open."""
    temporal = await client.connection.get()
    with suppress(RPCError):
        found = await temporal.get_workflow_handle(run.workflow_id).describe(rpc_timeout=timedelta(seconds=5))
        return found.raw_info.first_run_id == run.run_id and found.close_time is None
    return False


def _may_be_alive(identity: str) -> bool:
    """Temporal lists a dead worker for a while. One of the embedded server's can be looked for."""
    pid, _, host = identity.partition(" ")[0].partition("@")
    if host != socket.gethostname() or not pid.isdecimal() or not is_embedded():
        return True
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _claim(queue: str, held: AsyncExitStack) -> bool:
    """Become the one process that serves a private queue, until `held` closes or the process dies."""
    home = Settings.load().home
    prepare_home(home)
    try:
        held.enter_context(FileLock(home / "queues" / f"{queue}.lock", timeout=0))
    except Timeout:
        return False
    return True


@asynccontextmanager
async def own_queue(
    client: Client, files: Iterable[Path], squads: Iterable[Squad], tools: Iterable[object] = ()
) -> AsyncIterator[str]:
    """Serve a new private queue, noted with its squad files, and give its name."""
    queue = private_queue()
    async with AsyncExitStack() as held:
        _claim(queue, held)
        await held.enter_async_context(worker_on(client, queue, squads, tools=tools))
        await note_sources(client, queue, files)
        yield queue


@asynccontextmanager
async def attending(client: Client, run: RunSummary, needs: Needs) -> AsyncIterator[None]:
    """Have a worker on an open run's queue: a live one elsewhere, or else one in this process."""
    queue = run.task_queue
    files = await noted_sources(client, queue)
    if files is None:
        if not await is_polled(client, queue, patient=True):
            raise UnavailableError(
                f"No worker serves the run's task queue, '{queue}', so nothing was changed. Start the "
                f"program that began it, or: {output.command('worker', 'FILES', '--task-queue', queue)}"
            )
        yield
        return

    async def serve_if_free(held: AsyncExitStack) -> bool:
        is_private = queue.startswith(PRIVATE_PREFIX)
        if not (_claim(queue, held) if is_private else not await is_polled(client, queue)):
            return False
        squads, tools = await load_for(client, run, files, needs)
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
        # The process that serves it now may leave before the run has ended.
        async with asyncio.TaskGroup() as group:
            understudy = group.create_task(stand_by())
            yield
            understudy.cancel()


async def load_for(
    client: Client, run: RunSummary, files: list[Path], needs: Needs
) -> tuple[list[Squad], list[object]]:
    """Load what a worker needs for a run: the squads of its files, and the code beside any that is broken."""
    manifest = await client.store.read(runs.manifest, run.run_id)
    assert manifest is not None
    if manifest.squad.get("agents") and not manifest.rehearse:
        if needs == "models":
            require_key("leave the run as it is: nothing was changed")
        elif needs == "maybe models" and not has_key():
            output.warn(
                "ANTHROPIC_API_KEY is not set. A later step that calls a model will fail, until resumed."
            )
    squads: list[Squad] = []
    loose: list[Code] = []
    for file in files:
        try:
            squads.append(load_squad(file))
        except SquadError as error:
            output.warn(f"{error.problems[0]}\n{_KEPT}")
            with suppress(SquadError):
                loose.append(load_code(file.parent))
        else:
            if _is_edited(squads[-1], manifest):
                output.note(f"{file} has been edited. {_KEPT}")
    if needs != "nothing" and (missing := _missing(manifest, [*loose, *(squad.code for squad in squads)])):
        places = " or ".join(str(file.with_name("tools.py")) for file in files)
        remedy = f"Restore it in {places}" if files else "Start its worker"
        instead = ("cancel", run.run_id) if run.is_open else ("resume", run.run_id, "--squad", "FILE")
        raise InputError(f"The run needs {', '.join(missing)}. {remedy}, or: {output.command(*instead)}")
    return squads, [
        item
        for code in loose
        for item in (*code.tools.values(), *code.toolsets.values(), *code.models.values(), code.deps)
    ]


def _is_edited(squad: Squad, manifest: Manifest) -> bool:
    # `--price` changes the prices without an edit.
    now, then = ({**data, "prices": None} for data in (squad.to_data(), manifest.squad))
    return now["name"] == then["name"] and now != then


def _missing(manifest: Manifest, codes: list[Code]) -> list[str]:
    needed = {shape.model for shape in manifest.shapes.values() if shape.model}
    # A tool set names its tools only once it has connected.
    if not any(code.toolsets for code in codes):
        needed.update(manifest.tools)
    served = {name for code in codes for name in (*code.tools, *code.models)}
    return [f"'{name}'" for name in sorted(needed - served)]
