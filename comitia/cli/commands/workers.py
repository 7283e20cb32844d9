"""`comitia up` and `worker`."""

import asyncio
import json
import logging
import sys
from contextlib import AsyncExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from comitia.cli import options, output
from comitia.errors import InputError

_FILES = "Squad files, or folders of them."


def up(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILES]", help=_FILES, readable=False)
    ] = None,
    task_queue: options.TaskQueue = "comitia",
    as_json: options.AsJson = False,
) -> None:
    """Keep the embedded Temporal running, with a worker for FILES."""
    _serve(paths or [], task_queue, as_json)


def worker(
    paths: Annotated[list[Path], typer.Argument(metavar="FILES", help=_FILES, readable=False)],
    task_queue: options.TaskQueue = "comitia",
    as_json: options.AsJson = False,
) -> None:
    """Serve squads until stopped.

    On SIGTERM or Ctrl-C, calls in flight get COMITIA_DRAIN_TIMEOUT seconds to finish. With no
    TEMPORAL_ADDRESS it uses the embedded server.
    """
    _serve(paths, task_queue, as_json)


def _serve(paths: list[Path], task_queue: str, as_json: bool) -> None:
    from comitia.cli.interrupts import on_interrupt
    from comitia.logs import configure_logging
    from comitia.settings import Settings
    from comitia.squad.loading.files import load_squads, squad_files
    from comitia.stack import embedded_server
    from comitia.starter import connect
    from comitia.starter.connection import configured, is_embedded
    from comitia.starter.needs import has_key
    from comitia.worker.on_demand import note_sources, worker_on

    settings, log = Settings.load(), logging.getLogger("comitia")
    if not task_queue.strip():
        raise InputError("--task-queue is blank. Name a queue, or leave it out.")
    if not paths and not is_embedded():
        raise InputError(
            "TEMPORAL_ADDRESS names a server, so there is none to keep up. Unset it, or give FILES."
        )
    configure_logging(settings.log_format)
    with redirect_stdout(sys.stderr):
        squads = load_squads(paths)
    if any(squad.agents for squad in squads) and not has_key():
        log.warning("ANTHROPIC_API_KEY is not set, so only rehearsals can run. Set it and start again.")

    async def serve() -> None:
        stopping = asyncio.Event()
        with on_interrupt(stopping.set):
            async with connect(start_server=True) as client, AsyncExitStack() as held:
                if squads:
                    await held.enter_async_context(worker_on(client, task_queue, squads))
                address, ui_url = configured().get("target_host"), None
                if is_embedded():
                    server = held.enter_context(embedded_server(settings.home, keep=True))
                    address, ui_url = server.address, server.ui_url
                    if squads:
                        await note_sources(client, task_queue, squad_files(paths))
                _announce(str(address), ui_url, task_queue, [squad.name for squad in squads], as_json)
                await stopping.wait()
                log.info("Stopping, once the calls in flight have finished")

    asyncio.run(serve())


def _announce(address: str, ui_url: str | None, task_queue: str, names: list[str], as_json: bool) -> None:

    if as_json:
        # One line, so that a script can wait for it.
        served = {"task_queue": task_queue if names else None, "squads": names}
        print(json.dumps({"ready": True, "address": address, "ui_url": ui_url, **served}), flush=True)
        return
    temporal = f"Temporal at {address}{f', with its UI at {ui_url}' if ui_url else ''}"
    if names:
        output.say(f"Worker ready on task queue '{task_queue}', serving {', '.join(names)}. {temporal}")
    else:
        output.say(f"Server ready: {temporal}. For a worker too, give squad files: comitia up FILES")
