"""A model that answers any drawn squad, with faults, and writes down what it was asked and what it billed."""

import hashlib
import json
import math
import random
import re
import threading
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import count

import httpx2

from comitia.testing import CutStream, Disconnect, HttpError, Reply, StreamError, ToolCall
from tests.scenarios.log import SECRET, Call
from tests.scenarios.toolbox import FALLBACK, PLAN_NEEDS, TOOLS

_NUMBER = "x-request-number"
_BESIDE = "x-requests-open"
_SOON = {"retry-after-ms": "10"}
_OVERLOADED = HttpError(529, headers=_SOON)
_PASSING_FAULTS = [_OVERLOADED, HttpError(429, headers=_SOON), StreamError(), CutStream()] * 2 + [
    Disconnect("Half")
]


class RandomModel:
    """Answers from the seed and the request's place, so that the order of arrival changes nothing.

    Args:
        tree: Gives the agents' traits.
        rejects: Some faults are a 400, which no retry mends.
    """

    def __init__(self, seed, temper, tree=None, *, rejects=True, delay=0):
        self.seed, self.temper, self.delay = seed, temper, delay
        self._traits = {node.id: node.traits for node in tree.walk()} if tree else {}
        self._faults = [*_PASSING_FAULTS, *([HttpError(400)] if rejects else [])]
        self._attempts = Counter()
        self._lock = threading.Lock()
        self._seen = []
        self._back_at = None
        self.unread = set()

    def __call__(self, request):
        turn = len(request.body["messages"]) // 2 + 1
        place = (self.seed, request.agent, re.findall(r"[/~]([\d.]+|[abc])\b", request.step), turn)
        with self._lock:
            self._attempts[request.step, turn] += 1
            luck = random.Random(repr((place, self._attempts[request.step, turn])))
        prompt = [request.body.get(part) for part in ("system", "tools", "messages")]
        call = Call(
            run=request.headers["x-comitia-trace"],
            path=request.step,
            model=request.body["model"],
            asked=_hash(_without_notes(prompt)),
            secrets=frozenset(re.findall(SECRET, json.dumps(prompt))),
            notes=tuple(re.findall(r"note-\w{10}", request.text)),
            heard=frozenset(re.findall(r"word-\w{10}", request.text)),
            messages=tuple(re.findall(r"said-\d+", request.text)),
            word=f"word-{_hash([request.step, prompt, request.call_id])}",
            beside=beside(request),
        )
        self._seen.append((call, request))
        overloaded_from = self._traits.get(request.agent, {}).get("overloaded_from_turn", math.inf)
        is_overloaded = turn >= overloaded_from and call.model != FALLBACK
        is_overloaded |= self._is_down()
        if is_overloaded or luck.random() < self.temper.faults:
            fault = _OVERLOADED if is_overloaded else luck.choice(self._faults)
            call.fault = str(getattr(fault, "status", type(fault).__name__))
            return fault
        rng, room = random.Random(repr(place)), request.body["max_tokens"]
        length = room if self.temper.is_greedy else rng.randint(150, 500)
        call.is_usable = length <= room
        counted = tokens_in(request.body) if self.temper.counts_oddly else None
        reply = _reply(rng, request, call.word + self.temper.secret("reply"))
        return replace(reply, output_tokens=length, input_tokens=counted, delay=self.delay)

    def _is_down(self):
        first, seconds = self.temper.outage or (math.inf, 0)
        if len(self._seen) < first:
            return False
        self._back_at = self._back_at or time.monotonic() + seconds
        return time.monotonic() < self._back_at

    def calls(self):
        """Return every request so far, with what the double has billed for it."""
        for call, request in list(self._seen):
            call.usage = request.usage
            call.is_answered = self.was_read(request)
        return [call for call, _ in self._seen]

    def was_read(self, request):
        return request.completed and request.headers.get(_NUMBER) not in self.unread


def beside(request):
    return int(request.headers.get(_BESIDE, 0))


def _reply(rng, request, word):
    if request.tools and not request.tool_results and rng.random() < 0.75:
        offered = request.tools
        names = [rng.choice(offered) for _ in range(rng.randint(1, 2))]
        calls = [ToolCall(name, _arguments(request, name, f"{word} {n}")) for n, name in enumerate(names)]
        return Reply(calls=calls, thinking="")
    fields = (request.schema or {}).get("properties", {})
    if "approved" in fields:
        data = {"approved": rng.random() < 0.7, "reason": word}
    elif "route" in fields:
        crew = fields["choice"]["enum"][0]
        data = {"route": rng.choice(["AD_HOC", "PIPELINE"]), "choice": crew, "reason": word}
    elif "same_as" in fields:
        steps = dict.fromkeys(fields["steps"]["properties"], "Do it.")
        data = {"name": "recipe", "description": "Any job.", "same_as": "none of these", "steps": steps}
    elif "tasks" in fields:
        agents = fields["tasks"]["items"]["properties"]["agent"]["enum"]
        tasks = [
            {"id": name, "agent": rng.choice(agents), "task": f"Do {name}.", "needs": needs}
            for name, needs in PLAN_NEEDS.items()
        ]
        data = {"tasks": tasks}
    elif chosen := fields.keys() & {"choice", "code"}:
        data = {name: rng.choice(fields[name]["enum"]) for name in chosen} | {"reason": word}
    else:
        return Reply(word)
    return Reply(json.dumps(data))


def _arguments(request, name, what):
    if name == "ask_person":
        return {"question": f"And {what}?", "choices": ["this", "that"] if what.endswith("1") else []}
    if name in TOOLS:
        return {"place": request.agent, "what": what, **TOOLS[name].given}
    return {} if name.startswith("handoff_to_") else {"task": what}


def _without_notes(prompt):
    """A call that comes again with a note added is still a repeat. The note moves the cache's mark too."""

    def blocks(message):
        kept = (block for block in message["content"] if not re.search(r"note-\w{10}", block.get("text", "")))
        return [block | {"cache_control": None} for block in kept]

    return [*prompt[:-1], [blocks(message) for message in prompt[-1]]]


def _hash(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def tokens_in(body):
    """Count a request as an odd tokeniser would: never under the double's count, nor over a token a byte."""
    blocks = [
        *body.get("system", []),
        *(block for message in body["messages"] for block in message["content"]),
    ]
    texts = [
        block.get("text") or json.dumps([block.get(part) for part in ("name", "input", "content")])
        for block in blocks
    ]
    text = "    ".join([*texts, json.dumps([body.get("tools"), body.get("output_config")])])
    hashes = sum(map(len, re.findall(r"[0-9a-f]{64}", text)))
    return math.ceil((len(text) / 4 + 0.45 * hashes) * (1.35 if body["model"] == FALLBACK else 1))


class Wire(httpx2.AsyncHTTPTransport):
    """Lies between the SDK and the double. It notes what is open and read whole, and may count oddly."""

    def __init__(self, model):
        # The double speaks plain HTTP, and loading certificates would cost more than a call.
        super().__init__(verify=False)
        self._model = model
        self._numbers = count()
        self._open = set()

    async def handle_async_request(self, request):
        if self._model.temper.counts_oddly and request.url.path.endswith("/count_tokens"):
            return httpx2.Response(200, json={"input_tokens": tokens_in(json.loads(request.content))})
        request.headers[_NUMBER] = number = str(next(self._numbers))
        self._model.unread.add(number)
        request.headers[_BESIDE], close = str(len(self._open)), partial(self._open.discard, number)
        if request.url.path.endswith("/messages"):
            self._open.add(number)
        try:
            response = await super().handle_async_request(request)
        except BaseException:
            close()
            raise
        response.stream = _Watched(response.stream, partial(self._model.unread.discard, number), close)
        return response


class _Watched(httpx2.AsyncByteStream):
    def __init__(self, stream, on_end, on_close):
        self._stream, self._on_end, self._on_close = stream, on_end, on_close

    async def __aiter__(self):
        async for chunk in self._stream:
            if b"message_stop" in chunk:
                self._on_end()
            yield chunk

    async def aclose(self):
        self._on_close()
        await self._stream.aclose()
