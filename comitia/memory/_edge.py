"""Tables in Qdrant Edge, inside this process."""

import shutil
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import qdrant_edge as edge

from comitia.errors import UnavailableError
from comitia.memory._ranking import Sparse
from comitia.memory._tables import DENSE, INDEXED_FIELDS, LEXICAL, Payload, Point, Table, Where


def _filter(where: Where, keep: Sequence[str] = ()) -> edge.Filter:
    return edge.Filter(
        must=[
            edge.FieldCondition(
                key, match=edge.MatchAny(value) if isinstance(value, list) else edge.MatchValue(value)
            )
            for key, value in where
        ],
        must_not=[edge.HasIdCondition(set(keep))] if keep else None,
    )


def _sparse(weights: Sparse) -> edge.SparseVector:
    return edge.SparseVector(list(weights), list(weights.values()))


def _point(point: Point) -> edge.Point:
    if point.dense is None:
        return edge.Point(point.id, {}, point.payload)
    return edge.Point(point.id, {DENSE: point.dense, LEXICAL: _sparse(point.lexical or {})}, point.payload)


class EdgeTable:
    def __init__(self, shard: edge.EdgeShard) -> None:
        self._shard = shard
        self._lock = threading.Lock()
        self._changed = False

    def _update(self, operation: edge.UpdateOperation) -> None:
        with self._lock:
            self._changed = True
            self._shard.update(operation)

    def upsert(self, points: Sequence[Point]) -> None:
        if points:
            self._update(edge.UpdateOperation.upsert_points([_point(point) for point in points]))

    def set_lexical(self, vectors: Mapping[str, Sparse]) -> None:
        points = [edge.PointVectors(id, {LEXICAL: _sparse(weights)}) for id, weights in vectors.items()]
        self._update(edge.UpdateOperation.update_vectors(points))

    def delete(self, where: Where, keep: Sequence[str] = ()) -> None:
        self._update(edge.UpdateOperation.delete_points_by_filter(_filter(where, keep)))

    def get(self, ids: Sequence[str], fields: list[str] | None = None) -> dict[str, Payload]:
        with self._lock:
            found = self._shard.retrieve(list(ids), with_payload=fields or True, with_vector=False)
        return {str(point.id): point.payload or {} for point in found}

    def page(
        self, where: Where, limit: int, fields: list[str] | None = None, offset: str | None = None
    ) -> tuple[dict[str, Payload], str | None]:
        with self._lock:
            found, following = self._shard.scroll(
                edge.ScrollRequest(offset, limit, _filter(where), fields or True, with_vector=False)
            )
        return {str(p.id): p.payload or {} for p in found}, None if following is None else str(following)

    def count(self, where: Where) -> int:
        with self._lock:
            return self._shard.count(edge.CountRequest(filter=_filter(where)))

    def nearest(self, vector: list[float], where: Where, limit: int) -> list[tuple[Payload, float]]:
        return self._query(edge.Query.Nearest(vector, DENSE), where, limit, edge.SearchParams(exact=True))

    def matching(self, terms: Sparse, where: Where, corpus: Where, limit: int) -> list[tuple[Payload, float]]:
        params = edge.SearchParams(idf=edge.IdfParams(_filter(corpus)))
        return self._query(edge.Query.Nearest(_sparse(terms), LEXICAL), where, limit, params)

    def _query(
        self, query: edge.Query, where: Where, limit: int, params: edge.SearchParams
    ) -> list[tuple[Payload, float]]:
        request = edge.QueryRequest(
            limit, query=query, filter=_filter(where), params=params, with_payload=True
        )
        with self._lock:
            return [(point.payload or {}, point.score) for point in self._shard.query(request)]

    def flush(self) -> None:
        with self._lock:
            self._shard.flush()

    def close(self) -> None:
        with self._lock:
            # Compaction holds the interpreter's lock, and would stall a worker's heartbeats if done earlier.
            if self._changed:
                self._shard.optimize()
            self._shard.close()


class EdgeTables:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        self._open: dict[str, EdgeTable] = {}

    def find(self, name: str) -> Table | None:
        path = self._folder / name
        with self._lock:
            if name not in self._open and path.exists():
                try:
                    self._open[name] = EdgeTable(edge.EdgeShard.load(str(path)))
                except Exception as error:  # Edge raises nothing more particular.
                    raise UnavailableError(
                        f"The index in {path} cannot be opened ({error}). Nothing was changed. "
                        "Check its permissions and the free space, or restore it from a backup."
                    ) from error
            return self._open.get(name)

    def ensure(self, name: str, dimensions: int | None) -> Table:
        with self._lock:
            if table := self.find(name):
                return table
            # Made aside and then renamed, so that a crash leaves no half-made shard.
            draft = self._folder / f"{name}.new"
            shutil.rmtree(draft, ignore_errors=True)
            shard = edge.EdgeShard.create(str(draft), _config(dimensions))
            for field in INDEXED_FIELDS:
                shard.update(edge.UpdateOperation.create_field_index(field, edge.PayloadSchemaType.Keyword))
            shard.flush()
            shard.close()
            draft.rename(self._folder / name)
            return self.ensure(name, dimensions)

    def close(self) -> None:
        with self._lock:
            while self._open:
                self._open.popitem()[1].close()


def _config(dimensions: int | None) -> edge.EdgeConfig:
    dense = None
    if dimensions:
        # A byte for each dimension: a quarter of the memory, and a scan over twice as fast.
        datatype = edge.VectorStorageDatatype.Turbo8
        dense = {DENSE: edge.EdgeVectorParams(dimensions, edge.Distance.Cosine, datatype=datatype)}
    return edge.EdgeConfig(
        vectors=dense,
        sparse_vectors={LEXICAL: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
        # No HNSW graph: one takes minutes to build, and an exact scan is quick at an embedded store's size.
        hnsw_config=edge.HnswIndexConfig(m=0, ef_construct=16, full_scan_threshold=10_000, payload_m=0),
    )
