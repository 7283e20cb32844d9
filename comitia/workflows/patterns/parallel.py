"""Branches at once."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.node import Node, labels
from comitia.squad.patterns import Parallel
from comitia.workflows.engine.roles import Verdict, read_verdict, wants_verdict
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.engine.stops import StepFailedError


async def fan_out(
    step: StepContext, nodes: Sequence[Node], *, tolerant: bool, **changes: Any
) -> dict[str, Outcome | StepFailedError]:
    """Run nodes blind to each other, and return each one's outcome, or if `tolerant` its failure."""

    async def branch(node: Node, label: str) -> Outcome | StepFailedError:
        try:
            return await step.child(node, label=label, **{"fans_out": len(nodes), **changes})
        except StepFailedError as error:
            if not tolerant:
                raise
            return error

    names = labels(nodes)
    results = await step.together(
        partial(branch, node, name) for node, name in zip(nodes, names, strict=True)
    )
    return dict(zip(names, results, strict=True))


@pattern("parallel")
async def parallel(step: StepContext, node: Parallel) -> Outcome:
    """Give a map from branch to output, or what `merge` makes of it. A branch that failed gives null."""
    tolerant = node.on_failure == "continue"
    is_panel = wants_verdict(step) and node.merge is None
    results = await fan_out(
        step, node.branches, tolerant=tolerant, role=step.brief.role if is_panel else None
    )
    outcomes = {name: result for name, result in results.items() if isinstance(result, Outcome)}
    usable = {name: outcome for name, outcome in outcomes.items() if outcome.ok or outcome.tolerated}
    if not outcomes:
        raise next(result for result in results.values() if isinstance(result, StepFailedError))
    # What a person rejected, or a limit cut short, is not passed on as if it were finished.
    outputs = {name: usable[name].output if name in usable else Value() for name in results}
    if len(usable) < len(results) and not (tolerant and usable):
        stopped = next(outcome for name, outcome in outcomes.items() if name not in usable)
        best = {name: outcomes[name].output if name in outcomes else Value() for name in results}
        return Outcome.stopped(stopped.stop_reason, Value(parts=best))
    is_whole = len(usable) == len(results) and all(o.stop_reason != "partial" for o in usable.values())
    named = {
        branch.id: outputs[name] for branch, name in zip(node.branches, results, strict=True) if branch.id
    }
    unverified = any(outcome.unverified for outcome in usable.values())
    if is_panel:
        verdicts = {name: await read_verdict(step, name, outcome) for name, outcome in usable.items()}
        reasons = Value(parts={name: verdict.reason for name, verdict in verdicts.items()})
        outcome = Outcome(
            output=Verdict(all(v.approved for v in verdicts.values()), reasons).as_value(),
            sent_back=any(outcome.sent_back for outcome in usable.values()),
        )
    elif node.merge:
        merged = await step.pack(Value(parts=outputs), "branches")
        outcome = await step.child(
            node.merge,
            at="merge",
            input=merged,
            source="parallel",
            role=step.brief.role,
            unverified=unverified,
        )
    else:
        outcome = Outcome(output=Value(parts=outputs), ok=is_whole, tolerated=not is_whole)
    is_partial = not is_whole and outcome.stop_reason == "done"
    return outcome.model_copy(
        update={"named": named, "unverified": unverified or outcome.unverified}
        | ({"stop_reason": "partial"} if is_partial else {})
    )
