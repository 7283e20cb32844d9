"""Rerank fused hits with a cross-encoder."""

import math
import statistics

from comitia.memory.models.encoders import Reranker
from comitia.memory.search.legs import LEG_DEPTH
from comitia.memory.types import Hit, Query

# The reranker's time follows the amount of text, so short passages let it look deeper.
_CHARACTERS = 8000
_AT_LEAST = 20
_RANK_WEIGHT = 0.3


def rerank(query: Query, hits: list[Hit], reranker: Reranker) -> list[Hit]:
    depth = max(query.k * (2 if query.distinct else 1), round(_AT_LEAST * query.effort))
    room = _CHARACTERS * query.effort - sum(len(hit.text) for hit in hits[:depth])
    while depth < min(len(hits), LEG_DEPTH) and (room := room - len(hits[depth].text)) >= 0:
        depth += 1
    hits = hits[:depth]
    # Without the relations that lead to it, a passage two steps from the query would look unrelated.
    texts = ["".join(f"{step}. " for step in hit.via) + hit.with_heading for hit in hits]
    scores = reranker.score(query.text, texts)
    spread = statistics.pstdev(scores)
    scores = [score - _RANK_WEIGHT * spread * math.log(rank) for rank, score in enumerate(scores, 1)]
    scored = sorted(zip(hits, scores, strict=True), key=lambda pair: -pair[1])
    return [
        hit.model_copy(update={"score": score, "ranks": hit.ranks | {"reranked": rank}})
        for rank, (hit, score) in enumerate(scored, 1)
    ]
