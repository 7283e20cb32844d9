"""Cut a document along its own structure into pieces that fit the embedder."""

from collections.abc import Iterator
from itertools import accumulate

from markdown_it import MarkdownIt
from semantic_text_splitter import MarkdownSplitter, TextSplitter

from comitia.memory.encoders import Embedder
from comitia.memory.types import Chunk, Document

# About a paragraph. Longer chunks blur their vectors, and the reranker's time grows with them.
CHUNK_TOKENS = 256
_HEADING_SEPARATOR = " > "


def split(document: Document, version: str, embedder: Embedder) -> list[Chunk]:
    """Return a document's chunks. None spans two sections, and each fits with its heading."""
    capacity = min(CHUNK_TOKENS, embedder.max_tokens)
    splitter = MarkdownSplitter if document.markdown else TextSplitter
    chunks: list[Chunk] = []
    for headings, offset, body in _sections(document):
        heading = _HEADING_SEPARATOR.join(dict.fromkeys(filter(None, headings)))
        while embedder.count_tokens(heading) > capacity // 4:
            heading = heading[len(heading) // 4 + 1 :]
        room = capacity - embedder.count_tokens(heading)
        if len(body) < room * 10 and embedder.count_tokens(body) <= room:
            pieces = [(len(body) - len(body.lstrip()), body.strip())]
        else:
            pieces = splitter.from_callback(embedder.count_tokens, room).chunk_indices(body)
        for start, text in pieces:
            if text:
                chunk = Chunk(
                    document=document.id,
                    chunk=len(chunks),
                    text=text,
                    heading=heading,
                    start=offset + start,
                    version=version,
                )
                chunks.append(chunk)
    return chunks


def _sections(document: Document) -> Iterator[tuple[list[str], int, str]]:
    """Yield the headings above each section, its offset and its text."""
    text = document.text
    if not document.markdown:
        yield [document.title], 0, text
        return
    lines = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    tokens = MarkdownIt().disable("inline").parse(text)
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
