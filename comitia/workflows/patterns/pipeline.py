"""Stages in order, and the revisions that send work back."""

from collections.abc import Sequence
from typing import Any

from comitia.protocol.calls import Part
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.node import Node, labels
from comitia.squad.patterns import Approval, Pipeline, Question
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.patterns.approval import rule_passed


@pattern("pipeline")
async def pipeline(step: StepContext, node: Pipeline) -> Outcome:
    """Run each stage on the output of the one before, until one ends without `ok`."""
    stages, names = node.stages, labels(node.stages)
    done: list[Outcome] = []
    paths: list[str] = []
    runs = [0] * len(stages)
    comments: dict[int, tuple[Part, ...]] = {}
    drafts: dict[int, Part] = {}
    while (index := len(done)) < len(stages):
        runs[index] += 1
        label = names[index] if runs[index] == 1 else f"{names[index]}~{runs[index]}"
        target = _stage_to_revise(step, stages, paths)
        changes = _handed_on(step, stages, done)
        changes["approved_under"] = (*step.brief.approved_under, *_rules_passed(step, stages, done, paths))
        if index in drafts:
            changes |= {"notes": (drafts[index], *comments[index]), "rejections": runs[index] - 1}
        outcome = await step.child(
            stages[index],
            label=label,
            role=step.brief.role if index == len(stages) - 1 else None,
            revisable=step.brief.revisable
            if target is None
            else step.squad.kind_of(stages[target]) != "tool",
            **changes,
        )
        if outcome.revision is not None and target is not None:
            drafts[target] = Part(value=done[target].output, label="previous_output")
            comment = Part(value=Value(data=outcome.revision), label="revision_request", source="a person")
            comments[target] = (*comments.get(target, ()), comment)
            del done[target:], paths[target:]
        elif outcome.ok or outcome.tolerated:
            done.append(outcome)
            paths.append(step.path_of(stages[index], label=label))
        else:
            return outcome
    is_partial = any(outcome.stop_reason == "partial" for outcome in done)
    return done[-1].model_copy(
        update={
            "stop_reason": "partial" if is_partial else done[-1].stop_reason,
            "unverified": _is_unverified(step, stages, done, paths),
            "named": {},
        }
    )


def _handed_on(step: StepContext, stages: Sequence[Node], done: list[Outcome]) -> dict[str, Any]:
    if not done:
        return {}
    outputs = dict(step.brief.steps)
    for stage, outcome in zip(stages, done, strict=False):
        outputs |= outcome.named | ({stage.id: outcome.output} if stage.id else {})
    workers = [stage for stage in stages[: len(done)] if not isinstance(stage, Approval)]
    return {
        "input": done[-1].output,
        "source": _source(workers[-1]) if workers else step.brief.source or "approval",
        "steps": outputs,
        "unverified": done[-1].unverified,
        "fans_out": 0,
    }


def _source(stage: Node) -> str:
    """An answer such as `12` means nothing to the next agent without its question."""
    if isinstance(stage, Question) and isinstance(stage.prompt, str):
        return f"a person, who was asked: {stage.prompt}"
    return stage.label


def _rules_passed(
    step: StepContext, stages: Sequence[Node], done: list[Outcome], paths: list[str]
) -> list[tuple[tuple[str, ...], int]]:
    """Return each passed approval's approvers and their number."""
    return [
        rule_passed(stage, outcome)
        for stage, outcome, path in zip(stages, done, paths, strict=False)
        if isinstance(stage, Approval) and not step.was_skipped(path)
    ]


def _stage_to_revise(step: StepContext, stages: Sequence[Node], paths: list[str]) -> int | None:
    earlier = [
        i for i, path in enumerate(paths) if not (isinstance(stages[i], Approval) or step.was_skipped(path))
    ]
    return earlier[-1] if earlier else None


def _is_unverified(step: StepContext, stages: Sequence[Node], done: list[Outcome], paths: list[str]) -> bool:
    """Work built on an unverified draft stays so, until a person approves it."""
    unverified = False
    for stage, outcome, path in zip(stages, done, paths, strict=True):
        was_approved = isinstance(stage, Approval) and not step.was_skipped(path)
        unverified = not was_approved and (unverified or outcome.unverified)
    return unverified
