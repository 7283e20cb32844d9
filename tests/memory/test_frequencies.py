"""The embedded index counts terms itself. Its scores must equal those of an index made afresh."""

import random
import shutil
import zlib

import pytest
import qdrant_edge

from comitia.memory import Document, Memory
from comitia.memory.indexes import edge

WORDS = [f"w{a}{b}" for a in "bcd" for b in "hjkl"]


class Hashes:
    name, max_tokens = "hashes", 100

    def count_tokens(self, text):
        return len(text.split())

    def embed(self, texts, query=False):
        return [[zlib.crc32(text.encode()) % 7, 1.0, 0.0, 0.0] for text in texts]


def open_at(home):
    return Memory(home, embedder=Hashes(), reranker="none")


def documents(ids, seed):
    chance = random.Random(seed)
    return [Document(id=str(id), text=" ".join(chance.choices(WORDS, k=5))) for id in ids]


def scores(memory):
    hits = memory.search(" ".join(WORDS), k=100, legs=["lexical"]).hits
    assert hits
    return {hit.document: hit.scores["lexical"] for hit in hits}


def assert_as_if_fresh(memory, home):
    with open_at(home) as fresh:
        fresh.add([memory.get(document.id) for document in memory.documents() if document.complete])
        assert scores(memory) == pytest.approx(scores(fresh))


def test_counts_follow_changes_made_a_page_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(edge, "_PAGE", 3)
    with open_at(tmp_path / "a") as memory:
        memory.add(documents(range(10), 0))
        memory.clear("default")
        memory.add(documents(range(10), 1), "other")
        memory.add(documents(range(8), 2))
        memory.add(documents(range(4, 12), 3))
        memory.forget("5")
        assert_as_if_fresh(memory, tmp_path / "b")


def test_deleted_counts_are_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(edge, "_PAGE", 3)
    with open_at(tmp_path / "a") as memory:
        memory.add(documents(range(10), 0))
    [counts] = tmp_path.glob("a/memory/chunks_*/frequencies.db")
    counts.unlink()
    with open_at(tmp_path / "a") as memory:
        assert_as_if_fresh(memory, tmp_path / "b")


def test_a_write_that_is_counted_but_never_made(tmp_path, monkeypatch):
    changing = edge.Frequencies.changing

    def dying(frequencies, old, new):
        if not new:
            return changing(frequencies, old, new)
        with changing(frequencies, old, new):
            shutil.copytree(tmp_path / "a", tmp_path / "killed", ignore=shutil.ignore_patterns("owner*"))
            raise KeyboardInterrupt

    with open_at(tmp_path / "a") as memory:
        memory.add(documents(range(5), 0))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(edge.Frequencies, "changing", dying)
            memory.add(documents(range(5, 10), 1))
        assert_as_if_fresh(memory, tmp_path / "b")
    with open_at(tmp_path / "killed") as memory:
        assert_as_if_fresh(memory, tmp_path / "c")


def test_a_large_index_is_compacted_by_another_process(tmp_path, monkeypatch):
    monkeypatch.setattr(edge, "_LARGE", 5)
    monkeypatch.setattr(qdrant_edge.EdgeShard, "optimize", lambda _: pytest.fail("It compacted here."))
    with open_at(tmp_path / "a") as memory:
        memory.add(documents(range(5), 0))
        memory.add(documents(range(5, 10), 1))
        assert len(list(tmp_path.glob("a/memory/*/compaction-due"))) == 2
        before = scores(memory)
    assert not list(tmp_path.glob("a/memory/*/compaction-due"))
    with open_at(tmp_path / "a") as memory:
        assert scores(memory) == before
