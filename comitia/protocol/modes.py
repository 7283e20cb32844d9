"""All that a rehearsal, a comparison or a dry run does differently from real work."""

from dataclasses import dataclass
from typing import Literal, TypeVar

from comitia.protocol.public import Purpose

T = TypeVar("T")

Pretence = Literal["always", "gated"]


@dataclass(frozen=True)
class Mode:
    """A rehearsal walks a squad on placeholder replies. A comparison runs it for real with nobody there.

    A dry run resumes a real one with real models, and with no tool and no approver.
    """

    is_rehearsal: bool
    purpose: Purpose

    @property
    def is_real_work(self) -> bool:
        """Whether the run may be archived, judged and learned from, and its agents may keep notes."""
        return self.purpose == "work" and not self.is_rehearsal

    @property
    def is_dry(self) -> bool:
        """Whether the run is a what-if, in which recorded results and placeholders stand in for tools."""
        return self.purpose == "what_if"

    @property
    def has_people(self) -> bool:
        """Whether anyone is there to decide at a gate or add to the budget."""
        return self.purpose not in ("comparison", "what_if")

    @property
    def has_sender(self) -> bool:
        """Whether anyone is there to send a message. Whoever starts a dry run can talk to it."""
        return self.purpose != "comparison"

    def real_or(self, real: T, *, in_rehearsal: T) -> T:
        """Give what real replies led to, or what lets a rehearsal walk on where placeholders cannot."""
        return in_rehearsal if self.is_rehearsal else real

    def pretence(self, *, is_past_skipped_gate: bool) -> Pretence | None:
        """Say which tools only pretend to act. None may act on an approval that nobody gave."""
        if self.is_rehearsal or self.is_dry or is_past_skipped_gate:
            return "always"
        return None if self.has_people else "gated"
