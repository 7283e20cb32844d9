"""The run's one budget. A call reserves its worst case first, and settles what it really used."""

from bisect import bisect_left

from pydantic import Field

from comitia.protocol.calls import ModelCall
from comitia.protocol.payload import Payload
from comitia.protocol.usage import USD_DIGITS, RunUsage, Usage
from comitia.squad.budget import Budget

# A reply with less room than this is not worth paying for.
USEFUL_TOKENS = 512


def exceeded_caps(budget: Budget, usage: Usage) -> list[str]:
    """Name the caps that this much usage would pass."""
    used = {"usd": round(usage.usd or 0, USD_DIGITS), "tokens": usage.tokens, "calls": usage.calls}
    return [name for name, cap in budget.caps.items() if used[name] > cap]


def affordable_tokens(budget: Budget | None, committed: Usage, call: ModelCall) -> int:
    """Return the largest `max_tokens`, up to the call's own, whose worst case fits; or 0."""

    def is_too_many(max_tokens: int) -> bool:
        worst = call.model_copy(update={"max_tokens": max_tokens}).worst_case()
        # An unpriced call elsewhere must not hide this budget's dollars.
        known = committed.model_copy(update={"usd": committed.usd or 0})
        return budget is not None and bool(exceeded_caps(budget, known.plus(worst)))

    if not is_too_many(call.max_tokens):
        return call.max_tokens
    return 0 if is_too_many(1) else bisect_left(range(1, call.max_tokens), True, key=is_too_many)


class Spending(Payload):
    """What the run may spend, has spent, and holds for calls in flight.

    Attributes:
        raises: How often a person has added to the budget.
        version: Changes whenever room may have appeared.
    """

    budget: Budget = Budget()
    usage: RunUsage = RunUsage()
    held: dict[str, Usage] = Field(default_factory=dict)
    raises: int = 0
    version: int = 0

    def affordable_tokens(self, call: ModelCall) -> int:
        """Return how long a reply can be reserved now."""
        held = self.held.values()
        usd, tokens = sum(usage.usd or 0 for usage in held), sum(usage.tokens for usage in held)
        reserved = Usage(usd=usd, calls=len(held), input_tokens=tokens)
        return affordable_tokens(self.budget, self.usage.plus(reserved), call)

    def reserve(self, call: ModelCall) -> None:
        """Hold a call's worst case."""
        self.held[call.id] = call.worst_case()

    def settle(self, call: ModelCall, spent: Usage) -> None:
        """Release a call's reservation and charge what it used."""
        self.held.pop(call.id, None)
        if spent != Usage():
            self.usage = self.usage.charged(call.agent, spent)
        self.version += 1
