"""Reading CSV and TSV as people save them. Where a file could mean two things, it is refused."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from comitia.errors import InputError

MAX_COLUMNS = 1_000
MAX_CELLS = 5_000_000
_SAMPLE_ROWS = 200
_DELIMITERS = ",;\t|"
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|razem|итого|合计|合計):?", re.IGNORECASE)
_EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)


class _Row(NamedTuple):
    line: int
    cells: list[str]
    after_blank: bool

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass
class _Layout:
    """The start of a file, as one delimiter splits it."""

    delimiter: str
    rows: list[_Row]
    header: int

    @property
    def width(self) -> int:
        return self.rows[self.header].filled

    @property
    def fit(self) -> tuple[float, int]:
        """The share of rows that have as many cells as the header, and then its width."""
        table = self.rows[self.header :]
        return sum(len(row.cells) == len(table[0].cells) for row in table) / len(self.rows), self.width


def read_rows(name: str, text: str, usual_delimiter: str = ",") -> list[list[str]]:
    """Return every row as it stands, titles and totals too. Blank rows come as one empty row."""
    if not text.strip(f"{_DELIMITERS} \r\n"):
        return []
    text, layout = _laid_out(name, text, usual_delimiter)
    rows = _rows(name, text, layout.delimiter, True)
    return [cells for row in rows for cells in ([[], row.cells] if row.after_blank else [row.cells])]


def _laid_out(name: str, text: str, usual_delimiter: str) -> tuple[str, _Layout]:
    delimiters = _DELIMITERS
    if hint := _EXCEL_HINT.match(text):
        text, delimiters, usual_delimiter = text[hint.end() :], hint[1], hint[1]
    return text, _choose_layout(name, text, delimiters, usual_delimiter)


def read_table(name: str, text: str, usual_delimiter: str = ",") -> list[dict[str, str]]:
    """Return a dict for each row under the header.

    Title lines, blank rows and repeats of the header are skipped. Short rows are filled with empty cells.
    A column with no name is dropped if empty, and otherwise called `column_N`.
    """
    text, layout = _laid_out(name, text, usual_delimiter)
    header = layout.rows[layout.header]
    spaced = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    if len(header.cells) > MAX_COLUMNS:
        raise InputError(f"{name} has over {MAX_COLUMNS:,} columns. Keep only those that the squad needs.")
    header, *rows = islice(_rows(name, text, layout.delimiter, spaced), layout.header, None)
    names = [cell.strip() for cell in header.cells]
    if len(rows) * len(names) > MAX_CELLS:
        raise InputError(f"{name} has over {MAX_CELLS:,} cells. Split it over runs.")
    # Joining two exports repeats the header; in one column, the same word may well be data.
    rows = [row for row in rows if len(names) == 1 or [c.lstrip("\ufeff") for c in row.cells] != header.cells]
    for row in rows:
        if any(cell.strip() for cell in row.cells[len(names) :]):
            raise InputError(
                f"{name}, line {row.line}: {len(row.cells)} cells, but the header on line {header.line} has "
                f"{len(names)}. Put quotes around a cell that contains {layout.delimiter!r}, or if line "
                f"{header.line} is a title, delete it."
            )
        row.cells.extend([""] * (len(names) - len(row.cells)))
    if rows:
        _refuse_rows_that_may_not_be_data(name, header, rows)
    columns = {
        index: title or f"column_{index + 1}"
        for index, title in enumerate(names)
        if title or any(row.cells[index].strip() for row in rows)
    }
    for title, count in Counter(columns.values()).items():
        if count > 1:
            raise InputError(f"{name}, line {header.line}: {count} columns are called {title!r}. Rename one.")
    return [{title: row.cells[index] for index, title in columns.items()} for row in rows]


def _refuse_rows_that_may_not_be_data(name: str, header: _Row, rows: list[_Row]) -> None:
    """Each row becomes a paid item, so stop at a second header, a row of units or a row of totals."""
    first, last = rows[0], rows[-1]
    wordy = not any(map(_is_number, first.cells))
    # Only a first column, of row numbers, is commonly saved with no name.
    unnamed = any(
        cell.strip() and not title.strip()
        for title, cell in zip(header.cells[1:], first.cells[1:], strict=False)
    )
    if wordy and unnamed:
        raise InputError(
            f"{name}, line {header.line}: a column has no name, so the header could be this line or line "
            f"{first.line}. Name every column, in one header row."
        )
    if wordy and not first.cells[0].strip() and len(rows) > 1 and rows[1].cells[0].strip():
        labelled = [index for index, cell in enumerate(first.cells) if cell.strip()]
        if all(_is_number(rows[1].cells[index]) for index in labelled):
            raise InputError(f"{name}, line {first.line}: this looks like units, not data. Delete the line.")
    sums = [cell for cell in last.cells[1:] if cell.strip()]
    sparser = last.filled < first.filled or _is_number(first.cells[0])
    if _TOTAL.fullmatch(last.cells[0].strip()) and sums and all(map(_is_number, sums)) and sparser:
        raise InputError(f"{name}, line {last.line}: this looks like totals, not data. Delete the line.")


def _is_number(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and not any(map(str.isalpha, cell))


def _rows(name: str, text: str, delimiter: str, spaced: bool, *, strict: bool = True) -> Iterator[_Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=spaced, strict=strict
    )
    line, after_blank = 1, False
    try:
        for cells in reader:
            blank = not "".join(cells).strip()
            if not blank:
                yield _Row(line, cells, after_blank)
            line, after_blank = reader.line_num + 1, blank
    except csv.Error as error:
        raise InputError(
            f'{name}, line {line}: a quoted cell does not end properly ({error}). Close it with ", and '
            'write a quote inside it as "".'
        ) from None


def _choose_layout(name: str, text: str, delimiters: str, usual: str) -> _Layout:
    layouts = {}
    for delimiter in delimiters:
        if rows := list(islice(_rows(name, text, delimiter, False, strict=False), _SAMPLE_ROWS)):
            layouts[delimiter] = _Layout(delimiter, rows, _find_header(rows))
    if usual not in layouts:
        raise InputError(f"{name} has no header row. Put the names of the columns on its first line.")
    tables = [layout for layout in layouts.values() if len(layout.rows[layout.header].cells) > 1]
    if not tables:
        _refuse_possible_title(name, list(layouts.values()))
        return layouts[usual]
    best, *others = sorted(tables, key=lambda layout: layout.fit, reverse=True)
    if others and others[0].fit == best.fit:
        if usual == "\t" and usual in (best.delimiter, others[0].delimiter):
            return layouts[usual]
        raise InputError(
            f"{name} could be split at {best.delimiter!r} or at {others[0].delimiter!r}. "
            f"Say which with a first line such as: sep={best.delimiter}"
        )
    return best


def _find_header(rows: list[_Row]) -> int:
    """Return the index of the header: the first row, unless what comes first is clearly a title."""
    for index, row in enumerate(rows[:10]):
        above = rows[:index]
        if row.filled < 2 or not above or any(title.filled >= row.filled for title in above):
            continue
        # A stray delimiter in one row does not start a table.
        below = rows[index + 1 :]
        if 2 * sum(len(other.cells) == len(row.cells) for other in below) <= len(below):
            continue
        lone = all(title.filled == 1 and title.cells[0].strip() for title in above)
        narrow = all(len(title.cells) < row.filled for title in above)
        commented = all(title.cells[0].startswith("#") for title in above)
        if (lone or narrow) and (row.after_blank or commented or (lone and row.filled > 2 and not narrow)):
            return index
    return 0


def _refuse_possible_title(name: str, layouts: list[_Layout]) -> None:
    """Refuse a file that reads as one column, if its first line may be a title and not a header."""
    for layout in layouts:
        first, *rest = layout.rows
        widths = {len(row.cells) for row in rest}
        table_below = len(widths) == 1 and widths != {1}
        set_apart = [row.after_blank for row in rest] == [True] + [False] * (len(rest) - 1)
        if len(rest) > 1 and (table_below or set_apart):
            raise InputError(
                f"{name}, line {first.line}: {first.cells[0][:60]!r} could be a title or the header of one "
                "column. Delete it if it is a title. If not, put each cell in quotes, with no blank line."
            )
