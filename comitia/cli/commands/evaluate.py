"""`comitia eval`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli import jobs, options
from comitia.cli.output import ExitCode, count, money, note, print_json, print_table, say
from comitia.cli.resources import database
from comitia.errors import InputError

if TYPE_CHECKING:
    from comitia.protocol.scores import Evaluation


def evaluate(
    run: options.Run,
    rubric: jobs.RubricFile = None,
    budget: options.Caps = None,
    judge: jobs.JudgeModel = None,
    task_queue: jobs.Elsewhere = None,
    stored: Annotated[
        bool, typer.Option("--stored", help="Print the latest scores, and judge nothing.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Have a judge score a finished run."""
    evaluation = _stored(run) if stored else asyncio.run(_judged(run, rubric, budget, judge, task_queue))
    if as_json:
        print_json(evaluation)
    elif not evaluation.error:
        _print(evaluation)
    if evaluation.error:
        note(
            f"Error: {evaluation.error} No score was given; judging cost {money(evaluation.usage.usd)}.",
            "red",
        )
        raise typer.Exit(ExitCode.FAILED)


def _stored(name: str) -> "Evaluation":
    from comitia.store.quality import scores
    from comitia.store.records import runs

    with database() as db:
        run = runs.find(db, name)
        found = scores.evaluations_of(db, run.run_id)
    if not found:
        raise InputError(f"Run {run.run_id} has not been judged. Leave out --stored to judge it.")
    return next((evaluation for evaluation in found if not evaluation.error), found[0])


async def _judged(
    name: str, rubric: Path | None, budget: str | None, judge: str | None, task_queue: str | None
) -> "Evaluation":
    from comitia.quality.evidence import gather
    from comitia.squad.assessment import Judging
    from comitia.squad.loading.files import load_squads
    from comitia.starter import connect
    from comitia.starter.quality import evaluate
    from comitia.worker.on_demand import noted_sources, private_queue

    async with connect(task_queue=task_queue or private_queue(), start_server=not task_queue) as client:
        evidence = await client.store.read(gather, name)
        own = Judging.model_validate(evidence.manifest.squad.get("judging", {}))
        judging, code = jobs.judging_from(own, rubric, judge)
        judging = Judging(
            **{**dict(judging), "budget": own.budget.overridden_by(options.parse_budget(budget))}
        )
        checks = judging.rubric.checks if judging.rubric else ()
        if not task_queue and any(check not in code.tools for check in checks):
            squads = load_squads(await noted_sources(client, evidence.run.task_queue) or [])
            code = next((squad.code for squad in squads if squad.name == evidence.run.squad), code)
            if missing := [check for check in checks if check not in code.tools]:
                raise InputError(
                    f"The check '{missing[0]}' was not found. Define it under @tool in a tools.py beside "
                    "the rubric's file, or name with --task-queue a worker that serves it."
                )
        needs_model = not judging.rubric or bool(judging.rubric.criteria)
        async with jobs.served(client, [code] if checks else [], task_queue, needs_model=needs_model):
            return await evaluate(client, evidence.run.run_id, judging)


def _print(evaluation: "Evaluation") -> None:
    rows = [
        [f"{score.name} at {score.path}" if score.path else score.name, f"{score.value:.2f}", score.reason]
        for score in evaluation.scores
    ]
    print_table(["Measure", "Score", "Reason"], rows, right=["Score"])
    judges = ", ".join(sorted({score.model for score in evaluation.scores if score.model})) or "checks alone"
    say()
    say(f"Overall {evaluation.overall:.2f} out of 1", "bold")
    say(
        f"Rubric {evaluation.rubric}, version {evaluation.rubric_version}, judged by {judges}: "
        f"{money(evaluation.usage.usd)} for {count(evaluation.usage.calls, 'call')}."
    )
