"""The `comitia memory ingest` command."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli import memory, output
from comitia.cli.options import AsJson, TaskQueue
from comitia.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from comitia.protocol.memory import IngestionProgress
    from comitia.starter.ingestion import Ingestion

_REPORT_SECONDS = 5


def register(app: typer.Typer) -> None:
    """Add nothing at the top level: the command belongs to `comitia memory`."""


@memory.app.command()
def ingest(
    paths: Annotated[list[Path], typer.Argument(help="Files and folders.", readable=False)],
    namespace: memory.Namespace = "default",
    language: memory.Language = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Label each document.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="For text that is not Unicode, such as cp1250.")
    ] = None,
    task_queue: TaskQueue = "comitia",
    wait: Annotated[bool, typer.Option(help="Follow it to its end.")] = True,
    as_json: AsJson = False,
) -> None:
    """Upload files for a running worker to index, as a workflow that outlives this command."""
    from comitia.starter import connect, ingestion

    if malformed := [pair for pair in metadata or () if "=" not in pair[1:]]:
        raise InputError(f"--metadata takes KEY=VALUE, as in --metadata team=design, not '{malformed[0]}'.")
    labels = dict(pair.split("=", 1) for pair in metadata or ())

    async def start() -> "tuple[str, IngestionProgress | None]":
        async with connect(task_queue=task_queue) as client:
            started = await ingestion.ingest(
                client, paths, namespace, language=language, metadata=labels, encoding=encoding
            )
            output.note(f"Started {started.handle.id}. It goes on without this command; repeat it to follow.")
            return started.handle.id, await _follow(started, task_queue) if wait else None

    workflow_id, done = asyncio.run(start())
    if as_json:
        output.print_json({"workflow_id": workflow_id} | (done.model_dump() if done else {}))
    elif done:
        indexed = f"{output.count(done.added, 'document')} ({output.count(done.chunks, 'chunk')})"
        output.say(
            f"Indexed {indexed} in '{namespace}'; {done.unchanged:,} unchanged; {done.unread:,} not read."
        )
    if done and done.failed:
        for failure in done.failed:
            output.note(f"Not read: {failure.source}: {failure.reason}")
        raise typer.Exit(output.ExitCode.BAD_INPUT)


async def _follow(ingestion: "Ingestion", task_queue: str) -> "IngestionProgress":
    async def report() -> None:
        said = ""
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            news = f"No worker answers on '{task_queue}'. Start one with `comitia up` or `comitia worker`."
            with suppress(UnavailableError):
                progress = await ingestion.progress()
                news = f"Indexing: {progress.done:,} of {progress.total:,}" if progress.total else "Indexing"
            if news != said:
                output.note(said := news)

    reporting = asyncio.create_task(report())
    try:
        return await ingestion.result()
    finally:
        reporting.cancel()
