"""A gate in the flow."""

from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.patterns import Approval
from comitia.squad.people import listed, references_among
from comitia.workflows.engine.roles import Verdict, wants_verdict
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.people.addressing import people_of, prompt_of, require_enough
from comitia.workflows.people.gates import GateRequest, ask_person


@pattern("approval")
async def approval(step: StepContext, node: Approval) -> Outcome:
    """Give the input, or the edit, once a person approves. As a reviewer, give their verdict."""
    brief = step.brief
    subject = brief.task if brief.input.is_null and brief.source is None else brief.input
    is_reviewer = wants_verdict(step)
    approvers = await people_of(step, "approvers", node.approvers)
    deputies = await people_of(step, "escalate_to", node.escalate_to)
    require_enough(approvers and approvers + deputies, node.required)
    question = GateRequest(
        path=step.path,
        prompt=await prompt_of(step, node.prompt),
        subject=subject,
        timeout=node.timeout,
        approves_on_timeout=node.on_timeout == "approve",
        approvers=approvers,
        required=node.required,
        escalate_after=node.escalate_after,
        escalate_to=deputies,
        editable=not is_reviewer and node.required == 1,
        revisable=brief.revisable or is_reviewer,
        unverified=brief.unverified,
    )
    record = await ask_person(step, "gate", question)
    gate = record.gate
    comment = gate.decisions[-1].comment or "" if gate.decisions else ""
    step.note(approval=gate.id, decision=gate.status, by=[decision.by for decision in gate.decisions])
    if gate.status in ("rejected", "expired"):
        return Outcome.refused_at(gate, subject)
    if is_reviewer:
        is_revised = gate.status == "revised"
        return Outcome(output=Verdict(not is_revised, Value(data=comment)).as_value(), sent_back=is_revised)
    if gate.status == "revised":
        return Outcome(output=subject, ok=False, stop_reason="rejected", revision=comment)
    found = _deciders(approvers, deputies, node.required) if _has_references(node) else ()
    return Outcome(output=record.edit or subject, approvers=found)


def rule_passed(node: Approval, outcome: Outcome) -> tuple[tuple[str, ...], int]:
    """Return the approvers of an approval that has passed, and how many of them it required."""
    if _has_references(node):
        return outcome.approvers, node.required
    approvers, deputies = (tuple(map(str, listed(people))) for people in (node.approvers, node.escalate_to))
    return _deciders(approvers, deputies, node.required), node.required


def _has_references(node: Approval) -> bool:
    return bool(references_among(node.approvers) or references_among(node.escalate_to))


def _deciders(approvers: tuple[str, ...], deputies: tuple[str, ...], required: int) -> tuple[str, ...]:
    """Deputies count only if the approvers are too few."""
    return approvers + (deputies if len(approvers) in range(1, required) else ())
