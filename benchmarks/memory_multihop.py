"""Count the answers that memory finds with and without its graph leg.

    python benchmarks/memory_multihop.py

The set in benchmarks/multihop was written and labelled by a model, for this purpose: each question names one
thing, and its answer is a passage about another, one or two relations away. The exit code is 1 unless the
graph finds answers that the other two legs miss.
"""

import json
import sys
import tempfile
from pathlib import Path

from comitia.memory import Memory

FOLDER = Path(__file__).parent / "multihop"
K = 5
STAGES = {
    "lexical": {"legs": ["lexical"], "rerank": False},
    "dense": {"legs": ["dense"], "rerank": False},
    "graph": {"legs": ["graph"], "rerank": False},
    "two legs, reranked": {"legs": ["lexical", "dense"]},
    "three legs, fused": {"rerank": False},
    "three legs, reranked": {},
}


def main():
    lines = (FOLDER / "queries.jsonl").read_text(encoding="utf-8").splitlines()
    queries = [json.loads(line) for line in lines]
    answered = {}
    with tempfile.TemporaryDirectory() as home, Memory(home) as memory:
        report = memory.add(FOLDER / "corpus.jsonl")
        print(f"{len(report.added)} passages, {len(queries)} questions; answers in the top {K}:")
        for stage, settings in STAGES.items():
            answered[stage] = {
                query["id"]
                for query in queries
                if query["answer"]
                in [hit.document for hit in memory.search(query["text"], k=K, **settings).hits]
            }
            far = sum(query["id"] in answered[stage] for query in queries if query["hops"] == 2)
            print(f"{stage:22}{len(answered[stage]):3}  ({far} of them two relations away)", flush=True)
    only_graph = answered["graph"] - answered["lexical"] - answered["dense"]
    print(f"found by the graph alone: {len(only_graph)}")
    if not only_graph or len(answered["three legs, reranked"]) <= len(answered["two legs, reranked"]):
        sys.exit("The target was missed.")


if __name__ == "__main__":
    main()
