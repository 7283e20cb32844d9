"""The records from which every index can be rebuilt: namespaces, documents and extracted facts."""

import hashlib
import json
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from comitia.errors import InputError
from comitia.memory.indexes.tables import Payload, Point, Table, Tables, Where, point_id, scan
from comitia.memory.types import Document, Facts, Metadata

FORMAT = 1
_TABLE = "records"


class NamespaceRecord(BaseModel):
    name: str
    language: str
    embedder: str
    # What the stored BM25 weights assume.
    average_length: float | None = None
    # Each reindex starts a new generation. Until it ends, `rebuilding` lists the embedders before it.
    generation: int = 0
    rebuilding: list[str] = []
    format: int = FORMAT


class DocumentRecord(BaseModel):
    """What is known of a stored document, apart from its text."""

    document: str
    version: str
    generation: int
    # False from before the first index changes until the last one has.
    complete: bool
    # The offset of each chunk.
    starts: list[int]
    source: str | None
    metadata: Metadata


class Extraction(BaseModel):
    """The facts found in one span of a document."""

    document: str
    start: int
    end: int
    facts: Facts


def version_of(document: Document) -> str:
    content = json.dumps(document.model_dump(mode="json", exclude={"source"}), sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:32]


def chunk_table(embedder: str) -> str:
    return f"chunks_{hashlib.sha256(embedder.encode()).hexdigest()[:12]}"


_DOCUMENT_FIELDS = list(DocumentRecord.model_fields)


def _where(kind: str, namespace: str, documents: Sequence[str] | None = None) -> Where:
    where: Where = [("kind", kind), ("namespace", namespace)]
    return where if documents is None else [*where, ("document", list(documents))]


class RecordTable:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    @property
    def _table(self) -> Table:
        return self._tables.ensure(_TABLE, None)

    def _put(self, kind: str, namespace: str, payloads: dict[str, Payload]) -> None:
        if payloads:
            shared = {"kind": kind, "namespace": namespace}
            self._table.upsert([Point(id, payload | shared) for id, payload in payloads.items()])
            self._table.flush()

    def delete(self, kind: str, namespace: str, documents: Sequence[str] | None = None) -> None:
        self._table.delete(_where(kind, namespace, documents))
        self._table.flush()

    def namespace(self, name: str) -> NamespaceRecord | None:
        for payload in self._table.get([point_id("namespace", name)]).values():
            if payload["format"] > FORMAT:
                raise InputError(f"The namespace '{name}' was written by a later Comitia. Upgrade this one.")
            return NamespaceRecord.model_validate(payload)
        return None

    def namespaces(self) -> list[NamespaceRecord]:
        pages = scan(self._table, [("kind", "namespace")])
        return [NamespaceRecord.model_validate(payload) for page in pages for payload in page.values()]

    def put_namespace(self, record: NamespaceRecord) -> None:
        self._put("namespace", record.name, {point_id("namespace", record.name): record.model_dump()})

    def count_documents(self, namespace: str) -> int:
        return self._table.count(_where("document", namespace))

    def documents(self, namespace: str, ids: Sequence[str]) -> dict[str, DocumentRecord]:
        found = self._table.get([point_id("document", namespace, id) for id in ids], _DOCUMENT_FIELDS)
        return {payload["document"]: DocumentRecord.model_validate(payload) for payload in found.values()}

    def all_documents(self, namespace: str) -> Iterator[DocumentRecord]:
        for page in scan(self._table, _where("document", namespace), _DOCUMENT_FIELDS):
            yield from map(DocumentRecord.model_validate, page.values())

    def contents(self, namespace: str, ids: Sequence[str]) -> list[Document]:
        found = self._table.get([point_id("document", namespace, id) for id in ids], ["content"])
        return [Document.model_validate_json(payload["content"]) for payload in found.values()]

    def put_documents(self, namespace: str, entries: Sequence[tuple[DocumentRecord, Document]]) -> None:
        payloads = {
            point_id("document", namespace, document.id): record.model_dump(mode="json")
            | {"content": document.model_dump_json(exclude_defaults=True)}
            for record, document in entries
        }
        self._put("document", namespace, payloads)

    def extractions(self, namespace: str, documents: Sequence[str] | None) -> Iterator[Extraction]:
        for page in scan(self._table, _where("extraction", namespace, documents)):
            yield from map(Extraction.model_validate, page.values())

    def put_extraction(self, namespace: str, extraction: Extraction) -> None:
        id = point_id("extraction", namespace, extraction.document, extraction.start)
        self._put("extraction", namespace, {id: extraction.model_dump(mode="json")})
