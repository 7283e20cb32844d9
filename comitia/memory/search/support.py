"""Weigh the evidence for each hit that costs no model's time. It decides which hits the reranker reads."""

from comitia.memory.search.conversations import in_context
from comitia.memory.search.fusion import RRF_K, scaled
from comitia.memory.search.legs import LEG_DEPTH, Legs
from comitia.memory.types import Hit


def by_support(query: str, hits: list[Hit], searched: list[Legs]) -> list[Hit]:
    """Return fused hits with their support as their score, best first."""
    scored = [hit.model_copy(update={"score": own}) for hit, own in zip(hits, _from_legs(hits), strict=True)]
    weighed = [
        hit
        for legs in searched
        for hit in in_context(query, [hit for hit in scored if hit.namespace == legs.namespace], legs)
    ]
    return sorted(weighed, key=lambda hit: (-hit.score, hit.ranks.get("fused", len(hits) + 1)))


def _from_legs(hits: list[Hit]) -> list[float]:
    """Add up how strongly each leg found each hit, from 0 to 1. Unlike a rank, that shows a clear lead."""
    support = [(RRF_K + 1) / (RRF_K + hit.ranks["graph"]) if "graph" in hit.ranks else 0.0 for hit in hits]
    for leg in ("lexical", "dense"):
        found = sorted((hit.ranks[leg], index) for index, hit in enumerate(hits) if leg in hit.ranks)
        # Dealt out by rank, because two namespaces' BM25 scores are not on one scale.
        scores = sorted((hits[index].scores[leg] for _, index in found), reverse=True)
        # A short lexical list holds every match, and what it leaves out scores zero.
        floor = 0.0 if leg == "lexical" and len(scores) < LEG_DEPTH else min(scores, default=0.0)
        for (_, index), strength in zip(found, scaled(scores, floor), strict=True):
            support[index] += strength
    return support
