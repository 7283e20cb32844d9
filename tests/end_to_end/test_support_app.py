import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest

from comitia.testing import Reply, call

ROOT = Path(__file__).parents[2]


@pytest.fixture
def app(tmp_path, temporal_address, model):
    environment = os.environ | {
        "COMITIA_HOME": str(tmp_path),
        "COMITIA_HEARTBEAT_TIMEOUT": "30",
        "TEMPORAL_ADDRESS": temporal_address,
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "scripted",
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "examples.support.app:app",
            "--fd",
            str(listener.fileno()),
        ]
        server = subprocess.Popen(command, cwd=ROOT, env=environment, pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with server, httpx.Client(base_url=url, timeout=120) as http:
        yield http
        server.kill()


def talk(app, text, id):
    with app.stream("POST", "/accounts/A-100/messages", json={"text": text, "id": id}) as response:
        lines = response.raise_for_status().iter_lines()
        yield from (json.loads(line[6:]) for line in lines if line.startswith("data: "))


def written(events):
    return "".join(event["text"] for event in events if event["kind"] == "text")


def test_an_application_streams_each_turn_of_the_support_chat_and_a_repeat_costs_nothing(app, model):
    assert len((ROOT / "examples/support/app.py").read_text().splitlines()) <= 30
    held, words = threading.Event(), "March was billed twice, and I am sorry about that."
    model.script("front_desk", "How can I help?", call("handoff_to_billing"))
    model.script("billing", call("list_invoices"), Reply(words, pace=0.02, hold=held))
    assert written(talk(app, "Hello", "m1")) == "How can I help?"
    events = []
    for event in talk(app, "I was charged twice", "m2"):
        events.append(event)
        held.set()
    assert written(events) == events[-1]["message"]["text"] == words
    assert [written(talk(app, "Hello", "m1")), written(talk(app, "I was charged twice", "m2"))] == [
        "How can I help?",
        words,
    ]
    model.verify()
