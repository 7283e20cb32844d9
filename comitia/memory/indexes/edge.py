"""Tables in Qdrant Edge, inside this process.

Edge holds the interpreter's lock throughout a call, which stops a worker's heartbeats. So long work is done
a page at a time, or in another process.
"""

import json
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import qdrant_edge as edge

from comitia.errors import UnavailableError
from comitia.memory.indexes.bm25 import Sparse
from comitia.memory.indexes.frequencies import Entry, Frequencies
from comitia.memory.indexes.tables import DENSE, INDEXED_FIELDS, LEXICAL, Payload, Point, Table, Where

_PAGE = 500
# Fewer points than this are loaded or compacted within about half a second.
_LARGE = 5000
# This file marks a large shard that has changed since it was compacted.
_DUE = "compaction-due"
_REPLACED = ".replaced"
_COMPACT = "import sys, qdrant_edge; s = qdrant_edge.EdgeShard.load(sys.argv[1]); s.optimize(); s.close()"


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


def _entry(record: edge.Record) -> Entry:
    weights = record.vector.get(LEXICAL) if isinstance(record.vector, dict) else None
    return (record.payload or {})["namespace"], weights.indices if isinstance(
        weights, edge.SparseVector
    ) else ()


def _compact_if_due(path: Path) -> None:
    """Compact a closed shard in another process, so that this one's threads go on."""
    if (path / _DUE).exists():
        command = [sys.executable, "-P", "-c", _COMPACT, str(path)]
        # A shard that could not be compacted is only slower.
        if subprocess.run(command, check=False, capture_output=True).returncode == 0:
            (path / _DUE).unlink()


def _new_shard(path: Path, dimensions: int | None) -> edge.EdgeShard:
    shutil.rmtree(path, ignore_errors=True)
    shard = edge.EdgeShard.create(str(path), _config(dimensions))
    for field in INDEXED_FIELDS:
        shard.update(edge.UpdateOperation.create_field_index(field, edge.PayloadSchemaType.Keyword))
    return shard


def _dimensions(path: Path) -> int | None:
    dense = json.loads((path / "edge_config.json").read_text()).get("vectors", {}).get(DENSE)
    return dense["size"] if dense else None


def _finish_replacing(path: Path) -> None:
    """Put a scrubbed copy in its shard's place. It is whole once the shard has been moved aside."""
    if (replaced := path.with_name(f"{path.name}{_REPLACED}")).exists():
        if not path.exists():
            path.with_name(f"{path.name}.new").rename(path)
        shutil.rmtree(replaced)


class EdgeTable:
    def __init__(self, path: Path) -> None:
        # After a crash. Loading a large shard as it was written takes seconds.
        _compact_if_due(path)
        self._path = path
        self._shard = edge.EdgeShard.load(str(path))
        self._frequencies = Frequencies(path / "frequencies.db", self._stored)
        self._lock = threading.Lock()
        self._changed = False

    def _stored(self, namespace: str) -> Iterator[Entry]:
        offset, wanted = None, _filter([("namespace", namespace)])
        while True:
            found, offset = self._shard.scroll(
                edge.ScrollRequest(offset, _PAGE, wanted, ["namespace"], with_vector=[LEXICAL])
            )
            yield from map(_entry, found)
            if offset is None:
                return

    def _chunks(self, ids: Iterable[str]) -> dict[str, Entry]:
        """Return those of these points that are stored and have terms to count."""
        found = self._shard.retrieve(list(ids), with_payload=["namespace"], with_vector=[LEXICAL])
        return {str(record.id): _entry(record) for record in found if record.vector}

    def _update(self, operation: edge.UpdateOperation, old: dict[str, Entry], new: list[Entry]) -> None:
        self._changed = True
        if not (self._path / _DUE).exists() and self._shard.info().points_count >= _LARGE:
            (self._path / _DUE).touch()
        with self._frequencies.changing(list(old.values()), new):
            self._shard.update(operation)

    def upsert(self, points: Sequence[Point]) -> None:
        for start in range(0, len(points), _PAGE):
            page = points[start : start + _PAGE]
            operation = edge.UpdateOperation.upsert_points([_point(point) for point in page])
            chunks = {p.id: (p.payload["namespace"], p.lexical or {}) for p in page if p.dense is not None}
            with self._lock:
                self._update(operation, self._chunks(chunks), list(chunks.values()))

    def set_lexical(self, vectors: Mapping[str, Sparse]) -> None:
        points = [edge.PointVectors(id, {LEXICAL: _sparse(weights)}) for id, weights in vectors.items()]
        with self._lock:
            old = self._chunks(vectors)
            new: list[Entry] = [(namespace, vectors[id]) for id, (namespace, _) in old.items()]
            self._update(edge.UpdateOperation.update_vectors(points), old, new)

    def delete(self, where: Where, keep: Sequence[str] = ()) -> None:
        offset, wanted = None, _filter(where, keep)
        while True:
            with self._lock:
                found, offset = self._shard.scroll(
                    edge.ScrollRequest(offset, _PAGE, wanted, with_payload=False, with_vector=False)
                )
                if ids := [str(record.id) for record in found]:
                    self._update(edge.UpdateOperation.delete_points(list(ids)), self._chunks(ids), [])
            if offset is None:
                return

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
        with self._lock:
            return self._query(edge.Query.Nearest(vector, DENSE), where, limit, edge.SearchParams(exact=True))

    def matching(
        self, terms: Sparse, where: Where, namespace: str, limit: int
    ) -> list[tuple[Payload, float]]:
        with self._lock:
            weights = _sparse(self._frequencies.weigh(namespace, terms))
            return self._query(edge.Query.Nearest(weights, LEXICAL), where, limit, None)

    def _query(
        self, query: edge.Query, where: Where, limit: int, params: edge.SearchParams | None
    ) -> list[tuple[Payload, float]]:
        request = edge.QueryRequest(
            limit, query=query, filter=_filter(where), params=params, with_payload=True
        )
        return [(point.payload or {}, point.score) for point in self._shard.query(request)]

    def flush(self) -> None:
        with self._lock:
            self._shard.flush()
            self._frequencies.flushed()

    def scrub(self) -> None:
        """Copy the points to a new shard. Edge keeps deleted ones in its log and its pages."""
        path = self._path
        draft, replaced = path.with_name(f"{path.name}.new"), path.with_name(f"{path.name}{_REPLACED}")
        with self._lock:
            found, offset = self._shard.scroll(edge.ScrollRequest(None, _PAGE, None, True, with_vector=True))
            copy = _new_shard(draft, _dimensions(path))
            while found:
                points = [edge.Point(point.id, point.vector or {}, point.payload) for point in found]
                copy.update(edge.UpdateOperation.upsert_points(points))
                request = edge.ScrollRequest(offset, _PAGE, None, True, with_vector=True)
                found, offset = self._shard.scroll(request) if offset is not None else ([], None)
            if copy.info().points_count >= _LARGE:
                (draft / _DUE).touch()
            copy.flush()
            copy.close()
            self._shard.close()
            self._frequencies.close()
            path.rename(replaced)
            _finish_replacing(path)
            _compact_if_due(path)
            self._shard, self._changed = edge.EdgeShard.load(str(path)), True

    def close(self) -> None:
        with self._lock:
            if self._changed and not (self._path / _DUE).exists():
                self._shard.optimize()
            self._shard.close()
            self._frequencies.close()
            _compact_if_due(self._path)


class EdgeTables:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        self._open: dict[str, EdgeTable] = {}

    def find(self, name: str) -> Table | None:
        path = self._folder / name
        with self._lock:
            if name not in self._open:
                _finish_replacing(path)
            if name not in self._open and path.exists():
                try:
                    self._open[name] = EdgeTable(path)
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
            shard = _new_shard(draft, dimensions)
            shard.flush()
            shard.close()
            draft.rename(self._folder / name)
            return self.ensure(name, dimensions)

    def scrub(self) -> None:
        with self._lock:
            shards = (path.parent.name for path in self._folder.glob("*/edge_config.json"))
            names = {name.removesuffix(".new").removesuffix(_REPLACED) for name in shards}
            for name in sorted(names):
                if self.find(name):
                    self._open[name].scrub()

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
        # No IDF modifier: the query carries its namespace's IDF.
        sparse_vectors={LEXICAL: edge.EdgeSparseVectorParams()},
        # No HNSW graph: one takes minutes to build, and an exact scan is quick at an embedded store's size.
        hnsw_config=edge.HnswIndexConfig(m=0, ef_construct=16, full_scan_threshold=10_000, payload_m=0),
    )
