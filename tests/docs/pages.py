"""Reads the manual's pages as blocks of code, each with the words that lead up to it."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@dataclass
class Block:
    language: str
    code: str
    lead: str

    @property
    def commands(self):
        """The words of each line of a shell block."""
        lines = (shlex.split(line, comments=True) for line in self.code.replace("\\\n", " ").splitlines())
        return [words for words in lines if words]


def blocks(page, language=None):
    parts = _FENCE.split(PAGES[page].read_text(encoding="utf-8"))
    found = map(Block, parts[1::3], parts[2::3], parts[0::3])
    return [block for block in found if language in (None, block.language)]


def prose(page):
    return _FENCE.sub("", PAGES[page].read_text(encoding="utf-8"))


def pages_with(language):
    return [page for page in PAGES if blocks(page, language)]
