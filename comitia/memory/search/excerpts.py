"""Find the sentences of a passage that bear on a query."""

from collections.abc import Sequence
from typing import NamedTuple

from comitia.memory.reading.tables import is_delimiter_row
from comitia.memory.text.sentences import sentences
from comitia.memory.types import Hit

# An excerpt takes sentences until it has this many characters. That is half of a full chunk or less.
_EXCERPT_CHARACTERS = 430
# A sentence often says "it" for what the one beside it names.
_NEIGHBOUR_SHARE = 0.3


class Excerpt(NamedTuple):
    """A passage's heading and best sentences, and how well the very best matches the query, from 0 to 1."""

    text: str
    match: float


def excerpts(query: str, hits: Sequence[Hit], language: str) -> list[Excerpt]:
    """Cut each long hit down to the sentences that share the rarest words with the query."""
    split = [sentences(hit.text) for hit in hits]
    headed = [f"{hit.heading}\n{line}" for hit, lines in zip(hits, split, strict=True) for line in lines]
    scores = iter(match_scores([query], headed, language))
    return [
        _excerpt(hit, lines, [next(scores) for _ in lines]) for hit, lines in zip(hits, split, strict=True)
    ]


def _excerpt(hit: Hit, lines: list[str], scores: list[float]) -> Excerpt:
    def worth(index: int) -> float:
        return scores[index] + _NEIGHBOUR_SHARE * max(scores[max(0, index - 1) : index + 2])

    kept: set[int] = set()
    for index in sorted(range(len(lines)), key=worth, reverse=True):
        kept |= {*header_of(lines, index), index}
        if sum(len(lines[each]) for each in kept) >= _EXCERPT_CHARACTERS:
            break
    if len(kept) < len(lines):
        hit = hit.model_copy(update={"text": " ".join(lines[index] for index in sorted(kept))})
    return Excerpt(hit.with_heading, max(scores, default=0.0))


def header_of(lines: list[str], index: int) -> tuple[int, ...]:
    """Return the places of the names and the dashes that head the table in which a line stands."""
    if lines[index].startswith("|"):
        for at in range(min(index + 1, len(lines) - 1), 0, -1):
            if is_delimiter_row(lines[at]):
                return at - 1, at
    return ()


def match_scores(queries: Sequence[str], texts: list[str], language: str) -> list[float]:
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
