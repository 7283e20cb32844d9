"""What memory needs from Qdrant, whether embedded or on a server."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from comitia.memory.indexes.bm25 import Sparse

DENSE = "dense"
LEXICAL = "lexical"
INDEXED_FIELDS = ("namespace", "document", "kind", "tags")

Payload = dict[str, Any]
# Every condition must hold. A list matches any of its values.
Where = Sequence[tuple[str, str | list[str]]]

_IDS = uuid.UUID("6f0c2b1e-8a55-4d0b-9a37-c0417a000001")


def point_id(*parts: str | int) -> str:
    """Derive a point's id from what it is, so that writing it twice leaves one."""
    return str(uuid.uuid5(_IDS, json.dumps(parts)))


@dataclass(frozen=True)
class Point:
    id: str
    payload: Payload
    dense: list[float] | None = None
    lexical: Sparse | None = None


class Table(Protocol):
    """A Qdrant collection or shard."""

    def upsert(self, points: Sequence[Point]) -> None: ...

    def set_lexical(self, vectors: Mapping[str, Sparse]) -> None: ...

    def delete(self, where: Where, keep: Sequence[str] = ()) -> None: ...

    def get(self, ids: Sequence[str], fields: list[str] | None = None) -> dict[str, Payload]: ...

    def page(
        self, where: Where, limit: int, fields: list[str] | None = None, offset: str | None = None
    ) -> tuple[dict[str, Payload], str | None]:
        """Return points in the order of their ids, and the offset of the next page."""

    def count(self, where: Where) -> int: ...

    def nearest(self, vector: list[float], where: Where, limit: int) -> list[tuple[Payload, float]]: ...

    def matching(
        self, terms: Sparse, where: Where, namespace: str, limit: int
    ) -> list[tuple[Payload, float]]:
        """Rank by BM25, with the IDF of all the points in `namespace`."""

    def flush(self) -> None:
        """Make every write so far survive a crash."""


class Tables(Protocol):
    def find(self, name: str) -> Table | None: ...

    def ensure(self, name: str, dimensions: int | None) -> Table:
        """Return a table, made if need be. With no dimensions it holds only payloads."""

    def scrub(self) -> None:
        """Remove the bytes of deleted points, as far as they are this process's to remove."""

    def close(self) -> None: ...


def scan(table: Table, where: Where, fields: list[str] | None = None) -> Iterator[dict[str, Payload]]:
    """Yield every matching point, a page at a time."""
    offset = None
    while True:
        points, offset = table.page(where, 1000, fields, offset)
        if points:
            yield points
        if offset is None:
            return


def tagged(table: Table, ids: Sequence[str], where: Where) -> list[Payload]:
    """Return some points in the order given, without those that are missing or lack a tag in `where`."""
    found = table.get(sorted(set(ids)))
    required = {value for key, value in where if key == "tags" and isinstance(value, str)}
    return [found[id] for id in ids if id in found and required <= set(found[id]["tags"])]
