"""Find files, and read them as documents."""

import io
import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from comitia.errors import InputError, needs_extra
from comitia.memory.types import Document, Facts, Failure, Source, clean

MAX_FILE_BYTES = 100_000_000
_MAX_UNPACKED_BYTES = 500_000_000
_MAX_FACTS_BYTES = 5_000_000
# Long JSON Lines files are cut into sources of about this size.
_SOURCE_BYTES = 100_000

_MARKDOWN = {".md", ".markdown", ".mdx"}
_PLAIN = {".txt", ".text", ".rst"}
_CONVERTED = {
    ".html": "HtmlConverter",
    ".htm": "HtmlConverter",
    ".pdf": "PdfConverter",
    ".docx": "DocxConverter",
}
_LINES = {".jsonl", ".ndjson"}
_FACTS = ("entities.yaml", "entities.yml", "entities.json")
_FORMATS = "Markdown, text, HTML, PDF, DOCX, JSON Lines, and facts in a file named *entities.yaml"
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def _is_readable_kind(path: Path) -> bool:
    known = {*_MARKDOWN, *_PLAIN, *_CONVERTED, *_LINES}
    return path.suffix.lower() in known or path.name.lower().endswith(_FACTS)


def name_of(path: str | os.PathLike[str], root: Path) -> str:
    """Return what a file is called in memory: its path from the root, or its whole path if outside."""
    whole, root = Path(path).expanduser().resolve(), root.resolve()
    return clean((whole.relative_to(root) if whole.is_relative_to(root) else whole).as_posix())


def list_sources(paths: Paths, root: str | os.PathLike[str] = ".") -> list[Source]:
    """List files and the contents of folders as units of work, each of which `Memory.add` takes.

    A folder gives its files of known formats, except hidden ones and links that lead out of it. A path that
    cannot be read is listed all the same, and `add` reports it.

    Args:
        paths: Files and folders.
        root: The folder that documents are named from.
    """
    files: dict[str, Path] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not os.fspath(given).strip():
            raise InputError("A path is blank. Name a file or a folder.")
        path = Path(given).expanduser().absolute()
        for file in (sorted(_walk(path)) or [path]) if os.path.isdir(path) else [path]:  # noqa: PTH112
            files.setdefault(name_of(file, Path(root)), file)
    return [source for name, file in files.items() for source in _divide(file, name)]


def _walk(folder: Path) -> Iterator[Path]:
    unreadable: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unreadable.append):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "node_modules"]
        # Word keeps a `~$` file beside each open document.
        for file in (Path(parent, name) for name in names if not name.startswith((".", "~$"))):
            if _is_readable_kind(file) and Path(os.path.realpath(file)).is_relative_to(folder.resolve()):
                yield file
    yield from (Path(error.filename) for error in unreadable)


def _divide(path: Path, name: str) -> list[Source]:
    try:
        whole = Source(path=str(path), name=name, size=path.stat().st_size)
        if path.suffix.lower() not in _LINES or whole.size <= _SOURCE_BYTES or not path.is_file():
            return [whole]
        parts, start, line = [], 0, 1
        with path.open("rb") as file:
            while data := file.read(_SOURCE_BYTES) + file.readline(MAX_FILE_BYTES):
                if not start and data.startswith(_UTF16_MARKS):
                    return [whole]
                parts.append(Source(path=str(path), name=name, start=start, size=len(data), line=line))
                start, line = start + len(data), line + data.count(b"\n")
        return parts
    except OSError:
        return [Source(path=str(path), name=name)]


def read(source: Source, encoding: str | None) -> list[Document | Failure]:
    """Return a source's documents, and a failure for the file or for each line that cannot be read."""
    path = Path(source.path)
    suffix = path.suffix.lower()
    try:
        data = _bytes(path, source)
        if suffix in _LINES:
            return list(_lines(_decode(data, encoding), source))
        if path.name.lower().endswith(_FACTS):
            return [Document(id=source.name, source=source.name, facts=_facts(data, encoding))]
        text = _convert(data, suffix, encoding) if suffix in _CONVERTED else _decode(data, encoding)
    except _Unreadable as error:
        return [Failure(source=source.name, reason=str(error))]
    if suffix == ".pdf" and not text.strip():
        return [Failure(source=source.name, reason="It has no text. If it is a scan, run OCR on it first.")]
    is_markdown = suffix not in {*_PLAIN, ".pdf"}
    return [Document(id=source.name, source=source.name, text=text, markdown=is_markdown)]


class _Unreadable(Exception):
    pass


def _bytes(path: Path, source: Source) -> bytes:
    try:
        if path.is_dir():
            next(path.iterdir(), None)
            raise _Unreadable(f"The folder has no file that memory reads: {_FORMATS}.")
        size = path.stat().st_size
        if not _is_readable_kind(path) or not path.is_file():
            raise _Unreadable(f"Memory does not read this kind of file. It reads {_FORMATS}.")
        if path.suffix.lower() in _LINES and source.size:
            size = source.size
        if size > MAX_FILE_BYTES:
            raise _Unreadable(f"It is over the limit of {MAX_FILE_BYTES // 10**6} MB. Split it.")
        with path.open("rb") as file:
            file.seek(source.start)
            return file.read(size)
    except OSError as error:
        raise _Unreadable(f"{error.strerror}. Check the path.") from error


def _decode(data: bytes, encoding: str | None) -> str:
    try:
        text = data.decode(encoding or json.detect_encoding(data))
    except UnicodeError as error:
        raise _Unreadable(
            f"It is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding, "
            "as in --encoding cp1252."
        ) from error
    if text.count("\0") > 1 + len(text) // 10:
        raise _Unreadable("It is not a text file. Check its extension.")
    return clean(text)


def _convert(data: bytes, suffix: str, encoding: str | None) -> str:
    with needs_extra("memory", "Reading HTML, PDF and DOCX"):
        import markitdown
        from markitdown import converters
    if _CONVERTED[suffix] == "HtmlConverter":
        from bs4.dammit import EncodingDetector

        declared = EncodingDetector.find_declared_encoding(data, is_html=True)
        data = _decode(data, encoding or declared).encode()
    try:
        if suffix == ".docx":
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
                    raise ValueError(f"it unpacks to over {_MAX_UNPACKED_BYTES // 10**6} MB")
        converted = getattr(converters, _CONVERTED[suffix])().convert(
            io.BytesIO(data),
            markitdown.StreamInfo(extension=suffix, charset="utf-8"),
            # Escapes would break codes such as SKU_42.
            escape_underscores=False,
            escape_asterisks=False,
        )
    except Exception as error:  # Each format's parser has errors of its own.
        raise _Unreadable(
            f"It cannot be read as {suffix[1:].upper()} ({str(error)[:200] or type(error).__name__}). "
            "Check that it opens without a password, and save it again."
        ) from error
    return str(converted.markdown)


def explain(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'the top level'}: {first['msg']}"


def _facts(data: bytes, encoding: str | None) -> Facts:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    if len(data) > _MAX_FACTS_BYTES:
        raise _Unreadable(f"It is over the limit of {_MAX_FACTS_BYTES // 10**6} MB for facts. Split it.")
    try:
        # The base loader leaves every scalar as text, so a campaign may be called 2024-01-01 or 1.10.
        return Facts.model_validate(YAML(typ="base").load(_decode(data, encoding)) or {})
    except (YAMLError, RecursionError) as error:
        raise _Unreadable(f"It is not valid YAML or JSON: {' '.join(str(error).split())[:300]}") from error
    except ValidationError as error:
        raise _Unreadable(
            f"{explain(error)}. Give entities (name, type, aliases) and relations (source, type, target)."
        ) from error


def _lines(text: str, source: Source) -> Iterator[Document | Failure]:
    for number, line in enumerate(text.split("\n"), source.line):
        if line.strip():
            try:
                yield _line(line, source.name)
            except _Unreadable as error:
                yield Failure(source=f"{source.name}, line {number}", reason=str(error))


def _line(line: str, source: str) -> Document:
    form = 'Each line must be an object such as {"id": "a1", "text": "..."}.'
    try:
        fields = json.loads(line, parse_constant=lambda _: None)
    except (ValueError, RecursionError) as error:
        raise _Unreadable(f"It is not valid JSON. {form}") from error
    if not isinstance(fields, dict):
        raise _Unreadable(f"It is not an object. {form}")
    fields = {key: value for key, value in fields.items() if value is not None}
    id = fields.pop("id") if "id" in fields else fields.pop("_id", None)
    facts = {key: fields.pop(key) for key in ("entities", "relations") if key in fields}
    if id is None or not ("text" in fields or facts):
        raise _Unreadable(f"It has no {'id' if id is None else 'text'}. {form}")
    known = {key: fields.pop(key) for key in ("text", "title") if key in fields}
    metadata = fields.pop("metadata", {})
    try:
        return Document(
            id=id,
            metadata=fields | metadata if isinstance(metadata, dict) else metadata,
            facts=Facts(**facts) if facts else None,
            markdown=False,
            source=source,
            **known,
        )
    except ValidationError as error:
        raise _Unreadable(f"{explain(error)}. {form}") from error


def read_queries(path: str | os.PathLike[str]) -> dict[str, str]:
    """Read JSON Lines with `id` or `_id` and `text`, and return each query's text by its id."""
    queries: dict[str, str] = {}
    try:
        text = _decode(Path(path).read_bytes(), None)
    except (OSError, _Unreadable) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from error
    for query in _lines(text, Source(path=os.fspath(path), name=os.fspath(path))):
        if isinstance(query, Failure):
            raise InputError(f"{query.source}: {query.reason}")
        if query.id in queries or not query.text.strip():
            raise InputError(f"{path}: the query '{query.id}' is blank, or its id is used twice.")
        queries[query.id] = query.text
    return queries
