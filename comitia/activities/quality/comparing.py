"""Hands a comparison its tasks, and stores its trials."""

import asyncio

from pydantic import ValidationError

from comitia.activities.registration import implements, require_store
from comitia.activities.services import Services
from comitia.errors import InputError
from comitia.protocol.comparing import (
    READ_TASK_PAGE,
    RECORD_TRIALS,
    Case,
    ComparisonInput,
    Experiment,
    TaskPage,
    Trials,
)
from comitia.protocol.judging import EvaluationInput
from comitia.protocol.payload import from_json, to_json
from comitia.protocol.public import RunInput
from comitia.protocol.records import Nothing
from comitia.protocol.values import INLINE_BYTES
from comitia.quality.experiments import require_comparable
from comitia.quality.rubrics import DEFAULT_RUBRIC
from comitia.squad.base import problems_of
from comitia.store.quality import trials


@implements(READ_TASK_PAGE)
async def read_task_page(services: Services, request: ComparisonInput) -> TaskPage:
    """Return the next tasks. Before the first, refuse whatever would fail them all."""
    require_store(services, request.store)
    return await asyncio.to_thread(_wave, services, request)


def _wave(services: Services, request: ComparisonInput) -> TaskPage:
    try:
        experiment = Experiment.model_validate(from_json(services.store.artifacts.get(request.experiment)))
    except ValueError as error:
        problem = problems_of(error)[0] if isinstance(error, ValidationError) else error
        raise InputError(f"The experiment is not valid. {problem}") from None
    start, first = request.progress.done, experiment.squads["A"]
    if not start:
        require_comparable(experiment, services.code)
    # Measures of memory are no part of the overall score, so a comparison does not pay for them.
    rubric = (experiment.judging.rubric or DEFAULT_RUBRIC).model_copy(update={"memory": False})
    return TaskPage(
        total=len(experiment.cases),
        caps=experiment.caps,
        squads=experiment.squads,
        runs=[_run_of(services, case) for case in experiment.cases[start : start + experiment.concurrency]],
        judge=EvaluationInput(
            run_id="",
            judging=experiment.judging.model_copy(update={"rubric": rubric}),
            models=first.get("models", {}),
            prices=experiment.squads["B"].get("prices", {}) | first.get("prices", {}),
        ),
        history_events=services.settings.history_events,
    )


def _run_of(services: Services, case: Case) -> RunInput:
    run = RunInput(
        squad="", task=case.task, context=case.context, purpose="comparison", store=services.store.id
    )
    if len(data := to_json(case.input).encode()) > INLINE_BYTES:
        return run.model_copy(update={"input_file": services.store.artifacts.put("input.json", data)})
    return run.model_copy(update={"input": case.input})


@implements(RECORD_TRIALS)
async def record_trials(services: Services, finished: Trials) -> Nothing:
    """Store the trials of one page of tasks."""
    await services.write_patiently(trials.record, finished)
    return Nothing()
