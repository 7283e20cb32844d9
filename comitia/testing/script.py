"""The state of a scripted model: what it will say, what it was asked, and what it billed."""

import json
import threading
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from comitia.testing import wire
from comitia.testing.billing import Bill, PromptCache
from comitia.testing.prompt import BilledPrompt, Tokenizer, text_tokens
from comitia.testing.replies import Fault, HttpError, Reply, Scripted, ToolCall
from comitia.testing.request import Request
from comitia.testing.rules import BrokenRuleError, check_betas, checked_prompt

ANY_AGENT = "*"
ANY_MODEL = "*"


@dataclass
class Turn:
    """An accepted request, and the answer chosen for it."""

    request: Request
    prompt: BilledPrompt
    bill: Bill
    answer: Reply | Fault


class Script:
    """Chooses and bills each answer, for any number of threads."""

    def __init__(self, *, record: bool, min_cache_tokens: int) -> None:
        self.changed = threading.Condition()
        self.queues: defaultdict[str, deque[Scripted]] = defaultdict(deque)
        self.defaults: dict[str, Scripted] = {}
        self.requests: list[Request] = []
        self.counts: Counter[str] = Counter()
        self.billed: Counter[str] = Counter()
        self.problems: list[str] = []
        self.cache = PromptCache(min_cache_tokens)
        self.tokenizers: dict[str, Tokenizer] = {ANY_MODEL: text_tokens}
        self.windows: dict[str, int] = {}
        self._record = record
        self._paused: set[str] = set()

    def receive(self, request: Request) -> Turn | HttpError:
        """Record a request and choose its answer. One that breaks a rule uses up no reply."""
        try:
            check_betas(request)
            prompt = self._prompt(request.body)
        except BrokenRuleError as error:
            self._note(request)
            return self.refuse(f"A request of '{request.agent}' broke a rule of the API: {error}")
        window = self.windows.get(request.body["model"], self.windows.get(ANY_MODEL))
        if window and prompt.tokens > window:
            # It is no mistake to meet this, since a client cannot count tokens itself.
            self._note(request)
            return HttpError(400, message=f"prompt is too long: {prompt.tokens} tokens > {window} maximum")
        with self.changed:
            scripted = self._next_reply(request.agent)
            bill = self.cache.bill(prompt)
            self._note(request)
        if scripted is None:
            return self.refuse(
                f"No reply is scripted for '{request.agent}', which was asked: {request.last[:200]!r}. "
                f"Add one with script({request.agent!r}, ...)."
            )
        try:
            return Turn(request, prompt, bill, _resolve(scripted, request))
        except Exception as error:  # A test's own function failed, in a thread where nobody would see it.
            return self.refuse(f"The reply scripted for '{request.agent}' failed: {error!r}")

    def begin(self, turn: Turn, reply: Reply) -> dict[str, Any]:
        """Compose and bill the message, at the moment that its response begins."""
        bill = turn.bill if reply.input_tokens is None else Bill(reply.input_tokens)
        message = wire.compose(reply, turn.prompt, bill)
        turn.request.usage = message["usage"]
        with self.changed:
            self.cache.write(bill)
            self.billed.update({key: n for key, n in message["usage"].items() if isinstance(n, int)})
            if message["stop_reason"] == "pause_turn":
                self._paused.add(turn.prompt.digest)
        return message

    def count_tokens(self, body: dict[str, Any]) -> dict[str, Any] | HttpError:
        """Answer a request to count tokens, which is free and uses up no reply."""
        try:
            return {"input_tokens": self._prompt(body, counting=True).tokens}
        except BrokenRuleError as error:
            return self.refuse(f"A request to count tokens broke a rule of the API: {error}")

    def refuse(self, problem: str, status: int = 400) -> HttpError:
        """Keep a problem for `verify`, and return the error that tells the client."""
        self.problems.append(problem)
        return HttpError(status, message=problem)

    def _prompt(self, body: dict[str, Any], *, counting: bool = False) -> BilledPrompt:
        tokenizer = self.tokenizers.get(str(body.get("model")), self.tokenizers[ANY_MODEL])
        return checked_prompt(body, self._paused, counting=counting, tokenizer=tokenizer)

    def _note(self, request: Request) -> None:
        with self.changed:
            self.counts[request.agent] += 1
            if self._record:
                self.requests.append(request)
            self.changed.notify_all()

    def _next_reply(self, agent: str) -> Scripted | None:
        for name in (agent, ANY_AGENT):
            if queue := self.queues.get(name):
                return queue.popleft()
        return self.defaults.get(agent, self.defaults.get(ANY_AGENT))


def _resolve(scripted: Scripted, request: Request) -> Reply | Fault:
    if isinstance(scripted, Reply | Fault):
        return scripted
    if isinstance(scripted, str):
        return Reply(scripted)
    if isinstance(scripted, ToolCall):
        return Reply(calls=[scripted])
    if isinstance(scripted, BaseModel):
        return Reply(scripted.model_dump_json(by_alias=True))
    if isinstance(scripted, dict | list):
        return Reply(json.dumps(scripted, ensure_ascii=False))
    if callable(scripted):
        return _resolve(scripted(request), request)
    raise TypeError(f"{scripted!r} is not text, JSON, a Reply, a fault or a function that returns one")
