"""Put printed lines back together as paragraphs, across columns and pages."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from comitia.memory.reading.pdf.hyphens import Spelling
from comitia.memory.reading.pdf.lines import PageItem, PrintedBlock, PrintedLine
from comitia.memory.reading.tables import has_number, markdown_table

_FINISHED = re.compile(r"[.!?:。！？][\"'”’)\]\d]{0,3}$")
_BULLET = re.compile(r"[•◦▪‣●\uf0b7]|([-–*]|\d{1,2}[.)]|\(?[a-z]\)) ")
_CAPTION = re.compile(r"\w+\.? \d+[.:] ")
_NUMBER = re.compile(r"\d+")
# How many footnotes, captions and tables may come between the halves of a sentence.
_INTERRUPTIONS = 8
_LONGEST_HEADING = 120


def _paragraphs(items: list[PageItem], page: int) -> Iterator[PrintedBlock]:
    """Yield a page's tables as they are, and its lines in paragraphs."""
    lines = [item for item in items if isinstance(item, PrintedLine)]
    drops = sorted((b.top - a.top) / a.size for a, b in pairwise(lines) if b.top - a.top > a.size * 0.7 > 0)
    leading = min(2.4, drops[len(drops) // 4]) if len(drops) > 3 else 1.4
    run: list[PrintedLine] = []
    for item in items:
        if run and not (isinstance(item, PrintedLine) and _is_next_line(run[-1], item, leading)):
            yield from _at_short_lines(run, page)
            run = []
        if isinstance(item, PrintedLine):
            run.append(item)
        else:
            yield item
    yield from _at_short_lines(run, page)


def _is_next_line(above: PrintedLine, line: PrintedLine, leading: float) -> bool:
    is_alike = abs(above.size - line.size) < 0.6 and not _BULLET.match(line.text)
    return is_alike and 0 < line.top - above.top < (leading + 0.25) * line.size


def _at_short_lines(run: list[PrintedLine], page: int) -> Iterator[PrintedBlock]:
    """End a paragraph where the next line's first word would easily have fitted."""
    margin, start = max((line.right for line in run), default=0), 0
    for index, (above, line) in enumerate(pairwise(run), 1):
        if margin - above.right > line.words[0].right - line.left + 3 * line.size:
            yield PrintedBlock(page, run[start].top, run[start:index])
            start = index
    if run:
        yield PrintedBlock(page, run[start].top, run[start:])


def without_running_heads(pages: dict[int, list[PageItem]]) -> Iterator[PrintedBlock]:
    """Yield every page's blocks, without page numbers or repeats of a line at the top or foot.

    A line that recurs with another number, such as "Invoice 1002", is kept, but apart from the text.
    """
    recurring: dict[tuple[int, str], dict[PrintedLine, int]] = defaultdict(dict)
    dropped: set[PrintedLine] = set()
    for page, items in pages.items():
        tops = [item.top for item in items]
        edges = min(tops, default=0), max(tops, default=0)
        for line in items if len(items) > 1 else ():
            if (
                isinstance(line, PrintedLine)
                and _may_be_running(line)
                and any(abs(line.top - e) < 2 for e in edges)
            ):
                recurring[round(line.top), _NUMBER.sub("0", line.text)][line] = page
                dropped |= {line} if line.text.strip("-– ") == str(page) else set()
    apart = {line for lines in recurring.values() if len(set(lines.values())) > 1 for line in lines}
    said: set[str] = set()
    for page, items in pages.items():
        yield from _paragraphs([item for item in items if item not in apart and item not in dropped], page)
        for line in items:
            if (
                isinstance(line, PrintedLine)
                and line in apart
                and line not in dropped
                and line.text not in said
            ):
                said.add(line.text)
                yield PrintedBlock(page, line.top, [line], is_marginal=True)


def _may_be_running(line: PrintedLine) -> bool:
    """Large type is a heading, and a line that starts in lower case goes on with a sentence."""
    return line.size <= 12 and (not line.text[0].islower() or line.text[-1].isdigit())


def as_markdown(blocks: list[PrintedBlock]) -> str:
    sizes: Counter[float] = Counter()
    for line in (line for block in blocks for line in block.lines):
        sizes[line.size] += len(line.text)
    spelling = Spelling([line.text for block in blocks for line in block.lines])
    body = max(sizes, key=lambda size: sizes[size], default=0)
    headings = {id(block) for block in blocks if _is_heading(block, body)}
    ranks = sorted({round(block.size) for block in blocks if id(block) in headings}, reverse=True)[:5]
    parts = []
    for block in _rejoined(blocks, headings):
        text = spelling.unwrap([line.text for line in block.lines])
        if id(block) in headings:
            text = f"{'#' * (1 + sum(size > round(block.size) for size in ranks))} {text}"
        parts.append(markdown_table(block.rows) if block.rows else text)
    return "\n\n".join(parts)


def _is_heading(block: PrintedBlock, body: float) -> bool:
    text = " ".join(line.text for line in block.lines)
    if (
        block.is_marginal
        or len(text) > _LONGEST_HEADING
        or not any(map(str.isalpha, text))
        or text.endswith((".", ","))
    ):
        return False
    is_bold = all(word.is_bold for line in block.lines for word in line.words)
    return block.size > 1.15 * body or (is_bold and block.size >= body and not text[0].islower())


def _rejoined(blocks: list[PrintedBlock], headings: set[int]) -> Iterator[PrintedBlock]:
    """Yield the blocks, each with its continuation from the next column or page."""
    taken: set[int] = set()
    for start, block in enumerate(blocks):
        if start in taken:
            continue
        at = start
        while id(block) not in headings and (at := _continuation(blocks, at, headings)) and at not in taken:
            taken.add(at)
            rest = blocks[at]
            block.lines += rest.lines
            block.rows += rest.rows[rest.rows[:1] == block.rows[:1] :]
        yield block


def _continuation(blocks: list[PrintedBlock], at: int, headings: set[int]) -> int:
    """Return the index of the block that goes on from this one, or 0."""
    block = blocks[at]
    if block.is_marginal or (block.lines and _FINISHED.search(block.lines[-1].text[-5:])):
        return 0
    for index, other in enumerate(blocks[at + 1 : at + 2 + _INTERRUPTIONS], at + 1):
        if other.is_marginal:
            continue
        is_elsewhere = other.page > block.page or other.top < (
            block.lines[-1].top if block.lines else block.top
        )
        if block.rows:
            if other.rows and is_elsewhere and len(other.rows[0]) == len(block.rows[0]):
                is_headed = has_number(block.rows[-1] + other.rows[-1]) and not has_number(other.rows[0])
                is_new = is_headed or abs(other.width - block.width) > 2
                return 0 if is_new and other.rows[0] != block.rows[0] else index
            if other.rows or len(other.lines) > 1 or id(other) in headings or other.page > block.page:
                return 0
        elif id(other) in headings:
            return 0
        elif other.lines and abs(other.size - block.size) < 0.6 and not _CAPTION.match(other.lines[0].text):
            first, last = other.lines[0], block.lines[-1]
            if _BULLET.match(first.text) or len(last.words) < 2:
                return 0
            is_full = len(block.lines) > 1 and last.right > block.lines[-2].right - 3 * last.size
            if first.text[0].islower() or (is_elsewhere and is_full and len(first.words) > 3):
                return index if len(block.lines) > 1 or is_elsewhere or index == at + 1 else 0
            # A lone line between the halves may be a running head.
            if len(other.lines) > 1 or _FINISHED.search(first.text[-5:]):
                return 0
    return 0
