"""How `tier: auto` chooses: one policy, which a user can replace."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from comitia.squad.base import Member
from comitia.squad.models import TIERS, Tier

_SHORT_CHARACTERS = 8_000
_CRITICAL = re.compile(
    r"\b(critical|high[- ]stakes|irreversible|lawsuit|litigation|liability|regulator[sy]?|compliance"
    r"|vulnerabilit(?:y|ies)|breach|fraud|outage|diagnosis|dosage|prove|root cause)\b",
    re.IGNORECASE,
)
_SIMPLE = re.compile(
    r"\W*(?:please\s+)?(classify|label|tag|extract|list|count|sort|convert|format|reformat|proofread"
    r"|shorten|summari[sz]e|translate|look up)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Work:
    """What a policy is told about one step of an agent.

    Attributes:
        task: The run's task, or the one written for a delegate, or a conversation's latest message.
        input: The step's input, or None.
        tools: The names of the agent's own tools.
        role: What a pattern asks of the agent, such as `verdict` or `voter`.
        rejections: How many earlier attempts at this work were rejected.
        context: The run's trusted values.
    """

    agent: str
    task: str
    input: Any = None
    instructions: str = ""
    tools: tuple[str, ...] = ()
    role: str | None = None
    rejections: int = 0
    context: Mapping[str, Any] = field(default_factory=dict)


def by_difficulty(work: Work) -> tuple[Tier, str]:
    """Choose from the task's English wording and size, and go up a tier for each rejected attempt."""
    is_short = len(work.task) + len(str(work.input or "")) <= _SHORT_CHARACTERS
    if critical := _CRITICAL.search(work.task):
        level, reason = 2, f"critical work: the task says '{critical[1].lower()}'"
    elif (simple := _SIMPLE.match(work.task)) and is_short and work.role != "verdict":
        level, reason = 0, f"simple work: a short task to {simple[1].lower()}"
    else:
        level, reason = 1, "ordinary work"
    if work.rejections:
        reason += f", raised after {work.rejections} rejected attempt{'s' * (work.rejections > 1)}"
    return TIERS[min(level + work.rejections, len(TIERS) - 1)], reason


@dataclass(frozen=True)
class TierPolicy(Member):
    """Chooses the tier for agents with `tier: auto`."""

    function: Callable[[Work], tuple[Tier, str] | Awaitable[tuple[Tier, str]]]


def tier_policy(function: Callable[[Work], tuple[Tier, str] | Awaitable[tuple[Tier, str]]]) -> TierPolicy:
    """Mark a function, sync or async, that takes a `Work` and returns a tier and the reason for it.

    Put it in `tools.py`, or among the `tools` of a `Squad` or of `serve`. It should give the same answer
    for the same work, or a resume pays again for a step that was under way.
    """
    return TierPolicy(function)
