"""Turn the results of a task's queries into cited context."""

from collections.abc import Mapping, Sequence

from comitia.memory.citations import estimate_tokens, render
from comitia.memory.search.compression import compress
from comitia.memory.search.fusion import fuse
from comitia.memory.types import Hit, Recall, Results


def recall_from(
    results: Mapping[str, Results], k: int, budget: int, language: str, labels: Mapping[str, str]
) -> Recall:
    """Keep the best `k` passages that the queries found. `labels` is what to call each one's namespace."""
    hits: dict[tuple[str, str, int], Hit] = {}
    rankings: list[Sequence[tuple[str, str, int]]] = []
    for result in results.values():
        found = {(hit.namespace, hit.document, hit.chunk): hit for hit in result.hits}
        rankings.append(list(found))
        hits = found | hits
    # Every query's best hit comes first; agreement between queries orders the rest.
    order = list(dict.fromkeys([*(ranking[0] for ranking in rankings if ranking), *fuse(rankings)]))
    best = [hits[key].model_copy(update={"namespace": labels.get(key[0], "")}) for key in order[:k]]
    passages = compress(best, list(results), language, budget)
    warnings = list(dict.fromkeys(warning for result in results.values() for warning in result.warnings))
    if hits and not passages:
        warnings.append(f"No passage fits a budget of {budget} tokens. Raise it.")
    text = render(passages)
    return Recall(
        text=text, tokens=estimate_tokens(text), passages=passages, queries=list(results), warnings=warnings
    )
