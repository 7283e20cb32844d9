import json
import os
import signal
import socket
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from comitia.errors import InputError, NotFoundError
from comitia.memory import Memory, MemorySettings
from comitia.memory.models.process import MODEL_PROCESS

# An owner that needs no torch, and so starts at once.
OWNER = """
import sys, time
from comitia.memory import Memory

class Lengths:
    name, max_tokens = "lengths", 100
    def count_tokens(self, text): return len(text.split())
    def embed(self, texts, query=False):
        if texts == ["hang"]:
            print("hanging", flush=True)
            time.sleep(60)
        return [[len(text), 1.0, 0.0, 0.0] for text in texts]

with Memory(embedder=Lengths(), reranker="none") as memory:
    memory.add_text("A brass lamp.", id="a")
    print("ready", flush=True)
    sys.stdin.read()
"""


class Lengths:
    name, max_tokens = "lengths", 100

    def count_tokens(self, text):
        return len(text.split())

    def embed(self, texts, query=False):
        return [[len(text), 1.0, 0.0, 0.0] for text in texts]


@pytest.fixture
def owner():
    command = [sys.executable, "-c", OWNER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            process.kill()


def test_a_second_process_uses_the_owners_index_and_models(owner, found):
    # Only the owner has a model of this name.
    with Memory(embedder="lengths", reranker="none") as memory:
        assert memory.add_text("An oak table.", id="b").added == ["b"]
        assert found(memory, "table") == ["b", "a"]
        with pytest.raises(NotFoundError, match="no namespace"):
            memory.reindex("absent")


def test_a_call_in_flight_survives_the_owner_being_killed(owner, found):
    with Memory(embedder=Lengths(), reranker="none") as memory, ThreadPoolExecutor() as pool:
        adding = pool.submit(memory.add_text, "hang", id="b")
        assert owner.stdout.readline() == "hanging\n"
        owner.kill()
        assert adding.result().added == ["b"]
        assert found(memory, "lamp", legs=["lexical"]) == ["a"]


def test_calls_go_on_while_ownership_changes_hands():
    first, *others = [Memory(embedder=Lengths(), reranker="none") for _ in range(4)]
    first.namespaces()
    started = threading.Event()

    def work(number):
        with others[number] as memory:
            for note in range(5 * (number + 1)):
                memory.add_text("A note.", id=f"{number}-{note}")
                started.set()

    with ThreadPoolExecutor() as pool:
        done = pool.map(work, range(3))
        started.wait(60)
        first.close()
        list(done)
    with Memory() as memory:
        assert len(memory.documents()) == 30
    with pytest.raises(InputError, match="closed"):
        first.namespaces()


@pytest.mark.parametrize("folder", ["h", "long" * 40])
def test_the_socket_is_private_and_survives_nonsense(tmp_path, folder):
    with Memory(tmp_path / folder) as first, Memory(tmp_path / folder) as second:
        first.namespaces()
        address = (tmp_path / folder / "memory" / "owner.address").readlink()
        assert stat.S_IMODE(address.parent.stat().st_mode) == 0o700
        for line in (b"\x80\x04nonsense\n", b'{"method": "_close", "arguments": [], "graph": null}\n'):
            with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
                connection.connect(str(address))
                connection.sendall(line)
                assert "error" in json.loads(answers.readline())
        assert second.namespaces() == []


def test_two_processes_cannot_split_the_graph_between_stores(memory, dead_port):
    memory.namespaces()
    settings = MemorySettings(neo4j_uri=f"bolt://127.0.0.1:{dead_port}")
    with Memory(settings=settings) as other, pytest.raises(InputError, match="NEO4J_URI"):
        other.add_text("A lamp.")


def test_a_home_that_cannot_be_written_is_named(write):
    with Memory(write("file", "")) as memory, pytest.raises(InputError, match="COMITIA_HOME"):
        memory.namespaces()


def test_the_models_run_in_a_child_process_which_is_replaced_if_it_dies(memory):
    before = memory.similarity("lamp", ["A light."])
    os.kill(first := MODEL_PROCESS.pid, signal.SIGKILL)
    assert memory.similarity("lamp", ["A light."]) == before
    assert MODEL_PROCESS.pid != first and "torch" not in sys.modules
