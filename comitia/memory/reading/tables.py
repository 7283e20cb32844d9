"""Write tables as Markdown with the true header on top, and find them again in a text."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

_CELL_BORDER = re.compile(r"(?<!\\)\|")
_NUMBER = re.compile(r"\W{0,3}\d[\d\s.,:/-]{0,30}\S{0,3}")
# A header is looked for among this many rows.
_TOP_ROWS = 8


class TableRow(NamedTuple):
    """A line of a Markdown table, with its offset in the text."""

    start: int
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def cells(self) -> list[str]:
        inner = self.text.strip().removeprefix("|").removesuffix("|")
        return [cell.strip().replace("\\|", "|") for cell in _CELL_BORDER.split(inner)]


def is_delimiter_row(line: str) -> bool:
    return "|" in line and "-" in line and not line.strip("|-: \t")


def find_tables(text: str) -> Iterator[list[TableRow]]:
    """Yield each Markdown table: its header, the row of dashes, and the rest."""
    lines = text.split("\n")
    table: list[TableRow] = []
    for start, line, following in zip(
        accumulate((len(line) + 1 for line in lines), initial=0), lines, [*lines[1:], ""], strict=False
    ):
        if "|" in line and (table or is_delimiter_row(following)):
            table.append(TableRow(start, line))
        elif table:
            yield table
            table = []
    if table:
        yield table


def has_number(row: Sequence[str]) -> bool:
    return any(map(_NUMBER.fullmatch, row))


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Write a grid as people lay one out: titles above it, a header of two rows, or several tables."""
    tables: list[list[list[str]]] = [[]]
    after_blank = False
    for given in rows:
        row = [" ".join(cell.split()) for cell in given]
        if any(row):
            if after_blank and tables[-1] and has_number(tables[-1][-1]) and not has_number(row):
                tables.append([])
            tables[-1].append(row)
        after_blank = not any(row)
    parts, header = [], None
    for table in filter(None, tables):
        titles, header, body = _divide(table, header)
        used = sorted({column for row in (header, *body) for column, cell in enumerate(row) if cell})
        # Only the header is padded, so that one very wide row does not lengthen all the others.
        header += [""] * (used[-1] + 1 - len(header))
        lines = [_line(row, used) for row in (header, ["---"] * len(header), *body)]
        parts += [*titles, "\n".join(lines)]
    return "\n\n".join(parts)


def _line(row: list[str], used: list[int]) -> str:
    cells = (row[column].replace("|", "\\|") for column in used[: len(row)] if column < len(row))
    return f"| {' | '.join(cells)} |"


def _divide(rows: list[list[str]], earlier: list[str] | None) -> tuple[list[str], list[str], list[list[str]]]:
    """Return a table's titles, header and body. A part with no header takes the earlier one."""
    counts = [len(set(row) - {""}) for row in rows[:_TOP_ROWS]]
    at = next((index for index, count in enumerate(counts) if count > 1), 0)
    if at and max(counts) == 2 and rows[at][0] and not rows[at - 1][0]:
        at -= 1  # Not a title, but a header with a blank corner.
    # Lines such as "Valid from: | 1 May" stand above a header that is much wider.
    wide = next(index for index, count in enumerate(counts) if 2 * count > max(counts))
    titles = [" ".join(dict.fromkeys(filter(None, row))) for row in rows[:at]]
    if wide > at and rows[wide - 1][0].endswith(":") and not has_number(rows[wide]):
        titles += [" ".join(filter(None, row)) for row in rows[at:wide]]
        at = wide
    header, body = rows[at], rows[at + 1 :]
    if earlier and len(earlier) == len(header) <= 100 and has_number(header):
        return titles, earlier, [header, *body]
    is_grouped = len(body) > 1 and counts[at] < len(list(filter(None, body[1]))) - (not header[0])
    if is_grouped and len(body[0]) == len(header) and not has_number(body[0]) and has_number(body[1]):
        # A group's name stands over the first of its columns.
        groups: Iterator[str] = accumulate(header, lambda left, cell: cell or left)
        pairs = zip(groups, body.pop(0), strict=True)
        header = [" ".join(dict.fromkeys(filter(None, (group[:100], name)))) for group, name in pairs]
    return titles, header, [row for row in body if row != header or len(header) == 1]


def with_true_headers(markdown: str) -> str:
    """Write a converter's tables again. It takes the first row for the header, or gives a blank one."""
    parts, done = [], 0
    for header, dashes, *body in find_tables(markdown):
        parts += [markdown[done : header.start], markdown_table([row.cells for row in (header, *body)])]
        done = (body or [dashes])[-1].end
    return "".join([*parts, markdown[done:]])
