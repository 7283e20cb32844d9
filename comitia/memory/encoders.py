"""The embedder and the reranker. A process loads each model once, when it is first needed."""

import functools
import threading
from collections.abc import Sequence
from typing import Any, Protocol

from comitia.errors import UnavailableError, needs_extra

_BATCH = 16
_loading = threading.Lock()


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


class _Model:
    kind: str
    variable: str

    def __init__(self, name: str) -> None:
        self.name = name
        self._loaded: Any = None
        # Fast tokenizers fail when two threads use one.
        self._lock = threading.Lock()

    @property
    def _model(self) -> Any:
        if self._loaded is None:
            with _loading:
                self._loaded = self._load() if self._loaded is None else self._loaded
        return self._loaded

    def _load(self) -> Any:
        with needs_extra("memory", "Memory"):
            import sentence_transformers
            from transformers.utils import logging
        logging.disable_progress_bar()
        # Some models are saved in bfloat16, which most processors run slowly.
        load = functools.partial(getattr(sentence_transformers, self.kind), model_kwargs={"dtype": "float32"})
        try:
            try:
                # A model that is on disk must not wait for the network.
                return load(self.name, local_files_only=True)
            except (OSError, ValueError):
                return load(self.name)
        except (OSError, ValueError) as error:
            raise UnavailableError(
                f"The model '{self.name}' could not be loaded: {str(error).partition(chr(10))[0]} "
                f"Check the network, or set {self.variable} to another model or to a folder that holds one."
            ) from error


def _batches(texts: Sequence[str]) -> list[list[int]]:
    """Group texts of like length, which wastes the least on padding."""
    order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    return [order[start : start + _BATCH] for start in range(0, len(order), _BATCH)]


class SentenceEmbedder(_Model):
    kind = "SentenceTransformer"
    variable = "COMITIA_EMBEDDER"

    @property
    def max_tokens(self) -> int:
        return int(self._model.max_seq_length - self._model.tokenizer.num_special_tokens_to_add())

    def count_tokens(self, text: str) -> int:
        with self._lock:
            return len(self._model.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def embed(self, texts: Sequence[str], *, query: bool = False) -> list[list[float]]:
        vectors: dict[int, list[float]] = {}
        # The lock is taken per batch, so that a search need not wait for a whole ingestion.
        for batch in _batches(texts):
            with self._lock:
                encode = self._model.encode_query if query else self._model.encode_document
                found = encode([texts[i] for i in batch], normalize_embeddings=True, show_progress_bar=False)
            vectors.update(zip(batch, found.tolist(), strict=True))
        return [vectors[index] for index in range(len(texts))]


class CrossEncoder(_Model):
    kind = "CrossEncoder"
    variable = "COMITIA_RERANKER"

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        scores: dict[int, float] = {}
        for batch in _batches(texts):
            with self._lock:
                # Raw logits: a sigmoid would round the best passages into a tie.
                found = self._model.predict(
                    [(query, texts[i]) for i in batch], activation_fn=lambda x: x, show_progress_bar=False
                )
            scores.update(zip(batch, found.tolist(), strict=True))
        return [scores[index] for index in range(len(texts))]


@functools.cache
def embedder_named(name: str) -> Embedder:
    return SentenceEmbedder(name)


@functools.cache
def reranker_named(name: str) -> Reranker:
    return CrossEncoder(name)
