"""Search one namespace by words, by meaning and through the graph."""

from collections.abc import Collection
from dataclasses import dataclass, field

from comitia.memory.indexes.bm25 import query_weights
from comitia.memory.indexes.records import NamespaceRecord
from comitia.memory.indexes.tables import Payload, Table, Where, point_id, tagged
from comitia.memory.indexes.writing import Indexes, tags
from comitia.memory.search.graph_leg import GraphLeg
from comitia.memory.text.analysis import analyser
from comitia.memory.types import Hit, Query

LEG_DEPTH = 50
_STORED = frozenset(Hit.model_fields)


@dataclass(eq=False)
class FoundChunk:
    """A chunk, with what each leg has said of it."""

    payload: Payload
    scores: dict[str, float] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)
    via: list[str] = field(default_factory=list)

    def hit(self, score: float) -> Hit:
        stored = {name: value for name, value in self.payload.items() if name in _STORED}
        return Hit(**stored, score=score, ranks=self.ranks, scores=self.scores, via=self.via)


class Legs:
    def __init__(self, indexes: Indexes, space: NamespaceRecord, table: Table, query: Query) -> None:
        self._indexes, self._space, self._table, self._text = indexes, space, table, query.text
        self._depth = max(LEG_DEPTH, query.k * (4 if query.distinct else 1))
        self._where: Where = [("namespace", space.name), *(("tags", tag) for tag in tags(query.where))]
        self._found: dict[tuple[str, int], FoundChunk] = {}
        self.namespace, self.language = space.name, space.language
        self._terms = analyser(space.language).terms
        self._asked = self._terms(query.text)

    def lexical(self) -> list[FoundChunk]:
        weights = query_weights(self._asked)
        found = self._table.matching(weights, self._where, self._space.name, self._depth) if weights else []
        return self._ranked("lexical", found)

    def dense(self, vector: list[float]) -> list[FoundChunk]:
        return self._ranked("dense", self._table.nearest(vector, self._where, self._depth))

    def graph(self) -> list[FoundChunk]:
        found = GraphLeg(self._indexes, self._space, self._table, self._where).search(self._text)
        for payload, via in found:
            self._chunk(payload).via = via
        return [self._chunk(payload) for payload, _ in found]

    def openings(self, documents: Collection[str]) -> list[Hit]:
        """Return the first chunks of some documents, if they exist and the query's filter admits them."""
        ids = [point_id(self.namespace, document, 0) for document in sorted(documents)]
        return [FoundChunk(payload).hit(0.0) for payload in tagged(self._table, ids, self._where)]

    def coverage(self, chunk: FoundChunk) -> float:
        """Return the share of the query's words that a chunk has."""
        terms = self._terms(f"{chunk.payload['heading']}\n{chunk.payload['text']}")
        held = {spelling for term in terms for spelling in term}
        return sum(not held.isdisjoint(term) for term in self._asked) / len(self._asked)

    def _chunk(self, payload: Payload) -> FoundChunk:
        return self._found.setdefault((payload["document"], payload["chunk"]), FoundChunk(payload))

    def _ranked(self, leg: str, found: list[tuple[Payload, float]]) -> list[FoundChunk]:
        for payload, score in found:
            self._chunk(payload).scores[leg] = score
        ordered = sorted(found, key=lambda pair: (-pair[1], pair[0]["document"], pair[0]["chunk"]))
        return [self._chunk(payload) for payload, _ in ordered]
