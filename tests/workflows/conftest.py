import re
import zlib

import pytest

from comitia.memory import Memory
from tests.memory.conftest import EMBEDDER, RERANKER


class WordEmbedder:
    """Hashes words into a vector: enough to find a text by its words, for no CPU."""

    name = "words"
    max_tokens = 200

    def count_tokens(self, text):
        return len(text.split())

    def embed(self, texts, *, query=False):
        vectors = []
        for text in texts:
            vector = [0.01] * 128
            for word in set(re.findall(r"\w+", text.lower())):
                vector[zlib.crc32(word.encode()) % 128] += 1
            length = sum(value * value for value in vector) ** 0.5
            vectors.append([value / length for value in vector])
        return vectors


@pytest.fixture
def memory(comitia, monkeypatch):
    """Holds the worker's embedded index, so the worker's searches come here and use the cheap embedder."""
    monkeypatch.setenv("COMITIA_HOME", str(comitia.settings.home))
    monkeypatch.setenv("COMITIA_EMBEDDER", WordEmbedder.name)
    monkeypatch.setenv("COMITIA_RERANKER", "none")
    with Memory(embedder=WordEmbedder()) as memory:
        memory.namespaces()
        yield memory


@pytest.fixture
def real_memory(comitia, monkeypatch):
    monkeypatch.setenv("COMITIA_EMBEDDER", EMBEDDER)
    monkeypatch.setenv("COMITIA_RERANKER", RERANKER)
    with Memory(comitia.settings.home) as memory:
        yield memory


@pytest.fixture(params=["plain", "continued-and-replayed"])
def any_history(request, comitia):
    """Runs a test as it is, and again with a new history at every step and no workflow cache."""
    if request.param != "plain":
        comitia.settings.history_events, comitia.settings.cached_runs = 1, 0
