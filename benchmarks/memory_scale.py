"""Measure the embedded index at 100,000 chunks, through the public interface.

    python benchmarks/memory_scale.py [--chunks N] [--home FOLDER]

Chunks are 100 words from a Zipf distribution, and vectors are random, so no model's time or memory is
counted. A fresh process opens the index and is measured. With --home the index is kept, and the next run
only measures, or finishes a build that was cut short. The exit code is 1 if a target is missed.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

from comitia.memory import Document, Entity, Facts, Memory, Relation
from comitia.memory.reading import batches

VOCABULARY = 50_000
# The commonest words of a language are its stop words, which neither index would hold.
STOP_WORDS = 100
QUERIES = 50


class RandomEmbedder:
    name = "random-384"
    max_tokens = 256

    def count_tokens(self, text):
        return len(text.split())

    def embed(self, texts, *, query=False):
        vectors = [np.random.default_rng(zlib.crc32(text.encode())).normal(size=384) for text in texts]
        return [(vector / np.linalg.norm(vector)).tolist() for vector in vectors]


def texts(count, length, seed):
    letters = str.maketrans("0123456789", "bcdfghjkmp")
    words = [f"w{rank}".translate(letters) for rank in range(VOCABULARY)]
    odds = 1 / np.arange(STOP_WORDS, STOP_WORDS + VOCABULARY)
    rows = np.random.default_rng(seed).choice(VOCABULARY, size=(count, length), p=odds / odds.sum())
    return [" ".join(words[rank] for rank in row) for row in rows.tolist()]


def open_memory(home):
    return Memory(home, embedder=RandomEmbedder(), reranker="none")


def build(home, chunks):
    started = time.perf_counter()
    # Batches are sized for a real embedder's pace. With none, flushing them would take most of the time.
    batches._BATCH_DOCUMENTS, batches._BATCH_CHARACTERS = 5000, sys.maxsize
    documents = [
        Document(id=str(n), text=text, markdown=False) for n, text in enumerate(texts(chunks, 100, 0))
    ]
    names = texts(2000, 2, seed=2)
    facts = Facts(
        entities=[Entity(name=name) for name in names],
        relations=[Relation(source=a, type="knows", target=names[n // 3]) for n, a in enumerate(names)],
    )
    with open_memory(home) as memory:
        memory.add(documents, "large")
        memory.add_facts(facts, "large")
        # A second tenant, so that filtering has work to do.
        memory.add(documents[:1000], "small")
    print(f"{chunks:,} chunks indexed in {time.perf_counter() - started:.0f} s", flush=True)


def median_ms(search, queries):
    """Return the time that passed and the processor's time, which a busy machine inflates far less."""
    passed, used = [], []
    for query in queries:
        started = time.perf_counter(), time.process_time()
        search(query)
        passed.append(time.perf_counter() - started[0])
        used.append(time.process_time() - started[1])
    return np.median([passed, used], axis=1) * 1e3


def peak_megabytes():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # Linux's ru_maxrss would include the parent's peak.
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def measure(home, chunks):
    queries = texts(QUERIES, 6, seed=1)
    with_entities = [f"{name} {query}" for name, query in zip(texts(2000, 2, seed=2), queries, strict=False)]
    started = np.array([time.perf_counter(), time.process_time()])
    with open_memory(home) as memory:
        assert len(memory.search(queries[0], "large", k=20).hits) == 20
        reopen = [time.perf_counter(), time.process_time()] - started
        fused = median_ms(lambda query: memory.search(query, "large", k=20), queries)
        graph = median_ms(lambda query: memory.search(query, "large", k=20), with_entities)
        megabytes = peak_megabytes()

        from rank_bm25 import BM25Okapi

        baseline = BM25Okapi([text.split() for text in texts(chunks, 100, 0)])
        slow = median_ms(lambda query: np.argpartition(-baseline.get_scores(query.split()), 20), queries)
        lexical = median_ms(lambda query: memory.search(query, "large", k=20, legs=["lexical"]), queries)

    speedup = slow / lexical
    rows = [
        ("rank-bm25, ms", slow, None),
        ("lexical leg, ms", lexical, None),
        ("times faster (over 50)", speedup, speedup[0] > 50),
        ("fused search, ms (under 50)", fused, fused[0] < 50),
        ("the same, naming an entity", graph, graph[0] < 50),
        ("reopen and search, s (under 5)", reopen, reopen[0] < 5),
        ("peak memory, MB (under 1000)", [megabytes], megabytes < 1000),
    ]
    print(f"{f'{chunks:,} chunks':38}{'clock':>8}{'CPU':>8}")
    for name, figures, is_met in rows:
        verdict = "" if is_met is None else "met" if is_met else "MISSED"
        print(f"{verdict:7}{name:31}{''.join(f'{figure:8.1f}' for figure in figures)}")
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return all(is_met for _, _, is_met in rows if is_met is not None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--chunks", type=int, default=100_000)
    parser.add_argument("--home", type=Path, help="keep the index here, to use it again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = options.home or Path(scratch)
        index = home / str(options.chunks)
        if (index / "built").exists():
            return 0 if measure(index, options.chunks) else 1
        build(index, options.chunks)
        (index / "built").touch()
        command = [sys.executable, __file__, "--home", home, "--chunks", str(options.chunks)]
        return subprocess.run(command, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
