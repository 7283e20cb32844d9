"""The commands that list, show, replace and remove documents."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli import output
from comitia.cli.memory.shared import (
    DEFAULT_NAMESPACE,
    AsJson,
    Encoding,
    NamespaceOption,
    Root,
    end_with_listing,
    open_memory,
    print_models,
    say_line,
    summary,
)
from comitia.errors import InputError
from comitia.formats.text import terminal_text

if TYPE_CHECKING:
    pass


def list_contents(
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="List its documents.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the namespaces, or the documents in one."""
    with open_memory() as memory:
        if namespace is None:
            spaces = memory.namespaces()
            lines = [
                f"{s.name}  {output.count(s.documents, 'document')}  {s.language}  {s.embedder}"
                for s in spaces
            ]
        else:
            documents = memory.documents(namespace)
            lines = [
                f"{d.id}  {output.count(d.chunks, 'chunk')}"
                + ("" if d.complete else "  (unfinished: add it again)")
                for d in documents
            ]
    if as_json:
        print_models(spaces if namespace is None else documents)
        return
    for line in lines or ["Nothing is stored here. Add documents with: comitia memory add PATHS"]:
        say_line(line)


DocumentId = Annotated[str, typer.Argument(metavar="ID", help="A document's id, as `list` shows it.")]


def show(id: DocumentId, namespace: NamespaceOption = DEFAULT_NAMESPACE, as_json: AsJson = False) -> None:
    """Print a document's whole text, as memory holds it."""
    with open_memory() as memory:
        document = memory.read(id, namespace)
    if as_json:
        print_models(document)
        return
    facts = document.facts.model_dump_json(indent=2, exclude_defaults=True) if document.facts else ""
    typer.echo(terminal_text(document.text or facts))


def replace(
    id: DocumentId,
    file: Annotated[Path | None, typer.Argument(help="A file with the new content.", readable=False)] = None,
    text: Annotated[str | None, typer.Option(help="The new text, in place of a file.")] = None,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Give a document new content. It keeps its id and its metadata."""
    with open_memory() as memory:
        report = memory.replace(id, namespace, text=text, file=file, encoding=encoding)
    if as_json:
        print_models(report)
    else:
        say_line(summary(report, namespace))
    end_with_listing(report, as_json)


def forget(
    document: Annotated[str | None, typer.Argument(help="A document's id, or a file or folder.")] = None,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    everything: Annotated[bool, typer.Option("--all", help="Remove the whole namespace.")] = False,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Remove documents from every index."""

    if everything == (document is not None):
        raise InputError("Give either a document or --all.")
    with open_memory() as memory:
        if document is None:
            removed = [found.id for found in memory.documents(namespace)]
            memory.clear(namespace)
        else:
            removed = memory.forget(document, namespace, root=root)
    if as_json:
        print_models({"removed": removed})
    else:
        say_line(f"Forgot {output.count(len(removed), 'document')} in '{namespace}'.")
