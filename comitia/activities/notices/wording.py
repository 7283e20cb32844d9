"""What a notice says. Its one link is Comitia's own, and no other text can become a link or a mention."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from comitia.formats.text import normalized
from comitia.protocol.notices import LimitEvent
from comitia.protocol.public import Gate
from comitia.protocol.values import as_text
from comitia.store.records.runs import RunSummary

_NAME_CHARACTERS = 80
_PROMPT_CHARACTERS = 300
_CONTENT_CHARACTERS = 1000
_LISTED_PEOPLE = 10

# Services disagree on how to escape, so markup's characters give way to ones that only look like them.
_LOOKALIKES = str.maketrans("<>[]*`~\\“”", '‹›()∗\'∼⧵""') | {ord("@"): "(at)"}
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
_LINKING = re.compile(
    r"""
      (?<=\S) \. (?![\s\d.,;:!?)"']|$)          # a host's name
    | (?<=[^\s\d]) \. (?=\d) | \. (?=\d+\.\d)   # or its number, but not an amount
    | 。 (?=[a-z])                              # which browsers take for a dot
    | (?<=[^\s\d]) : (?=\S) | : (?=/)           # a scheme, but not a time of day
    | & (?=\#?\w+;) | \# (?=[^\W\d])            # an entity, or a channel
    """,
    re.VERBOSE | re.IGNORECASE,
)
_WANTED = {"question": "An answer is needed", "budget": "More budget is needed"}
_STOPS = {
    "budget_exceeded": "It reached its budget or a limit.",
    "expired": "Nobody decided in time.",
    "partial": "Some of its items did not finish.",
}


@dataclass(frozen=True)
class Notice:
    """A message, with the place in the dashboard that it is about. `content` is a subject or an error."""

    title: str
    lines: list[str]
    page: str
    content: str | None = None

    def body(self, dashboard: str, *, as_markdown: bool) -> str:
        """Write the message. The link comes before the content, where a service's cut cannot reach it."""
        link, label = f"{dashboard}/#/{self.page}", "Open it in Comitia"
        opening = f"[{label}]({link})" if as_markdown else f"{label}: {link}"
        return "\n\n".join([*self.lines, opening, *([self.content] if self.content else [])])


def inert(text: str, most: int = _NAME_CHARACTERS) -> str:
    """Return outside text as one short line that no service takes for markup, a mention or a link."""
    plain = normalized("NFKC", " ".join(text[: 4 * most].split()))
    plain = "".join(each for each in plain if not unicodedata.category(each).startswith("C"))
    if len(plain) > most or len(text) > 4 * most:
        plain = f"{plain[:most]}…"
    return _LINKING.sub(r"(\g<0>)", _EMPHASIS.sub("＿", plain.translate(_LOOKALIKES)))


def of_gate(run: RunSummary, gate: Gate, *, is_escalation: bool, with_content: bool) -> Notice:
    """Say that a gate or a question waits."""
    wanted = "Still waiting, and escalated" if is_escalation else _WANTED.get(gate.kind, "Approval is needed")
    facts = []
    if gate.approvers:
        more = " and others" if len(gate.approvers) > _LISTED_PEOPLE else ""
        facts.append(f"It is for {', '.join(map(inert, gate.approvers[:_LISTED_PEOPLE]))}{more}.")
    if gate.required > 1:
        facts.append(f"{gate.required} people must approve.")
    if gate.deadline:
        facts.append(f"It waits until {gate.deadline.astimezone(UTC):%Y-%m-%d %H:%M} UTC.")
    return Notice(
        title=_titled(wanted, run),
        lines=[_quoted(gate.prompt, _PROMPT_CHARACTERS), *([" ".join(facts)] if facts else [])],
        page=f"inbox/{run.run_id}/{gate.id}",
        content=_content("Subject", gate.subject) if with_content else None,
    )


def of_failure(run: RunSummary, *, with_content: bool) -> Notice:
    """Say that a run failed, or stopped short of its end."""
    if run.error:
        what, why = "A run failed", f"The fault is {inert(run.error.kind)}."
    else:
        what = "A run stopped short"
        why = _STOPS.get(run.stop_reason or "", f"Its stop reason is {run.stop_reason}.")
    return Notice(
        title=_titled(what, run),
        lines=[why, f"To go on from there: comitia resume {run.run_id}"],
        page=f"runs/{run.run_id}",
        content=_content("Error", run.error.message) if run.error and with_content else None,
    )


def of_limit(limit: LimitEvent) -> Notice:
    """Say that a limit across runs is nearly used up."""
    amounts = [
        f"{_amount(measure, limit.used.get(measure, 0))} of {_amount(measure, cap)}"
        for measure, cap in limit.caps.items()
    ]
    who = "Runs" if limit.pot is None else f"The runs of {_quoted(limit.pot, _NAME_CHARACTERS)}"
    when = f" in {inert(limit.period)}" if limit.period else ""
    return Notice(
        title=f"A limit is nearly used up: {inert(limit.name)}",
        lines=[f"{who} have used {' and '.join(amounts)}{when}. They stop when they reach the limit."],
        page="cost",
    )


def _amount(measure: str, amount: float) -> str:
    if measure == "usd":
        return f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}"
    return f"{amount:,.0f} {inert(measure)}"


def _titled(what: str, run: RunSummary) -> str:
    return f"{what}: {inert(run.squad)}{' (a rehearsal)' if run.rehearsal else ''}"


def _quoted(text: str, most: int) -> str:
    return f"“{inert(text, most)}”"


def _content(name: str, value: Any) -> str | None:
    return None if value is None else f"{name}: {_quoted(as_text(value), _CONTENT_CHARACTERS)}"
