"""Paired 95% confidence intervals for B minus A, made for the few tasks that teams really have."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist, fmean

from comitia.protocol.payload import Payload

CONFIDENCE = 0.95
LEAST_PAIRS = 3
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


class Difference(Payload):
    """A measure of both variants over `pairs` tasks. With too few, `low` and `high` are None."""

    a: float | None = None
    b: float | None = None
    low: float | None = None
    high: float | None = None
    pairs: int = 0

    @property
    def direction(self) -> int:
        """1 if B is clearly above A, -1 if clearly below, and otherwise 0."""
        return 0 if self.low is None or self.high is None else (self.low > 0) - (self.high < 0)


@cache
def t_quantile(degrees: int) -> float:
    """Return the two-sided 95% point of Student's t, by bisecting Abramowitz and Stegun 26.7.3 and 26.7.4."""

    def within(angle: float) -> float:
        is_odd, cosine = degrees % 2, math.cos(angle)
        term, total = cosine if is_odd else 1.0, 0.0
        for power in range(is_odd, degrees - 1, 2):
            total += term
            term *= cosine**2 * (power + 1) / (power + 2)
        return (angle + math.sin(angle) * total) * 2 / math.pi if is_odd else math.sin(angle) * total

    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if within(middle) < CONFIDENCE else (low, middle)
    return math.sqrt(degrees) * math.tan(low)


def _margin(values: Sequence[float], grain: float) -> float:
    mean, count = fmean(values), len(values)
    # A few coarse scores can all agree by chance, which must not read as certainty.
    squares = max(sum((value - mean) ** 2 for value in values), grain**2)
    return t_quantile(count - 1) * math.sqrt(squares / (count - 1) / count)


def mean_difference(a: Sequence[float], b: Sequence[float], grain: float = 0) -> Difference:
    """Compare means by the paired t interval. At least one pair is taken to stray by `grain`."""
    if not a:
        return Difference()
    found = Difference(a=fmean(a), b=fmean(b), pairs=len(a))
    if len(a) >= LEAST_PAIRS:
        differences = [second - first for first, second in zip(a, b, strict=True)]
        centre, margin = fmean(differences), _margin(differences, grain)
        found.low, found.high = centre - margin, centre + margin
    return found


def rate_difference(a: Sequence[bool], b: Sequence[bool]) -> Difference:
    """Compare rates by the adjusted Wald interval for paired proportions (Bonett and Price, 2012)."""
    if not a:
        return Difference()
    found = Difference(a=fmean(a), b=fmean(b), pairs=len(a))
    if len(a) >= LEAST_PAIRS:
        pairs, count = list(zip(a, b, strict=True)), len(a) + 2
        gained, lost = ((pairs.count(pair) + 1) / count for pair in ((False, True), (True, False)))
        margin = _Z * math.sqrt((gained + lost - (gained - lost) ** 2) / count)
        found.low, found.high = max(-1, gained - lost - margin), min(1, gained - lost + margin)
    return found


def ratio_difference(a: Sequence[tuple[float, bool]], b: Sequence[tuple[float, bool]]) -> Difference:
    """Compare total cost over successes by the jackknife, which leaves out one task at a time."""
    (cost_a, wins_a), (cost_b, wins_b) = (
        (sum(cost for cost, _ in side), sum(ok for _, ok in side)) for side in (a, b)
    )
    found = Difference(
        a=cost_a / wins_a if wins_a else None, b=cost_b / wins_b if wins_b else None, pairs=len(a)
    )
    if len(a) >= LEAST_PAIRS and min(wins_a, wins_b) >= 2:
        centre = cost_b / wins_b - cost_a / wins_a
        without = [
            (cost_b - second) / (wins_b - second_ok) - (cost_a - first) / (wins_a - first_ok)
            for (first, first_ok), (second, second_ok) in zip(a, b, strict=True)
        ]
        # Had no run failed, the next one might, at the cost of a whole task.
        one_task = min(cost_a / wins_a, cost_b / wins_b)
        margin = _margin([(len(a) - 1) * value for value in without], one_task)
        found.low, found.high = centre - margin, centre + margin
    return found
