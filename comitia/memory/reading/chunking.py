"""Cut a document along its own structure into pieces that fit the embedder."""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from markdown_it import MarkdownIt
from semantic_text_splitter import TextSplitter

from comitia.memory.models.encoders import Embedder
from comitia.memory.reading.tables import TableRow, find_tables
from comitia.memory.types import Chunk, Document

# About a paragraph. Longer chunks blur their vectors, and the reranker's time grows with them.
CHUNK_TOKENS = 256
_HEADING_SEPARATOR = " > "
_HEADING_CHARACTERS = 1000
# The splitter's time grows faster than its text, so it is given this much at once.
_WINDOW = 12_000
# A line break inside a sentence that soon ends, and not before an item of a list or a line of code.
_SOFT_WRAP = re.compile(
    r"(?<=[^\n.!?:])\n(?!\n|    |\t| *(?:[-*+|]|\d{1,9}[.)]) )(?=(?:[^\n]|\n(?!\n)){0,500}?[.!?](?:\s|$))"
)

CountTokens = Callable[[str], int]


class _Piece(NamedTuple):
    start: int
    text: str
    # Where it ends in the text that it was cut from, if it has words from elsewhere too.
    end: int | None = None


def split(document: Document, version: str, embedder: Embedder) -> list[Chunk]:
    """Return a document's chunks. None spans two sections, and each fits with its heading."""
    capacity = min(CHUNK_TOKENS, embedder.max_tokens)
    chunks: list[Chunk] = []
    for headings, offset, body in _sections(document):
        heading = _HEADING_SEPARATOR.join(dict.fromkeys(filter(None, headings)))[-_HEADING_CHARACTERS:]
        while embedder.count_tokens(heading) > capacity // 4:
            heading = heading[len(heading) // 4 + 1 :]
        # The line break after a heading is a token to some models.
        room = capacity - (embedder.count_tokens(heading) + 1 if heading else 0)
        for start, text, end in _pieces(body, room, embedder.count_tokens):
            chunk = Chunk(
                document=document.id,
                chunk=len(chunks),
                text=text,
                heading=heading,
                start=offset + start,
                end=end and offset + end,
                version=version,
            )
            chunks.append(chunk)
    return chunks


def _fits(text: str, room: int, count: CountTokens) -> bool:
    return len(text) < room * 10 and count(text) <= room


def _pieces(body: str, room: int, count: CountTokens) -> Iterator[_Piece]:
    done = 0
    if not _fits(body, room, count):
        for table in find_tables(body):
            yield from _prose(body[done : table[0].start], done, room, count)
            yield from _table(table, room, count)
            done = table[-1].end
    yield from _prose(body[done:], done, room, count)


def _prose(text: str, offset: int, room: int, count: CountTokens) -> Iterator[_Piece]:
    if _fits(text, room, count):
        if text.strip():
            yield _Piece(offset + len(text) - len(text.lstrip()), text.strip())
        return
    # The splitter would sooner cut at a line break than between sentences. Offsets stay the same.
    unwrapped = _SOFT_WRAP.sub(" ", text)
    splitter = TextSplitter.from_callback(count, room)
    at = 0
    while at < len(text):
        found = splitter.chunk_indices(unwrapped[at : at + _WINDOW])
        # The window may have cut the last piece short, so the next one starts with it.
        step = found.pop()[0] if at + _WINDOW < len(text) and len(found) > 1 else _WINDOW
        for start, piece in found:
            yield _Piece(offset + at + start, text[at + start : at + start + len(piece)])
        at += step


def _table(table: list[TableRow], room: int, count: CountTokens) -> Iterator[_Piece]:
    """Cut a table between its rows, with the header above each piece."""
    names, _, *rows = table
    if not rows or len(names.text) > _WINDOW * 3:
        yield from _prose("\n".join(row.text for row in table), names.start, room, count)
        return
    # Dashes that pad a table to its width would take most of the room.
    header = f"{names.text}\n{'|-' * len(names.cells)}|"
    left_by_header = room - count(header)
    columns = names.cells
    held: list[TableRow] = []
    left = left_by_header

    def piece() -> Iterator[_Piece]:
        if held:
            yield _Piece(held[0].start, "\n".join([header, *(row.text for row in held)]), held[-1].end)

    for row in rows:
        size = count(row.text) + 1
        if size > left:
            yield from piece()
            held, left = [], left_by_header
        if size > left:
            yield from _wide_row(columns, row, room, count)
        else:
            held.append(row)
            left -= size
    yield from piece()


def _wide_row(columns: list[str], row: TableRow, room: int, count: CountTokens) -> Iterator[_Piece]:
    """Write a row that cannot stand under its header as a line for each cell. Every piece has the first."""
    lines = [
        f"{columns[index][:200]}: {cell}" if index < len(columns) and columns[index] else cell
        for index, cell in enumerate(row.cells)
        if cell
    ]
    key = f"{lines.pop(0)}\n" if len(lines) > 1 and _fits(lines[0], room // 4, count) else ""
    pieces = list(_prose("\n\n".join(lines), 0, room - count(key) - 1, count))
    # They share the row's span, so that each has a start of its own.
    bounds = [row.start + len(row.text) * index // max(1, len(pieces)) for index in range(len(pieces) + 1)]
    for index, piece in enumerate(pieces):
        yield _Piece(bounds[index], key + piece.text.replace("\n\n", "\n"), bounds[index + 1])


def _sections(document: Document) -> Iterator[tuple[list[str], int, str]]:
    """Yield the headings above each section, its offset and its text."""
    text = document.text
    if not document.markdown:
        yield [document.title], 0, text
        return
    lines = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    tokens = MarkdownIt().disable(["inline", "reference"]).parse(text)
    headings = [
        (int(token.tag[1]), tokens[index + 1].content, lines[token.map[0]], lines[token.map[1]])
        for index, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    ends = [(level, start) for level, _, start, _ in headings] + [(0, len(text))]
    yield [document.title], 0, text[: ends[0][1]]
    trail = {0: document.title}
    for (level, title, start, body), (next_level, end) in zip(headings, ends[1:], strict=True):
        trail = {depth: name for depth, name in trail.items() if depth < level}
        # A heading with nothing under it, or as long as a paragraph, is content in its own right.
        if len(title) > 120 or (next_level <= level and not text[body:end].strip()):
            yield list(trail.values()), start, text[start:end]
        else:
            trail[level] = title
            yield list(trail.values()), body, text[body:end]
