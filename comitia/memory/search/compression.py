"""Cut hits down to a token budget."""

from collections.abc import Sequence

from comitia.memory.citations import estimate_tokens, render
from comitia.memory.search.excerpts import header_of, match_scores
from comitia.memory.text.sentences import sentences
from comitia.memory.types import Hit, Passage

_GAP = " … "


def compress(hits: Sequence[Hit], queries: Sequence[str], language: str, budget: int) -> list[Passage]:
    """Keep the best sentences whose rendering fits the budget, in their passages' own order."""
    split = [sentences(hit.text) for hit in hits]
    places = [(rank, index) for rank, found in enumerate(split) for index in range(len(found))]
    matches = match_scores(queries, [split[rank][index] for rank, index in places], language)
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
        sentence, header = split[rank][index], header_of(split[rank], index)
        # A row comes with its table's header, and a header only with a row.
        more = {(rank, line) for line in (*header, index)}
        if sentence in said or index in header:
            continue
        if estimate_tokens(render(assemble(kept | more))) <= budget:
            kept |= more
            said.add(sentence)
    return assemble(kept)
