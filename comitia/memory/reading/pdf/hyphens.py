"""Join printed lines, telling a compound's hyphen from one that a typesetter added."""

import re
from collections.abc import Sequence
from itertools import pairwise

_WORD = re.compile(r"\w+(?:-\w+)*")
_TIGHT_END = re.compile("\\S[-—–/]|.?[\u2e80-\u9fff\uff00-\uffef]")
_LONGEST_WORD = 60


def _halves(above: str, line: str) -> tuple[str, str] | None:
    """Return the two parts of a word that a hyphen breaks between these lines."""
    if above.endswith("-") and above[-2:-1].isalpha() and line[:1].islower():
        heads, tails = _WORD.findall(above[-_LONGEST_WORD:].lower()), _WORD.findall(line[:_LONGEST_WORD])
        return (heads[-1], tails[0]) if heads and tails else None
    return None


class Spelling:
    """How a document spells its words where no line's end breaks them."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._words: set[str] = set()
        for above, line in pairwise(["", *lines]):
            words = _WORD.findall(line.lower())
            self._words.update(words[above.endswith("-") : len(words) - line.endswith("-")])
        broken = filter(None, (_halves(*pair) for pair in pairwise(lines)))
        # Word processors seldom hyphenate, and then a line ends in a hyphen only inside a compound.
        self._hyphenates = any(head + tail in self._words for head, tail in broken)

    def _is_compound(self, head: str, tail: str) -> bool:
        if head + tail in self._words:
            return False
        if f"{head}-{tail}" in self._words or head in ("non", "self") or len(head) == 1:
            return True
        are_words = [len(half) > 3 and half in self._words for half in (head, tail)]
        return all(are_words) if self._hyphenates else any(are_words) or "-" in head + tail

    def unwrap(self, lines: Sequence[str]) -> str:
        parts = []
        for above, line in pairwise(lines):
            halves = _halves(above, line)
            # Polish and Portuguese repeat a compound's hyphen on the next line.
            if (halves and not self._is_compound(*halves)) or above[-1] == line[0] == "-":
                parts.append(above[:-1])
            else:
                parts.append(above if _TIGHT_END.fullmatch(above[-2:]) else f"{above} ")
        return "".join([*parts, *lines[-1:]])
