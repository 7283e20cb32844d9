"""Questions. Each is a gate, so it waits, is listed, expires and is reused as an approval is."""

from collections.abc import Sequence
from datetime import timedelta

from comitia.formats.placeholders import placeholder
from comitia.protocol.manifest import Shape
from comitia.protocol.records import GateRecord
from comitia.protocol.values import Value
from comitia.workflows.engine.step import StepContext
from comitia.workflows.people.gates import GateRequest, ask_person

_UNASKED = "[Not asked: a person would answer here.]"


def question(
    path: str,
    prompt: str,
    *,
    shape: Shape | None = None,
    choices: Sequence[str] = (),
    people: Sequence[str] = (),
    timeout: timedelta | None = None,
    subject: Value | None = None,
) -> GateRequest:
    """Describe a question, whose `subject` is shown beside it."""
    return GateRequest(
        path=path,
        kind="question",
        prompt=prompt,
        subject=subject or Value(),
        shape=shape,
        choices=tuple(choices),
        approvers=tuple(people),
        timeout=timeout,
    )


async def ask_question(step: StepContext, name: str, request: GateRequest) -> GateRecord:
    """Wait until a question is answered, rejected or expired. A comparison skips it."""
    return await ask_person(step, name, request)


def answer_of(record: GateRecord) -> Value:
    """Return the answer, or a placeholder where a comparison had nobody to ask."""
    gate = record.gate
    if record.answer:
        return record.answer
    if gate.choices:
        return Value(data=gate.choices[0])
    return Value(data=placeholder(gate.answer_schema) if gate.answer_schema else _UNASKED)
