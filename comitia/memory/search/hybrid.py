"""Search the three legs, fuse them, and rerank."""

from comitia.errors import UnavailableError
from comitia.memory.encoders import Embedder, Reranker
from comitia.memory.indexes.bm25 import query_weights
from comitia.memory.indexes.records import NamespaceRecord
from comitia.memory.indexes.tables import Payload, Table, Where
from comitia.memory.indexes.writing import Indexes, check_embedder, reindex_command, tags
from comitia.memory.search.fusion import fuse
from comitia.memory.search.graph_leg import GraphLeg
from comitia.memory.search.relations_only import relations_about
from comitia.memory.text.analysis import analyser, codes
from comitia.memory.types import Hit, Query, Results

_LEG_DEPTH = 50
# The reranker's time follows the amount of text, so short passages let it look deeper.
_RERANK_CHARACTERS = 8000
_RERANK_AT_LEAST = 20
# A code in more hits than this is a topic, like COVID-19, and not an identifier.
_IDENTIFIER_HITS = 3

Key = tuple[str, int]


def search(indexes: Indexes, query: Query, embedder: Embedder, reranker: Reranker | None) -> Results:
    try:
        space = indexes.records.namespace(query.namespace)
    except UnavailableError as error:
        # Metadata is in Qdrant too, so a filter could not be honoured.
        if "graph" in query.legs and not query.where and (hits := relations_about(indexes.graph, query)):
            return Results(hits=hits, warnings=[f"Only the graph's relations were searched. {error}"])
        raise
    if space is None:
        return Results(warnings=[f"The namespace '{query.namespace}' has no documents."])
    check_embedder(space, embedder.name)
    warnings = []
    if space.rebuilding:
        warnings.append(f"Hits may be missing until this has finished: {reindex_command(space.name)}")
    table = indexes.chunks(space)
    if table is None:
        return Results(warnings=warnings)

    legs = _Legs(indexes, space, table, query, embedder)
    rankings: dict[str, list[Key]] = {}
    for leg in query.legs:
        try:
            rankings[leg] = getattr(legs, leg)()
        except UnavailableError as error:
            warnings.append(f"The {leg} leg was left out. {error}")
    if not rankings:
        raise UnavailableError(" ".join(warnings))

    fused = fuse(rankings.values())
    rankings["fused"] = list(fused)
    is_final = not (reranker or query.distinct or codes(query.text))
    candidates = list(fused)[: query.k if is_final else None]
    hits = [legs.hit(key, fused[key], rankings) for key in candidates]
    if query.distinct:
        hits = _per_document(hits, 2)
    hits = _codes_first(query.text, hits)
    if reranker and hits:
        try:
            hits = _codes_first(query.text, _rerank(query, hits, reranker))
        except UnavailableError as error:
            warnings.append(f"The hits were not reranked. {error}")
    if query.distinct:
        hits = _per_document(hits, 1)
    return Results(hits=hits[: query.k], warnings=warnings)


class _Legs:
    """Runs each leg, and keeps what it learns about each chunk."""

    def __init__(
        self, indexes: Indexes, space: NamespaceRecord, table: Table, query: Query, embedder: Embedder
    ) -> None:
        self._indexes, self._space, self._table = indexes, space, table
        self._text, self._embedder = query.text, embedder
        self._depth = max(_LEG_DEPTH, query.k * (4 if query.distinct else 1))
        self._where: Where = [("namespace", space.name), *(("tags", tag) for tag in tags(query.where))]
        self._chunks: dict[Key, Payload] = {}
        self._scores: dict[str, dict[Key, float]] = {}
        self._via: dict[Key, list[str]] = {}

    def lexical(self) -> list[Key]:
        weights = query_weights(analyser(self._space.language).terms(self._text))
        found = self._table.matching(weights, self._where, self._space.name, self._depth) if weights else []
        return self._ranked("lexical", found)

    def dense(self) -> list[Key]:
        [vector] = self._embedder.embed([self._text], query=True)
        return self._ranked("dense", self._table.nearest(vector, self._where, self._depth))

    def graph(self) -> list[Key]:
        found = GraphLeg(self._indexes, self._space, self._table, self._where).search(self._text)
        self._via = {self._keep(chunk): via for chunk, via in found}
        return list(self._via)

    def _keep(self, chunk: Payload) -> Key:
        key = chunk["document"], chunk["chunk"]
        self._chunks[key] = chunk
        return key

    def _ranked(self, leg: str, found: list[tuple[Payload, float]]) -> list[Key]:
        scores = self._scores[leg] = {self._keep(chunk): score for chunk, score in found}
        return sorted(scores, key=lambda key: (-scores[key], key))

    def hit(self, key: Key, score: float, rankings: dict[str, list[Key]]) -> Hit:
        return Hit(
            **{field: value for field, value in self._chunks[key].items() if field in _STORED},
            score=score,
            ranks={stage: keys.index(key) + 1 for stage, keys in rankings.items() if key in keys},
            scores={leg: scores[key] for leg, scores in self._scores.items() if key in scores},
            via=self._via.get(key, []),
        )


_STORED = frozenset(Hit.model_fields)


def _rerank(query: Query, hits: list[Hit], reranker: Reranker) -> list[Hit]:
    depth = max(query.k * (2 if query.distinct else 1), round(_RERANK_AT_LEAST * query.effort))
    room = _RERANK_CHARACTERS * query.effort - sum(len(hit.text) for hit in hits[:depth])
    while depth < min(len(hits), _LEG_DEPTH) and (room := room - len(hits[depth].text)) >= 0:
        depth += 1
    hits = hits[:depth]
    # Without the relations that lead to it, a passage two steps from the query would look unrelated.
    texts = ["".join(f"{step}. " for step in hit.via) + hit.with_heading for hit in hits]
    scored = sorted(zip(hits, reranker.score(query.text, texts), strict=True), key=lambda pair: -pair[1])
    return [
        hit.model_copy(update={"score": score, "ranks": hit.ranks | {"reranked": rank}})
        for rank, (hit, score) in enumerate(scored, 1)
    ]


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
    seen: dict[str, int] = {}
    kept = []
    for hit in hits:
        seen[hit.document] = seen.get(hit.document, 0) + 1
        if seen[hit.document] <= allowed:
            kept.append(hit)
    return kept
