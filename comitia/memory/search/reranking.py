"""Rerank fused hits with a cross-encoder, whose scores are blended with the other evidence for each hit."""

from itertools import accumulate

from comitia.memory.models.encoders import Reranker
from comitia.memory.search.excerpts import excerpts
from comitia.memory.search.fusion import blend
from comitia.memory.search.legs import LEG_DEPTH
from comitia.memory.types import Hit, Query

# Each leg adds up to 1 to a hit's support, and the hit's best sentence up to this.
_SENTENCE_WEIGHT = 0.5

# The reranker's time follows the amount of text, so short passages let it look deeper.
_CHARACTERS = 2400
_AT_LEAST = 10
# It reads this many more if it has found nothing: a logit above zero means "more likely relevant than not".
_MORE_IF_UNSURE = 6


def rerank(query: Query, hits: list[Hit], reranker: Reranker, language: str) -> list[Hit]:
    """Return the first hits, and at least `query.k`, in a better order. Their scores are their support."""
    lengths = accumulate(len(hit.text) for hit in hits[:LEG_DEPTH])
    fitting = sum(length <= _CHARACTERS * query.effort for length in lengths)
    depth = max(query.k * (2 if query.distinct else 1), round(_AT_LEAST * query.effort), fitting)
    hits = hits[: depth + round(_MORE_IF_UNSURE * query.effort)]
    cut = list(zip(hits, excerpts(query.text, hits, language), strict=True))
    texts = [_introduced(hit, excerpt.text) for hit, excerpt in cut]
    scores = reranker.score(query.text, texts[:depth])
    if max(scores) <= 0 and texts[depth:]:
        scores = [*scores, *reranker.score(query.text, texts[depth:])]
    support = [hit.score + _SENTENCE_WEIGHT * excerpt.match for hit, excerpt in cut[: len(scores)]]
    ordered = sorted(zip(hits, blend(scores, support), strict=False), key=lambda pair: -pair[1])
    return [
        hit.model_copy(update={"score": score, "ranks": hit.ranks | {"reranked": rank}})
        for rank, (hit, score) in enumerate(ordered, 1)
    ]


def _introduced(hit: Hit, text: str) -> str:
    """Without the relations or the question that lead to it, a passage could look unrelated to the query."""
    return " ".join(filter(None, [*(f"{step}." for step in hit.via), hit.reply_to, text]))
