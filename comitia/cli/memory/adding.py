"""The commands that fill memory."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli import output
from comitia.cli.memory.shared import (
    DEFAULT_NAMESPACE,
    AsJson,
    Encoding,
    Language,
    NamespaceOption,
    Root,
    end_with_listing,
    key_values,
    open_memory,
    print_models,
    progress_bar,
    say_line,
    summary,
)
from comitia.cli.options import TaskQueue, parse_context
from comitia.errors import InputError

if TYPE_CHECKING:
    from comitia.memory import Memory, Report
    from comitia.protocol.memory import IngestionProgress
    from comitia.starter.ingestion import Ingestion

_REPORT_SECONDS = 5


def add(
    paths: Annotated[list[Path], typer.Argument(help="Files and folders.", readable=False)],
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    language: Language = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Label each document.")
    ] = None,
    encoding: Encoding = None,
    prune: Annotated[bool, typer.Option("--prune", help="Forget what is no longer at these paths.")] = False,
    extract: Annotated[
        bool,
        typer.Option("--extract", help="Find entities with the fast model: one paid call per new chunk."),
    ] = False,
    types: Annotated[list[str] | None, typer.Option("--type", help="A type of entity to extract.")] = None,
    context: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Whose limits and costs --extract counts towards."),
    ] = None,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Index text, HTML, PDF, Office, CSV, JSON Lines and *entities.yaml files. A repeat resumes."""

    if types and not extract:
        raise InputError("--type says what to extract. Add --extract, or leave it out.")
    if context and not extract:
        raise InputError("--context says who pays for --extract. Add that, or use --metadata for labels.")
    labels, payer = key_values("--metadata", metadata), parse_context(context)
    with open_memory() as memory:
        with progress_bar("Indexing") as progress:
            report = memory.add(
                paths,
                namespace,
                metadata=labels,
                language=language,
                encoding=encoding,
                root=root,
                prune=prune,
                progress=progress,
            )
        if not as_json:
            say_line(summary(report, namespace))
        cost = {"extraction": _extract(memory, namespace, types or [], report, payer)} if extract else {}
    if as_json:
        print_models(report.model_dump(mode="json") | cost)
    end_with_listing(report, as_json)


def _extract(
    memory: "Memory", namespace: str, types: list[str], report: "Report", payer: dict[str, object]
) -> dict[str, object]:
    from comitia.activities.direct import DirectModel

    documents = report.added + report.unchanged
    say_line(
        f"Extracting entities: {output.count(len(memory.unextracted(namespace, documents)), 'model call')}.",
        aside=True,
    )
    model = DirectModel("memory-extraction", payer)
    try:
        with model, progress_bar("Extracting") as progress:
            found = memory.extract(model, namespace, types=types, documents=documents, progress=progress)
    finally:
        # Money was spent even if the work stopped early.
        usd = model.usage.usd
        price = "an unknown amount" if usd is None else f"${usd:.4f}"
        say_line(f"Extraction made {output.count(model.usage.calls, 'call')} and cost {price}.", aside=True)
    report.failed += found.failed
    return {"chunks": found.chunks, "calls": model.usage.calls, "usd": None if usd is None else float(usd)}


def ingest(
    paths: Annotated[list[Path], typer.Argument(help="Files and folders.", readable=False)],
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    language: Language = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Label each document.")
    ] = None,
    encoding: Encoding = None,
    task_queue: TaskQueue = "comitia",
    wait: Annotated[bool, typer.Option(help="Follow it to its end.")] = True,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Upload files for a running worker to index, as a workflow that outlives this command."""
    import asyncio

    from comitia.starter import connect, ingestion

    labels = key_values("--metadata", metadata)

    async def start() -> "tuple[str, IngestionProgress | None]":
        async with connect(task_queue=task_queue) as client:
            started = await ingestion.ingest(
                client, paths, namespace, language=language, metadata=labels, encoding=encoding, root=root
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
        for entry in done.ignored:
            output.note(f"Skipped: {entry.source}: {entry.reason}")
        if (more := done.left_out - len(done.ignored)) > 0:
            output.note(f"Skipped: {more:,} more.")
    if done and done.failed:
        for failure in done.failed:
            output.note(f"Not read: {failure.source}: {failure.reason}")
        raise typer.Exit(output.ExitCode.BAD_INPUT)


async def _follow(ingestion: "Ingestion", task_queue: str) -> "IngestionProgress":
    import asyncio

    from comitia.errors import UnavailableError

    async def report() -> None:
        said = ""
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            news = f"No worker answers on '{task_queue}'. Start one with `comitia up` or `comitia worker`."
            with contextlib.suppress(UnavailableError):
                progress = await ingestion.progress()
                news = f"Indexing: {progress.done:,} of {progress.total:,}" if progress.total else "Indexing"
            if news != said:
                output.note(said := news)

    reporting = asyncio.create_task(report())
    try:
        return await ingestion.result()
    finally:
        reporting.cancel()


def reindex(
    namespace: NamespaceOption = DEFAULT_NAMESPACE, language: Language = None, as_json: AsJson = False
) -> None:
    """Rebuild a namespace after a change of embedder, language or graph store. A repeat resumes."""
    with open_memory() as memory, progress_bar("Reindexing") as progress:
        report = memory.reindex(namespace, language=language, progress=progress)
    if as_json:
        print_models(report)
    else:
        say_line(summary(report, namespace))
