"""A real `comitia serve`, and a model whose streams a test can stop half-way."""

import json
import os
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
from pydantic import SecretStr

from comitia.settings import Settings
from comitia.stack import free_port
from comitia.store.access import tokens
from comitia.store.database import Store
from comitia.store.tables.learning_tables import catalog_entries
from tests.web.tls_proxy import TlsProxy

SQUADS = Path(__file__).parent / "squads"
COMMAND = [sys.executable, "-m", "comitia"]
POST = "# Ship in minutes\n\nThe **Orders API** is here.\n\n- One call places an order\n- Retries are safe"


class Relay(ThreadingHTTPServer):
    """Stands before the scripted model. While `flowing` is clear, a stream stops after its text."""

    def __init__(self, model):
        super().__init__(("127.0.0.1", 0), _Relaying)
        self.upstream = httpx.Client(base_url=model.url, timeout=120)
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Relaying(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        reply = self.server.upstream.post(self.path, content=body, headers=dict(self.headers))
        self.send_response(reply.status_code)
        self.send_header("Content-Type", reply.headers["Content-Type"])
        self.end_headers()
        text, *ending = reply.content.rpartition(b"event: ")
        self.wfile.write(text)
        self.server.flowing.wait(120)
        self.wfile.write(b"".join(ending))

    def log_message(self, *_):
        pass


class Served:
    def __init__(self, home, temporal_address, model, database_url=None):
        """With a `database_url` it is deployed: on PostgreSQL, and behind a TLS proxy for browsers."""
        self.home, self.model, self.relay, self.port = home, model, Relay(model), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.proxy = database_url and TlsProxy(home, self.port)
        self.public_url = self.proxy.url if self.proxy else self.url
        self.environment = os.environ | {
            "COMITIA_HOME": str(home),
            "COMITIA_HEARTBEAT_TIMEOUT": "30",
            "COMITIA_DRAIN_TIMEOUT": "1",
            "COMITIA_EMBEDDER": "sentence-transformers/all-MiniLM-L6-v2",
            "COMITIA_RERANKER": "none",
            "TEMPORAL_ADDRESS": temporal_address,
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{self.relay.server_port}",
            "ANTHROPIC_API_KEY": "scripted",
        }
        if database_url:
            self.environment |= {"COMITIA_DATABASE_URL": database_url, "COMITIA_PUBLIC_URL": self.public_url}
        secret_url = database_url and SecretStr(database_url)
        self.store = Store(Settings.model_construct(home=home, database_url=secret_url))
        self.secrets = {}
        self.http = httpx.Client(base_url=f"{self.url}/api", timeout=240)
        for role in tokens.ROLES:
            self.issue(role, role)

    def start(self):
        options = [
            "--port",
            str(self.port),
            "--task-queue",
            f"web-{self.port}",
            "--temporal-ui",
            "http://ui.test",
        ]
        with (self.home / "serve.log").open("a") as log:
            self.process = subprocess.Popen(
                [*COMMAND, "serve", SQUADS, *options],
                env=self.environment,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        assert self.process.stdout.readline(), (self.home / "serve.log").read_text()
        self.link = self.process.stdout.readline().decode().split()[-1]

    def stop(self, *, kill=False):
        with self.process:
            self.process.kill() if kill else self.process.terminate()
        return self.process.returncode

    def command(self, *arguments):
        return subprocess.run([*COMMAND, *arguments], env=self.environment, capture_output=True, text=True)

    def issue(self, name, role, context=None, namespaces=()):
        with self.store.writing() as db:
            self.secrets[name] = tokens.issue(db, name, role, context, namespaces)
        return name

    def headers(self, who):
        return {"Authorization": f"Bearer {self.secrets[who]}"} if who else {}

    def ask(self, method, path, who="operator", headers=None, **options):
        return self.http.request(method, path, headers=self.headers(who) | (headers or {}), **options)

    def get(self, path, who="operator", **params):
        return self.ask("GET", path, who, params=params).raise_for_status().json()

    def begin(self, squad, task="Do it", who="operator", **fields):
        response = self.ask("POST", "/runs", who, json={"squad": squad, "task": task, **fields})
        assert response.status_code == 201, response.text
        return response.json()["run_id"]

    def state_when(self, run, is_ready):
        deadline = time.monotonic() + 90
        while not is_ready(state := self.get(f"/runs/{run}/state")):
            assert time.monotonic() < deadline and state["status"] != "failed", state
            time.sleep(0.2)
        return state

    def gate(self, run, after=None):
        """Wait for a run's next approval, and return its address."""

        def addresses(state):
            return {f"/runs/{run}/approvals/{gate['id']}" for gate in state["pending_approvals"]} - {after}

        return addresses(self.state_when(run, addresses)).pop()

    def decide(self, gate, action="approve", who="approver", **fields):
        return self.ask("POST", gate, who, json={"action": action, **fields})

    def ended(self, run, status="completed"):
        return self.state_when(run, lambda state: state["status"] == status)

    def events(self, run, last=None, who="operator"):
        """Yield each event as its id, its kind and its data."""
        headers = self.headers(who) | ({"Last-Event-ID": str(last)} if last else {})
        with self.http.stream("GET", f"/runs/{run}/events", headers=headers) as response:
            fields = {}
            for line in response.raise_for_status().iter_lines():
                if not line and "event" in fields:
                    yield int(fields.get("id", 0)), fields["event"], json.loads(fields["data"])
                fields = fields | dict([line.partition(": ")[::2]]) if line else {}

    def learn(self, name, scope, status="pending", version=1):
        tasks = [
            {"id": "research", "agent": "market", "task": "Research."},
            {"id": "draft", "agent": "writer", "task": "Write.", "needs": ["research"]},
        ]
        entry = {
            "id": name,
            "name": name,
            "squad": name,
            "scope": scope,
            "number": version,
            "version": version,
        }
        flow = {"description": "Researches, then drafts.", "signature": "", "tasks": tasks, "definition": {}}
        with self.store.writing() as db:
            row = {**entry, **flow, "origin": "learned", "status": status, "created_at": datetime.now(UTC)}
            db.execute(catalog_entries.insert(), row)
