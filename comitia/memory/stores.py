"""Choose the embedded stores or the servers. Each is imported only if it is chosen."""

from pathlib import Path

from comitia.errors import needs_extra
from comitia.memory.graph.sqlite import SqliteGraph
from comitia.memory.graph.store import GraphStore
from comitia.memory.indexes.tables import Tables
from comitia.memory.settings import MemorySettings


def open_tables(settings: MemorySettings, folder: Path) -> Tables:
    with needs_extra("memory", "Memory"):
        if settings.qdrant_url:
            from comitia.memory.indexes.qdrant import ServerTables

            key = settings.qdrant_api_key
            return ServerTables.connect(settings.qdrant_url, key.get_secret_value() if key else None)
        from comitia.memory.indexes.edge import EdgeTables

        return EdgeTables(folder)


def open_graph(settings: MemorySettings, folder: Path) -> GraphStore:
    if not settings.neo4j_uri:
        return SqliteGraph(folder / "graph.db")
    with needs_extra("memory", "Memory"):
        from comitia.memory.graph.neo4j import Neo4jGraph
    password = settings.neo4j_password
    return Neo4jGraph(
        settings.neo4j_uri, settings.neo4j_user, password.get_secret_value() if password else None
    )
