"""The formulas that merge rankings."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

# The textbook 60 lets two middling ranks outvote one leg's best hit, and can lose to BM25 alone.
RRF_K = 5
# With much less, reranking does harm on technical English, which the default cross-encoder reads badly.
SUPPORT_WEIGHT = 1.5

Item = TypeVar("Item", bound=Hashable)


def fuse(rankings: Iterable[Sequence[Item]]) -> dict[Item, float]:
    """Score by reciprocal rank fusion (Cormack, Clarke and Büttcher, 2009), best first.

    Ties keep the order in which the items were first seen.
    """
    scores: dict[Item, float] = defaultdict(float)
    for ranking in rankings:
        for rank, item in enumerate(ranking, 1):
            scores[item] += 1 / (RRF_K + rank)
    return dict(sorted(scores.items(), key=lambda entry: -entry[1]))


def blend(scores: Sequence[float], support: Sequence[float]) -> list[float]:
    """Lower each of a reranker's scores by how much less the legs support its passage than their favourite.

    The penalty is measured in the scores' own mean distance from their median. So it suits a reranker of any
    scale, and is small when the reranker singles out one passage.
    """
    median, most = statistics.median(scores), max(support)
    weight = SUPPORT_WEIGHT * statistics.fmean(abs(score - median) for score in scores)
    return [score - weight * (most - held) for score, held in zip(scores, support, strict=True)]


def scaled(scores: Sequence[float], floor: float) -> list[float]:
    """Scale a leg's scores so that the best is 1 and `floor` is 0."""
    spread = max(scores, default=floor) - floor
    return [(score - floor) / spread if spread > 0 else 0.0 for score in scores]
