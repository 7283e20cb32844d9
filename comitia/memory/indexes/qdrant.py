"""Tables on a Qdrant server."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from pydantic import BaseModel
from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import QdrantException
from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

from comitia.errors import InputError, UnavailableError
from comitia.memory.indexes.bm25 import Sparse
from comitia.memory.indexes.tables import DENSE, INDEXED_FIELDS, LEXICAL, Payload, Point, Table, Where, scan

_PREFIX = "comitia_"
# Qdrant refuses a request of over 32 MB.
_REQUEST_BYTES = 8_000_000
_IDS_PER_REQUEST = 1000
# An earlier server ignores the request for one namespace's IDF, and so mixes tenants' statistics.
_LEAST_VERSION = (1, 19)

Sent = TypeVar("Sent", bound=BaseModel)


def _in_requests(items: Iterable[Sent]) -> Iterator[list[Sent]]:
    batch: list[Sent] = []
    size = 0
    for item in items:
        length = len(item.model_dump_json(exclude_none=True).encode())
        if batch and size + length > _REQUEST_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += length
    if batch:
        yield batch


@contextlib.contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (ApiException, QdrantException) as error:
        cause = " ".join(str(error).split())[:300]
        raise UnavailableError(
            f"Qdrant did not serve the request ({cause}). "
            "Check that it is running, and check QDRANT_URL and QDRANT_API_KEY."
        ) from error


def _filter(where: Where, keep: Sequence[str] = ()) -> models.Filter:
    return models.Filter(
        must=[
            models.FieldCondition(
                key=key,
                match=models.MatchAny(any=value)
                if isinstance(value, list)
                else models.MatchValue(value=value),
            )
            for key, value in where
        ],
        must_not=[models.HasIdCondition(has_id=list(keep))] if keep else None,
    )


def _sparse(weights: Sparse) -> models.SparseVector:
    return models.SparseVector(indices=list(weights), values=list(weights.values()))


def _point(point: Point) -> models.PointStruct:
    vectors: dict[str, models.Vector] = {}
    if point.dense is not None:
        vectors = {DENSE: point.dense, LEXICAL: _sparse(point.lexical or {})}
    return models.PointStruct(id=point.id, vector=vectors, payload=point.payload)


class ServerTable:
    def __init__(self, client: QdrantClient, name: str) -> None:
        self._client = client
        self._name = name

    @_reaching()
    def upsert(self, points: Sequence[Point]) -> None:
        for batch in _in_requests(map(_point, points)):
            self._client.upsert(self._name, batch)

    @_reaching()
    def set_lexical(self, vectors: Mapping[str, Sparse]) -> None:
        points = (models.PointVectors(id=id, vector={LEXICAL: _sparse(v)}) for id, v in vectors.items())
        for batch in _in_requests(points):
            self._client.update_vectors(self._name, batch)

    @_reaching()
    def delete(self, where: Where, keep: Sequence[str] = ()) -> None:
        if len(keep) <= _IDS_PER_REQUEST:
            self._client.delete(self._name, models.FilterSelector(filter=_filter(where, keep)))
            return
        kept = set(keep)
        for page in scan(self, where, ["kind"]):
            if ids := page.keys() - kept:
                self._client.delete(self._name, models.PointIdsList(points=[*ids]))

    @_reaching()
    def get(self, ids: Sequence[str], fields: list[str] | None = None) -> dict[str, Payload]:
        return {
            str(point.id): point.payload or {}
            for at in range(0, len(ids), _IDS_PER_REQUEST)
            for point in self._client.retrieve(self._name, ids[at : at + _IDS_PER_REQUEST], fields or True)
        }

    @_reaching()
    def page(
        self, where: Where, limit: int, fields: list[str] | None = None, offset: str | None = None
    ) -> tuple[dict[str, Payload], str | None]:
        found, following = self._client.scroll(
            self._name, _filter(where), limit=limit, offset=offset, with_payload=fields or True
        )
        return {str(p.id): p.payload or {} for p in found}, None if following is None else str(following)

    @_reaching()
    def count(self, where: Where) -> int:
        return self._client.count(self._name, _filter(where)).count

    @_reaching()
    def nearest(self, vector: list[float], where: Where, limit: int) -> list[tuple[Payload, float]]:
        found = self._client.query_points(
            self._name, vector, using=DENSE, query_filter=_filter(where), limit=limit
        )
        return [(point.payload or {}, point.score) for point in found.points]

    @_reaching()
    def matching(
        self, terms: Sparse, where: Where, namespace: str, limit: int
    ) -> list[tuple[Payload, float]]:
        corpus: Where = [("namespace", namespace)]
        found = self._client.query_points(
            self._name,
            _sparse(terms),
            using=LEXICAL,
            query_filter=_filter(where),
            search_params=models.SearchParams(idf=models.IdfCorpusParams(corpus=_filter(corpus))),
            limit=limit,
        )
        return [(point.payload or {}, point.score) for point in found.points]

    def flush(self) -> None:
        """Do nothing: each write has waited for the server's log."""


class ServerTables:
    def __init__(self, client: QdrantClient) -> None:
        self._client = client
        self._ensured: set[str] = set()
        self._version: str | None = None

    @classmethod
    def connect(cls, url: str, api_key: str | None, timeout: int = 60) -> "ServerTables":
        # With no port in the address, the client would take Qdrant's own, even for a server behind TLS.
        port = 443 if url.lower().startswith("https://") else 6333
        try:
            return cls(
                QdrantClient(url=url, port=port, api_key=api_key, timeout=timeout, check_compatibility=False)
            )
        except ValueError as error:
            raise UnavailableError("QDRANT_URL is not an address such as http://localhost:6333.") from error

    @_reaching()
    def version(self) -> str:
        """Return the server's version, or refuse one that is too old."""
        if self._version is None:
            version = self._client.info().version
            if tuple(map(int, re.findall(r"\d{1,9}", version)[:2])) < _LEAST_VERSION:
                raise InputError(
                    f"The Qdrant server is version {version[:40]}, which would let one namespace's words "
                    f"weigh on another's. Upgrade it to {'.'.join(map(str, _LEAST_VERSION))} or later."
                )
            self._version = version
        return self._version

    @_reaching()
    def check(self) -> str:
        """Try the key too, which a server does not ask for when it gives its version."""
        return f"{self.version()}, with {len(self._client.get_collections().collections)} collections"

    @_reaching()
    def find(self, name: str) -> Table | None:
        self.version()
        if name in self._ensured or self._client.collection_exists(_PREFIX + name):
            return ServerTable(self._client, _PREFIX + name)
        return None

    @_reaching()
    def ensure(self, name: str, dimensions: int | None) -> Table:
        self.version()
        if name not in self._ensured:
            if not self._client.collection_exists(_PREFIX + name):
                self._create(_PREFIX + name, dimensions)
            # Repeated by each process, in case the one that made the collection died here.
            for field in INDEXED_FIELDS:
                schema = models.KeywordIndexParams(
                    type=models.KeywordIndexType.KEYWORD, is_tenant=field == "namespace"
                )
                self._client.create_payload_index(_PREFIX + name, field, schema)
            self._ensured.add(name)
        return ServerTable(self._client, _PREFIX + name)

    def _create(self, collection: str, dimensions: int | None) -> None:
        dense, sparse = {}, {}
        if dimensions:
            dense[DENSE] = models.VectorParams(size=dimensions, distance=models.Distance.COSINE)
            sparse[LEXICAL] = models.SparseVectorParams(modifier=models.Modifier.IDF)
        try:
            self._client.create_collection(collection, vectors_config=dense, sparse_vectors_config=sparse)
        except UnexpectedResponse:
            # Another machine may have made it first.
            if not self._client.collection_exists(collection):
                raise

    def scrub(self) -> None:
        """Do nothing, because the server compacts its own files."""

    def close(self) -> None:
        self._client.close()
