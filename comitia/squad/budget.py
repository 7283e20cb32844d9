"""How much a run, or one agent's step, may spend, and how urgent it is."""

from typing import Annotated, Literal

from pydantic import Field

from comitia.squad.base import Definition

# As Temporal counts them: 1 goes first.
PRIORITIES = range(1, 6)
Priority = Annotated[int, Field(ge=PRIORITIES[0], le=PRIORITIES[-1], strict=True)]


class Budget(Definition):
    """Caps on spending. A cap that is left out does not apply.

    Attributes:
        usd: Dollars.
        tokens: Input, cache and output tokens together.
        calls: Replies from a model.
        on_exceeded: At the cap, `stop` with the best result so far, or `ask` a person for more.
    """

    usd: float | None = Field(default=None, ge=0, strict=True)
    tokens: int | None = Field(default=None, ge=0, strict=True)
    calls: int | None = Field(default=None, ge=0, strict=True)
    on_exceeded: Literal["stop", "ask"] = "stop"

    @property
    def caps(self) -> dict[str, float]:
        """The caps that are set, by name."""
        caps = {"usd": self.usd, "tokens": self.tokens, "calls": self.calls}
        return {name: cap for name, cap in caps.items() if cap is not None}

    def overridden_by(self, other: "Budget | None") -> "Budget":
        """Return this budget with each field that `other` sets replaced."""
        return self.model_copy(
            update=other.model_dump(exclude_unset=True, exclude_none=True) if other else {}
        )

    def raised_by(self, extra: "Budget") -> "Budget":
        """Return this budget with `extra` added to each cap that both have."""
        raised = {name: round(cap + extra.caps.get(name, 0), 10) for name, cap in self.caps.items()}
        return self.model_copy(update=raised)


# Only a run with no cap at all gets these.
DEFAULT_CAPS = {"calls": 200, "tokens": 2_000_000}
