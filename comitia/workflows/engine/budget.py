"""The run's one budget. A call reserves its worst case first, and settles what it really used."""

from bisect import bisect_left
from functools import cached_property, reduce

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


def _fits(budget: Budget, committed: Usage, call: ModelCall, max_tokens: int) -> bool:
    worst = call.model_copy(update={"max_tokens": max_tokens}).worst_case()
    # An unpriced call elsewhere must not hide this budget's dollars.
    known = committed.model_copy(update={"usd": committed.usd or 0})
    return not exceeded_caps(budget, known.plus(worst))


def affordable_tokens(budget: Budget | None, committed: Usage, call: ModelCall) -> int:
    """Return the largest `max_tokens`, up to the call's own, whose worst case fits; or 0."""
    if budget is None or _fits(budget, committed, call, call.max_tokens):
        return call.max_tokens
    if not _fits(budget, committed, call, 1):
        return 0
    return bisect_left(range(1, call.max_tokens), True, key=lambda n: not _fits(budget, committed, call, n))


def _counted(reservation: Usage) -> Usage:
    return Usage(usd=reservation.usd or 0, calls=1, input_tokens=reservation.tokens)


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

    @cached_property
    def _reserved(self) -> Usage:
        """The sum of what is held, kept up as it changes."""
        return reduce(Usage.plus, map(_counted, self.held.values()), Usage())

    def _release(self, call: ModelCall) -> None:
        if call.id in self.held:
            self._reserved = self._reserved.plus(_counted(self.held[call.id]), -1)
            del self.held[call.id]

    def must_wait(self, call: ModelCall, max_tokens: int, *, ignoring: int) -> bool:
        """Tell whether a reply this long does not fit, while more than `ignoring` calls hold reservations."""
        if len(self.held) <= ignoring or not max_tokens:
            return False
        return not _fits(self.budget, self.usage.plus(self._reserved), call, max_tokens)

    def affordable_tokens(self, call: ModelCall) -> int:
        """Return how long a reply can be reserved now."""
        return affordable_tokens(self.budget, self.usage.plus(self._reserved), call)

    def reserve(self, call: ModelCall) -> None:
        """Hold a call's worst case."""
        self._release(call)
        worst = call.worst_case()
        self._reserved = self._reserved.plus(_counted(worst))
        self.held[call.id] = worst

    def settle(self, call: ModelCall, spent: Usage) -> None:
        """Release a call's reservation and charge what it used."""
        self._release(call)
        if spent != Usage():
            self.usage = self.usage.charged(call.agent, spent)
        self.version += 1
