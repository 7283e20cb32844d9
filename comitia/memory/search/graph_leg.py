"""Find passages through the graph: those that name or support the query's entities and their neighbours."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import zip_longest

from comitia.memory.graph.store import Mention, StatedRelation
from comitia.memory.indexes.bm25 import query_weights
from comitia.memory.indexes.records import DocumentRecord, NamespaceRecord
from comitia.memory.indexes.tables import Payload, Table, Where, point_id, tagged
from comitia.memory.indexes.writing import Indexes
from comitia.memory.text.analysis import analyser

HOPS = 2
LONGEST_NAME = 12
_ENTITIES = 8
_PASSAGES_PER_ENTITY = 3
ROWS = 2000


@dataclass(frozen=True)
class _Reached:
    key: str
    path: tuple[StatedRelation, ...]
    weight: float


class GraphLeg:
    def __init__(self, indexes: Indexes, space: NamespaceRecord, table: Table, where: Where) -> None:
        self._indexes = indexes
        self._space = space
        self._table = table
        self._where = where
        self._analyser = analyser(space.language)
        # Many entities may come from one large file, whose record is slow to read.
        self._documents: dict[str, DocumentRecord] = {}

    def search(self, query: str) -> list[tuple[Payload, list[str]]]:
        """Return chunks, best first, each with the relations that lead to it."""
        seeds = self._named_in(query)
        if not seeds:
            return []
        reached = self._walk(seeds, query)
        keys = {end for entity in reached for link in entity.path for end in (link.source, link.target)}
        mentions: dict[str, list[Mention]] = {}
        wanted = sorted(keys | {entity.key for entity in reached})
        for mention in self._indexes.graph.mentions(self._space.name, wanted, ROWS):
            mentions.setdefault(mention.key, []).append(mention)
        names = {key: rows[0].name for key, rows in mentions.items()}
        lists = []
        for entity in reached:
            via = [link.in_words(names) for link in entity.path]
            lists.append([(chunk, via) for chunk in self._about(mentions.get(entity.key, []), query)])
        # Every entity's best passage comes before any entity's second.
        found: dict[tuple[str, int], tuple[Payload, list[str]]] = {}
        for places in zip_longest(*lists):
            for chunk, via in filter(None, places):
                found.setdefault((chunk["document"], chunk["chunk"]), (chunk, via))
        return list(found.values())

    def _named_in(self, query: str) -> list[str]:
        words = self._analyser.words(query)
        phrases = {
            " ".join(words[start : start + length])
            for start in range(len(words))
            for length in range(1, LONGEST_NAME + 1)
        }
        return sorted({key for _, key in self._indexes.graph.named(self._space.name, sorted(phrases))})

    def _walk(self, seeds: list[str], query: str) -> list[_Reached]:
        """Return the most promising entities near the seeds.

        Weight spreads along links: less from an entity with many, more along one that the query names.
        """
        asked = set(self._analyser.terms(query))
        reached = {key: _Reached(key, (), 1.0) for key in seeds}
        frontier = list(reached.values())[:_ENTITIES]
        for _ in range(HOPS):
            links = self._indexes.graph.links(self._space.name, [entity.key for entity in frontier], ROWS)
            found: dict[str, _Reached] = {}
            for entity in frontier:
                steps = [(link, link.target) for link in links if link.source == entity.key]
                steps += [(link, link.source) for link in links if link.target == entity.key]
                spread = len({other for _, other in steps}) ** 0.5
                for link, other in steps:
                    named = asked.intersection(self._analyser.terms(link.type))
                    weight = entity.weight * (2 if named else 0.7) / spread
                    if other not in reached and (other not in found or weight > found[other].weight):
                        found[other] = _Reached(other, (*entity.path, link), weight)
            frontier = sorted(found.values(), key=lambda entity: -entity.weight)[:_ENTITIES]
            reached |= {entity.key: entity for entity in frontier}
            if not frontier:
                break
        # Seeds go last: the other legs already find what names them.
        return sorted(reached.values(), key=lambda entity: (not entity.path, -entity.weight))[:_ENTITIES]

    def _about(self, mentions: list[Mention], query: str) -> list[Payload]:
        """Return the chunks that name or support an entity, those closest to the query's words first."""
        terms = self._analyser.terms
        weights = query_weights({term for mention in mentions for term in terms(mention.alias)})
        chunks = self._supporting(mentions[:20])
        if weights:
            weights = {term: weight / 4 for term, weight in query_weights(terms(query)).items()} | weights
            phrases = {f" {mention.phrase} " for mention in mentions}
            for chunk, _ in self._table.matching(weights, self._where, self._space.name, 10):
                words = " ".join(self._analyser.words(f"{chunk['heading']}\n{chunk['text']}"))
                if any(phrase in f" {words} " for phrase in phrases):
                    chunks.append(chunk)
        asked = set(terms(query))
        unique = {(chunk["document"], chunk["chunk"]): chunk for chunk in chunks}.values()
        return sorted(unique, key=lambda c: -len(asked.intersection(terms(c["text"]))))[:_PASSAGES_PER_ENTITY]

    def _supporting(self, mentions: list[Mention]) -> list[Payload]:
        namespace, records = self._space.name, self._documents
        if unread := {mention.document for mention in mentions} - records.keys():
            records |= self._indexes.records.documents(namespace, sorted(unread))
        ids = [
            point_id(namespace, mention.document, chunk_at(records[mention.document].starts, mention.start))
            for mention in mentions
            if mention.document in records and records[mention.document].complete
        ]
        return tagged(self._table, ids, self._where)


def chunk_at(starts: list[int], offset: int) -> int:
    """Return the position of the chunk that holds an offset."""
    return max(0, bisect_right(starts, offset) - 1)
