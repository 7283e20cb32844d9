"""The formulas that merge rankings."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

# The textbook 60 lets two middling ranks outvote one leg's best hit, and can lose to BM25 alone.
RRF_K = 5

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
