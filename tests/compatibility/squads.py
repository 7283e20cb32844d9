"""The squads, tools and model replies behind the recorded home.

Definitions, tools' signatures and replies all go into stored hashes. Add to this file; change nothing in it.
"""

import asyncio
import json
import math
import zlib

from pydantic import BaseModel

from comitia import Squad, ToolContext, tool
from comitia.testing import HttpError, Reply, ToolCall

TASK = "Zażółć: write about the Aurora lamp."
# The tools' own log.
ACTS = []


def _act(name, subject, ctx):
    ACTS.append({"act": f"{name}: {str(subject)[:80]}", "key": ctx.idempotency_key})
    return f"{name} did {subject}"


class Receipt(BaseModel):
    text: str
    pages: int = 1


@tool
def note(subject: str, ctx: ToolContext) -> str:
    """Take a note."""
    return _act("note", subject, ctx)


@tool(approval=True)
def pay(subject: str, ctx: ToolContext) -> str:
    """Pay for something."""
    return _act("pay", subject, ctx)


@tool(name="печать")
def print_out(subject: str, ctx: ToolContext) -> Receipt:
    """Print at length, under a name that the API would refuse."""
    ctx.save("printed.txt", subject)
    return Receipt(text=_act("print", subject, ctx) + " and so on" * 500)


@tool(timeout=1)
async def wire(subject: str, ctx: ToolContext) -> str:
    """Send money, and never report the first time."""
    _act("wire", subject, ctx)
    if ctx.run_id not in PATIENT_RUNS:
        await asyncio.sleep(60)
    return "Wired."


PATIENT_RUNS = set()
TOOLS = [note, pay, print_out, wire]
AGENTS = {
    "cashier": {"tools": ["note", "pay"]},
    "clerk": {"tools": ["note", "печать"], "effort": "low"},
    "hoarder": {"tools": ["печать", "note"], "compact_at": 500},
    "scholar": {"memory": "brand", "remember": True, "recall": {"rewrite": True}},
    "typist": {"output": {"type": "object", "properties": {"title": {"type": "string"}}}, "tier": "auto"},
    "overloaded": {"fallback": "fast"},
}
ITEMS = ["tea", "jam", "rye"]
GATE = {"approval": "Go on?"}
PLAN = {"planner": "planner", "executors": ["writer", "clerk"], "verifier": "critic"}
CHAT = {"swarm": {"entry": "greeter", "handoffs": {"greeter": ["clerk"]}, "interactive": True}}


def chain(*stages):
    return {"pipeline": list(stages)}


def each(node, items=ITEMS, **options):
    return {"each": {"node": node, **options}, "input": items}


def squad(name, flow, **fields):
    text = json.dumps(flow)
    plain = "writer editor critic judge planner lead greeter router adapter unlucky"
    agents = {
        agent: {"instructions": f"Be the {agent}.", **AGENTS.get(agent, {})}
        for agent in [*plain.split(), *AGENTS]
        if f'"{agent}"' in text
    }
    return Squad(name=name, flow=flow, agents=agents, tools=TOOLS, **fields)


def squads(flows, fields=None):
    return {name: squad(name, flow, **(fields or {}).get(name, {})) for name, flow in flows.items()}


# Open in the home, each waiting for a person.
WAITING = squads(
    {
        "approval": chain("writer", GATE, "note", "editor"),
        "two-approvers": chain("writer", {"approval": {"approvers": ["ana", "bo"], "required": 2}}, "note"),
        "agent-tool": "cashier",
        "tool-step": chain("writer", "note", "pay", "editor"),
        "budget": chain("writer", "note", "editor"),
        "in-each": each(chain("note", "cashier", GATE, "pay")),
        "announced": chain("clerk", GATE),
        "checkpointed": {
            "parallel": [
                each(chain("note", "pay"), ITEMS[:2]),
                {"review": {"producer": "cashier", "reviewer": "critic"}},
                {"orchestrator": {"lead": "lead", "workers": ["cashier"]}},
                {"swarm": {"entry": "greeter", "handoffs": {"greeter": ["cashier"]}}},
                {"plan": {"planner": "planner", "executors": ["cashier"]}},
            ]
        },
        "repeat": chain("writer", "wire", "editor"),
    },
    {"budget": {"budget": {"calls": 1, "on_exceeded": "ask"}}},
)
CHATS = squads({"chat": CHAT, "checkpointed-chat": CHAT})

# Ended before their work was done.
UNFINISHED = squads(
    {
        "stopped": chain("writer", GATE, "cashier", "editor"),
        "stopped-each": each(chain("note", GATE, "cashier", "pay"), concurrency=1),
        "failed": chain(each(chain("note", GATE, "cashier", "pay")), "unlucky"),
        "cancelled": chain("clerk", GATE, "pay"),
    },
    {"stopped": {"budget": {"calls": 3}}, "stopped-each": {"budget": {"calls": 5}}},
)

# Ended well. Between them they store every kind of key.
FINISHED = squads(
    {
        "fixed-patterns": chain(
            {"parallel": {"branches": ["writer", "writer", "typist"], "merge": "editor"}},
            {"review": {"producer": "writer", "reviewer": "critic"}, "id": "draft", "save": "draft.md"},
            {"route": {"by": "router", "cases": {"left": "clerk", "right": "editor"}}},
            GATE,
            {"tool": {"name": "печать", "arguments": {"subject": {"from": "steps.draft"}}}},
            {"agent": "editor", "summarize": 100},
            {"vote": ["writer", "editor", "critic"]},
        ),
        "deciding-patterns": chain(
            {"debate": {"debaters": ["writer", "editor", "critic"], "judge": "judge", "rounds": 2}},
            {"orchestrator": {"lead": "lead", "workers": ["cashier"]}},
            {"swarm": {"entry": "greeter", "handoffs": {"greeter": ["clerk"]}}},
            {"plan": PLAN},
        ),
        "items": each(chain("note", "cashier", GATE, "pay"), ["tea", "jam", "tea"]),
        "compaction": "hoarder",
        "recall": "scholar",
        "learning": {"triage": {"router": "router", "adapter": "adapter", "ad_hoc": {"plan": PLAN}}},
    },
    {"learning": {"archive": "archive"}},
)

# Kept only as histories.
REPLAYED = squads(
    {
        "fallback": "overloaded",
        "batch": each("writer", batch=True),
        "revised": chain("writer", GATE, "note"),
        "edited": chain("writer", GATE, "pay"),
        "expired": chain("writer", {"approval": {"timeout": "2s", "escalate_after": "1s"}}),
        "sampled": "writer",
        "rejected-agent-tool": "cashier",
        "rejected-budget": chain("writer", "editor"),
        "rejected-in-parallel": chain(
            {"parallel": {"branches": ["writer", GATE], "on_failure": "continue"}}, "editor"
        ),
        "rejected-in-strict-parallel": {"parallel": ["writer", "pay"]},
        "rejected-in-vote": chain({"vote": ["writer", "editor", chain(GATE, "critic")]}, "editor"),
        "rejected-in-review": {"review": {"producer": "writer", "reviewer": GATE, "max_rounds": 2}},
        "rejected-in-panel": chain(
            {
                "review": {
                    "producer": "writer",
                    "reviewer": {"vote": ["editor", "critic", chain(GATE, "judge")]},
                }
            },
            "note",
        ),
        "rejected-in-debate": {
            "debate": {"debaters": ["writer", "editor", chain(GATE, "critic")], "judge": "judge"}
        },
        "rejected-in-each": each("pay", on_failure="continue"),
        "rejected-delegation": {
            "orchestrator": {"lead": "lead", "workers": [{**chain("writer", GATE), "id": "crew"}]}
        },
        "rejected-in-plan": {
            "plan": {
                "planner": "planner",
                "executors": [{**chain("writer", GATE), "id": "crew"}],
                "max_replans": 0,
            }
        },
    },
    {"sampled": {"judging": {"share": 1}}, "rejected-budget": {"budget": {"calls": 1, "on_exceeded": "ask"}}},
)


def reply(request):
    """Answer from the request alone: use each tool once, in order, and then reply."""
    if request.agent == "overloaded" and "haiku" not in request.body["model"]:
        return HttpError(529, headers={"retry-after-ms": "10"})
    tools, used = request.body.get("tools", []), len(request.tool_results)
    if used < len(tools) and "<summary>" not in request.last:
        arguments = _example(tools[used]["input_schema"], f"Aurora {request.step} {used}")
        identity = f"toolu_{zlib.crc32(request.step.encode())}_{used}"
        return Reply(calls=[ToolCall(tools[used]["name"], arguments, identity)], thinking="Hm.")
    if request.schema is None:
        return f"Words of {request.step}."
    data = _example(request.schema, "lamp")
    if "tasks" in data:
        task = data["tasks"][0]
        data["tasks"] = [task | {"id": "a", "needs": []}, task | {"id": "b", "needs": ["a"]}]
    return data | ({"route": "AD_HOC"} if "route" in data else {})


def _example(schema, text, root=None):
    root = root or schema
    if "$ref" in schema:
        return _example(root["$defs"][schema["$ref"].rpartition("/")[2]], text, root)
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        return {name: _example(part, text, root) for name, part in schema.get("properties", {}).items()}
    if schema.get("type") == "array":
        return [_example(schema["items"], text, root)]
    return {"boolean": True, "integer": 4, "number": 4}.get(schema.get("type"), text)


class TrigramEmbedder:
    """Counts hashed runs of three letters, so that no model has to be downloaded, now or years from now."""

    name = "trigrams"
    max_tokens = 200

    def count_tokens(self, text):
        return len(text) // 4

    def embed(self, texts, *, query=False):
        return [self._vector(f"  {text.lower()} ") for text in texts]

    def _vector(self, text):
        slots = [zlib.crc32(text[start : start + 3].encode()) % 64 for start in range(len(text) - 2)]
        counts = [slots.count(slot) for slot in range(64)]
        return [count / math.hypot(*counts) for count in counts]
