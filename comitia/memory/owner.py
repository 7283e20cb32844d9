"""Share the embedded index, which admits one process.

Whoever holds the file lock owns the index, and serves the others on a socket in a private folder. A call is
one line of JSON, and so is its answer. Every call can be repeated, so one that loses its owner is sent to
the next, which may be the caller.
"""

import contextlib
import functools
import json
import logging
import socket
import socketserver
import tempfile
import threading
import time
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from comitia import errors
from comitia.memory.engine import Engine
from comitia.memory.models.encoders import Embedder, Reranker
from comitia.memory.settings import MemorySettings
from comitia.memory.stores import open_graph, open_tables

# A busy owner sends an empty line this often, so a caller can tell slow from stuck.
_PULSE_SECONDS = 2
_PATIENCE_SECONDS = 120
_RETRY_SECONDS = 0.05
_LONGEST_SOCKET_PATH = 100
_OTHER_VERSION = "Another version of Comitia holds the index. Restart it."
_log = logging.getLogger(__name__)


@functools.cache
def _adapters(method: str) -> dict[str, TypeAdapter[Any]]:
    hints = typing.get_type_hints(getattr(Engine, method))
    return {name: TypeAdapter(hint) for name, hint in hints.items()}


class _CallHandler(socketserver.StreamRequestHandler):
    server: "_EngineServer"
    timeout = _PATIENCE_SECONDS

    def handle(self) -> None:
        answers: list[dict[str, Any]] = []
        with contextlib.suppress(OSError):
            line = self.rfile.readline()
            work = threading.Thread(target=lambda: answers.append(self._answer(line)), daemon=True)
            work.start()
            try:
                work.join(_PULSE_SECONDS)
                while work.is_alive():
                    self.wfile.write(b"\n")
                    work.join(_PULSE_SECONDS)
                self.wfile.write(json.dumps(answers[0]).encode() + b"\n")
            finally:
                # The index must stay open for this call even if its caller has gone.
                work.join()

    def _answer(self, line: bytes) -> dict[str, Any]:
        try:
            call = json.loads(line)
            method = call["method"]
            if method.startswith("_") or not hasattr(Engine, method):
                raise errors.UnavailableError(_OTHER_VERSION)
            if call["graph"] != self.server.graph:
                raise errors.InputError(
                    "The process that holds the embedded index has another NEO4J_URI. Give both the same one."
                )
            adapters = _adapters(method).values()
            try:
                arguments = [a.validate_python(v) for a, v in zip(adapters, call["arguments"], strict=False)]
            except ValidationError:
                raise errors.UnavailableError(_OTHER_VERSION) from None
            return {"result": to_jsonable_python(getattr(self.server.engine, method)(*arguments))}
        except errors.ComitiaError as error:
            return {"error": type(error).__name__, "message": str(error)}
        except Exception as error:
            _log.exception("A call from another process failed")
            return {"error": "ComitiaError", "message": f"The process that holds the index failed: {error!r}"}


class _EngineServer(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 128
    engine: Engine
    graph: str | None


class _StandIn:
    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, method)


class EngineConnection:
    """Reaches the engine, in this process or in the one that owns the index."""

    def __init__(self, open_engine: Callable[[], Engine], folder: Path | None, graph: str | None) -> None:
        """With no folder there is nothing to share, and the engine is always this process's own."""
        self._open_engine = open_engine
        self._folder = folder
        self._graph = graph
        self._engine: Engine | None = None
        self._cleanup = contextlib.ExitStack()
        self._state = threading.Condition()
        self._calls = 0
        self._closed = False

    @property
    def engine(self) -> Engine:
        """A stand-in whose methods, given positional arguments, run wherever the engine is."""
        return typing.cast(Engine, _StandIn(self._call))

    def _call(self, method: str, *arguments: object) -> Any:
        for _ in range(round(_PATIENCE_SECONDS / _RETRY_SECONDS)):
            if engine := self._enter():
                try:
                    return getattr(engine, method)(*arguments)
                finally:
                    with self._state:
                        self._calls -= 1
                        self._state.notify_all()
            try:
                return self._send(method, arguments)
            except (ConnectionError, FileNotFoundError, BlockingIOError):
                # The owner is starting, or has gone.
                time.sleep(_RETRY_SECONDS)
            except OSError:
                break
        raise errors.UnavailableError(
            f"Another process holds the index in {self._folder} and does not answer. If it is suspended, "
            "resume or end it. To share memory between users or machines, set QDRANT_URL."
        )

    def _enter(self) -> Engine | None:
        with self._state:
            self._take_over()
            if self._engine:
                self._calls += 1
            return self._engine

    def _take_over(self) -> None:
        if self._closed:
            raise errors.InputError("This Memory is closed. Make a new one.")
        if self._engine:
            return
        with contextlib.ExitStack() as cleanup:
            if self._folder:
                try:
                    self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    lock = filelock.FileLock(self._folder / "owner.lock", blocking=False, thread_local=False)
                    cleanup.enter_context(lock)
                except filelock.Timeout:
                    return
                except OSError as error:
                    raise errors.InputError(
                        f"Memory cannot keep its data in {self._folder} ({error.strerror}). "
                        "Set COMITIA_HOME to a folder that you can write to."
                    ) from error
            engine = self._open_engine()
            cleanup.callback(engine._close)
            if self._folder:
                self._serve(engine, self._folder, cleanup)
            self._engine, self._cleanup = engine, cleanup.pop_all()

    def _serve(self, engine: Engine, folder: Path, cleanup: contextlib.ExitStack) -> None:
        private = folder / "owner"
        if len(bytes(private / "socket")) > _LONGEST_SOCKET_PATH:
            private = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="comitia-")))
        private.mkdir(exist_ok=True)
        private.chmod(0o700)
        (private / "socket").unlink(missing_ok=True)
        server = cleanup.enter_context(_EngineServer(str(private / "socket"), _CallHandler))
        server.engine, server.graph = engine, self._graph
        threading.Thread(
            target=server.serve_forever, args=(0.05,), name="comitia-memory", daemon=True
        ).start()
        cleanup.callback(server.shutdown)
        address = folder / "owner.address"
        address.unlink(missing_ok=True)
        address.symlink_to(private / "socket")
        cleanup.callback(address.unlink, missing_ok=True)

    def _send(self, method: str, arguments: tuple[object, ...]) -> Any:
        assert self._folder
        call = {"method": method, "arguments": to_jsonable_python(arguments), "graph": self._graph}
        with socket.socket(socket.AF_UNIX) as owner:
            owner.settimeout(_PATIENCE_SECONDS)
            owner.connect(str((self._folder / "owner.address").readlink()))
            owner.sendall(json.dumps(call).encode() + b"\n")
            with owner.makefile("rb") as lines:
                line = next((line for line in lines if line.strip()), b"")
        if not line.endswith(b"\n"):
            raise ConnectionResetError
        answer = json.loads(line)
        if "error" in answer:
            raise getattr(errors, answer["error"], errors.ComitiaError)(answer["message"])
        return _adapters(method)["return"].validate_python(answer["result"])

    def close(self) -> None:
        with self._state:
            self._closed = True
            self._state.wait_for(lambda: not self._calls)
            self._engine = None
            self._cleanup.close()


def connect(
    settings: MemorySettings, folder: Path, embedder: Embedder | None, reranker: Reranker | None
) -> EngineConnection:
    def open_engine() -> Engine:
        return Engine(open_tables(settings, folder), open_graph(settings, folder), embedder, reranker)

    return EngineConnection(open_engine, None if settings.qdrant_url else folder, settings.neo4j_uri)
