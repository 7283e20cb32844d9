"""The words, lines and blocks of a page. Distances are in points, from the top left corner."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Word:
    text: str
    left: float
    right: float
    top: float
    size: float
    is_bold: bool


class PrintedLine:
    def __init__(self, words: list[Word]) -> None:
        self.words = words
        self.text = " ".join(word.text for word in words)
        self.left, self.right = words[0].left, words[-1].right
        # Not the first word's, which may be a bullet or a footnote's mark.
        self.size = Counter(round(word.size, 1) for word in words[::-1]).most_common(1)[0][0]
        self.top = next(word.top for word in words if round(word.size, 1) == self.size)


@dataclass(eq=False)
class PrintedBlock:
    """A paragraph, which has `lines`, or a table, which has `rows`. A running head is marginal."""

    page: int
    top: float
    lines: list[PrintedLine] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    is_marginal: bool = False
    # From a ruled table's first column to its last, which is the same on each of its pages.
    width: int = 0

    @property
    def size(self) -> float:
        return self.lines[0].size if self.lines else 0


PageItem = PrintedLine | PrintedBlock


def lines_of(words: Iterable[Word]) -> list[PrintedLine]:
    """Group words, which stay in the order in which they were set."""
    lines: list[list[Word]] = []
    for word in words:
        last = lines[-1][-1] if lines else None
        if last and abs(word.top - last.top) < 0.7 * max(word.size, last.size) and word.left >= last.left:
            lines[-1].append(word)
        else:
            lines.append([word])
    return [PrintedLine(line) for line in lines]
