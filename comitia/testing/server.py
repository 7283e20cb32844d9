"""The HTTP side of the scripted model."""

import json
import selectors
import socket
import socketserver
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from comitia.testing import wire
from comitia.testing.batches import Batches
from comitia.testing.replies import CutStream, Disconnect, HttpError, Reply, StreamError
from comitia.testing.request import Request
from comitia.testing.script import Script, Turn

POLL_SECONDS = 0.02
_END_OF_STREAM = b"0\r\n\r\n"


class ModelServer(socketserver.ThreadingTCPServer):
    """Serves a script on loopback, with one thread for each connection."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 1_024

    def __init__(self, script: Script, batches: Batches, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.script = script
        self.batches = batches
        self.closing = threading.Event()
        self.connections: set[socket.socket] = set()

    def close(self) -> None:
        """Stop listening, and drop open connections and held replies."""
        self.closing.set()
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Stay quiet about clients that vanish, which tests kill on purpose; keep the rest for `verify`."""
        if not isinstance(error := sys.exception(), OSError):
            self.script.problems.append(f"The scripted model could not answer: {error!r}")


class _Handler(BaseHTTPRequestHandler):
    server: ModelServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        self._route({})

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:
            raise ConnectionAbortedError
        try:
            body = json.loads(raw or b"{}")
        except ValueError as error:
            self._send(self.server.script.refuse(f"A request was not JSON: {error}"))
        else:
            self._route(body)

    def _route(self, body: dict[str, Any]) -> None:
        script, batches, url = self.server.script, self.server.batches, self.server.url
        target = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        match [self.command, *target.path.strip("/").split("/")]:
            case ["POST", "v1", "messages"]:
                agent, step, call = (
                    unquote(headers.get(f"x-comitia-{n}", "")) for n in ("agent", "step", "call")
                )
                self._answer(Request(agent, step, call, body, headers))
            case ["POST", "v1", "messages", "count_tokens"]:
                self._send(script.count_tokens(body))
            case ["POST", "v1", "messages", "batches"]:
                self._send(batches.create(body, headers, url))
            case ["GET", "v1", "messages", "batches"]:
                self._send(batches.page(dict(parse_qsl(target.query)), url))
            case [_, "v1", "messages", "batches", batch_id, *_] if batch_id not in batches.by_id:
                self._send(HttpError(404, message=f"There is no batch {batch_id}."))
            case ["GET", "v1", "messages", "batches", batch_id]:
                self._send(batches.by_id[batch_id].describe(url))
            case ["POST", "v1", "messages", "batches", batch_id, "cancel"]:
                self._send(batches.cancel(batches.by_id[batch_id], url))
            case ["GET", "v1", "messages", "batches", batch_id, "results"]:
                lines = "".join(f"{json.dumps(line)}\n" for line in batches.by_id[batch_id].result_lines())
                self._write(200, {"content-type": "application/x-jsonl"}, lines.encode())
            case _:
                self._send(script.refuse(f"The scripted model has no {self.command} {target.path}", 404))

    def _answer(self, request: Request) -> None:
        turn = self.server.script.receive(request)
        streaming = bool(request.body.get("stream"))
        if isinstance(turn, HttpError):
            self._send(turn)
        elif isinstance(answer := turn.answer, Reply):
            self._reply(turn, answer, streaming)
        elif isinstance(answer, HttpError):
            self._send(answer)
        elif isinstance(answer, Disconnect) and not (streaming and answer.text):
            self.close_connection = True
        elif streaming:
            self._break_stream(turn, answer)
        elif isinstance(answer, StreamError):
            self._send(answer.as_http_error())
        else:
            self._send(self.server.script.begin(turn, Reply(answer.text)) | {"stop_reason": None})

    def _reply(self, turn: Turn, reply: Reply, streaming: bool) -> None:
        if reply.delay:
            self.server.closing.wait(reply.delay)
        message = self.server.script.begin(turn, reply)
        if streaming:
            self._open_stream(message, reply.pace)
        while reply.hold and not reply.hold.wait(POLL_SECONDS):
            self._require_client()
        self._require_client()
        # Set first, so that a client which has its reply never finds the request incomplete.
        turn.request.completed = True
        try:
            if streaming:
                self.wfile.write(_chunk(wire.closing(message)) + _END_OF_STREAM)
            else:
                self._send(message)
        except OSError:
            turn.request.completed = False
            raise

    def _break_stream(self, turn: Turn, fault: StreamError | CutStream | Disconnect) -> None:
        self._open_stream(self.server.script.begin(turn, Reply(fault.text)))
        if isinstance(fault, StreamError):
            self.wfile.write(_chunk([fault.as_http_error().body()]) + _END_OF_STREAM)
        elif isinstance(fault, CutStream):
            self.wfile.write(_END_OF_STREAM)
        else:
            self.close_connection = True

    def _require_client(self) -> None:
        """Raise if the client has left, which a first write to its socket would not reveal."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.connection, selectors.EVENT_READ)
            if selector.select(0) and not self.connection.recv(1, socket.MSG_PEEK):
                raise ConnectionAbortedError

    def _open_stream(self, message: dict[str, Any], pace: float = 0) -> None:
        head = _head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        if not pace:
            self.wfile.write(head + _chunk([wire.opening(message), *wire.content_events(message)]))
            return
        self.wfile.write(head + _chunk([wire.opening(message)]))
        for event in wire.word_by_word(wire.content_events(message)):
            if event["type"] == "content_block_delta":
                self.server.closing.wait(pace)
            self.wfile.write(_chunk([event]))

    def _send(self, answer: dict[str, Any] | HttpError) -> None:
        headers = {"content-type": "application/json"}
        if isinstance(answer, HttpError):
            self._write(answer.status, {**headers, **answer.headers}, json.dumps(answer.body()).encode())
        else:
            self._write(200, headers, json.dumps(answer).encode())

    def _write(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.wfile.write(_head(status, headers | {"content-length": str(len(body))}) + body)


def _head(status: int, headers: dict[str, str]) -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} Scripted\r\nrequest-id: {wire.new_id('req')}\r\n{lines}\r\n".encode()


def _chunk(events: Iterable[wire.Event]) -> bytes:
    data = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
    return b"%x\r\n%b\r\n" % (len(data), data)
