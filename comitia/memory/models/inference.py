"""The child process that loads and runs the models. It ends when its standard input does."""

import contextlib
import functools
import json
import os
import signal
import sys
from typing import Any

from comitia.errors import ComitiaError, UnavailableError, needs_extra


def _load(kind: str, name: str, variable: str) -> Any:
    with needs_extra("memory", "Memory"):
        import sentence_transformers
        import torch
        from transformers.utils import logging
    logging.disable_progress_bar()
    # bfloat16 is twice as fast on a processor that has instructions for it, and far slower on any other.
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    is_native = (features.get("avx512_bf16") or features.get("amx_bf16")) and not torch.cuda.is_available()
    options = {"dtype": "bfloat16" if is_native else "float32"}
    load = functools.partial(getattr(sentence_transformers, kind), name, model_kwargs=options)
    try:
        try:
            # A model that is on disk must not wait for the network.
            return load(local_files_only=True)
        except (OSError, ValueError):
            return load()
    except (OSError, ValueError) as error:
        raise UnavailableError(
            f"The model '{name}' could not be loaded: {str(error).partition(chr(10))[0]} "
            f"Check the network, or set {variable} to another model or to a folder that holds one."
        ) from error


class _LoadedEmbedder:
    def __init__(self, name: str) -> None:
        self._model = _load("SentenceTransformer", name, "COMITIA_EMBEDDER")

    def max_tokens(self) -> int:
        return int(self._model.max_seq_length - self._model.tokenizer.num_special_tokens_to_add())

    def count_tokens(self, text: str) -> int:
        return len(self._model.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def embed(self, texts: list[str], query: bool) -> Any:
        encode = self._model.encode_query if query else self._model.encode_document
        vectors = encode(texts, convert_to_tensor=True, show_progress_bar=False).float()
        return (vectors / vectors.norm(dim=1, keepdim=True).clamp(min=1e-12)).tolist()


class _LoadedReranker:
    def __init__(self, name: str) -> None:
        self._model = _load("CrossEncoder", name, "COMITIA_RERANKER")

    def score(self, texts: list[str], query: str) -> Any:
        # Raw logits: a sigmoid would round the best passages into a tie.
        scores = self._model.predict(
            [(query, text) for text in texts],
            activation_fn=lambda logits: logits,
            convert_to_tensor=True,
            show_progress_bar=False,
        )
        return scores.float().tolist()


@functools.cache
def _model(kind: str, name: str) -> object:
    return _LoadedEmbedder(name) if kind == "embedder" else _LoadedReranker(name)


def _answer(line: bytes) -> dict[str, Any]:
    kind, name, method, arguments = json.loads(line)
    try:
        return {"result": getattr(_model(kind, name), method)(*arguments)}
    except ComitiaError as error:
        return {"error": type(error).__name__, "message": str(error)}
    except Exception as error:  # A model's own code can raise anything.
        message = f"The {kind} '{name}' failed ({error!r:.300}). Check COMITIA_{kind.upper()}."
        return {"error": UnavailableError.__name__, "message": message}


def main() -> None:
    # Ctrl-C is for the parent to deal with, and whatever a library prints must not pass for an answer.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with contextlib.suppress(BrokenPipeError), answers:
        for line in sys.stdin.buffer:
            print(json.dumps(_answer(line)), file=answers, flush=True)


if __name__ == "__main__":
    main()
