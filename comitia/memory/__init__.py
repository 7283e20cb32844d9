"""Hybrid retrieval: words, vectors and an entity graph, fused, reranked and cut to a token budget."""

from comitia.memory.citations import estimate_tokens, render
from comitia.memory.memory import Memory
from comitia.memory.models.encoders import Embedder, Reranker
from comitia.memory.prompts import extraction_prompt, parse_facts, parse_queries, rewrite_prompt
from comitia.memory.reading.files import read_queries
from comitia.memory.reading.sources import list_sources
from comitia.memory.settings import MemorySettings
from comitia.memory.types import (
    Chunk,
    Document,
    DocumentInfo,
    Entity,
    Facts,
    Failure,
    Graph,
    Hit,
    Namespace,
    Passage,
    Progress,
    Recall,
    Relation,
    Report,
    Results,
    Source,
    Support,
)

__all__ = [
    "Chunk",
    "Document",
    "DocumentInfo",
    "Embedder",
    "Entity",
    "Facts",
    "Failure",
    "Graph",
    "Hit",
    "Memory",
    "MemorySettings",
    "Namespace",
    "Passage",
    "Progress",
    "Recall",
    "Relation",
    "Report",
    "Reranker",
    "Results",
    "Source",
    "Support",
    "estimate_tokens",
    "extraction_prompt",
    "list_sources",
    "parse_facts",
    "parse_queries",
    "read_queries",
    "render",
    "rewrite_prompt",
]
