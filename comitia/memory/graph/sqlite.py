"""The entity graph in a SQLite file."""

import contextlib
import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from comitia.errors import UnavailableError
from comitia.memory.graph.store import Mention, StatedRelation
from comitia.stack.scrubbing import scrub

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS mentions (
    namespace TEXT, key TEXT, name TEXT, type TEXT, alias TEXT, phrase TEXT, document TEXT, start INTEGER
);
CREATE INDEX IF NOT EXISTS mentions_by_key ON mentions (namespace, key);
CREATE INDEX IF NOT EXISTS mentions_by_phrase ON mentions (namespace, phrase, key);
CREATE INDEX IF NOT EXISTS mentions_by_place ON mentions (namespace, document, start);
CREATE TABLE IF NOT EXISTS links (
    namespace TEXT, source TEXT, type TEXT, target TEXT, document TEXT, start INTEGER
);
CREATE INDEX IF NOT EXISTS links_by_source ON links (namespace, source);
CREATE INDEX IF NOT EXISTS links_by_target ON links (namespace, target);
CREATE INDEX IF NOT EXISTS links_by_place ON links (namespace, document, start);
"""
_GIVEN = "(SELECT value FROM json_each(:values))"


class SqliteGraph:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._connection is None:
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    connection = sqlite3.connect(self._path, timeout=30, check_same_thread=False)
                    connection.executescript(_SCHEMA)
                    self._connection = connection
                with self._connection:
                    yield self._connection
            except sqlite3.DatabaseError as error:
                raise UnavailableError(
                    f"The graph in {self._path} cannot be used ({error}). If the file is damaged, "
                    "delete it and rebuild it with `comitia memory reindex`."
                ) from error

    def put(
        self,
        namespace: str,
        document: str,
        start: int,
        mentions: Sequence[Mention],
        links: Sequence[StatedRelation],
    ) -> None:
        with self._transaction() as db:
            for table in ("mentions", "links"):
                db.execute(
                    f"DELETE FROM {table} WHERE namespace = ? AND document = ? AND start = ?",
                    (namespace, document, start),
                )
            db.executemany(
                "INSERT INTO mentions VALUES (?,?,?,?,?,?,?,?)", [(namespace, *m) for m in mentions]
            )
            db.executemany("INSERT INTO links VALUES (?,?,?,?,?,?)", [(namespace, *link) for link in links])

    def remove(self, namespace: str, documents: Sequence[str] | None) -> None:
        chosen = "" if documents is None else f"AND document IN {_GIVEN}"
        with self._transaction() as db:
            for table in ("mentions", "links"):
                db.execute(
                    f"DELETE FROM {table} WHERE namespace = :namespace {chosen}",
                    {"namespace": namespace, "values": json.dumps(documents)},
                )

    def named(self, namespace: str, phrases: Sequence[str]) -> list[tuple[str, str]]:
        with self._transaction() as db:
            return db.execute(
                "SELECT DISTINCT phrase, key FROM mentions "
                f"WHERE namespace = :namespace AND phrase IN {_GIVEN} ORDER BY phrase, key",
                {"namespace": namespace, "values": json.dumps(phrases)},
            ).fetchall()

    def mentions(self, namespace: str, keys: Sequence[str] | None, limit: int) -> list[Mention]:
        chosen = "" if keys is None else f"AND key IN {_GIVEN}"
        with self._transaction() as db:
            found = db.execute(
                "SELECT key, name, type, alias, phrase, document, start FROM mentions "
                f"WHERE namespace = :namespace {chosen} ORDER BY start >= 0, key, document, start, alias "
                "LIMIT :limit",
                {"namespace": namespace, "values": json.dumps(keys), "limit": limit},
            )
            return [Mention(*row) for row in found]

    def links(self, namespace: str, keys: Sequence[str] | None, limit: int) -> list[StatedRelation]:
        select = "SELECT source, type, target, document, start FROM links WHERE namespace = :namespace"
        if keys is not None:
            select = f"{select} AND source IN {_GIVEN} UNION {select} AND target IN {_GIVEN}"
        with self._transaction() as db:
            found = db.execute(
                f"SELECT * FROM ({select}) ORDER BY start >= 0, source, type, target, document, start "
                "LIMIT :limit",
                {"namespace": namespace, "values": json.dumps(keys), "limit": limit},
            )
            return [StatedRelation(*row) for row in found]

    def scrub(self) -> None:
        with self._lock:
            if self._path.exists():
                scrub(self._path)

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None
