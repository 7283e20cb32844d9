"""Sums over the ledger."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from sqlalchemy import ColumnElement, Select, case, func, literal, select

from comitia.protocol.usage import COUNTS, USD_DIGITS, Usage
from comitia.quality.scope import Scope
from comitia.squad.models import TIER_MODELS, TIER_PRICES, Price, Tier
from comitia.store.calls.ledger import IS_RESERVED
from comitia.store.tables import calls, runs

_DOLLARS = ("known_usd", "estimated_usd", "context_usd", "cache_saved_usd", "tiers_saved_usd")
SUMS = (*COUNTS, "unpriced_attempts", "reported_cache_writes", *_DOLLARS)

Sums = Mapping[str, Any]


def added(parts: Sequence[Sums]) -> dict[str, Any]:
    """Add up the `SUMS` of several rows."""
    total: dict[str, Any] = dict.fromkeys(SUMS, 0)
    for part in parts:
        for name in SUMS:
            total[name] += part[name] or 0
    return total


@dataclass(frozen=True)
class Tiers:
    """Which model each tier is, and any prices that replace the built-in ones."""

    models: Mapping[Tier, str] = field(default_factory=lambda: TIER_MODELS)
    prices: Mapping[str, Price] = field(default_factory=dict)

    def price(self, tier: Tier) -> Price | None:
        """Return a tier's rates for requests of ordinary length."""
        price = self.prices.get(self.models[tier]) or TIER_PRICES.get(self.models[tier])
        return price.model_copy(update={"long_after": None}) if price else None


class Cost(Usage):
    """Spending, and what it is made of. Every figure in dollars is None if any price is unknown.

    Attributes:
        known_usd: The part that has a price.
        estimated_usd: The part charged for attempts that never reported their usage.
        context_share: The part of `usd`, from 0 to 1, that paid for input.
        cache_saved_usd: Against the same input uncached. Negative when writes were never read.
        tiers_saved_usd: Against the same tokens on the standard tier. Premium calls count against it.
        usd_per_completed_task: All of `usd`, failed runs included, over the tasks that ended `ok`.
    """

    known_usd: float = 0
    estimated_usd: float = 0
    context_share: float | None = None
    cache_saved_usd: float | None = 0
    tiers_saved_usd: float | None = 0
    usd_per_completed_task: float | None = None

    @classmethod
    def of(cls, parts: Sequence[Sums], completed: int = 0, **fields: Any) -> Self:
        """Add up rows of `summed`."""
        total = added(parts)
        dollars = {name: round(float(total[name]), USD_DIGITS) for name in _DOLLARS}
        usd = None if total["unpriced_attempts"] else dollars["known_usd"]
        is_tiered = usd is not None and all(part["tiers_saved_usd"] is not None for part in parts)
        return cls(
            **{name: int(total[name]) for name in COUNTS},
            usd=usd,
            known_usd=dollars["known_usd"],
            estimated_usd=dollars["estimated_usd"],
            context_share=round(dollars["context_usd"] / usd, 4) if usd else None,
            cache_saved_usd=None if usd is None else dollars["cache_saved_usd"],
            tiers_saved_usd=dollars["tiers_saved_usd"] if is_tiered else None,
            usd_per_completed_task=round(usd / completed, USD_DIGITS)
            if usd is not None and completed
            else None,
            **fields,
        )


def summed(scope: Scope, tiers: Tiers, *keys: ColumnElement[Any]) -> Select[Any]:
    """Make the query that gives `SUMS` for each value of the keys."""
    sums = (
        *(func.sum(calls.c[name]).label(name) for name in COUNTS),
        (func.count() - func.count(calls.c.usd)).label("unpriced_attempts"),
        func.sum(calls.c.usd).label("known_usd"),
        func.sum(case((calls.c.estimated, calls.c.usd))).label("estimated_usd"),
        func.sum(calls.c.context_usd).label("context_usd"),
        _reported(calls.c.cache_write_tokens + calls.c.cache_write_1h_tokens).label("reported_cache_writes"),
        _reported(calls.c.uncached_context_usd - calls.c.context_usd).label("cache_saved_usd"),
        _reported(_saved_by_tier(tiers)).label("tiers_saved_usd"),
    )
    return (
        select(*keys, *sums)
        .join_from(runs, calls, calls.c.run_id == runs.c.run_id)
        .where(*scope.of_runs(), *scope.during(calls.c.started_at), ~IS_RESERVED)
        .group_by(*keys)
    )


def _reported(amount: ColumnElement[Any]) -> ColumnElement[Any]:
    """Sum without the estimates, whose worst case has every token written to the cache."""
    return func.sum(case((calls.c.estimated, 0), else_=amount))


def _saved_by_tier(tiers: Tiers) -> ColumnElement[Any]:
    others = {tiers.models["fast"], tiers.models["premium"]} - {tiers.models["standard"]}
    if (price := tiers.price("standard")) is None:
        return case((calls.c.model.not_in(others), literal(0.0)))
    tokens = (
        calls.c.input_tokens * price.cost(input=1)
        + calls.c.output_tokens * price.cost(output=1)
        + calls.c.cache_read_tokens * price.cost(read=1)
        + calls.c.cache_write_tokens * price.cost(write=1)
        + calls.c.cache_write_1h_tokens * price.cost(write_1h=1)
    )
    standard = tokens * case((calls.c.batch, 0.5), else_=1.0) + calls.c.web_searches * price.web_search
    return case((calls.c.model.in_(sorted(others)), standard - calls.c.usd), else_=0.0)
