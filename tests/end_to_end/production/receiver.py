"""An HTTP server on loopback that keeps what is posted to it."""

import ssl
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def certificate(folder, name, *options):
    files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem", "-subj", f"/CN={name}"]
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    subprocess.run(["openssl", "req", "-x509", *curve, *files, *options], check=True, capture_output=True)
    return str(folder / f"{name}.pem"), str(folder / f"{name}.key")


@dataclass
class Post:
    path: str
    headers: dict
    body: bytes
    status: int = 200


class Receiver(ThreadingHTTPServer):
    """Answers with the next of `statuses`, and then with 200. `answer` gives a content type and a body."""

    def __init__(self, tls_files=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"{'https' if tls_files else 'http'}://127.0.0.1:{self.server_port}"
        if tls_files:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(*tls_files)
            self.socket = tls.wrap_socket(self.socket, server_side=True)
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
