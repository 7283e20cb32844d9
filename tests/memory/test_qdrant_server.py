"""What the real client sends, to a loopback stand-in for a server that keeps nothing."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from comitia.errors import InputError
from comitia.memory import Memory, MemorySettings
from comitia.memory.indexes.qdrant import ServerTables
from comitia.memory.indexes.tables import Point, point_id


class Answering(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.path, body))
        if self.path == "/":
            answer = {"title": "qdrant", "version": self.server.version}
        elif self.path.endswith("/exists"):
            answer = {"result": {"exists": True}}
        else:
            answer = {"result": {"status": "completed", "operation_id": 1}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_PUT = do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Answering) as server:
        server.requests, server.version, server.url = [], "1.19.0", f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_large_documents_are_sent_in_requests_that_qdrant_takes(server):
    points = [Point(point_id(n), {"content": "ż" * 300_000}) for n in range(64)]
    ServerTables.connect(server.url, None).find("records").upsert(points)
    bodies = [body for path, body in server.requests if "/points" in path]
    assert max(map(len, bodies)) < 32_000_000 < sum(map(len, bodies))
    assert [point["id"] for body in bodies for point in json.loads(body)["points"]] == [p.id for p in points]


@pytest.mark.parametrize("version", ["1.18.3", "1.9.0", "0.11.7-dev"])
def test_a_server_that_would_mix_tenants_statistics_is_refused(server, version):
    server.version = version
    with Memory(settings=MemorySettings(qdrant_url=server.url)) as memory:
        for call in (lambda: memory.search("lamp"), lambda: memory.add_text("A lamp.", id="a")):
            with pytest.raises(InputError, match=rf"version {version}.*1\.19 or later"):
                call()
    assert {path for path, _ in server.requests} == {"/"}


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("https://localhost", "https://localhost:443"),
        ("https://localhost/qdrant", "https://localhost:443/qdrant"),
        ("https://localhost:6333", "https://localhost:6333"),
        ("http://localhost", "http://localhost:6333"),
    ],
)
def test_an_address_without_a_port_gets_the_usual_one(url, address):
    assert ServerTables.connect(url, None)._client._client.rest_uri == address
