"""Count, for each namespace of an embedded shard, the chunks that hold each term.

Qdrant can work out a namespace's IDF itself, but visits all of its chunks on every query to do so. These
counts are derived from the shard, and are dropped and made again whenever they may differ from it.
"""

import contextlib
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from comitia.errors import UnavailableError
from comitia.memory.indexes.bm25 import Sparse, idf

# A chunk's namespace and terms.
Entry = tuple[str, Iterable[int]]

# Counted once for every chunk, as if it were a term. A namespace without this row has not been counted.
_EVERY = -1
_OPEN = """
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS terms (
    namespace TEXT, term INTEGER, chunks INTEGER, PRIMARY KEY (namespace, term)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS unflushed (namespace TEXT PRIMARY KEY);
DELETE FROM terms WHERE namespace IN unflushed;
DELETE FROM unflushed;
"""
_ADD = "INSERT INTO terms VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET chunks = chunks + excluded.chunks"
_DROP_IF_UNUSED = "DELETE FROM terms WHERE namespace = ? AND term = ? AND chunks = 0"


def _tally(entries: Iterable[Entry]) -> dict[str, Counter[int]]:
    counts: dict[str, Counter[int]] = {}
    for namespace, terms in entries:
        counts.setdefault(namespace, Counter()).update((_EVERY, *terms))
    return counts


class Frequencies:
    """The counts of one shard. The caller holds the shard's lock."""

    def __init__(self, path: Path, stored: Callable[[str], Iterable[Entry]]) -> None:
        """`stored` yields the chunks that the shard holds in a namespace."""
        self._path = path
        self._stored = stored
        self._connection: sqlite3.Connection | None = None

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            if self._connection is None:
                connection = sqlite3.connect(self._path, check_same_thread=False)
                connection.executescript(_OPEN)
                self._connection = connection
            with self._connection:
                yield self._connection
        except sqlite3.DatabaseError as error:
            raise UnavailableError(
                f"The term counts in {self._path} cannot be used ({error}). Check the free space. "
                "If the file is damaged, stop Comitia and delete it: it will be made again."
            ) from error

    def _chunks(self, database: sqlite3.Connection, namespace: str, term: int = _EVERY) -> int:
        query = "SELECT chunks FROM terms WHERE namespace = ? AND term = ?"
        row = database.execute(query, (namespace, term)).fetchone()
        return row[0] if row else 0

    def _count_if_needed(self, database: sqlite3.Connection, namespace: str) -> None:
        if not self._chunks(database, namespace):
            counts = _tally(self._stored(namespace)).get(namespace, Counter())
            database.executemany(_ADD, ((namespace, *row) for row in counts.items()))

    def weigh(self, namespace: str, terms: Sparse) -> Sparse:
        """Multiply a query's weights by the namespace's IDF."""
        with self._transaction() as database:
            self._count_if_needed(database, namespace)
            total = self._chunks(database, namespace)
            return {
                t: weight * idf(total, self._chunks(database, namespace, t)) for t, weight in terms.items()
            }

    @contextlib.contextmanager
    def changing(self, old: Sequence[Entry], new: Sequence[Entry]) -> Iterator[None]:
        """Wrap the write that replaces the chunks `old` by `new`."""
        changes = _tally(new)
        for namespace, counts in _tally(old).items():
            changes.setdefault(namespace, Counter()).subtract(counts)
        try:
            with self._transaction() as database:
                for namespace, counts in changes.items():
                    self._count_if_needed(database, namespace)
                    database.execute("INSERT OR IGNORE INTO unflushed VALUES (?)", (namespace,))
                    database.executemany(_ADD, ((namespace, t, n) for t, n in sorted(counts.items()) if n))
                    database.executemany(
                        _DROP_IF_UNUSED, ((namespace, t) for t, n in counts.items() if n < 0)
                    )
            yield
        except BaseException:
            # Opening again drops the unflushed counts, as it does after a crash.
            self.close()
            raise

    def flushed(self) -> None:
        """Note that every change so far is safe in the shard."""
        with self._transaction() as database:
            database.execute("DELETE FROM unflushed")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
