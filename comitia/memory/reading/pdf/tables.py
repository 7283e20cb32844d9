"""Find a page's tables: grids of rules, and rows whose cells line up."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from comitia.memory.reading.pdf.hyphens import Spelling
from comitia.memory.reading.pdf.lines import PageItem, PrintedBlock, PrintedLine, Word

Box = tuple[float, float, float, float]

# A page with more rules is a drawing, and the search for grids takes quadratic time.
_MOST_RULES = 20_000
_MOST_ROWS = 160
_MOST_COLUMNS = 80
# A longer cell is a column of prose inside a frame.
_MOST_WORDS_IN_A_CELL = 150
_LIST_MARK = re.compile(r"\W|\(?(\d{1,3}(\.\d+)*|[a-z]|[ivx]+)[.)]|\d+(\.\d+)+|\[\d+\]")


def with_tables(page: Any, lines: list[PrintedLine]) -> list[PageItem]:
    """Return a pdfplumber page's lines, with a table in place of those that it holds."""
    tables: dict[PrintedLine, PrintedBlock] = {}
    for cells in _grids(page):
        grid = _Grid(cells)
        inside = [line for line in lines if line not in tables and any(map(grid.cell_of, line.words))]
        if rows := grid.rows(inside):
            width = round(grid.lefts[-1] - grid.lefts[0])
            tables |= dict.fromkeys(
                inside, PrintedBlock(page.page_number, grid.tops[0], rows=rows, width=width)
            )
    found: dict[int, PageItem] = {}
    for is_ruled, run in groupby(lines, tables.__contains__):
        for item in map(tables.__getitem__, run) if is_ruled else _aligned(list(run), page.page_number):
            found[id(item)] = item
    return list(found.values())


def _grids(page: Any) -> list[list[Box]]:
    across = {round(edge["top"] / 3) for edge in page.horizontal_edges}
    down = {round(edge["x0"] / 3) for edge in page.vertical_edges}
    if len(page.edges) > _MOST_RULES or len(across) > _MOST_ROWS or len(down) > _MOST_COLUMNS:
        return []
    return [table.cells for table in page.find_tables()]


class _Grid:
    def __init__(self, cells: list[Box]) -> None:
        self.lefts, self.tops = (sorted({cell[side] for cell in cells}) for side in (0, 1))
        # A merged cell fills several slots.
        self._slots = {
            (row, column): cell
            for cell in cells
            for row in range(bisect_left(self.tops, cell[1]), bisect_left(self.tops, cell[3]))
            for column in range(bisect_left(self.lefts, cell[0]), bisect_left(self.lefts, cell[2]))
        }

    def cell_of(self, word: Word) -> Box | None:
        x, y = (word.left + word.right) / 2, word.top + word.size / 2
        cell = self._slots.get((bisect_right(self.tops, y) - 1, bisect_right(self.lefts, x) - 1))
        return cell if cell and x < cell[2] and y < cell[3] else None

    def rows(self, lines: list[PrintedLine]) -> list[list[str]]:
        """Return the table that these lines make, or nothing if the grid is only a frame or part of one."""
        held: dict[Box, dict[PrintedLine, list[str]]] = defaultdict(dict)
        for line in lines:
            for word in line.words:
                if (cell := self.cell_of(word)) is None:
                    return []
                held[cell].setdefault(line, []).append(word.text)
        rows = []
        spelling = Spelling([line.text for line in lines])
        for row in range(len(self.tops)):
            boxes = [self._slots.get((row, column)) for column in range(len(self.lefts))]
            cells = [held.get(box, {}) if box else {} for box in boxes]
            others = [cell for cell in cells[1:] if cell is not cells[0]]
            # With no rule between rows, each is a line across the cells. Wrapped text is set cell by cell.
            if sum(any(line in cell for cell in others) for line in cells[0]) > 1:
                ordered = sorted({line: None for cell in cells for line in cell}, key=lambda line: line.top)
                rows += [[" ".join(cell.get(line, ())) for cell in cells] for line in ordered]
            else:
                rows.append([spelling.unwrap([" ".join(words) for words in cell.values()]) for cell in cells])
        is_table = sum(len(set(row) - {""}) > 1 for row in rows) >= min(2, len(self.tops))
        is_frame = any(len(cell.split()) > _MOST_WORDS_IN_A_CELL for row in rows for cell in row)
        return rows if is_table and not is_frame else []


def _cells(line: PrintedLine) -> list[PrintedLine]:
    cells = [[line.words[0]]]
    for before, word in pairwise(line.words):
        if word.left - before.right > 0.8 * line.size:
            cells.append([])
        cells[-1].append(word)
    return [PrintedLine(words) for words in cells]


def _aligned(lines: list[PrintedLine], page: int) -> Iterator[PageItem]:
    """Yield the lines, with a table in place of three or more whose wide gaps lie one under another."""
    runs: list[dict[PrintedLine, list[PrintedLine]]] = [{}]
    for before, line in zip([None, *lines], lines, strict=False):
        cells = _cells(line)
        is_next_row = before and len(runs[-1][before]) > 1 and 0 < line.top - before.top < 2.6 * line.size
        if len(cells) < 2 or not is_next_row:
            runs.append({})
        runs[-1][line] = cells
    for run in runs:
        columns = _columns(list(run.values())) if len(run) > 2 else []
        texts = [[cell.text if cell else "" for cell in column] for column in columns]
        if not columns or (len(columns) == 2 and all(map(_LIST_MARK.fullmatch, texts[0]))):
            yield from run
        elif all(sum(len(text.split()) for text in column) >= 5 * len(run) for column in texts):
            # Columns of prose that were set a row at a time.
            yield from (cell for column in columns for cell in column if cell)
        elif len(run) < 5 and not any(re.search(r"[\d ]", text) for column in texts for text in column):
            # A few loosely justified lines can line up by chance.
            yield from run
        else:
            yield PrintedBlock(
                page, next(iter(run)).top, rows=[list(row) for row in zip(*texts, strict=True)]
            )


def _columns(rows: list[list[PrintedLine]]) -> list[list[PrintedLine | None]]:
    """Sort cells into the columns that white space parts, or give none if a row has two cells in one."""
    lefts: list[float] = []
    reached = float("-inf")
    cells = [cell for row in rows for cell in row]
    for cell in sorted(cells, key=lambda cell: cell.left):
        if cell.left > reached:
            lefts.append(cell.left)
        reached = max(reached, cell.right)
    placed = [{bisect_right(lefts, cell.left) - 1: cell for cell in row} for row in rows]
    if sum(map(len, placed)) < len(cells) or 2 * len(cells) < len(rows) * len(lefts):
        return []
    return [[row.get(column) for row in placed] for column in range(len(lefts))]
