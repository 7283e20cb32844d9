"""BM25's formulas, as sparse vectors."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

K1 = 1.2
B = 0.75

Sparse = dict[int, float]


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
