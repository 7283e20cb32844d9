"""The tools and models that scenarios use, as plain facts that both the world and the oracle read."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rule:
    """Who must agree at a gate. With no `approvers`, anyone may."""

    approvers: tuple[str, ...] = ()
    required: int = 1

    def allows(self, person):
        return not self.approvers or person in self.approvers


@dataclass(frozen=True)
class ToolFacts:
    """What a tool declares.

    Attributes:
        given: The arguments that every caller gives, besides `place`, `what` and `answer`.
        defaults: Those that no caller gives.
    """

    gate: Rule | None = None
    idempotent: bool = False
    given: dict = field(default_factory=dict)
    defaults: dict = field(default_factory=dict)


TOOLS = {
    "post": ToolFacts(),
    "ping": ToolFacts(),
    "look": ToolFacts(idempotent=True),
    "pay": ToolFacts(Rule()),
    "wire": ToolFacts(Rule()),
    "hurry": ToolFacts(Rule()),
    "refill": ToolFacts(Rule(("ana", "bo")), idempotent=True),
    "transfer": ToolFacts(Rule(("ana", "bo", "cy"), required=2)),
    "rotate": ToolFacts(Rule(("ana",)), given={"password": "correct horse"}),
    "label": ToolFacts(Rule(), given={"tags": ["amber", "blue", "coral", "dun", "ecru", "fawn"]}),
    "memo": ToolFacts(Rule(), defaults={"note": None}),
}
# It gives an `each` its items, and acts on nothing.
LISTER = "list_items"
# What a tool may do once it is called. All but `refuses` act first.
MISCONDUCT = ("raises", "hangs", "exits", "dies with its worker", "refuses")

MODELS = {"fast": "claude-haiku-5-5", "standard": "claude-sonnet-5-6", "premium": "claude-opus-5-6"}
FALLBACK = MODELS["premium"]
# Dollars for a million tokens.
PRICES = {
    MODELS["fast"]: {"input": 1, "output": 5, "cache_read": 0.1, "cache_write": 1.25},
    MODELS["standard"]: {"input": 2, "output": 10, "cache_read": 0.2, "cache_write": 2.5},
    MODELS["premium"]: {"input": 4, "output": 20, "cache_read": 0.4, "cache_write": 5},
}
# Every plan has these tasks, each with the tasks that it needs.
PLAN_NEEDS = {"a": [], "b": [], "c": ["a"]}
