"""Reading a run's input from JSON, JSON Lines or a table."""

import json
import math
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from comitia.errors import InputError
from comitia.formats.tables import read_table
from comitia.formats.text import decode_text, well_formed

MAX_INPUT_BYTES = 50_000_000
MAX_DEPTH = 64
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep. Flatten it"
_ESCAPED_SURROGATE = re.compile(r"\\ud[89a-f]", re.IGNORECASE)
_LINE_END = re.compile(r"\r\n|\r|\n")


def read_input(path: str | Path) -> Any:
    """Read a JSON value from a file, or from standard input if `path` is `-`.

    JSON Lines gives a list. CSV and TSV give a list with a dict for each row, whose cells stay strings.
    The suffix tells the format; without a known one, the content does.

    Raises:
        InputError: The file is unreadable, malformed, ambiguous, over 50 MB or over 64 levels deep.
    """
    name = "standard input" if str(path) == "-" else str(path)
    return parse_input(name, _read(path, name))


def parse_input(name: str, data: bytes) -> Any:
    """Read a JSON value from the content of a file, as `read_input` does."""
    if len(data) > MAX_INPUT_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_INPUT_BYTES // 10**6} MB. Split it over runs.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{name} is a workbook or an archive. Save its table as 'CSV UTF-8'.")
    text = decode_text(name, data)
    if not text.strip():
        raise InputError(f"{name} is empty. Give JSON, JSON Lines, or CSV with a header row.")
    if text.lstrip().startswith("```"):
        raise InputError(f"{name} is wrapped in a Markdown code fence. Delete the lines that start with ```.")
    suffix = Path(name).suffix.lower()
    if suffix in (".csv", ".tsv"):
        return read_table(name, text, usual_delimiter="," if suffix == ".csv" else "\t")
    if suffix in (".jsonl", ".ndjson"):
        if text.lstrip().startswith("[") and _is_json(text):
            return _json(name, text)  # One array, saved under the wrong suffix.
        return _json_lines(name, text)
    if suffix == ".json" or text.lstrip()[0] in "[{" or _is_json(text):
        lines = _LINE_END.split(text.strip(), maxsplit=1)
        return _json_lines(name, text) if len(lines) > 1 and _is_json(lines[0]) else _json(name, text)
    # Prose and YAML would pass for a table of one column, so they must not get that far.
    if suffix in ("", ".txt", ".tab") and (rows := read_table(name, text)) and len(rows[0]) > 1:
        return rows
    raise InputError(
        f"The format of {name} is not clear. Give a .json, .jsonl, .csv or .tsv file, "
        "or attach a document with --file."
    )


def _read(path: str | Path, name: str) -> bytes:
    try:
        if str(path) == "-":
            return sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
        with Path(path).open("rb") as file:
            return file.read(MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Check the path.") from None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _json_lines(name: str, text: str) -> list[Any]:
    return [_json(name, line, number) for number, line in enumerate(_LINE_END.split(text), 1) if line.strip()]


def _json(name: str, text: str, line: int | None = None) -> Any:
    where = f"{name}, line {line}" if line else name
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {line or error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "JSON needs double quotes, and allows no comments or trailing commas."
        ) from None
    except RecursionError:
        raise InputError(f"{where}: {_TOO_DEEP}.") from None
    except ValueError as error:
        raise InputError(f"{where}: {error}.") from None
    if is_deeper(value, MAX_DEPTH):
        raise InputError(f"{where}: {_TOO_DEEP}.")
    if _ESCAPED_SURROGATE.search(text):
        return json.loads(well_formed(json.dumps(value, ensure_ascii=False)))
    return value


def is_deeper(value: Any, limit: int) -> bool:
    """Tell whether JSON has more than `limit` levels of objects and lists."""
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice in one object. Remove or rename one")
    return result


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(
            f"{literal[:40]} is not a number that JSON can hold. Write null, or put it in quotes"
        )
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
