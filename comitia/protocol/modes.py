"""All that a rehearsal or a comparison does differently from real work. Other code asks the run's mode."""

from dataclasses import dataclass
from typing import Literal, TypeVar

from comitia.protocol.public import Purpose

T = TypeVar("T")

Pretence = Literal["always", "gated"]


@dataclass(frozen=True)
class Mode:
    """A rehearsal walks a squad on placeholder replies. A comparison runs it for real with nobody there."""

    is_rehearsal: bool
    purpose: Purpose

    @property
    def is_real_work(self) -> bool:
        """Whether the run may be archived, judged and learned from, and its agents may keep notes."""
        return self.purpose == "work" and not self.is_rehearsal

    @property
    def has_people(self) -> bool:
        """Whether anyone is there to decide at a gate, add to the budget or send a message."""
        return self.purpose != "comparison"

    def real_or(self, real: T, *, in_rehearsal: T) -> T:
        """Give what real replies led to, or what lets a rehearsal walk on where placeholders cannot."""
        return in_rehearsal if self.is_rehearsal else real

    def pretence(self, *, is_past_skipped_gate: bool) -> Pretence | None:
        """Say which tools only pretend to act. None may act on an approval that nobody gave."""
        if self.is_rehearsal or is_past_skipped_gate:
            return "always"
        return None if self.has_people else "gated"
