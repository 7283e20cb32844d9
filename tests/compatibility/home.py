"""A home, with the model, the memory and the worker that its runs need."""

import os
import sqlite3
import tarfile
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from unittest import mock

from anthropic import AsyncAnthropic
from pydantic import SecretStr

from comitia import Settings, serve
from comitia.memory import Memory
from comitia.testing import ScriptedModel
from tests.compatibility import squads
from tests.compatibility.internals import embedded_server
from tests.end_to_end.production.receiver import Receiver

# A step's key includes its models, so a later default must not reach these runs.
MODELS = {
    "model_fast": "claude-haiku-5-5",
    "model_standard": "claude-sonnet-5-6",
    "model_premium": "claude-opus-5-6",
}
SERVED = squads.WAITING["approval"]


@dataclass
class Home:
    settings: Settings
    model: ScriptedModel
    memory: Memory

    @asynccontextmanager
    async def serve(self, **options):
        """Run a worker. Its task queue is the default one, which is a hash of the served squad's name."""
        async with (
            AsyncAnthropic(base_url=self.model.url, api_key="scripted") as model_client,
            serve(SERVED, settings=self.settings, model_client=model_client, **options) as client,
        ):
            yield client

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.settings.home / "comitia.db", timeout=30)) as db, db:
            return db.execute(statement, values).fetchall()

    @contextmanager
    def logs(self):
        """Give what the model is asked and what the tools do inside the block, once it has ended."""
        requests, acts, logs = len(self.model.requests), len(squads.ACTS), {}
        yield logs
        answered = [request for request in self.model.requests[requests:] if request.completed]
        logs["calls"] = sorted(f"{r.step}, after {len(r.body['messages'])} messages" for r in answered)
        logs["acts"] = sorted(entry["act"] for entry in squads.ACTS[acts:])

    @contextmanager
    def announcing(self):
        """Have webhooks and traces sent to a receiver on loopback."""
        with Receiver() as receiver, mock.patch.dict(os.environ, OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url):
            self.settings.webhook_url = SecretStr(f"{receiver.url}/webhook")
            self.settings.webhook_secret = SecretStr("whsec_" + "A" * 32)
            try:
                yield receiver
            finally:
                self.settings.webhook_url = None


@contextmanager
def opened(folder):
    """Open a home without its Temporal server."""
    embedder = squads.TrigramEmbedder()
    variables = {"COMITIA_HOME": str(folder), "COMITIA_EMBEDDER": embedder.name, "COMITIA_RERANKER": "none"}
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, variables))
        model = stack.enter_context(ScriptedModel())
        model.always("*", squads.reply)
        # The first to open the index owns it, so the worker's searches come here and use this embedder.
        memory = stack.enter_context(Memory(embedder=embedder))
        memory.namespaces()
        yield Home(Settings(drain_timeout=0, heartbeat_timeout=60, **MODELS), model, memory)


@contextmanager
def unpacked(archive, folder):
    """Open a recorded home, and start its own Temporal server."""
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    with opened(folder) as home, embedded_server(folder, port=0):
        yield home
