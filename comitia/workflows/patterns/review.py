"""Draft, review, and draft again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from comitia.protocol.calls import Part
from comitia.protocol.records import Outcome
from comitia.squad.node import Node, labels
from comitia.squad.patterns import Review
from comitia.workflows.engine.brief import Role
from comitia.workflows.engine.refusals import refusals_are_final
from comitia.workflows.engine.roles import REVIEWER, SKEPTIC, excerpt, read_verdict
from comitia.workflows.engine.step import StepContext, pattern


@dataclass(frozen=True)
class Objection:
    """What a judge holds against a draft, as the producer will be shown it."""

    feedback: Part
    is_by_person: bool


async def objection_to(
    step: StepContext, judges: Sequence[tuple[Node, str, Role]], at: str | int, **changes: Any
) -> Objection | Outcome | None:
    """Ask each judge in turn. Return the first objection, or a judge's own stop, or None if all accept."""
    for judge, label, role in judges:
        outcome = await step.child(judge, at=at, label=label, role=role, **changes)
        if step.was_skipped(step.path_of(judge, at, label)):
            continue
        if not outcome.ok:
            return outcome
        verdict = await read_verdict(step, f"{at}/{label}", outcome)
        if not verdict.approved:
            return Objection(Part(value=verdict.reason, label="feedback", source=label), outcome.sent_back)
    return None


@pattern("review")
async def review(step: StepContext, node: Review) -> Outcome:
    """Give the first draft that every judge accepts, or at the limit the last."""
    brief = step.brief
    members = [member for member in (node.producer, node.reviewer, node.skeptic) if member]
    producer, *judge_labels = labels(members)
    judges = list(zip(members[1:], judge_labels, (REVIEWER, SKEPTIC), strict=False))
    source = (
        ()
        if brief.input.is_null
        else (Part(value=brief.input, label="source", source=brief.source, stable=True),)
    )
    requests = tuple(note for note in brief.notes if note.label == "revision_request")
    notes = brief.notes
    for number in range(1, node.max_rounds + 1):
        step.note(round=number)
        draft = await step.child(
            node.producer,
            at=number,
            label=producer,
            notes=notes,
            role=brief.role,
            repeats=node.max_rounds > 1,
            rejections=brief.rejections + number - 1,
        )
        # A pipeline goes on from a list with tolerated holes, so that must not get past the judges either.
        if not (draft.ok or (draft.tolerated and workflow.patched("partial-drafts-are-reviewed"))):
            return draft
        objection = await objection_to(
            step,
            judges,
            number,
            input=draft.output,
            source=producer,
            material=(*brief.material, *source),
            notes=requests,
            unverified=False,
            repeats=False,
            fans_out=0,
        )
        if objection is None:
            step.note(accepted=True)
            if draft.ok:
                return Outcome(output=draft.output)
            return Outcome(output=draft.output, ok=False, stop_reason=draft.stop_reason, tolerated=True)
        if isinstance(objection, Outcome):
            return Outcome.stopped(objection.stop_reason, draft.output)
        step.note(accepted=False, objection=excerpt(objection.feedback.value))
        notes = (*requests, Part(value=draft.output, label="previous_output"), objection.feedback)
    assert isinstance(objection, Objection)
    if objection.is_by_person and refusals_are_final():
        # With no round left, the person's last word on this draft is no.
        return Outcome(
            output=draft.output, ok=False, stop_reason="max_rounds", unverified=True, refused="rejected"
        )
    return Outcome(
        output=draft.output, ok=node.on_limit == "continue", stop_reason="max_rounds", unverified=True
    )
