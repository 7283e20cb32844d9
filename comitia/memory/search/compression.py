"""Cut hits down to a token budget."""

from collections.abc import Sequence

from comitia.memory.citations import estimate_tokens, render
from comitia.memory.reading.tables import is_delimiter_row
from comitia.memory.text.sentences import sentences
from comitia.memory.types import Hit, Passage

_GAP = " … "


def compress(hits: Sequence[Hit], queries: Sequence[str], language: str, budget: int) -> list[Passage]:
    """Keep the best sentences whose rendering fits the budget, in their passages' own order."""
    split = [sentences(hit.text) for hit in hits]
    places = [(rank, index) for rank, found in enumerate(split) for index in range(len(found))]
    matches = _match(queries, [split[rank][index] for rank, index in places], language)
    # A passage's rank counts too: the reranker saw meaning that shared words do not show.
    worth = {
        place: (0.5 + match) / (1 + place[0]) ** 0.5 for place, match in zip(places, matches, strict=True)
    }

    def assemble(kept: set[tuple[int, int]]) -> list[Passage]:
        passages: list[Passage] = []
        for rank in sorted({rank for rank, _ in kept}):
            indexes = [index for index in range(len(split[rank])) if (rank, index) in kept]
            text = hits[rank].text
            if len(indexes) < len(split[rank]):
                pieces = [("\n" if i - 1 in indexes else _GAP) + split[rank][i] for i in indexes]
                text = "".join(pieces).removeprefix(_GAP)
            fields = hits[rank].model_dump(include=set(Passage.model_fields))
            passages.append(Passage(**fields | {"number": len(passages) + 1, "text": text}))
        return passages

    if estimate_tokens(render(whole := assemble(set(places)))) <= budget:
        return whole
    kept: set[tuple[int, int]] = set()
    said: set[str] = set()
    for rank, index in sorted(places, key=lambda place: -worth[place]):
        sentence, header = split[rank][index], _header_of(split[rank], index)
        # A row comes with its table's header, and a header only with a row.
        more = {(rank, line) for line in (*header, index)}
        if sentence in said or index in header:
            continue
        if estimate_tokens(render(assemble(kept | more))) <= budget:
            kept |= more
            said.add(sentence)
    return assemble(kept)


def _header_of(lines: list[str], index: int) -> tuple[int, ...]:
    """Return the places of the names and the dashes that head the table in which a line stands."""
    if lines[index].startswith("|"):
        for at in range(min(index + 1, len(lines) - 1), 0, -1):
            if is_delimiter_row(lines[at]):
                return at - 1, at
    return ()


def _match(queries: Sequence[str], texts: list[str], language: str) -> list[float]:
    """Score each text against the queries, from 0 to 1."""
    from rank_bm25 import BM25Plus  # type: ignore[import-untyped]

    from comitia.memory.text.analysis import analyser

    def spellings(text: str) -> list[str]:
        return [spelling for term in analyser(language).terms(text) for spelling in term]

    corpus = [spellings(text) for text in texts]
    if not any(corpus):
        return [0.0] * len(texts)
    # BM25Okapi's IDF is zero or negative in a corpus this small; BM25Plus's is always positive.
    scores = BM25Plus(corpus, delta=0).get_scores(spellings(" ".join(queries)))
    return [float(score) for score in scores / (scores.max() or 1)]
