"""Find the files that a call names, and say what each is called in memory."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from comitia.errors import InputError
from comitia.formats.text import one_spelling
from comitia.memory.types import Source

MAX_FILE_BYTES = 100_000_000
# Long JSON Lines files are cut into sources of about this size.
_SOURCE_BYTES = 100_000

_SUFFIXES = {
    "markdown": (".md", ".markdown", ".mdx"),
    "text": (".txt", ".text", ".rst"),
    "html": (".html", ".htm", ".xhtml"),
    "lines": (".jsonl", ".ndjson"),
    "facts": ("entities.yaml", "entities.yml", "entities.json"),
    **{kind: (f".{kind}",) for kind in ("pdf", "docx", "xlsx", "pptx", "csv", "tsv")},
}
FORMATS = "Markdown, text, HTML, PDF, DOCX, XLSX, PPTX, CSV, TSV, JSON Lines and *entities.yaml"
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def format_of(path: Path) -> str | None:
    """Return a file's format, by the end of its name, if memory reads it."""
    return next((kind for kind, ends in _SUFFIXES.items() if path.name.lower().endswith(ends)), None)


def name_of(path: str | os.PathLike[str], root: Path) -> str:
    """Return what a file is called in memory: its path from the root, or its whole path if outside."""
    whole, root = Path(path).expanduser().resolve(), root.resolve()
    return one_spelling((whole.relative_to(root) if whole.is_relative_to(root) else whole).as_posix())


def list_sources(paths: Paths, root: str | os.PathLike[str] = ".", *, ignored: bool = False) -> list[Source]:
    """List files and the contents of folders as units of work, each of which `Memory.add` takes.

    A folder gives its files of known formats, except hidden ones and links that lead out of it. A path that
    cannot be read is listed all the same, and `add` reports it.

    Args:
        paths: Files and folders.
        root: The folder that documents are named from.
        ignored: List the rest of what folders hold too, each with the reason, for `add` to report.
    """
    files: dict[str, Path] = {}
    others: dict[str, Source] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not os.fspath(given).strip():
            raise InputError("A path is blank. Name a file or a folder.")
        path = Path(given).expanduser().absolute()
        found = sorted(_walk(path)) if os.path.isdir(path) else []  # noqa: PTH112
        for file in [file for file, reason in found if not reason] or [path]:
            files.setdefault(name_of(file, Path(root)), file)
        for file, reason in found:
            if reason and ignored:
                # By its own name, and not that of what it may link to.
                name = f"{name_of(file.parent, Path(root))}/{one_spelling(file.name)}".removeprefix("./")
                others[name] = Source(path=one_spelling(str(file)), name=name, ignored=reason)
    sources = [source for name, file in files.items() for source in _divide(file, name)]
    return sources + [source for name, source in others.items() if name not in files]


def _walk(folder: Path) -> Iterator[tuple[Path, str]]:
    """Yield all that a folder holds, each with the reason to ignore it, if there is one."""
    unreadable: list[OSError] = []
    top = folder.resolve()
    for parent, folders, names in os.walk(folder, onerror=unreadable.append):
        reasons = {name: _why_ignored(Path(parent, name), top) for name in (*folders, *names)}
        yield from ((Path(parent, name), reasons[name]) for name in folders if reasons[name])
        folders[:] = [name for name in folders if not reasons[name]]
        for name in names:
            other_kind = "" if format_of(Path(name)) else "Memory does not read this kind of file."
            yield Path(parent, name), reasons[name] or other_kind
    yield from ((Path(error.filename), "") for error in unreadable)


def _why_ignored(path: Path, top: Path) -> str:
    # Word keeps a `~$` file beside each open document.
    if path.name.startswith((".", "~$")) or path.name == "node_modules":
        return "It is hidden, or a program's own. Name it to have it read."
    leads_out = not Path(os.path.realpath(path)).is_relative_to(top)
    if os.path.islink(path) and (leads_out or os.path.isdir(path)):  # noqa: PTH112, PTH114
        return "It is a link to a folder, or out of this one. Name it to have it read."
    return ""


def _divide(path: Path, name: str) -> list[Source]:
    try:
        whole = Source(path=str(path), name=name, size=path.stat().st_size)
        if format_of(path) != "lines" or whole.size <= _SOURCE_BYTES or not path.is_file():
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
