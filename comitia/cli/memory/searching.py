"""The commands that search memory and show its graph."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli.memory.shared import (
    DEFAULT_NAMESPACE,
    AsJson,
    NamespaceOption,
    key_values,
    open_memory,
    print_models,
    say_line,
)
from comitia.errors import InputError

if TYPE_CHECKING:
    from comitia.memory import Hit, Support

_PREVIEW_CHARACTERS = 400


def search(
    query: Annotated[str | None, typer.Argument(help="What to look for.")] = None,
    namespace: Annotated[
        list[str],
        typer.Option("--namespace", "-n", help="Where to search. Repeat it to rank several together."),
    ] = [DEFAULT_NAMESPACE],  # noqa: B006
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
    from comitia.memory import read_queries

    if (query is None) == (queries is None):
        raise InputError("Give either a query or --queries FILE.")
    asked = read_queries(queries) if queries else {"": query or ""}
    required = key_values("--where", where)
    with open_memory() as memory:
        results = {
            id: memory.search(text, namespace, k=k, where=required, rerank=rerank)
            for id, text in asked.items()
        }
    for warning in dict.fromkeys(warning for result in results.values() for warning in result.warnings):
        say_line(f"Warning: {warning}", aside=True)
    if as_json:
        print_models({id: result.hits for id, result in results.items()} if queries else results[""].hits)
        return
    for id, result in results.items():
        if queries:
            say_line(f"{id}: {asked[id]}")
        for number, hit in enumerate(result.hits, 1):
            _show_hit(number, hit, explain, len(namespace) > 1)
        if not result.hits:
            say_line("No hits.")


def _show_hit(number: int, hit: "Hit", explain: bool, with_namespace: bool) -> None:
    source = f"{hit.namespace}: {hit.document}" if with_namespace else hit.document
    say_line(f"{number}. {source}{f' > {hit.heading}' if hit.heading else ''}  ({hit.score:.2f})")
    if explain:
        stages = ("lexical", "dense", "graph", "fused", "reranked")
        say_line("   " + "  ".join(f"{stage} {hit.ranks.get(stage, '-')}" for stage in stages))
    if hit.via:
        say_line(f"   via: {'; '.join(hit.via)}")
    if hit.reply_to:
        say_line(f"   in reply to: {hit.reply_to}")
    text = " ".join(hit.text.split())
    say_line(f"   {text if len(text) <= _PREVIEW_CHARACTERS else text[:_PREVIEW_CHARACTERS] + '…'}")
    say_line()


def graph(
    entity: Annotated[str | None, typer.Argument(help="Show only this entity's surroundings.")] = None,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    hops: Annotated[int, typer.Option(min=0, max=10, help="How many relations away to look.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Show entities and relations, with the documents that support them."""
    with open_memory() as memory:
        found = memory.graph(namespace, entity, hops=hops)
    if found.truncated:
        say_line(
            "Warning: this is only part of the graph. Name an entity to see its surroundings.", aside=True
        )
    if as_json:
        print_models(found)
        return
    if not found.entities:
        say_line(f"'{namespace}' has no entities. Add an entities.yaml, or add documents with --extract.")
    for node in found.entities:
        aliases = f", also {', '.join(node.aliases)}" if node.aliases else ""
        say_line(f"{node.name}{f' ({node.type})' if node.type else ''}{aliases}  {_sources(node.support)}")
        for relation in found.relations:
            if relation.source == node.name:
                say_line(f"  {relation.type} → {relation.target}  {_sources(relation.support)}")


def _sources(support: list["Support"]) -> str:
    documents = list(dict.fromkeys(place.document for place in support))
    more = f" and {len(documents) - 3} more" if len(documents) > 3 else ""
    return f"[{', '.join(documents[:3])}{more}]"
