"""The `comitia memory` commands."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from comitia.cli import output
from comitia.cli.options import TaskQueue

if TYPE_CHECKING:
    from comitia.memory import Hit, Memory, Progress, Report, Support
    from comitia.protocol.memory import IngestionProgress
    from comitia.starter.ingestion import Ingestion

app = typer.Typer(help="Store documents for agents to recall, and search them.", no_args_is_help=True)

Namespace = Annotated[str, typer.Option("--namespace", "-n", help="The collection of documents to use.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Language = Annotated[
    str | None,
    typer.Option(help="Such as polish or portuguese. A namespace remembers it; at first, english."),
]

_DEFAULT = "default"
_BAD_INPUT = 2
_REPORT_SECONDS = 5
_PREVIEW_CHARACTERS = 400
# Control characters start terminal escapes, and the rest reorder a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _say(line: str = "", *, aside: bool = False) -> None:
    typer.echo(_UNSAFE.sub("\ufffd", line), err=aside)


def _print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2, default=lambda model: model.model_dump(mode="json")))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _open() -> "Memory":
    from comitia.memory import Memory

    return Memory()


def _pairs(option: str, values: list[str] | None) -> dict[str, Any]:
    from comitia.errors import InputError

    for value in values or ():
        if "=" not in value[1:]:
            raise InputError(f"{option} takes KEY=VALUE, as in {option} team=design, not '{value}'.")
    return dict(value.split("=", 1) for value in values or ())


@contextlib.contextmanager
def _progress(label: str) -> Iterator[Callable[["Progress"], None]]:
    """Show progress on standard error: a bar on a terminal, and a line for each tenth in a log."""
    from rich.console import Console
    from rich.progress import Progress as Bar

    shown = 0
    with Bar(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=None)

        def advance(progress: "Progress") -> None:
            nonlocal shown
            bar.update(task, completed=progress.done, total=progress.total)
            if bar.disable and shown < (tenths := 10 * progress.done // max(1, progress.total)) < 10:
                shown = tenths
                _say(f"{label}: {tenths * 10}%", aside=True)

        yield advance


@app.command()
def add(
    paths: Annotated[list[Path], typer.Argument(help="Files and folders.", readable=False)],
    namespace: Namespace = _DEFAULT,
    language: Language = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Label each document.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="For text that is not Unicode, such as cp1250.")
    ] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Forget what is no longer at these paths.")] = False,
    extract: Annotated[
        bool,
        typer.Option("--extract", help="Find entities with the fast model: one paid call per new chunk."),
    ] = False,
    types: Annotated[list[str] | None, typer.Option("--type", help="A type of entity to extract.")] = None,
    as_json: AsJson = False,
) -> None:
    """Index Markdown, text, HTML, PDF, DOCX, JSON Lines and *entities.yaml files. A repeat resumes."""
    from comitia.errors import InputError

    if types and not extract:
        raise InputError("--type says what to extract. Add --extract, or leave it out.")
    labels = _pairs("--metadata", metadata)
    with _open() as memory:
        with _progress("Indexing") as progress:
            report = memory.add(
                paths,
                namespace,
                metadata=labels,
                language=language,
                encoding=encoding,
                prune=prune,
                progress=progress,
            )
        if not as_json:
            _say(_summary(report, namespace))
        cost = {"extraction": _extract(memory, namespace, types or [], report)} if extract else {}
    if as_json:
        _print_json(report.model_dump(mode="json") | cost)
    for failure in report.failed:
        _say(f"Not read: {failure.source}: {failure.reason}", aside=True)
    if report.failed:
        raise typer.Exit(_BAD_INPUT)


def _summary(report: "Report", namespace: str) -> str:
    others: dict[str, list[Any]] = {
        "unchanged": report.unchanged,
        "already in memory": report.skipped,
        "forgotten": report.removed,
        "not read": report.failed,
    }
    rest = "".join(f"; {len(entries):,} {state}" for state, entries in others.items() if entries)
    indexed = f"{_count(len(report.added), 'document')} ({_count(report.chunks, 'chunk')})"
    return f"Indexed {indexed} in '{namespace}'{rest}."


def _extract(memory: "Memory", namespace: str, types: list[str], report: "Report") -> dict[str, object]:
    from comitia.activities.direct import DirectModel

    documents = report.added + report.unchanged
    _say(
        f"Extracting entities: {_count(len(memory.unextracted(namespace, documents)), 'model call')}.",
        aside=True,
    )
    model = DirectModel(tier="fast")
    try:
        with _progress("Extracting") as progress:
            found = memory.extract(model, namespace, types=types, documents=documents, progress=progress)
    finally:
        # Money was spent even if the work stopped early.
        usd = model.usage.usd
        price = "an unknown amount" if usd is None else f"${usd:.4f}"
        _say(f"Extraction made {_count(model.usage.calls, 'call')} and cost {price}.", aside=True)
    report.failed += found.failed
    return {"chunks": found.chunks, "calls": model.usage.calls, "usd": None if usd is None else float(usd)}


@app.command()
def ingest(
    paths: Annotated[list[Path], typer.Argument(help="Files and folders.", readable=False)],
    namespace: Namespace = _DEFAULT,
    language: Language = None,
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
    import asyncio

    from comitia.starter import connect, ingestion

    labels = _pairs("--metadata", metadata)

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


@app.command()
def search(
    query: Annotated[str | None, typer.Argument(help="What to look for.")] = None,
    namespace: Namespace = _DEFAULT,
    k: Annotated[int, typer.Option("-k", help="How many hits.")] = 10,
    queries: Annotated[
        Path | None, typer.Option(help="JSON Lines of id and text, to run many queries.")
    ] = None,
    where: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Required metadata.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show each hit's rank at each stage.")] = False,
    rerank: Annotated[bool, typer.Option(help="Reranking is slower and better.")] = True,
    as_json: AsJson = False,
) -> None:
    """Find the passages that best answer a query."""
    from comitia.errors import InputError
    from comitia.memory import read_queries

    if (query is None) == (queries is None):
        raise InputError("Give either a query or --queries FILE.")
    asked = read_queries(queries) if queries else {"": query or ""}
    required = _pairs("--where", where)
    with _open() as memory:
        results = {
            id: memory.search(text, namespace, k=k, where=required, rerank=rerank)
            for id, text in asked.items()
        }
    for warning in dict.fromkeys(warning for result in results.values() for warning in result.warnings):
        _say(f"Warning: {warning}", aside=True)
    if as_json:
        _print_json({id: result.hits for id, result in results.items()} if queries else results[""].hits)
        return
    for id, result in results.items():
        if queries:
            _say(f"{id}: {asked[id]}")
        for number, hit in enumerate(result.hits, 1):
            _show_hit(number, hit, explain)
        if not result.hits:
            _say("No hits.")


def _show_hit(number: int, hit: "Hit", explain: bool) -> None:
    _say(f"{number}. {hit.document}{f' > {hit.heading}' if hit.heading else ''}  ({hit.score:.2f})")
    if explain:
        stages = ("lexical", "dense", "graph", "fused", "reranked")
        _say("   " + "  ".join(f"{stage} {hit.ranks.get(stage, '-')}" for stage in stages))
    if hit.via:
        _say(f"   via: {'; '.join(hit.via)}")
    text = " ".join(hit.text.split())
    _say(f"   {text if len(text) <= _PREVIEW_CHARACTERS else text[:_PREVIEW_CHARACTERS] + '…'}")
    _say()


@app.command()
def forget(
    document: Annotated[str | None, typer.Argument(help="A document's id, or a file or folder.")] = None,
    namespace: Namespace = _DEFAULT,
    everything: Annotated[bool, typer.Option("--all", help="Remove the whole namespace.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove documents from every index."""
    from comitia.errors import InputError

    if everything == (document is not None):
        raise InputError("Give either a document or --all.")
    with _open() as memory:
        if document is None:
            removed = [found.id for found in memory.documents(namespace)]
            memory.clear(namespace)
        else:
            removed = memory.forget(document, namespace)
    if as_json:
        _print_json({"removed": removed})
    else:
        _say(f"Forgot {_count(len(removed), 'document')} in '{namespace}'.")


@app.command("list")
def list_contents(
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="List its documents.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the namespaces, or the documents in one."""
    with _open() as memory:
        if namespace is None:
            spaces = memory.namespaces()
            lines = [
                f"{s.name}  {_count(s.documents, 'document')}  {s.language}  {s.embedder}" for s in spaces
            ]
        else:
            documents = memory.documents(namespace)
            lines = [
                f"{d.id}  {_count(d.chunks, 'chunk')}{'' if d.complete else '  (unfinished: add it again)'}"
                for d in documents
            ]
    if as_json:
        _print_json(spaces if namespace is None else documents)
        return
    for line in lines or ["Nothing is stored here. Add documents with: comitia memory add PATHS"]:
        _say(line)


@app.command()
def reindex(namespace: Namespace = _DEFAULT, language: Language = None, as_json: AsJson = False) -> None:
    """Rebuild a namespace after a change of embedder, language or graph store. A repeat resumes."""
    with _open() as memory, _progress("Reindexing") as progress:
        report = memory.reindex(namespace, language=language, progress=progress)
    if as_json:
        _print_json(report)
    else:
        _say(_summary(report, namespace))


@app.command()
def graph(
    entity: Annotated[str | None, typer.Argument(help="Show only this entity's surroundings.")] = None,
    namespace: Namespace = _DEFAULT,
    hops: Annotated[int, typer.Option(min=0, max=10, help="How many relations away to look.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Show entities and relations, with the documents that support them."""
    with _open() as memory:
        found = memory.graph(namespace, entity, hops=hops)
    if found.truncated:
        _say("Warning: this is only part of the graph. Name an entity to see its surroundings.", aside=True)
    if as_json:
        _print_json(found)
        return
    if not found.entities:
        _say(f"'{namespace}' has no entities. Add an entities.yaml, or add documents with --extract.")
    for node in found.entities:
        aliases = f", also {', '.join(node.aliases)}" if node.aliases else ""
        _say(f"{node.name}{f' ({node.type})' if node.type else ''}{aliases}  {_sources(node.support)}")
        for relation in found.relations:
            if relation.source == node.name:
                _say(f"  {relation.type} → {relation.target}  {_sources(relation.support)}")


def _sources(support: list["Support"]) -> str:
    documents = list(dict.fromkeys(place.document for place in support))
    more = f" and {len(documents) - 3} more" if len(documents) > 3 else ""
    return f"[{', '.join(documents[:3])}{more}]"
