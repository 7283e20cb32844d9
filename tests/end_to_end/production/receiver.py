"""An HTTP server on loopback that keeps what is posted to it."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Post:
    path: str
    headers: dict
    body: bytes
    status: int = 200


class Receiver(ThreadingHTTPServer):
    """Answers with the next of `statuses`, and then with 200. `answer` gives a content type and a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts, self.statuses = [], []
        self.answer = lambda post: ("application/x-protobuf", b"")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        post = Post(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        post.status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.posts.append(post)
        kind, answer = self.server.answer(post)
        self.send_response(post.status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass
