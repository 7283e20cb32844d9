"""Search the three legs of some namespaces, fuse them, and rerank."""

import heapq
from collections import Counter
from collections.abc import Callable
from itertools import zip_longest

from comitia.errors import UnavailableError
from comitia.memory.indexes.writing import Indexes, check_embedder, reindex_command
from comitia.memory.models.encoders import Embedder, Reranker
from comitia.memory.search.fusion import fuse
from comitia.memory.search.legs import FoundChunk, Legs
from comitia.memory.search.relations_only import relations_about
from comitia.memory.search.reranking import rerank
from comitia.memory.search.support import by_support
from comitia.memory.text.analysis import codes
from comitia.memory.types import Hit, Leg, Query, Results

# A code in more hits than this is a topic, like COVID-19, and not an identifier.
_IDENTIFIER_HITS = 3


def search(indexes: Indexes, query: Query, embedder: Embedder, reranker: Reranker | None) -> Results:
    warnings: list[str] = []
    try:
        searched = _open(indexes, query, embedder, warnings.append)
    except UnavailableError as error:
        # Metadata is in Qdrant too, so a filter could not be honoured.
        if "graph" in query.legs and not query.where:
            hits = [hit for name in query.namespaces for hit in relations_about(indexes.graph, name, query)]
            if best := sorted(hits, key=lambda hit: -hit.score)[: query.k]:
                return Results(hits=best, warnings=[f"Only the graph's relations were searched. {error}"])
        raise
    if not searched:
        return Results(warnings=warnings)

    rankings: dict[str, list[FoundChunk]] = {}
    for leg in query.legs:
        try:
            rankings[leg] = _ranking(leg, searched, query, embedder)
        except UnavailableError as error:
            warnings.append(f"The {leg} leg was left out. {error}")
    if not rankings:
        raise UnavailableError(" ".join(warnings))

    fused = fuse(rankings.values())
    for stage, ranking in {**rankings, "fused": list(fused)}.items():
        for rank, chunk in enumerate(ranking, 1):
            chunk.ranks[stage] = rank
    is_final = not (reranker or query.distinct or codes(query.text))
    hits = [chunk.hit(fused[chunk]) for chunk in list(fused)[: query.k if is_final else None]]
    if reranker and hits:
        try:
            candidates = _arranged(query, by_support(query.text, hits, searched), 2)
            hits = rerank(query, candidates, reranker, searched[0].language)
        except UnavailableError as error:
            warnings.append(f"The hits were not reranked. {error}")
    return Results(hits=_arranged(query, hits, 1)[: query.k], warnings=warnings)


def _arranged(query: Query, hits: list[Hit], per_document: int) -> list[Hit]:
    """Put the hits that hold a code first, and keep only a few of each document if the query asks that."""
    hits = _codes_first(query.text, hits)
    return _per_document(hits, per_document) if query.distinct else hits


def _open(indexes: Indexes, query: Query, embedder: Embedder, warn: Callable[[str], None]) -> list[Legs]:
    searched = []
    for name in query.namespaces:
        if (space := indexes.records.namespace(name)) is None:
            warn(f"The namespace '{name}' has no documents.")
            continue
        check_embedder(space, embedder.name)
        if space.rebuilding:
            warn(f"Hits may be missing until this has finished: {reindex_command(name)}")
        if table := indexes.chunks(space):
            searched.append(Legs(indexes, space, table, query))
    return searched


def _ranking(leg: Leg, searched: list[Legs], query: Query, embedder: Embedder) -> list[FoundChunk]:
    """Return one leg's ranking over all the namespaces. Each keeps its own order."""
    if leg == "dense":
        [vector] = embedder.embed([query.text], query=True)
        return list(heapq.merge(*(legs.dense(vector) for legs in searched), key=lambda c: -c.scores["dense"]))
    if leg == "graph":
        return [
            chunk for place in zip_longest(*(legs.graph() for legs in searched)) for chunk in place if chunk
        ]
    if len(searched) == 1:
        return searched[0].lexical()
    # BM25 cannot be compared across namespaces: every word is common in one that holds three notes.
    covered = ([(legs.coverage(chunk), chunk) for chunk in legs.lexical()] for legs in searched)
    return [chunk for _, chunk in heapq.merge(*covered, key=lambda pair: -pair[0])]


def _codes_first(query: str, hits: list[Hit]) -> list[Hit]:
    """Lift the hits that hold an identifier from the query: to a model, XJ-42/B and XJ-42/C are alike."""
    wanted = codes(query)
    if not wanted:
        return hits
    held = [wanted & codes(hit.with_heading) for hit in hits]
    identifiers = {code for code in wanted if sum(code in found for found in held) <= _IDENTIFIER_HITS}
    exact = [hit for hit, found in zip(hits, held, strict=True) if found & identifiers]
    rest = [hit for hit, found in zip(hits, held, strict=True) if not found & identifiers]
    if not exact or not rest or exact[-1].score > rest[0].score:
        return hits
    lift = rest[0].score - exact[-1].score + 0.01
    return [hit.model_copy(update={"score": hit.score + lift}) for hit in exact] + rest


def _per_document(hits: list[Hit], allowed: int) -> list[Hit]:
    seen: Counter[tuple[str, str]] = Counter()
    kept = []
    for hit in hits:
        seen[hit.namespace, hit.document] += 1
        if seen[hit.namespace, hit.document] <= allowed:
            kept.append(hit)
    return kept
