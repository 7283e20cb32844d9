"""Read a file as documents, with a report of all that did not reach them."""

import json
import os
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from comitia.errors import ComitiaError, InputError, needs_extra
from comitia.formats.tables import read_rows
from comitia.formats.text import one_spelling
from comitia.memory.reading.converted import Converted, UnreadableError
from comitia.memory.reading.sources import FORMATS, MAX_FILE_BYTES, format_of
from comitia.memory.reading.structured import read_facts, read_lines
from comitia.memory.reading.tables import markdown_table
from comitia.memory.types import Document, Failure, Report, Source

_OTHER_KIND = f"Memory does not read this kind of file. It reads {FORMATS}."


def read(source: Source, encoding: str | None) -> tuple[list[Document], Report]:
    """Return a source's documents, and a report of what was read, ignored and not read."""
    name, path = source.name, Path(source.path)
    if source.ignored:
        return [], Report(ignored=[Failure(source=name, reason=source.ignored)])
    kind = format_of(path)
    try:
        data = _bytes(path, source)
        if kind == "lines":
            entries = list(read_lines(_decode(data, encoding), source))
            documents = [entry for entry in entries if isinstance(entry, Document)]
            failed = [entry for entry in entries if isinstance(entry, Failure)]
            return documents, Report(read=[name] if source.line == 1 and documents else [], failed=failed)
        if kind == "facts":
            return [Document(id=name, source=name, facts=read_facts(_decode(data, encoding)))], Report(
                read=[name]
            )
        converted = convert(data, kind or "", encoding)
    except UnreadableError as error:
        return [], Report(failed=[Failure(source=name, reason=str(error))])
    report = _report(name, converted)
    if report.failed and not converted.text.strip():
        return [], Report(failed=report.failed)
    return [Document(id=name, source=name, text=converted.text, markdown=kind != "text")], report


def _report(name: str, converted: Converted) -> Report:
    unread = {page for pages in converted.unread_pages.values() for page in pages}
    pages = [page for page in range(1, converted.pages + 1) if page not in unread]
    failed = [
        Failure(source=f"{name}, {_in_words(converted.unit, numbers)}", reason=reason, pages=list(numbers))
        for reason, numbers in converted.unread_pages.items()
    ]
    failed += [Failure(source=f"{name}, {part}", reason=why) for part, why in converted.unread.items()]
    return Report(
        read=[f"{name}, {_in_words(converted.unit, pages)}" if pages else name],
        ignored=[Failure(source=f"{name}, {part}", reason=why) for part, why in converted.left_out.items()],
        failed=failed,
    )


def _in_words(unit: str, numbers: Sequence[int]) -> str:
    """Write numbers as in "pages 2, 3, 7-12"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 3 else ", ".join(map(str, run)) for run in runs]
    return f"{unit}{'s' if len(numbers) > 1 else ''} {', '.join(spans)}"


def _bytes(path: Path, source: Source) -> bytes:
    try:
        if path.is_dir():
            next(path.iterdir(), None)
            raise UnreadableError(f"The folder has no file that memory reads: {FORMATS}.")
        size = path.stat().st_size
        if not format_of(path) or not path.is_file():
            raise UnreadableError(_OTHER_KIND)
        if format_of(path) == "lines" and source.size:
            size = source.size
        if size > MAX_FILE_BYTES:
            raise UnreadableError(f"It is over the limit of {MAX_FILE_BYTES // 10**6} MB. Split it.")
        with path.open("rb") as file:
            file.seek(source.start)
            return file.read(size)
    except OSError as error:
        raise UnreadableError(f"{error.strerror}. Check the path.") from error


def _decode(data: bytes, encoding: str | None) -> str:
    try:
        text = data.decode(encoding or json.detect_encoding(data))
    except UnicodeError as error:
        raise UnreadableError(
            f"It is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding, "
            "as in --encoding cp1252."
        ) from error
    if text.count("\0") > 1 + len(text) // 10:
        raise UnreadableError("It is not a text file. Check its extension.")
    return one_spelling(text)


def convert(data: bytes, kind: str, encoding: str | None = None) -> Converted:
    """Return the text of a file in one of the formats that hold a single document."""
    if kind in ("markdown", "text"):
        return Converted(_decode(data, encoding))
    try:
        if kind in ("csv", "tsv"):
            rows = read_rows("The table", _decode(data, encoding), "," if kind == "csv" else "\t")
            return Converted(markdown_table(rows))
        return _with_library(data, kind, encoding)
    except UnreadableError:
        raise
    except ComitiaError as error:
        raise UnreadableError(str(error)) from error
    except Exception as error:  # Each format's parser has errors of its own.
        raise UnreadableError(
            f"It cannot be read as {kind.upper()} ({str(error)[:200] or type(error).__name__}). "
            "Check that it opens without a password, and save it again."
        ) from error


def _with_library(data: bytes, kind: str, encoding: str | None) -> Converted:
    with needs_extra("memory", f"Reading {kind.upper()}"):
        if kind == "pdf":
            from comitia.memory.reading.pdf.pages import read_pdf

            return read_pdf(data)
        if kind == "html":
            from comitia.memory.reading.html import read_html

            return read_html(_decode(data, encoding) if encoding else data)
        from comitia.memory.reading.office import read_office

        return read_office(data, kind)


def read_queries(path: str | os.PathLike[str]) -> dict[str, str]:
    """Read JSON Lines with `id` or `_id` and `text`, and return each query's text by its id."""
    queries: dict[str, str] = {}
    try:
        text = _decode(Path(path).read_bytes(), None)
    except (OSError, UnreadableError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from error
    for query in read_lines(text, Source(path=os.fspath(path), name=os.fspath(path))):
        if isinstance(query, Failure):
            raise InputError(f"{query.source}: {query.reason}")
        if query.id in queries or not query.text.strip():
            raise InputError(f"{path}: the query '{query.id}' is blank, or its id is used twice.")
        queries[query.id] = query.text
    return queries
