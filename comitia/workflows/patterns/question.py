"""A question in the flow."""

from comitia.protocol.manifest import Shape, shape_key
from comitia.protocol.records import Outcome
from comitia.squad.patterns import Question
from comitia.workflows.engine.roles import FLOW_OUTPUT
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.people import questions
from comitia.workflows.people.addressing import people_of, prompt_of


@pattern("question")
async def question(step: StepContext, node: Question) -> Outcome:
    """Give a person's answer."""
    declared = node.declared_output()
    key = None if declared is None else shape_key(declared)
    shape, choices = _expected(step, node, key)
    request = questions.question(
        step.path,
        await prompt_of(step, node.prompt),
        shape=shape,
        choices=choices,
        people=await people_of(step, "people", node.people),
        timeout=node.timeout,
        subject=step.brief.input,
    )
    record = await questions.ask_question(step, "gate", request)
    gate = record.gate
    step.note(approval=gate.id, decision=gate.status, by=[decision.by for decision in gate.decisions])
    if gate.status == "rejected" or gate.status == "expired":
        return Outcome.refused_at(gate, step.brief.input)
    return Outcome(output=questions.answer_of(record).model_copy(update={"shape": key}))


def _expected(step: StepContext, node: Question, key: str | None) -> tuple[Shape | None, tuple[str, ...]]:
    """Return the answer's shape or its choices. A person who votes or routes picks as an agent would."""
    if node.choices:
        return None, node.choices
    if key:
        return step.manifest.shapes[key], ()
    if step.brief.role is None:
        return None, ()
    shape = step.brief.role.shape
    if step.brief.role.name == FLOW_OUTPUT:
        return shape, ()
    fields = shape.json_schema.get("properties", {})
    choices = fields["choice"].get("enum", ()) if fields.keys() == {"choice", "reason"} else ()
    return (None, tuple(choices)) if choices else (shape, ())
