"""Random squads, and a model that answers any of them, with faults."""

import json
import random
import threading
from collections import Counter
from dataclasses import replace

from comitia import Usage
from comitia.squad.models import TIER_PRICES
from comitia.testing import CutStream, Disconnect, HttpError, Reply, StreamError, ToolCall

AGENTS = ["ada", "bo", "cy", "dee"]
KINDS = [
    "pipeline",
    "parallel",
    "review",
    "vote",
    "each",
    "route",
    "orchestrator",
    "swarm",
    "debate",
    "plan",
    "triage",
]


def random_node(rng, depth, kind=None):
    def below():
        return random_node(rng, depth - 1)

    def several():
        return [below() for _ in range(rng.randint(2, 3))]

    def named():
        return [{"pipeline": [below()], "id": f"w{rng.getrandbits(32)}"}, rng.choice(AGENTS[1:])]

    if kind is None and (depth <= 0 or rng.random() < 0.3):
        return rng.choice([*AGENTS, *AGENTS, "plain_act", "gated_act", {"approval": "Go on?"}])
    tolerance = rng.choice(["fail", "continue"])
    kind = kind or rng.choice(KINDS)
    bodies = {
        "pipeline": several,
        "parallel": lambda: {"branches": several(), "on_failure": tolerance},
        "review": lambda: {"producer": below(), "reviewer": "bo", "max_rounds": 2, "on_limit": "continue"},
        "vote": lambda: {"voters": rng.sample(AGENTS, 3)},
        "each": lambda: {"node": below(), "concurrency": 2, "on_failure": tolerance},
        "route": lambda: {"by": "cy", "cases": {"left": below(), "right": below()}},
        "orchestrator": lambda: {"lead": "ada", "workers": named()},
        "swarm": lambda: {"entry": "ada", "handoffs": {"ada": ["bo"], "bo": ["cy", "ada"]}},
        "debate": lambda: {"debaters": [below(), "bo"], "judge": "cy", "rounds": rng.randint(1, 2)},
        "plan": lambda: {"planner": "ada", "executors": ["bo", "cy"], "verifier": "dee"},
        "triage": lambda: {
            "router": "dee",
            "adapter": "bo",
            "pipelines": ["crew"],
            "ad_hoc": {"plan": bodies["plan"]()},
        },
    }
    return {kind: bodies[kind](), **({"input": ["x", "y", "z"]} if kind == "each" else {})}


def random_squad(rng, root):
    agents = {
        name: {
            "instructions": f"Be {name}.",
            "tier": rng.choice(["fast", "standard"]),
            "max_tokens": 600,
            "tools": rng.choice([[], ["plain_act", "gated_act"]]),
        }
        for name in AGENTS
    }
    budget = rng.choice(
        [
            {"calls": rng.randint(1, 12)},
            {"tokens": rng.randint(1500, 12_000)},
            {"usd": round(rng.uniform(0.005, 0.04), 4)},
            {"calls": rng.randint(2, 8), "usd": 0.05, "on_exceeded": "ask"},
        ]
    )
    return {
        # A squad's name keeps its catalog apart, and so small enough to need no embedder.
        "name": f"random-{rng.getrandbits(32)}",
        "budget": budget,
        "agents": agents,
        "teams": {"crew": {"description": "Routine work.", "flow": {"pipeline": ["bo", "cy"]}}},
        "flow": random_node(rng, 2, root),
    }


class RandomModel:
    """Answers from the seed and the request's place, so that the order of arrival changes nothing."""

    def __init__(self, seed, fault_rate=0.15, rejects=True, delay=0):
        self.seed = seed
        self.fault_rate = fault_rate
        self.rejections = [HttpError(400)] if rejects else []
        self.delay = delay
        self._attempts = Counter()
        self._lock = threading.Lock()

    def __call__(self, request):
        place = (self.seed, request.step, len(request.body["messages"]))
        with self._lock:
            self._attempts[place] += 1
            luck = random.Random(repr((place, self._attempts[place])))
        if luck.random() < self.fault_rate:
            soon = {"retry-after-ms": "10"}
            faults = [HttpError(529, headers=soon), HttpError(429, headers=soon), StreamError(), CutStream()]
            return luck.choice([*faults, *faults, Disconnect("Half"), *self.rejections])
        return replace(self._reply(random.Random(repr(place)), request), delay=self.delay)

    def _reply(self, rng, request):
        tokens = rng.randint(20, 500)
        if request.tools and not request.tool_results and rng.random() < 0.7:
            tools = [rng.choice(request.body["tools"]) for _ in range(rng.randint(1, 2))]
            calls = [ToolCall(tool["name"], _arguments(rng, tool["input_schema"])) for tool in tools]
            return Reply(calls=calls, thinking="", output_tokens=tokens)
        fields = (request.schema or {}).get("properties", {})
        if "approved" in fields:
            data = {"approved": rng.random() < 0.7, "reason": "Because."}
        elif "route" in fields:
            data = {"route": rng.choice(["AD_HOC", "PIPELINE"]), "choice": "crew", "reason": "Because."}
        elif "same_as" in fields:
            steps = dict.fromkeys(fields["steps"]["properties"], "Do it.")
            data = {"name": "recipe", "description": "Any job.", "same_as": "none of these", "steps": steps}
        elif "choice" in fields:
            data = {"choice": rng.choice(fields["choice"]["enum"]), "reason": "Because."}
        elif "tasks" in fields:
            needs = {"a": [], "b": [], "c": ["a", "b"]}
            data = {
                "tasks": [
                    {"id": k, "agent": rng.choice(["bo", "cy"]), "task": k, "needs": v}
                    for k, v in needs.items()
                ]
            }
        else:
            return Reply(f"Words {rng.random()}", output_tokens=tokens)
        return Reply(json.dumps(data), output_tokens=tokens)


def _arguments(rng, schema):
    return {name: f"Words {rng.random()}" for name in schema.get("required", [])}


def billed(requests):
    """Price what the double itself says that it billed."""
    total = Usage()
    for request in requests:
        counts = Usage(
            calls=int(request.completed),
            input_tokens=request.usage.get("input_tokens", 0),
            output_tokens=request.usage.get("output_tokens", 0),
            cache_read_tokens=request.usage.get("cache_read_input_tokens", 0),
            cache_write_tokens=request.usage.get("cache_creation_input_tokens", 0),
        )
        total = total.plus(counts.priced(TIER_PRICES[request.body["model"]]))
    return total
