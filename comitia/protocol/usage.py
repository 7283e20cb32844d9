"""What calls have used and cost."""

from pydantic import Field

from comitia.protocol.payload import Payload
from comitia.squad.models import Price

COUNTS = (
    "calls",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "web_searches",
)
# Sums are rounded here so that the order of adding never shows.
USD_DIGITS = 10


class Usage(Payload):
    """Spending. No token count includes another.

    Attributes:
        usd: None when a model has no known price.
        calls: Replies. A failed attempt adds tokens and dollars, but no call.
        cache_write_tokens: Written for five minutes.
    """

    usd: float | None = 0.0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    web_searches: int = 0

    @property
    def prompt_tokens(self) -> int:
        """All input, cached or not."""
        return (
            self.input_tokens + self.cache_read_tokens + self.cache_write_tokens + self.cache_write_1h_tokens
        )

    @property
    def tokens(self) -> int:
        """What a `tokens` budget counts."""
        return self.prompt_tokens + self.output_tokens

    def plus(self, other: "Usage", sign: int = 1) -> "Usage":
        """Return the sum, or with a `sign` of -1 the difference."""
        usd = (
            None if self.usd is None or other.usd is None else round(self.usd + sign * other.usd, USD_DIGITS)
        )
        return Usage(usd=usd, **{name: getattr(self, name) + sign * getattr(other, name) for name in COUNTS})

    def priced(self, price: Price | None, *, batch: bool = False) -> "Usage":
        """Return the same counts with their cost. A batch halves the tokens' part."""
        if price is None:
            return self.model_copy(update={"usd": None})
        tokens = price.cost(
            input=self.input_tokens,
            output=self.output_tokens,
            read=self.cache_read_tokens,
            write=self.cache_write_tokens,
            write_1h=self.cache_write_1h_tokens,
        )
        usd = tokens * (0.5 if batch else 1) + self.web_searches * price.web_search
        return self.model_copy(update={"usd": round(usd, USD_DIGITS)})


class RunUsage(Usage):
    """A run's spending, with that of the runs it resumes."""

    by_agent: dict[str, Usage] = Field(default_factory=dict)

    def charged(self, agent: str, usage: Usage) -> "RunUsage":
        """Return the totals with more spending by one agent."""
        by_agent = {**self.by_agent, agent: self.by_agent.get(agent, Usage()).plus(usage)}
        return RunUsage(**self.plus(usage).__dict__, by_agent=by_agent)
