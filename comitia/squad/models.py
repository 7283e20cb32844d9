"""The one place where tiers become models, and what those models cost."""

from typing import Literal

from pydantic import Field

from comitia.squad.base import Definition

Tier = Literal["fast", "standard", "premium"]
TIERS: tuple[Tier, ...] = ("fast", "standard", "premium")

# Anthropic's surcharge for inference in the United States alone.
US_FACTOR = 1.1


class Price(Definition):
    """A model's rates, in dollars per million tokens.

    Attributes:
        cache_read: By default a tenth of `input`.
        cache_write: For the five-minute lifetime; by default 1.25 times `input`.
        cache_write_1h: By default twice `input`.
        web_search: Dollars for one search.
        long_after: Input tokens above which every token of a request costs `long_factor` times more.
        context_window: How many tokens the model takes.
        us_factor: How many times more tokens cost when the `inference_geo` is `us`; by default 1.1.
    """

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)
    cache_write_1h: float | None = Field(default=None, ge=0)
    web_search: float = Field(default=0.01, ge=0)
    long_after: int | None = Field(default=None, gt=0)
    long_factor: float = Field(default=1, ge=1)
    context_window: int = Field(default=200_000, gt=0)
    us_factor: float | None = Field(default=None, ge=1)

    def in_region(self, geo: str | None) -> "Price":
        """Return the rates of a request that is served in a region."""
        factor = (self.us_factor or US_FACTOR) if geo == "us" else 1
        rates = self.model_dump(include={"input", "output", "cache_read", "cache_write", "cache_write_1h"})
        raised = {name: rate * factor for name, rate in rates.items() if rate}
        return self.model_copy(update={**raised, "us_factor": 1})

    def cost(
        self, *, input: int = 0, output: int = 0, read: int = 0, write: int = 0, write_1h: int = 0
    ) -> float:
        """Price one request's tokens. No count includes another."""
        rates = (
            (self.cache_read, 0.1, read),
            (self.cache_write, 1.25, write),
            (self.cache_write_1h, 2, write_1h),
        )
        cached = sum((self.input * share if rate is None else rate) * count for rate, share, count in rates)
        is_long = self.long_after is not None and input + read + write + write_1h > self.long_after
        return (
            (self.input * input + self.output * output + cached) * (self.long_factor if is_long else 1) / 1e6
        )


TIER_MODELS: dict[Tier, str] = {
    "fast": "claude-haiku-5-5",
    "standard": "claude-sonnet-5-6",
    "premium": "claude-opus-5-6",
}

# Other models are priced by the genai-prices package.
TIER_PRICES = {
    "claude-haiku-5-5": Price(
        input=0.10, output=0.50, long_after=100_000, long_factor=5, context_window=1_000_000
    ),
    "claude-sonnet-5-6": Price(input=2, output=10, cache_read=0.10, context_window=1_000_000),
    "claude-opus-5-6": Price(input=4, output=20, cache_read=0.20, context_window=1_000_000),
}
