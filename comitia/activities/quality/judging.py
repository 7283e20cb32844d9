"""Readies a run for its judge, runs the Python checks, and stores the scores."""

import asyncio
from typing import Any

from sqlalchemy import Connection

from comitia.activities.registration import implements, require_store
from comitia.activities.services import Services, log
from comitia.errors import InputError, did_you_mean
from comitia.protocol.judging import (
    PREPARE_JUDGING,
    READ_ENDING,
    RECORD_SCORES,
    SAMPLE_WORKFLOW,
    ChildEnding,
    EvaluationInput,
    JudgeResult,
    JudgingSetup,
)
from comitia.protocol.manifest import Hook, Manifest
from comitia.protocol.payload import repaired, to_json
from comitia.protocol.public import RunInput, StoredFile
from comitia.protocol.scores import Evaluation, Score
from comitia.protocol.usage import Usage
from comitia.quality import judges
from comitia.quality.evidence import Evidence, gather
from comitia.quality.rubrics import DEFAULT_RUBRIC, overall
from comitia.squad.assessment import Judging
from comitia.squad.squad import Squad
from comitia.squad.tools.tool import ToolContext, tool_threads
from comitia.store.calls import ledger
from comitia.store.quality import scores
from comitia.store.records import reading, runs

_SAVED_BYTES = 200_000


def judge_a_share(services: Services, squad: Squad, manifest: Manifest) -> Hook | None:
    """Have a run judged when it ends, if it falls in its squad's sample."""
    is_real = manifest.mode.is_real_work
    if is_real and squad.judging and judges.is_sampled(manifest.run.run_id, squad.judging.share):
        return Hook(workflow=SAMPLE_WORKFLOW, events=["run_ended"])
    return None


@implements(PREPARE_JUDGING)
async def prepare_judging(services: Services, request: EvaluationInput) -> JudgingSetup:
    """Run the checks, which cost nothing, and then describe the judge's run."""
    require_store(services, request.store)
    evidence = await services.store.read(gather, request.run_id)
    judged = evidence.manifest.squad
    judging = request.judging or Judging.model_validate(judged.get("judging", {}))
    rubric = judging.rubric or DEFAULT_RUBRIC
    setup = JudgingSetup(run_id=evidence.run.run_id, rubric=rubric)
    for name in rubric.checks:
        try:
            setup.checks.append(await _check(services, name, evidence))
        except (Exception, SystemExit) as error:
            log.warning("The check %s failed", name, exc_info=not isinstance(error, InputError))
            told = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            setup.error = repaired(f"The check '{name}' failed. {told}")[:2000]
            return setup
    saved = await asyncio.to_thread(_saved_texts, services, evidence.saved)
    if panel := judges.judging_squad(judging, rubric, evidence, saved):
        squad, records = panel
        given = request.model_dump(mode="json", include={"models", "prices"}, exclude_none=True)
        setup.paths = [use.path for use in evidence.memory if rubric.memory]
        setup.judge = RunInput(
            squad=squad | {name: given.get(name, judged.get(name, {})) for name in ("models", "prices")},
            task=judges.TASK,
            input_file=await asyncio.to_thread(
                services.store.artifacts.put, "input.json", to_json(records).encode()
            ),
            files=[StoredFile.model_validate(file.model_dump()) for file in evidence.manifest.files],
            context=evidence.run.context,
            purpose="judging",
            store=services.store.id,
        )
    return setup


def _saved_texts(services: Services, files: list[StoredFile]) -> dict[str, str]:
    texts, room = {}, _SAVED_BYTES
    for file in files:
        texts[file.name] = f"(A file of {file.bytes:,} bytes, not shown.)"
        if file.bytes <= room:
            try:
                texts[file.name] = repaired(services.store.artifacts.get(file).decode())
            except UnicodeDecodeError:
                continue
            room -= file.bytes
    return texts


async def _check(services: Services, name: str, evidence: Evidence) -> Score:
    if (tool := services.code.tools.get(name)) is None:
        raise InputError(f"This worker does not serve it. {did_you_mean(name, services.code.tools)}")
    if tool.approval:
        raise InputError("It needs approval, and judging asks nobody. Use a tool that only reads.")
    first, *others = list(tool.input_schema.get("properties", {})) or ["output"]
    offered = {"task": evidence.task, "input": evidence.input}
    _, values = tool.bind({first: evidence.output} | {key: offered[key] for key in others if key in offered})
    run = evidence.run
    context = ToolContext(context=run.context, run_id=run.run_id, deps=services.deps_for(tool))
    tool_threads.set(services.tool_threads)
    answer: Any = await asyncio.wait_for(tool.run(values, context), tool.timeout.total_seconds())
    value, reason = (
        answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, f"It gave {answer}.")
    )
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InputError(f"It gave {answer!r:.80}. Return a boolean or a number from 0 to 1.")
    return Score(name=name, kind="check", value=float(value), reason=repaired(str(reason))[:2000])


@implements(READ_ENDING)
async def read_ending(services: Services, seen: ChildEnding) -> ChildEnding:
    """Complete what a workflow saw of its child with what the store recorded."""

    def read(db: Connection) -> ChildEnding:
        if (run := runs.get(db, seen.run_id)) is None:
            return seen
        lineage = runs.search(db, lineage=run.lineage)
        return ChildEnding(
            run_id=run.run_id,
            is_recorded=True,
            ok=bool(run.ok),
            stop_reason=run.stop_reason,
            limit=run.limit,
            error=run.error or seen.error,
            usage=Usage.model_validate(ledger.lineage_usage(db, run.lineage, None).model_dump()),
            seconds=sum(
                (each.ended_at - each.created_at).total_seconds() for each in lineage if each.ended_at
            ),
        )

    return await services.store.read(read)


@implements(RECORD_SCORES)
async def record_scores(services: Services, request: JudgeResult) -> Evaluation:
    """Store every score or, if any part of the judging failed, none."""
    setup, ending = request.hearing, request.ending
    evaluation = Evaluation(
        id=request.id,
        run_id=setup.run_id,
        rubric=setup.rubric.name,
        rubric_version=judges.version_of(setup.rubric),
        judging_run_id=ending.run_id if ending and ending.is_recorded else None,
        error=setup.error or (_why_not(ending) if ending and not ending.ok else None),
        usage=ending.usage if ending else Usage(),
        created_at=request.at,
    )
    if evaluation.error is None:
        judged = await services.store.read(_judged, setup, ending.run_id) if ending else []
        evaluation.scores = sorted([*judged, *setup.checks], key=lambda score: score.kind == "memory")
        evaluation.overall = overall(setup.rubric, evaluation.scores)
    await services.write_patiently(scores.record, evaluation)
    return evaluation


def _why_not(ending: ChildEnding) -> str:
    if ending.limit:
        return f"The judge met the limit '{ending.limit}'. Raise it, or judge the run in its next period."
    if ending.stop_reason == "budget_exceeded":
        return "The judge ran out of budget. Give it more."
    return f"The judge failed. {ending.error.message if ending.error else ending.stop_reason}"


def _judged(db: Connection, setup: JudgingSetup, run_id: str) -> list[Score]:
    run, result = runs.get(db, run_id), reading.result_of(db, run_id)
    assert run is not None and result is not None
    lineage = reversed(runs.search(db, lineage=run.lineage))
    models = {call.agent: call.model for each in lineage for call in ledger.entries(db, each.run_id)}
    return list(judges.scores_from(setup.rubric, setup.paths, result.output, models))
