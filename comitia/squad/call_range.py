"""The arithmetic of an estimate: the least and the most model calls that some work makes."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class CallRange:
    """A range of calls. `most` is infinite where only the budget bounds them."""

    least: float = 0
    most: float = 0

    def __add__(self, other: "CallRange") -> "CallRange":
        return CallRange(self.least + other.least, self.most + other.most)

    def times(self, least: int, most: float) -> "CallRange":
        """Return the range when this work is done from `least` to `most` times."""
        return CallRange(self.least * least, self.most * most if self.most and most else 0)

    def capped(self, cap: int | None) -> "CallRange":
        """Return the range under a cap, if there is one."""
        return self if cap is None else CallRange(min(self.least, cap), min(self.most, cap))


# An agent without tools: the reply, one nudge, two repairs and one longer retry.
PLAIN_STEP = CallRange(1, 5)


def total(parts: Iterable[CallRange]) -> CallRange:
    """Return the range when every part runs."""
    return sum(parts, CallRange())


def one_of(parts: Iterable[CallRange]) -> CallRange:
    """Return the range when just one part runs."""
    least, most = zip(*((part.least, part.most) for part in parts), strict=True)
    return CallRange(min(least), max(most))
