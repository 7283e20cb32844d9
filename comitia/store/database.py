"""The connection to SQLite or PostgreSQL."""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError

from comitia.errors import InputError, UnavailableError, needs_extra
from comitia.protocol.payload import to_json
from comitia.settings import Settings
from comitia.stack import prepare_home
from comitia.stack.scrubbing import scrub
from comitia.store import schema, tables
from comitia.store.files.artifacts import Artifacts, FolderArtifacts

P = ParamSpec("P")
T = TypeVar("T")

_THREADS = 8
# Long enough for a restart or a failover.
READ_PATIENCE_SECONDS = 60
# Without these, a connection to a machine that vanished hangs for hours. The URL's own values win.
_POSTGRES_OPTIONS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "application_name": "comitia",
}


class Store:
    """A migrated database and the artifact store that goes with it.

    Attributes:
        id: Tells this store from any other, so that a worker on the wrong one says so.
    """

    def __init__(self, settings: Settings) -> None:
        url = _database_url(settings)
        self.home = settings.home
        self.location = url.set(query={}).render_as_string(hide_password=True)
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self.sqlite_file = Path(str(url.database)) if self._is_sqlite else None
        self.engine = _sqlite_engine(url) if self._is_sqlite else _postgres_engine(url)
        # Threads queue here, which is far quicker than SQLite's sleeping on a busy file.
        self._writer: AbstractContextManager[Any] = threading.Lock() if self._is_sqlite else nullcontext()
        # Threads of its own, so that blocking tools cannot keep a paid reply from being recorded.
        self._threads = ThreadPoolExecutor(_THREADS, "comitia-store")
        # SQLite takes one write at a time, and those that wait must not take the threads that read.
        self._write_threads = ThreadPoolExecutor(1, "comitia-writer") if self._is_sqlite else self._threads
        try:
            # Two processes that both switch a new file to WAL mode do not wait for each other.
            with FileLock(f"{url.database}.lock") if self._is_sqlite else nullcontext():
                self.id = self._prepare()
        except (DBAPIError, OSError) as error:
            reason = str(getattr(error, "orig", error)).splitlines()[0]
            raise UnavailableError(
                f"Cannot open the store at {self.location}: {reason}. "
                "Check COMITIA_DATABASE_URL and COMITIA_HOME."
            ) from None
        self.artifacts = _open_artifacts(settings, self.id)
        self.artifacts.before_put = self.require_artifacts
        self._sees_artifacts = settings.is_self_contained

    def require_artifacts(self, *, claim: bool = True) -> None:
        """Raise unless this process sees the same files as the store's other users.

        Args:
            claim: If the store has no place for files yet, make it this one.
        """
        if self._sees_artifacts:
            return
        place = select(tables.facts.c.value).where(tables.facts.c.name == "artifacts")
        with self.reading() as db:
            noted = db.scalar(place)
        if self.artifacts.is_marked():
            self._sees_artifacts = True
        elif noted is None and claim:
            with self.writing() as db:
                # The row holds a rival back until the mark is there, and goes if marking fails.
                insert_new(db, tables.facts, {"name": "artifacts", "value": self.artifacts.location})
                if db.scalar(place) == self.artifacts.location:
                    self.artifacts.mark()
            self.require_artifacts()
        elif noted is not None:
            raise UnavailableError(
                f"This store's files were put in {noted}, and this process finds none of them in "
                f"{self.artifacts.location}. Give every worker and client the same COMITIA_ARTIFACTS_URL, "
                "one that all can reach. If you moved the files, copy the whole folder."
            )

    def _prepare(self) -> str:
        identity = select(tables.facts.c.value).where(tables.facts.c.name == "id")
        with self.reading() as db:
            if schema.is_current(db):
                return str(db.scalar(identity))
        with self.writing() as db:
            schema.migrate(db)
            insert_new(db, tables.facts, {"name": "id", "value": secrets.token_hex(4)})
            return str(db.scalar(identity))

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Give a connection for queries."""
        with self.engine.connect() as db:
            # One snapshot, so that a state never shows half of a change.
            if self._is_sqlite:
                db.exec_driver_sql("BEGIN")
            else:
                db.execution_options(isolation_level="REPEATABLE READ")
            yield db

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Give a transaction, committed when the block ends."""
        with self._writer, self.engine.begin() as db:
            if self._is_sqlite:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            yield db

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a query off the event loop, outwaiting a restart of PostgreSQL."""
        deadline = time.monotonic() + READ_PATIENCE_SECONDS
        while True:
            try:
                return await _off_loop(self._threads, self.reading, lambda db: query(db, *args, **kwargs))
            except (OperationalError, InterfaceError) as error:
                if self._is_sqlite:
                    raise
                if time.monotonic() > deadline:
                    reason = str(error.orig).splitlines()[0]
                    raise UnavailableError(
                        f"The store at {self.location} does not answer: {reason}. Check PostgreSQL."
                    ) from None
                await asyncio.sleep(0.5)

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a change off the event loop, in one transaction."""
        return await _off_loop(self._write_threads, self.writing, lambda db: change(db, *args, **kwargs))

    async def ping(self) -> None:
        """Raise unless the database answers."""
        await self.read(lambda db: db.scalar(select(1)))

    def scrub(self) -> None:
        """Remove the bytes of deleted rows from an embedded database. This blocks, and so do writers."""
        if self.sqlite_file:
            with self._writer:
                scrub(self.sqlite_file)

    def close(self) -> None:
        """Finish the work under way and close every connection."""
        self._write_threads.shutdown()
        self._threads.shutdown()
        self.engine.dispose()


async def _off_loop(threads: Executor, connect: Callable[[], Any], work: Callable[[Connection], T]) -> T:
    def connected() -> T:
        with connect() as db:
            return work(db)

    return await asyncio.get_running_loop().run_in_executor(threads, connected)


def _open_artifacts(settings: Settings, store_id: str) -> Artifacts:
    """Open the artifact store that the settings name.

    Where stores may share a place, each has a part of it, so that pruning one never touches another's files.
    """
    if settings.is_self_contained:
        return FolderArtifacts(settings.home / "artifacts")
    if settings.artifacts_url and settings.artifacts_url.startswith("s3://"):
        with needs_extra("s3", "COMITIA_ARTIFACTS_URL"):
            from comitia.store.files.s3 import S3Artifacts
        return S3Artifacts(f"{settings.artifacts_url.rstrip('/')}/{store_id}")
    return FolderArtifacts(Path(settings.artifacts_url or settings.home / "artifacts", store_id))


def _database_url(settings: Settings) -> URL:
    if settings.database_url is None:
        prepare_home(settings.home)
        return URL.create("sqlite", database=str(Path(settings.home, "comitia.db").resolve()))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError(
            "COMITIA_DATABASE_URL is not a PostgreSQL URL. Write it as postgresql://USER@HOST/NAME."
        )
    # The rest of the password would be taken for the host, and shown in errors.
    if "@" in f"{url.host}{url.database}":
        raise InputError("COMITIA_DATABASE_URL has an @ in its password. Write that one as %40.")
    return url.set(drivername="postgresql+psycopg", query={**_POSTGRES_OPTIONS, **url.query})


# Parameters are hidden because errors reach logs and Temporal's history.
_create_engine = partial(create_engine, json_serializer=to_json, hide_parameters=True, pool_size=_THREADS)


def _sqlite_engine(url: URL) -> Engine:
    engine = _create_engine(url, connect_args={"timeout": 30, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        # History may refer to a row as soon as it is committed, so it must outlast a power cut.
        connection.execute("PRAGMA synchronous=FULL")
        # Reports sort and join far more than the default 2 MB of cache holds.
        connection.execute("PRAGMA temp_store=MEMORY")
        connection.execute("PRAGMA mmap_size=268435456")

    return engine


def _postgres_engine(url: URL) -> Engine:
    with needs_extra("postgres", "COMITIA_DATABASE_URL"):
        return _create_engine(url, pool_pre_ping=True)


def insert_new(db: Connection, table: Table, rows: dict[str, Any] | list[dict[str, Any]]) -> None:
    """Insert rows, leaving any that already exist as they are."""
    if rows:
        db.execute(_upsert(db.dialect.name, table, "keep"), rows)


def insert_or_replace(db: Connection, table: Table, rows: dict[str, Any] | list[dict[str, Any]]) -> None:
    """Write whole rows. In a table with a `seq`, only a higher one replaces a row."""
    if rows:
        db.execute(_upsert(db.dialect.name, table, "replace"), rows)


@cache
def _upsert(dialect: str, table: Table, on_conflict: str) -> Any:
    statement: Any = (postgresql.insert if dialect == "postgresql" else sqlite.insert)(table)
    if on_conflict == "keep":
        return statement.on_conflict_do_nothing()
    return statement.on_conflict_do_update(
        index_elements=list(table.primary_key),
        set_={column.name: statement.excluded[column.name] for column in table.c if not column.primary_key},
        where=table.c.seq < statement.excluded.seq if "seq" in table.c else None,
    )
