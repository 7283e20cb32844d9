"""Turn what `Memory.add` is given into batches of documents."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from comitia.errors import InputError
from comitia.formats.text import one_spelling
from comitia.memory.citations import without_recalled
from comitia.memory.reading.converted import MAX_DOCUMENT_CHARACTERS, TOO_LONG, UnreadableError
from comitia.memory.reading.files import read
from comitia.memory.reading.sources import format_of, list_sources, name_of
from comitia.memory.reading.structured import explain, read_facts
from comitia.memory.types import Document, DocumentInfo, Failure, Metadata, Progress, Report, Source

_MAX_METADATA_CHARACTERS = 20_000
# A batch is the most that a crash can lose: a few seconds of embedding.
_BATCH_CHARACTERS = 60_000
_BATCH_DOCUMENTS = 256

Item = str | os.PathLike[str] | Source | Document


def text_id(text: str) -> str:
    return f"note-{hashlib.sha256(text.strip().encode()).hexdigest()[:12]}"


def checked_document(**fields: Any) -> Document:
    try:
        return Document(**fields)
    except ValidationError as error:
        raise InputError(f"The document cannot be stored: {explain(error)}.") from error


def _check_encoding(encoding: str | None) -> None:
    try:
        # Not `codecs.lookup`, which knows codecs that are no encodings, such as base64.
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError) as error:
        raise InputError(f"There is no encoding '{encoding}'. Give one such as cp1252.") from error


def with_content(
    stored: Document, content: str | Path, encoding: str | None
) -> tuple[Document | None, Report]:
    """Return a document with a new text or a file's content, and the report of reading that file."""
    if isinstance(content, str):
        if format_of(Path(stored.source or "")) != "facts":
            return checked_document(**dict(stored) | {"text": content}), Report()
        try:
            return stored.model_copy(update={"facts": read_facts(one_spelling(content))}), Report()
        except UnreadableError as error:
            return None, Report(failed=[Failure(source=stored.id, reason=str(error))])
    _check_encoding(encoding)
    path = content.expanduser()
    if format_of(path) == "lines" or path.is_dir():
        raise InputError(
            f"{path.name} can hold many documents. Add it, and each replaces the one with its id."
        )
    documents, report = read(Source(path=str(path), name=one_spelling(path.name)), encoding)
    if not documents:
        return None, report
    [new] = documents
    fields = {"facts": new.facts} if new.facts else {"text": new.text, "markdown": new.markdown}
    return stored.model_copy(update=fields), report


def is_under(name: str | None, folder: str) -> bool:
    """Tell whether a source's name is this file, or lies in this folder."""
    if name is None:
        return False
    return not name.startswith("/") if folder == "." else name == folder or name.startswith(f"{folder}/")


class DocumentBatches:
    def __init__(self, items: Iterable[Item], root: Path, metadata: Metadata, encoding: str | None) -> None:
        _check_encoding(encoding)
        items = list(items)
        self.paths = [item for item in items if isinstance(item, str | os.PathLike)]
        self._work = [
            *list_sources(self.paths, root, ignored=True),
            *(i for i in items if isinstance(i, Source | Document)),
        ]
        self._metadata = checked_document(id="-", metadata=metadata).metadata
        self._encoding = encoding
        self._seen: dict[str, int] = {}
        self._unread: set[str] = set()
        self.report = Report()

    def batches(self) -> Iterator[tuple[list[Document], Progress]]:
        """Yield documents, with the progress that storing them makes. The last batch may be empty."""
        sizes = [1 + (item.size if isinstance(item, Source) else len(item.text)) for item in self._work]
        batch: list[Document] = []
        done, total, characters, current = 0, sum(sizes), 0, ""
        for item, size in zip(self._work, sizes, strict=True):
            entries, report = read(item, self._encoding) if isinstance(item, Source) else ([item], Report())
            self.report.include(report)
            if isinstance(item, Source) and report.failed:
                self._unread.add(item.name)
            for count, entry in enumerate(entries, 1):
                if document := self._admit(entry):
                    batch.append(document)
                    characters += len(document.text)
                    current = document.source or document.id
                if characters >= _BATCH_CHARACTERS or len(batch) >= _BATCH_DOCUMENTS:
                    yield (
                        batch,
                        Progress(done=done + size * count // len(entries), total=total, current=current),
                    )
                    batch, characters = [], 0
            done += size
        yield batch, Progress(done=total, total=total, current=current)

    def _admit(self, entry: Document) -> Document | None:
        text, metadata = without_recalled(entry.text), self._metadata | entry.metadata
        if entry.id in self._seen:
            if self._seen[entry.id] != hash(entry.text):
                self._refuse(entry, "Another text has this id, and was kept. Give each document its own.")
            return None
        self._seen[entry.id] = hash(entry.text)
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            self._refuse(entry, TOO_LONG)
        elif len(json.dumps(metadata)) + len(entry.title) > _MAX_METADATA_CHARACTERS:
            self._refuse(entry, f"Its metadata is over {_MAX_METADATA_CHARACTERS:,} characters. Shorten it.")
        elif text != entry.text and not text.strip():
            self.report.skipped.append(entry.id)
        else:
            # An empty document is stored too, so that emptying a file removes its old text.
            text = text if text.strip() else entry.title
            return Document(**dict(entry) | {"text": text, "metadata": metadata})
        return None

    def _refuse(self, document: Document, reason: str) -> None:
        is_line = document.source not in (None, document.id)
        source = f"{document.source}, id {document.id}" if is_line else document.id
        self.report.failed.append(Failure(source=source, reason=reason))
        if document.source == document.id:
            del self.report.read[-1:]

    def gone(self, stored: Iterable[DocumentInfo], root: Path) -> list[str]:
        """Return the documents from these paths that were not given again, nor in what could not be read."""
        names = [name_of(path, root) for path in self.paths]
        return [
            document.id
            for document in stored
            if document.source
            and document.id not in self._seen
            and any(is_under(document.source, name) for name in names)
            and self._unread.isdisjoint([document.source, *map(str, PurePosixPath(document.source).parents)])
        ]
