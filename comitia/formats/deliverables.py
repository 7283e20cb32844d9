"""Turning a step's output into the bytes of a file."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

from comitia.errors import InputError
from comitia.formats.tables import MAX_CELLS
from comitia.formats.text import well_formed

_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?")
_LONGEST_HEADER = 10_000_000
_CELLS_PER_VALUE = 20

_Column = tuple[str, ...]


def render_file(name: str, value: Any) -> bytes:
    """Return the content of the file that saves a value, by the suffix of its name.

    `.csv` and `.jsonl` take a row for each item of a list, and `.json` any value. Text is written byte
    for byte, except that `.json` quotes text that is not JSON already, and `.csv` disarms formulas.
    Under any other name, a value that is not text is written as JSON.
    """
    suffix = PurePosixPath(name).suffix.lower()
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        if suffix == ".csv":
            return _disarmed(value)
        if suffix != ".json" or _is_json_document(value):
            return _utf8(value)
    rows = value if isinstance(value, list) else [value]
    if suffix == ".csv":
        return to_csv(rows)
    if suffix == ".jsonl":
        return _utf8("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return _utf8(json.dumps(value, ensure_ascii=False, indent=2) + "\n")


def to_csv(rows: Sequence[Any]) -> bytes:
    """Return a list as CSV that is safe to open in a spreadsheet.

    Nested dicts become dotted columns. The fields under `item`, which is how `each` reports its input,
    keep their own names where those are free. A list is one cell of JSON, and a row that is not a dict
    goes under `value`. Text that a spreadsheet would run as a formula gets a leading apostrophe. The
    encoding is UTF-8, with the byte-order mark that Excel needs if anything is outside ASCII.

    Raises:
        InputError: The rows share so few fields, or those have such long names, that the table would be
            far larger than the data.
    """
    flat = [dict(_flatten(row if isinstance(row, dict) else {"value": row}, ())) for row in rows]
    if not (columns := _columns(flat)):
        return b""
    most_cells = max(MAX_CELLS, _CELLS_PER_VALUE * sum(map(len, flat)))
    header = sum(len(name) for column in columns for name in column)
    if len(flat) * len(columns) > most_cells or header > _LONGEST_HEADER:
        raise InputError(
            f"As a table, these {len(flat):,} rows would have {len(columns):,} columns and be far larger "
            "than their data. Give the rows the same few fields, or save them as .jsonl."
        )
    return _write([_titles(columns), *([row.get(column) for column in columns] for row in flat)])


def _flatten(row: dict[Any, Any], parents: _Column) -> Iterator[tuple[_Column, Any]]:
    for key, value in row.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, (*parents, str(key)))
        else:
            yield (*parents, str(key)), value


def _columns(rows: list[dict[_Column, Any]]) -> list[_Column]:
    columns = dict.fromkeys(column for row in rows for column in row)
    filled = {column for row in rows for column, value in row.items() if value is not None}
    parents = {column[:depth] for column in columns for depth in range(1, len(column))}
    groups = {first: place for place, first in enumerate(dict.fromkeys(column[0] for column in columns))}
    # A failed item's null output needs no column beside the fields of the others.
    kept = [column for column in columns if column in filled or column not in parents]
    return sorted(kept, key=lambda column: groups[column[0]])


def _titles(columns: list[_Column]) -> list[str]:
    taken = {".".join(column) for column in columns}
    seen: Counter[str] = Counter()
    titles = []
    for column in columns:
        short = ".".join(column[1:])
        title = short if column[0] == "item" and short and short not in taken else ".".join(column)
        seen[title] += 1
        titles.append(title if seen[title] == 1 else f"{title} ({seen[title]})")
    return titles


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value) else value


def _write(rows: Iterable[Sequence[Any]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_cell, row) for row in rows)
    text = buffer.getvalue()
    return _utf8(text if text.isascii() else f"\ufeff{text}")


def _disarmed(text: str) -> bytes:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    rows = list(csv.reader(io.StringIO(text.lstrip("\ufeff"), newline="")))
    return _utf8(text) if all(_cell(cell) == cell for row in rows for cell in row) else _write(rows)


def _is_json_document(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _utf8(text: str) -> bytes:
    return well_formed(text).encode()
