"""Independent choices, counted."""

from collections import Counter

from comitia.protocol.public import StopReason
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.patterns import APPROVING_CHOICES, Vote
from comitia.workflows.engine.roles import Verdict, read_choice, voter, wants_verdict
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.patterns.parallel import fan_out


def count(node: Vote, tally: Counter[str]) -> tuple[str | None, StopReason]:
    """Return the winning choice, or why there is none."""
    # One flag is enough by definition, so a quorum must never silence it.
    if node.flag is not None and tally[node.flag]:
        return node.flag, "done"
    if tally.total() < (node.quorum or len(node.voters) // 2 + 1):
        return None, "no_quorum"
    (leader, votes), *others = tally.most_common()
    if node.rule == "unanimous":
        return (None, "tie") if others else (leader, "done")
    return (None, "tie") if others and others[0][1] == votes else (leader, "done")


@pattern("vote")
async def vote(step: StepContext, node: Vote) -> Outcome:
    """Give the winning choice. A voter who fails, or names no choice, abstains."""
    results = await fan_out(step, node.voters, tolerant=True, role=voter(node.choices))
    ballots: dict[str, str] = {}
    for name, result in results.items():
        if isinstance(result, Outcome) and result.ok and not step.was_skipped(f"{step.path}/{name}"):
            choice = await read_choice(step, name, result.output)
            if choice in node.choices:
                ballots[name] = str(choice)
    tally = Counter(ballots.values())
    winner, reason = count(node, tally)
    abstained = [name for name in results if name not in ballots]
    step.note(tally=dict(tally), **({"abstained": abstained} if abstained else {}))
    if wants_verdict(step) and reason != "no_quorum":
        said = {name: r.output for name, r in results.items() if name in ballots and isinstance(r, Outcome)}
        approved = winner is not None and winner.lower() in APPROVING_CHOICES
        return Outcome(output=Verdict(approved, Value(parts=said)).as_value())
    if winner is None:
        return Outcome.stopped(reason)
    return Outcome(output=Value(data=winner))
