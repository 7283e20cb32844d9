"""The entity graph in Neo4j. Labels are fixed, and every name and type travels as a parameter."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import neo4j
from neo4j.exceptions import DriverError, Neo4jError

from comitia.errors import UnavailableError
from comitia.memory.graph.store import Mention, StatedRelation

_SCHEMA = (
    "CREATE CONSTRAINT comitia_entity IF NOT EXISTS FOR (e:ComitiaEntity) "
    "REQUIRE (e.namespace, e.key) IS UNIQUE",
    "CREATE INDEX comitia_phrase IF NOT EXISTS FOR (m:ComitiaMention) ON (m.namespace, m.phrase)",
    "CREATE INDEX comitia_place IF NOT EXISTS FOR (m:ComitiaMention) ON (m.namespace, m.document)",
)
# A place that states a link also mentions both of its ends, so its mentions lead to all that it states.
_REMOVE = """
MATCH (m:ComitiaMention {{namespace: $namespace}})-[:NAMES]->(e:ComitiaEntity) WHERE {chosen}
OPTIONAL MATCH (e)-[r:RELATED {{document: m.document, start: m.start}}]->()
DELETE r
DETACH DELETE m
RETURN collect(DISTINCT e.key)
"""
_SWEEP = """
MATCH (e:ComitiaEntity {namespace: $namespace}) WHERE e.key IN $keys AND NOT EXISTS { (e)--() }
DELETE e
"""
_PUT_MENTIONS = """
UNWIND $rows AS row
MERGE (e:ComitiaEntity {namespace: $namespace, key: row.key})
CREATE (m:ComitiaMention)-[:NAMES]->(e)
SET m = row, m.namespace = $namespace
"""
_PUT_LINKS = """
UNWIND $rows AS row
MATCH (source:ComitiaEntity {namespace: $namespace, key: row.source})
MATCH (target:ComitiaEntity {namespace: $namespace, key: row.target})
CREATE (source)-[:RELATED {type: row.type, document: row.document, start: row.start}]->(target)
"""
_NAMED = """
MATCH (m:ComitiaMention {namespace: $namespace}) WHERE m.phrase IN $phrases
RETURN DISTINCT m.phrase, m.key ORDER BY m.phrase, m.key
"""
_MENTIONS = """
MATCH (e:ComitiaEntity {{namespace: $namespace}})<-[:NAMES]-(m) WHERE {chosen}
RETURN m.key, m.name, m.type, m.alias, m.phrase, m.document, m.start
ORDER BY m.start >= 0, m.key, m.document, m.start, m.alias LIMIT $limit
"""
_LINKS = """
MATCH (e:ComitiaEntity {{namespace: $namespace}})-[r:RELATED]-() WHERE {chosen}
WITH DISTINCT startNode(r).key AS source, r.type AS type, endNode(r).key AS target,
    r.document AS document, r.start AS start
RETURN source, type, target, document, start
ORDER BY start >= 0, source, type, target, document, start LIMIT $limit
"""


@contextlib.contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (DriverError, Neo4jError, OSError, ValueError) as error:
        cause = str(error).partition("\n")[0][:300]
        raise UnavailableError(
            f"Neo4j did not serve the request ({cause}). "
            "Check that it is running, and check NEO4J_URI, NEO4J_USER and NEO4J_PASSWORD."
        ) from error


def _remove(transaction: neo4j.ManagedTransaction, /, chosen: str, **values: Any) -> None:
    keys = transaction.run(_REMOVE.format(chosen=chosen), values).value()[0]
    transaction.run(_SWEEP, namespace=values["namespace"], keys=keys)


def _entities(keys: Sequence[str] | None) -> str:
    return "e.key IS NOT NULL" if keys is None else "e.key IN $keys"


class Neo4jGraph:
    def __init__(self, uri: str, user: str, password: str | None) -> None:
        with _reaching():
            self._driver = neo4j.GraphDatabase.driver(
                uri,
                auth=None if password is None else (user, password),
                connection_timeout=3,
                connection_acquisition_timeout=10,
                liveness_check_timeout=30,
                max_transaction_retry_time=3,
                notifications_min_severity="OFF",
            )
        self._has_schema = False

    def _writing(self) -> neo4j.Session:
        if not self._has_schema:
            for statement in _SCHEMA:
                self._driver.execute_query(statement)
            self._has_schema = True
        return self._driver.session(bookmark_manager=self._driver.execute_query_bookmark_manager)

    @_reaching()
    def _read(self, query: str, **values: Any) -> list[list[Any]]:
        # Not retried: a search does better to go on without this leg than to wait for it.
        with self._driver.session(
            default_access_mode=neo4j.READ_ACCESS,
            bookmark_manager=self._driver.execute_query_bookmark_manager,
        ) as session:
            return session.run(neo4j.Query(query, timeout=10), values).values()

    @_reaching()
    def put(
        self,
        namespace: str,
        document: str,
        start: int,
        mentions: Sequence[Mention],
        links: Sequence[StatedRelation],
    ) -> None:
        def replace(transaction: neo4j.ManagedTransaction) -> None:
            chosen = "m.document = $document AND m.start = $start"
            _remove(transaction, chosen, namespace=namespace, document=document, start=start)
            transaction.run(_PUT_MENTIONS, namespace=namespace, rows=[row._asdict() for row in mentions])
            transaction.run(_PUT_LINKS, namespace=namespace, rows=[row._asdict() for row in links])

        with self._writing() as session:
            session.execute_write(replace)

    @_reaching()
    def remove(self, namespace: str, documents: Sequence[str] | None) -> None:
        chosen = "m.document IS NOT NULL" if documents is None else "m.document IN $documents"
        with self._writing() as session:
            session.execute_write(_remove, chosen, namespace=namespace, documents=documents)

    def named(self, namespace: str, phrases: Sequence[str]) -> list[tuple[str, str]]:
        return [(phrase, key) for phrase, key in self._read(_NAMED, namespace=namespace, phrases=phrases)]

    def mentions(self, namespace: str, keys: Sequence[str] | None, limit: int) -> list[Mention]:
        query = _MENTIONS.format(chosen=_entities(keys))
        return [Mention(*row) for row in self._read(query, namespace=namespace, keys=keys, limit=limit)]

    def links(self, namespace: str, keys: Sequence[str] | None, limit: int) -> list[StatedRelation]:
        query = _LINKS.format(chosen=_entities(keys))
        return [
            StatedRelation(*row) for row in self._read(query, namespace=namespace, keys=keys, limit=limit)
        ]

    def scrub(self) -> None:
        """Do nothing, because the server compacts its own files."""

    def close(self) -> None:
        self._driver.close()
