"""Finds a model's price: the user's, a tier's, or the genai-prices package's."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any

from comitia.squad.models import TIER_PRICES, Price

_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}


def price_of(model: str, overrides: Mapping[str, Price]) -> Price | None:
    """Return a model's rates, or None if nobody knows them."""
    return overrides.get(model) or TIER_PRICES.get(model) or _published_price(model)


@cache
def _published_price(model: str) -> Price | None:
    # Its data takes a second or more to import, which a squad on the tiers need not pay.
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, info = get_snapshot().find_provider_model(model, None, "anthropic", None)
    except LookupError:
        return None
    rates = info.get_prices(datetime.now(UTC))
    published: dict[str, Any] = {name: getattr(rates, field, None) for name, field in _RATES.items()}
    fields = {
        name: float(getattr(rate, "base", rate)) for name, rate in published.items() if rate is not None
    }
    if not {"input", "output"} <= fields.keys():
        return None
    # Where long requests raise the rates unevenly, the largest rise keeps the cap safe.
    tiers = [(tier, rate.base) for rate in published.values() for tier in getattr(rate, "tiers", ())]
    long = tiers and {
        "long_after": min(tier.start for tier, _ in tiers),
        "long_factor": float(max(tier.price / base for tier, base in tiers)),
    }
    return Price(**fields, **(long or {}), context_window=info.context_window or 200_000)
