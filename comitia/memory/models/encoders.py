"""The embedder and the reranker. Each model is loaded once, when it is first needed."""

import functools
import os
from collections.abc import Sequence
from typing import Any, Protocol

from comitia.memory.models.process import MODEL_PROCESS

# On a processor, larger batches lose more to padding and to the cache than they gain.
_BATCH_CHARACTERS = 2000
_BATCH_TEXTS = 16


class Embedder(Protocol):
    """Turns text into vectors. Implement it to use a model that sentence-transformers cannot load."""

    @property
    def name(self) -> str:
        """What a namespace remembers, so that vectors of two models never mix."""

    @property
    def max_tokens(self) -> int:
        """The longest text that it reads whole."""

    def count_tokens(self, text: str) -> int:
        """Return a text's length in the model's tokens."""

    def embed(self, texts: Sequence[str], *, query: bool = False) -> list[list[float]]:
        """Return a vector of length one for each text."""


class Reranker(Protocol):
    """Scores passages against a query."""

    @property
    def name(self) -> str:
        """What the model is called."""

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return a score for each text. Higher is better."""


class _NamedModel:
    kind: str

    def __init__(self, name: str) -> None:
        self.name = name
        # The models' process stays in the folder in which it started.
        self._location = os.path.abspath(name) if os.path.isdir(name) else name  # noqa: PTH100, PTH112

    def _call(self, method: str, *arguments: object) -> Any:
        return MODEL_PROCESS.call(self.kind, self._location, method, *arguments)

    def _for_each(self, method: str, texts: Sequence[str], argument: object) -> list[Any]:
        """Make a call for each batch, so that a search need not wait for a whole ingestion."""
        found: dict[int, Any] = {}
        for batch in _batches(texts):
            found.update(zip(batch, self._call(method, [texts[i] for i in batch], argument), strict=True))
        return [found[index] for index in range(len(texts))]


def _batches(texts: Sequence[str]) -> list[list[int]]:
    """Group texts of like length, which wastes the least on padding."""
    batches: list[list[int]] = []
    for index in sorted(range(len(texts)), key=lambda index: len(texts[index])):
        if not batches or len(batches[-1]) >= min(_BATCH_TEXTS, _BATCH_CHARACTERS // (len(texts[index]) + 1)):
            batches.append([])
        batches[-1].append(index)
    return batches


class SentenceEmbedder(_NamedModel):
    kind = "embedder"

    @functools.cached_property
    def max_tokens(self) -> int:
        return int(self._call("max_tokens"))

    def count_tokens(self, text: str) -> int:
        return int(self._call("count_tokens", text)) if text else 0

    def embed(self, texts: Sequence[str], *, query: bool = False) -> list[list[float]]:
        return self._for_each("embed", texts, query)


class CrossEncoder(_NamedModel):
    kind = "reranker"

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return self._for_each("score", texts, query)


@functools.cache
def embedder_named(name: str) -> Embedder:
    return SentenceEmbedder(name)


@functools.cache
def reranker_named(name: str) -> Reranker:
    return CrossEncoder(name)
