"""The ranking formulas."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

K1 = 1.2
B = 0.75
# The textbook 60 lets two middling ranks outvote one leg's best hit, and can lose to BM25 alone.
RRF_K = 5

Sparse = dict[int, float]
Item = TypeVar("Item", bound=Hashable)


def _dimension(spelling: str) -> int:
    return zlib.crc32(spelling.encode())


def document_weights(terms: Sequence[tuple[str, ...]], average_length: float) -> Sparse:
    """Return BM25's term-frequency factors (Robertson and Zaragoza, 2009). IDF is applied at search."""
    damping = K1 * (1 - B + B * len(terms) / average_length)
    counts = Counter(spelling for term in terms for spelling in term)
    return {_dimension(spelling): n * (K1 + 1) / (n + damping) for spelling, n in counts.items()}


def idf(chunks: int, holders: int) -> float:
    """Return Qdrant's IDF, which unlike Okapi's is positive in the smallest corpus."""
    return math.log(1 + (chunks - holders + 0.5) / (holders + 0.5))


def query_weights(terms: Iterable[tuple[str, ...]]) -> Sparse:
    """Give each word of a query a weight of one, shared among its spellings."""
    weights: Sparse = defaultdict(float)
    for term in terms:
        for spelling in term:
            weights[_dimension(spelling)] += 1 / len(term)
    return dict(weights)


def fuse(rankings: Iterable[Sequence[Item]]) -> dict[Item, float]:
    """Score by reciprocal rank fusion (Cormack, Clarke and Büttcher, 2009), best first.

    Ties keep the order in which the items were first seen.
    """
    scores: dict[Item, float] = defaultdict(float)
    for ranking in rankings:
        for rank, item in enumerate(ranking, 1):
            scores[item] += 1 / (RRF_K + rank)
    return dict(sorted(scores.items(), key=lambda entry: -entry[1]))
