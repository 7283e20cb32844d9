"""Measure nDCG@10 of each stage of memory's search, with the default settings, on a set in BEIR layout.

    python benchmarks/retrieval.py FOLDER [--language portuguese] [--at-least 0.95]

FOLDER holds corpus.jsonl, queries.jsonl and qrels.tsv. If it has a sample.txt, only the queries listed there
are run. Each `metadata.scope` is a namespace of its own. The exit code is 1 if the whole search is below
--at-least, or below the fused ranking or one of its legs.
"""

import argparse
import csv
import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from comitia.memory import Document, Memory

STAGES = {
    "lexical": {"legs": ["lexical"], "rerank": False},
    "dense": {"legs": ["dense"], "rerank": False},
    "fused": {"rerank": False},
    "reranked": {},
}


def ndcg(ranking, relevance):
    """Return nDCG@10 (Järvelin and Kekäläinen, 2002), with the labels as gains."""

    def discounted(gains):
        return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains[:10], 1))

    ideal = discounted(sorted(relevance.values(), reverse=True))
    return discounted([relevance.get(document, 0) for document in ranking]) / ideal


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line.strip()]


def scope(row):
    return str(row.get("metadata", {}).get("scope", "default"))


def read_labels(folder):
    relevance = defaultdict(dict)
    with (folder / "qrels.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if int(row["score"]) > 0:
                relevance[row["query-id"]][row["corpus-id"]] = int(row["score"])
    return relevance


def read_queries(folder, all_queries=False, other_queries=False):
    chosen = read_labels(folder).keys()
    if (sample := folder / "sample.txt").exists() and not all_queries:
        listed = set(sample.read_text().split())
        chosen = chosen - listed if other_queries else chosen & listed
    return [query for query in read_lines(folder / "queries.jsonl") if query["_id"] in chosen]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--language", default="english")
    parser.add_argument("--at-least", type=float, default=0.0)
    parser.add_argument("--all-queries", action="store_true", help="ignore sample.txt")
    parser.add_argument("--other-queries", action="store_true", help="leave out sample.txt's, to tune")
    parser.add_argument("--home", type=Path, help="keep the index here, to use it again")
    options = parser.parse_args()

    relevance = read_labels(options.folder)
    queries = read_queries(options.folder, options.all_queries, options.other_queries)
    corpus = defaultdict(list)
    for row in read_lines(options.folder / "corpus.jsonl"):
        document = Document(id=row["_id"], text=row["text"], title=row.get("title", ""), markdown=False)
        corpus[scope(row)].append(document)

    with tempfile.TemporaryDirectory() as scratch, Memory(options.home or scratch) as memory:
        memory.warm_up()
        started = time.perf_counter()
        chunks = sum(
            memory.add(rows, name, language=options.language).chunks for name, rows in corpus.items()
        )
        print(f"{options.folder.name}: {chunks} chunks indexed in {time.perf_counter() - started:.0f} s")
        print(f"{len(queries)} queries\n{'stage':10}{'nDCG@10':>9}{'± s.e.':>8}{'median ms':>11}")
        means = {}
        for stage, settings in STAGES.items():
            scores, seconds = [], []
            for query in queries:
                started = time.perf_counter()
                results = memory.search(query["text"], scope(query), k=10, **settings)
                seconds.append(time.perf_counter() - started)
                if results.warnings:
                    sys.exit(" ".join(results.warnings))
                ranking = list(dict.fromkeys(hit.document for hit in results.hits))
                scores.append(ndcg(ranking, relevance[query["_id"]]))
            means[stage] = statistics.mean(scores)
            error = statistics.stdev(scores) / len(scores) ** 0.5
            print(
                f"{stage:10}{means[stage]:9.3f}{error:8.3f}{statistics.median(seconds) * 1e3:11.0f}",
                flush=True,
            )
    print(f"load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
    if means["reranked"] < max(options.at_least, *means.values()):
        sys.exit("The target was missed.")


if __name__ == "__main__":
    main()
