"""The formulas that merge rankings."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

# The textbook 60 lets two middling ranks outvote one leg's best hit, and can lose to BM25 alone.
RRF_K = 5
# From 0.3 to 0.7 does about as well. With none, reranking did harm on a technical English set.
RANK_WEIGHT = 0.4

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


def blend(scores: Sequence[float]) -> list[float]:
    """Lower a reranker's scores, given in the fused order, by the logarithm of each one's fused rank.

    The penalty is measured in the scores' own standard deviation, so it suits a reranker of any scale.
    """
    weight = RANK_WEIGHT * statistics.pstdev(scores)
    return [score - weight * math.log(rank) for rank, score in enumerate(scores, 1)]
