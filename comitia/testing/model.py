"""A stand-in for Claude that says what a test tells it to, over real HTTP."""

import asyncio
import threading
import time
from collections import Counter
from functools import partial
from typing import Self

from comitia.testing.batches import Batches, ScriptedBatch
from comitia.testing.prompt import Tokenizer, text_tokens
from comitia.testing.replies import Scripted
from comitia.testing.request import Request
from comitia.testing.script import ANY_AGENT, ANY_MODEL, Script
from comitia.testing.server import POLL_SECONDS, ModelServer

__all__ = ["Request", "ScriptedBatch", "ScriptedModel"]


class ScriptedModel:
    """A loopback server that speaks the Messages API to the real `anthropic` SDK.

    It refuses what the real API is documented to refuse, honours `max_tokens`, bills a token for every
    four bytes unless `tokenize` says otherwise, and simulates prompt caching. A request with no scripted
    reply gets a 400.

    Example:
        ```python
        with ScriptedModel() as model:
            model.script("writer", call("search", query="prices"), "The post.")
            model.always("editor", {"approved": True, "reason": "Fine."})
            ...  # Run a squad with ANTHROPIC_BASE_URL set to model.url.
            model.verify()
        ```

    Args:
        record: Keep every request. Without it, only `counts` and `billed` grow.
        min_cache_tokens: The shortest prefix that can be cached.
        port: The port to listen on; by default, any free one.
    """

    def __init__(self, *, record: bool = True, min_cache_tokens: int = 1_024, port: int = 0) -> None:
        self._script = Script(record=record, min_cache_tokens=min_cache_tokens)
        self._batches = Batches(self._script)
        self._port = port
        self._server: ModelServer | None = None

    def __enter__(self) -> Self:
        self._server = ModelServer(self._script, self._batches, self._port)
        threading.Thread(
            target=self._server.serve_forever, args=(POLL_SECONDS,), name="scripted-model", daemon=True
        ).start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._server:
            self._server.close()

    @property
    def url(self) -> str:
        """The value for `ANTHROPIC_BASE_URL`, or for a client's `base_url`."""
        if self._server is None:
            raise RuntimeError("The model is not listening yet. Use it as: with ScriptedModel() as model")
        return self._server.url

    def script(self, agent: str, *replies: Scripted) -> None:
        """Queue replies for an agent, or for any agent under `"*"`. Each answers one request.

        A reply is text; a dict, list or pydantic model, sent as JSON text; a `Reply`; a fault; or a
        function from the `Request` to any of these.
        """
        with self._script.changed:
            self._script.queues[agent].extend(replies)

    def always(self, agent: str, reply: Scripted) -> None:
        """Answer an agent, or any agent under `"*"`, with this reply whenever none is queued for it."""
        self._script.defaults[agent] = reply

    def tokenize(self, rate: float | Tokenizer, *, model: str = ANY_MODEL) -> None:
        """Set how one model, or any other under `"*"`, counts the text that it reads and writes.

        Args:
            rate: The bytes in a token, or a function from a text to its number of tokens.

        Raises:
            ValueError: The number of bytes is not above zero.
        """
        if not callable(rate) and not rate > 0:
            raise ValueError(f"A token cannot hold {rate} bytes. Give a number above zero, such as 1.")
        self._script.tokenizers[model] = (
            rate if callable(rate) else partial(text_tokens, bytes_per_token=rate)
        )

    def limit_context(self, tokens: int, *, model: str = ANY_MODEL) -> None:
        """Have one model, or any other under `"*"`, answer a longer request with "prompt is too long"."""
        self._script.windows[model] = tokens

    @property
    def requests(self) -> list[Request]:
        """Every request for a message so far, refused ones included, in order of arrival."""
        return list(self._script.requests)

    def requests_of(self, agent: str) -> list[Request]:
        """Return the requests of one agent."""
        return [request for request in self.requests if agent in (request.agent, ANY_AGENT)]

    @property
    def counts(self) -> Counter[str]:
        """How many requests each agent has made."""
        with self._script.changed:
            return self._script.counts.copy()

    @property
    def billed(self) -> Counter[str]:
        """The sum of each token count in the usage of all requests, such as `output_tokens`."""
        with self._script.changed:
            return self._script.billed.copy()

    def wait_for(self, agent: str, count: int = 1, timeout: float = 60) -> list[Request]:
        """Block until an agent has made `count` requests, and return its requests.

        Raises:
            TimeoutError: It had not, after `timeout` seconds.
        """
        with self._script.changed:
            if not self._script.changed.wait_for(lambda: self._count(agent) >= count, timeout):
                problems = "".join(f"\n- {problem}" for problem in self._script.problems)
                raise TimeoutError(f"'{agent}' made {self._count(agent)} of {count} requests.{problems}")
        return self.requests_of(agent)

    async def seen(self, agent: str, count: int = 1, timeout: float = 60) -> list[Request]:
        """Wait until an agent has made `count` requests, without blocking the event loop, and return them."""
        deadline = time.monotonic() + timeout
        while self._count(agent) < count and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
        return self.wait_for(agent, count, timeout=0)

    @property
    def batches(self) -> list[ScriptedBatch]:
        """Every batch so far. Its requests join `requests` when they are answered."""
        return list(self._batches.by_id.values())

    def hold_batches(self) -> None:
        """Leave new batches in progress until `release_batches`."""
        self._batches.held = True

    def release_batches(self, *, expire: bool = False) -> None:
        """Answer the held batches, or with `expire` let them run out of time unanswered."""
        self._batches.release(expire=expire)

    def age_cache(self, seconds: float) -> None:
        """Let time pass for the prompt cache, so that its entries can expire."""
        self._script.cache.seconds_skipped += seconds

    def verify(self) -> None:
        """Check that the script and the requests matched.

        Raises:
            AssertionError: A request had no reply or broke a rule of the API, or replies are unused.
        """
        with self._script.changed:
            problems = list(dict.fromkeys(self._script.problems)) + [
                f"Replies scripted for '{agent}' and never asked for: {len(queue)}"
                for agent, queue in self._script.queues.items()
                if queue
            ]
        if problems:
            raise AssertionError("\n- ".join(["The scripted model was not used as scripted:", *problems]))

    def _count(self, agent: str) -> int:
        counts = self.counts
        return counts.total() if agent == ANY_AGENT else counts[agent]
