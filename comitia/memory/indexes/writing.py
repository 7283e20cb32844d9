"""Keep the records and the three indexes in step.

No transaction spans the stores. A document is marked incomplete before any index changes and complete
after the last, and each step can be repeated, so doing the work again finishes it.
"""

import json
import shlex
import threading
from collections.abc import Sequence

from comitia.errors import InputError
from comitia.memory.graph.store import WHOLE_DOCUMENT, GraphStore, rows
from comitia.memory.indexes.bm25 import document_weights
from comitia.memory.indexes.records import (
    DocumentRecord,
    Extraction,
    NamespaceRecord,
    RecordTable,
    chunk_table,
    version_of,
)
from comitia.memory.indexes.tables import Point, Table, Tables, Where, point_id, scan
from comitia.memory.models.encoders import Embedder
from comitia.memory.reading.chunking import split
from comitia.memory.text.analysis import analyser
from comitia.memory.types import Chunk, Document, Facts, Metadata, Report

DEFAULT_LANGUAGE = "english"
_LENGTH_SAMPLE = 1000
_LENGTH_DRIFT = 0.15


def tags(metadata: Metadata) -> list[str]:
    """Spell metadata as keywords, so that no key of a user's becomes a field path in a query."""
    return [
        json.dumps([key, item if isinstance(item, str) else json.dumps(item)])
        for key, value in metadata.items()
        for item in (value if isinstance(value, list) else [value])
    ]


def reindex_command(namespace: str) -> str:
    return f"comitia memory reindex --namespace {shlex.quote(namespace)}"


def check_embedder(space: NamespaceRecord, embedder: str) -> None:
    if space.embedder != embedder:
        raise InputError(
            f"The namespace '{space.name}' was indexed with the embedder '{space.embedder}', not "
            f"'{embedder}'. Set COMITIA_EMBEDDER back, or run: {reindex_command(space.name)}"
        )


class Indexes:
    def __init__(self, tables: Tables, graph: GraphStore) -> None:
        self.tables = tables
        self.graph = graph
        self.records = RecordTable(tables)
        self._writing = threading.RLock()

    def chunks(self, space: NamespaceRecord) -> Table | None:
        return self.tables.find(chunk_table(space.embedder))

    def namespace_for_writing(self, name: str, language: str | None, embedder: str) -> NamespaceRecord:
        """Return a namespace that takes these settings. A new one is stored with its first document."""
        space = self.records.namespace(name)
        if space is None:
            return NamespaceRecord(name=name, language=language or DEFAULT_LANGUAGE, embedder=embedder)
        check_embedder(space, embedder)
        if language not in (None, space.language):
            raise InputError(
                f"The namespace '{name}' is in {space.language}, not {language}. Use another namespace, "
                f"or run: {reindex_command(name)} --language {language}"
            )
        return space

    def put(
        self, namespace: str, documents: Sequence[Document], language: str | None, embedder: Embedder
    ) -> Report:
        space = self.namespace_for_writing(namespace, language, embedder.name)
        versions = {document.id: version_of(document) for document in documents}
        stored = self.records.documents(namespace, list(versions))
        current = {
            id
            for id, record in stored.items()
            if record.complete and (record.version, record.generation) == (versions[id], space.generation)
        }
        if changed := [document for document in documents if document.id not in current]:
            # The slow part, done before the lock so that other writers go on.
            chunks = [chunk for d in changed for chunk in split(d, versions[d.id], embedder)]
            vectors = embedder.embed([chunk.with_heading for chunk in chunks])
            with self._writing:
                self._write(
                    self.namespace_for_writing(namespace, language, embedder.name), changed, chunks, vectors
                )
        return Report(
            added=[document.id for document in changed],
            unchanged=[id for id in versions if id in current],
            chunks=len(chunks) if changed else 0,
        )

    def _write(
        self,
        space: NamespaceRecord,
        documents: list[Document],
        chunks: list[Chunk],
        vectors: list[list[float]],
    ) -> None:
        records = {
            document.id: DocumentRecord(
                document=document.id,
                version=version_of(document),
                generation=space.generation,
                complete=False,
                starts=[],
                source=document.source,
                metadata=document.metadata,
            )
            for document in documents
        }
        for chunk in chunks:
            records[chunk.document].starts.append(chunk.start)
        earlier = self.records.documents(space.name, list(records))
        terms = [analyser(space.language).terms(chunk.with_heading) for chunk in chunks]
        if space.average_length is None:
            space.average_length = max(1, sum(map(len, terms)) / len(terms)) if terms else None
            self.records.put_namespace(space)

        if replaced := [id for id, record in earlier.items() if record.version != records[id].version]:
            self.records.delete("extraction", space.name, replaced)
        entries = [(records[document.id], document) for document in documents]
        self.records.put_documents(space.name, entries)
        points = [
            Point(
                point_id(space.name, chunk.document, chunk.chunk),
                chunk.model_dump(exclude_none=True)
                | {
                    "namespace": space.name,
                    "length": len(chunk_terms),
                    "metadata": records[chunk.document].metadata,
                    "tags": tags(records[chunk.document].metadata),
                },
                vector,
                document_weights(chunk_terms, space.average_length or 1),
            )
            for chunk, chunk_terms, vector in zip(chunks, terms, vectors, strict=True)
        ]
        table = self.tables.ensure(chunk_table(space.embedder), len(vectors[0])) if points else None
        if table:
            table.upsert(points)
        if earlier:
            self._delete_chunks(space, list(earlier), keep=[point.id for point in points])
        if table:
            table.flush()
            self._follow_average_length(space, table)
        self._write_facts(space, documents, list(earlier))
        for record in records.values():
            record.complete = True
        self.records.put_documents(space.name, entries)

    def _write_facts(self, space: NamespaceRecord, documents: list[Document], earlier: list[str]) -> None:
        if earlier:
            self.graph.remove(space.name, earlier)
            for extraction in self.records.extractions(space.name, earlier):
                self._put_facts(space, extraction.document, extraction.start, extraction.facts)
        for document in documents:
            if document.facts:
                self._put_facts(space, document.id, WHOLE_DOCUMENT, document.facts)

    def _put_facts(self, space: NamespaceRecord, document: str, start: int, facts: Facts) -> None:
        mentions, links = rows(facts, document, start, analyser(space.language))
        self.graph.put(space.name, document, start, mentions, links)

    def _follow_average_length(self, space: NamespaceRecord, table: Table) -> None:
        """Weigh the namespace's terms again if its average chunk has grown or shrunk much."""
        where: Where = [("namespace", space.name)]
        # Ids are hashes, so the first page is a fair sample, and there is no running total to lose.
        sample, _ = table.page(where, _LENGTH_SAMPLE, ["length"])
        average = max(1, sum(payload["length"] for payload in sample.values()) / max(1, len(sample)))
        if abs(average / (space.average_length or 1) - 1) <= _LENGTH_DRIFT:
            return
        terms = analyser(space.language).terms
        for page in scan(table, where, ["heading", "text"]):
            table.set_lexical(
                {
                    id: document_weights(terms(f"{p['heading']}\n{p['text']}"), average)
                    for id, p in page.items()
                }
            )
        table.flush()
        space.average_length = average
        self.records.put_namespace(space)

    def _delete_chunks(
        self, space: NamespaceRecord, documents: list[str] | None, keep: Sequence[str] = ()
    ) -> None:
        where: Where = [("namespace", space.name), *([] if documents is None else [("document", documents)])]
        for embedder in {space.embedder, *space.rebuilding}:
            if table := self.tables.find(chunk_table(embedder)):
                table.delete(where, keep if embedder == space.embedder else ())
                table.flush()

    def put_extraction(self, namespace: str, chunk: Chunk, facts: Facts) -> bool:
        with self._writing:
            space = self.records.namespace(namespace)
            record = self.records.documents(namespace, [chunk.document]).get(chunk.document)
            if not space or not record or record.version != chunk.version:
                return False
            self._put_facts(space, chunk.document, chunk.start, facts)
            start, end = chunk.span
            extraction = Extraction(document=chunk.document, start=start, end=end, facts=facts)
            self.records.put_extraction(namespace, extraction)
            return True

    def remove(self, namespace: str, documents: list[str] | None) -> None:
        """Forget documents, or the whole namespace."""
        with self._writing:
            space = self.records.namespace(namespace)
            if space is None:
                return
            if documents is None:
                # Makes every record out of date at once, in case this is cut short.
                space.generation += 1
                self.records.put_namespace(space)
            else:
                records = self.records.documents(namespace, documents)
                contents = self.records.contents(namespace, documents)
                self.records.put_documents(
                    namespace, [(records[d.id].model_copy(update={"complete": False}), d) for d in contents]
                )
            self._delete_chunks(space, documents)
            self.graph.remove(namespace, documents)
            self.records.delete("extraction", namespace, documents)
            self.records.delete("document", namespace, documents)
            if documents is None:
                self.records.delete("namespace", namespace)

    def begin_reindex(self, space: NamespaceRecord, language: str, embedder: str) -> list[str]:
        """Return the documents left to index, going on from an earlier attempt at the same change."""
        with self._writing:
            if not space.rebuilding or (space.language, space.embedder) != (language, embedder):
                space.rebuilding = sorted({*space.rebuilding, space.embedder})
                space.language, space.embedder = language, embedder
                space.generation += 1
                self.records.put_namespace(space)
            records = self.records.all_documents(space.name)
            return sorted(r.document for r in records if r.generation != space.generation or not r.complete)

    def end_reindex(self, namespace: str) -> None:
        with self._writing:
            if space := self.records.namespace(namespace):
                space.rebuilding = []
                self.records.put_namespace(space)
