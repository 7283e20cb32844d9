"""Rerank fused hits with a cross-encoder, whose scores are blended with those of the legs."""

from itertools import accumulate

from comitia.memory.models.encoders import Reranker
from comitia.memory.search.fusion import RRF_K, blend, scaled
from comitia.memory.search.legs import LEG_DEPTH
from comitia.memory.types import Hit, Query

# The reranker's time follows the amount of text, so short passages let it look deeper.
_CHARACTERS = 6000
_AT_LEAST = 10
# It reads on to this depth if it has found nothing: a logit above zero means "more likely relevant than not".
_IF_UNSURE = 20


def rerank(query: Query, hits: list[Hit], reranker: Reranker) -> list[Hit]:
    """Return the first of the hits, and at least `query.k` of them, in a better order."""

    def score(some: list[Hit]) -> list[float]:
        # Without the relations that lead to it, a passage two steps from the query would look unrelated.
        texts = ["".join(f"{step}. " for step in hit.via) + hit.with_heading for hit in some]
        return reranker.score(query.text, texts) if texts else []

    lengths = accumulate(len(hit.text) for hit in hits[:LEG_DEPTH])
    fitting = sum(length <= _CHARACTERS * query.effort for length in lengths)
    depth = max(query.k * (2 if query.distinct else 1), round(_AT_LEAST * query.effort), fitting)
    scores = score(hits[:depth])
    if max(scores) <= 0:
        scores = [*scores, *score(hits[depth : round(_IF_UNSURE * query.effort)])]
    ordered = sorted(
        zip(hits, blend(scores, _support(hits)[: len(scores)]), strict=False), key=lambda pair: -pair[1]
    )
    return [
        hit.model_copy(update={"score": score, "ranks": hit.ranks | {"reranked": rank}})
        for rank, (hit, score) in enumerate(ordered, 1)
    ]


def _support(hits: list[Hit]) -> list[float]:
    """Add up how strongly each leg found each hit, from 0 to 1. Unlike a rank, that shows a clear lead."""
    support = [(RRF_K + 1) / (RRF_K + hit.ranks["graph"]) if "graph" in hit.ranks else 0.0 for hit in hits]
    for leg in ("lexical", "dense"):
        found = sorted((hit.ranks[leg], index) for index, hit in enumerate(hits) if leg in hit.ranks)
        # Dealt out by rank, because two namespaces' BM25 scores are not on one scale.
        scores = sorted((hits[index].scores[leg] for _, index in found), reverse=True)
        # A short lexical list holds every match, and what it leaves out scores zero.
        floor = 0.0 if leg == "lexical" and len(scores) < LEG_DEPTH else min(scores, default=0.0)
        for (_, index), strength in zip(found, scaled(scores, floor), strict=True):
            support[index] += strength
    return support
