"""The work that needs the indexes and the models. Each public method can be called from another process."""

from collections import defaultdict
from contextlib import suppress

from comitia.errors import InputError, NotFoundError, UnavailableError, did_you_mean
from comitia.memory.graph.store import GraphStore, Mention, StatedRelation, entity_key
from comitia.memory.indexes.bm25 import query_weights
from comitia.memory.indexes.records import NamespaceRecord
from comitia.memory.indexes.tables import Tables, Where, scan
from comitia.memory.indexes.writing import Indexes
from comitia.memory.models.encoders import Embedder, Reranker, embedder_named, reranker_named
from comitia.memory.search.graph_leg import chunk_at
from comitia.memory.search.hybrid import search
from comitia.memory.settings import NO_RERANKER
from comitia.memory.text.analysis import analyser, check_language
from comitia.memory.text.sentences import sentences
from comitia.memory.types import (
    Chunk,
    Document,
    DocumentInfo,
    Entity,
    Facts,
    Graph,
    Namespace,
    Query,
    Relation,
    Report,
    Results,
    Support,
)

_GRAPH_ROWS = 10_000
_IDS_PER_REQUEST = 500


class Engine:
    def __init__(
        self, tables: Tables, graph: GraphStore, embedder: Embedder | None, reranker: Reranker | None
    ) -> None:
        self._indexes = Indexes(tables, graph)
        self._records = self._indexes.records
        self._own_embedder = embedder
        self._own_reranker = reranker

    def _embedder(self, name: str) -> Embedder:
        own = self._own_embedder
        return own if own and own.name == name else embedder_named(name)

    def _reranker(self, name: str) -> Reranker | None:
        own = self._own_reranker
        if own and own.name == name:
            return own
        return None if name == NO_RERANKER else reranker_named(name)

    def _namespace(self, name: str) -> NamespaceRecord:
        if space := self._records.namespace(name):
            return space
        known = [space.name for space in self._records.namespaces()]
        raise NotFoundError(f"There is no namespace '{name}'. {did_you_mean(name, known)}")

    def _close(self) -> None:
        self._indexes.graph.close()
        self._indexes.tables.close()

    def warm_up(self, embedder: str, reranker: str) -> None:
        self._embedder(embedder).embed(["ready"])
        if model := self._reranker(reranker):
            model.score("ready", ["ready"])

    def put(self, namespace: str, documents: list[Document], language: str | None, embedder: str) -> Report:
        language = None if language is None else check_language(language)
        return self._indexes.put(namespace, documents, language, self._embedder(embedder))

    def search(self, query: Query, embedder: str, reranker: str) -> Results:
        return search(self._indexes, query, self._embedder(embedder), self._reranker(reranker))

    def similarity(self, query: str, texts: list[str], embedder: str) -> list[float]:
        model = self._embedder(embedder)
        [asked] = model.embed([query], query=True)
        return [sum(a * b for a, b in zip(asked, vector, strict=True)) for vector in model.embed(texts)]

    def holders(self, namespace: str, offered: list[str]) -> list[str | None]:
        """Return, for each sentence, a document that already holds it word for word."""
        space = self._records.namespace(namespace)
        table = space and self._indexes.chunks(space)
        if not space or not table:
            return [None] * len(offered)
        language = analyser(space.language)
        where: Where = [("namespace", namespace)]

        def holder(sentence: str) -> str | None:
            weights = query_weights(language.terms(sentence))
            found = table.matching(weights, where, namespace, 10) if weights else []
            # Whole sentences only: "Ship on Fridays." is news beside "Do not ship on Fridays."
            held = {
                entity_key(known): c["document"] for c, _ in found[::-1] for known in sentences(c["text"])
            }
            return held.get(entity_key(sentence))

        return [holder(sentence) for sentence in offered]

    def language(self, namespace: str) -> str | None:
        """Return a namespace's language, or None if it is empty or Qdrant is down, as a search will say."""
        with suppress(UnavailableError):
            if space := self._records.namespace(namespace):
                return space.language
        return None

    def namespaces(self) -> list[Namespace]:
        return [
            Namespace(
                name=space.name,
                language=space.language,
                embedder=space.embedder,
                documents=self._records.count_documents(space.name),
            )
            for space in sorted(self._records.namespaces(), key=lambda space: space.name)
        ]

    def documents(self, namespace: str, ids: list[str] | None) -> list[DocumentInfo]:
        records = (
            self._records.all_documents(namespace)
            if ids is None
            else self._records.documents(namespace, ids).values()
        )
        return [
            DocumentInfo(
                id=r.document, chunks=len(r.starts), source=r.source, metadata=r.metadata, complete=r.complete
            )
            for r in sorted(records, key=lambda record: record.document)
        ]

    def content(self, namespace: str, id: str) -> Document | None:
        return next(iter(self._records.contents(namespace, [id])), None)

    def remove(self, namespace: str, documents: list[str] | None) -> None:
        self._indexes.remove(namespace, documents)

    def scrub(self) -> None:
        self._indexes.tables.scrub()
        self._indexes.graph.scrub()

    def begin_reindex(self, namespace: str, language: str | None, embedder: str) -> list[str]:
        space = self._namespace(namespace)
        language = space.language if language is None else check_language(language)
        # A model that does not load must fail before anything changes.
        self._embedder(embedder).embed(["ready"])
        return self._indexes.begin_reindex(space, language, embedder)

    def reindex(self, namespace: str, ids: list[str], embedder: str) -> Report:
        return self.put(namespace, self._records.contents(namespace, ids), None, embedder)

    def end_reindex(self, namespace: str) -> None:
        self._indexes.end_reindex(namespace)

    def unextracted(self, namespace: str, documents: list[str] | None) -> list[Chunk]:
        space = self._records.namespace(namespace)
        table = space and self._indexes.chunks(space)
        if not table or documents == []:
            return []
        if documents and len(documents) > _IDS_PER_REQUEST:
            ids = sorted(set(documents))
            parts = (ids[at : at + _IDS_PER_REQUEST] for at in range(0, len(ids), _IDS_PER_REQUEST))
            return [chunk for part in parts for chunk in self.unextracted(namespace, part)]
        spans = defaultdict(list)
        for done in self._records.extractions(namespace, documents):
            spans[done.document].append((done.start, done.end))
        where: Where = [("namespace", namespace), *([("document", documents)] if documents else [])]
        chunks = [Chunk(**p) for page in scan(table, where, list(Chunk.model_fields)) for p in page.values()]

        def is_covered(chunk: Chunk) -> bool:
            # By span, because a reindex may have cut the text differently.
            ends = chunk.start, chunk.span[1] - 1
            return all(any(a <= at < b for a, b in spans[chunk.document]) for at in ends)

        return sorted((c for c in chunks if not is_covered(c)), key=lambda c: (c.document, c.chunk))

    def put_extraction(self, namespace: str, chunk: Chunk, facts: Facts) -> bool:
        return self._indexes.put_extraction(namespace, chunk, facts)

    def graph(self, namespace: str, entity: str | None, hops: int) -> Graph:
        store = self._indexes.graph
        if entity is None:
            mentions, links = (
                store.mentions(namespace, None, _GRAPH_ROWS),
                store.links(namespace, None, _GRAPH_ROWS),
            )
            return self._describe(namespace, mentions, links)
        if hops < 0:
            raise InputError("hops cannot be negative.")
        phrase = " ".join(analyser(self._namespace(namespace).language).words(entity))
        keys = {key for _, key in store.named(namespace, [phrase])}
        if not keys:
            known = {mention.name for mention in store.mentions(namespace, None, _GRAPH_ROWS)}
            raise NotFoundError(
                f"There is no entity '{entity}' in '{namespace}'. {did_you_mean(entity, known)}"
            )
        keys = keys & {entity_key(entity)} or keys
        links = []
        for _ in range(min(hops, 10)):
            links = store.links(namespace, sorted(keys), _GRAPH_ROWS)
            keys |= {end for link in links for end in (link.source, link.target)}
        return self._describe(namespace, store.mentions(namespace, sorted(keys), _GRAPH_ROWS), links)

    def _describe(self, namespace: str, mentions: list[Mention], links: list[StatedRelation]) -> Graph:
        records = self._records.documents(namespace, sorted({row.document for row in mentions}))

        def support(rows: list[Mention] | list[StatedRelation]) -> list[Support]:
            starts = {row.document: records[row.document].starts for row in rows if row.document in records}
            places = {
                (row.document, chunk_at(starts[row.document], row.start) if starts[row.document] else None)
                for row in rows
                if row.document in starts
            }
            return [Support(document=document, chunk=chunk) for document, chunk in sorted(places)]

        by_entity: dict[str, list[Mention]] = defaultdict(list)
        for mention in mentions:
            by_entity[mention.key].append(mention)
        by_relation: dict[tuple[str, str, str], list[StatedRelation]] = defaultdict(list)
        for link in links:
            by_relation[link.source, link.type, link.target].append(link)
        entities = {
            key: Entity(
                name=rows[0].name,
                type=next((row.type for row in rows if row.type), None),
                aliases=sorted({row.alias for row in rows if entity_key(row.alias) != key}),
                support=support(rows),
            )
            for key, rows in sorted(by_entity.items())
        }
        relations = [
            Relation(
                source=entities[source].name, type=type, target=entities[target].name, support=support(rows)
            )
            for (source, type, target), rows in sorted(by_relation.items())
            if source in entities and target in entities
        ]
        truncated = _GRAPH_ROWS in (len(mentions), len(links))
        return Graph(entities=list(entities.values()), relations=relations, truncated=truncated)
