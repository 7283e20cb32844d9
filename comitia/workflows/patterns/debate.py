"""Independent answers, rebuttals, and a judge who cannot tell whose answer is whose."""

from collections.abc import Iterable
from functools import partial

from comitia.protocol.calls import Part
from comitia.protocol.payload import digest
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.node import labels
from comitia.squad.patterns import Debate
from comitia.workflows.agent.prompting import text
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.engine.stops import StepFailedError

_REBUT = (
    "Others have answered the same task. Rebut what is wrong in their answers, and accept what is right. "
    "Then give your whole answer again, since a judge will read only this reply. Do not say who you are."
)
_JUDGE = (
    "The input holds rival answers to the task, in no meaningful order. Weigh their evidence and reasoning, "
    "not their length or confidence, and give the answer that is best supported."
)


@pattern("debate")
async def debate(step: StepContext, node: Debate) -> Outcome:
    """Give the judge's reply. A debater who fails drops out, and any earlier answer of theirs stands."""
    brief = step.brief
    debaters = dict(zip(labels(node.debaters), node.debaters, strict=True))
    answers: dict[str, Value] = {}

    async def speak(number: int, name: str) -> Outcome | StepFailedError:
        notes = (*brief.notes, *_rebuttal_notes(step, name, answers))
        try:
            return await step.child(
                debaters[name],
                at=number,
                label=name,
                notes=notes,
                repeats=node.rounds > 1,
                fans_out=len(active),
            )
        except StepFailedError as error:
            return error

    active = list(debaters)
    for number in range(1, node.rounds + 1):
        step.note(round=number)
        results = await step.together(partial(speak, number, name) for name in active)
        given = {
            name: result.output
            for name, result in zip(active, results, strict=True)
            if isinstance(result, Outcome)
            and (result.ok or result.tolerated)
            and not step.was_skipped(step.path_of(debaters[name], number, name))
        }
        answers, active = answers | given, list(given)
        if not answers:
            if all(isinstance(result, StepFailedError) for result in results):
                raise next(result for result in results if isinstance(result, StepFailedError))
            return Outcome.stopped("no_quorum")
        if len(answers) == 1 or not active:
            break

    order = _shuffled(step, answers, "judge")
    dropped = [name for name in debaters if name not in active]
    step.note(order=order, **({"dropped_out": dropped} if dropped else {}))
    unnamed = Value(parts={f"answer_{place}": answers[name] for place, name in enumerate(order, 1)})
    source = () if brief.input.is_null else (Part(value=brief.input, label="source", source=brief.source),)
    return await step.child(
        node.judge,
        at="judge",
        input=await step.pack(unnamed, "answers"),
        source="debate",
        material=(*brief.material, *source),
        notes=(*brief.notes, text(_JUDGE)),
        role=brief.role,
        unverified=False,
        repeats=False,
        fans_out=0,
    )


def _rebuttal_notes(step: StepContext, name: str, answers: dict[str, Value]) -> list[Part]:
    if not answers:
        return []
    rivals = [rival for rival in _shuffled(step, answers, name) if rival != name]
    return [
        Part(value=answers[name], label="previous_output"),
        *(Part(value=answers[rival], label="rival_answer") for rival in rivals),
        text(_REBUT),
    ]


def _shuffled(step: StepContext, names: Iterable[str], reader: str) -> list[str]:
    """Order names differently in each run, and the same in its resumes, which then pay for nothing twice."""
    return sorted(names, key=lambda name: digest(step.run.ref.key_lineage, step.place.identity, reader, name))
