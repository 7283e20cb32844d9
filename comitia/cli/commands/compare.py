"""`comitia compare`."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli import jobs, options, periods
from comitia.cli.output import ExitCode, count, money, note, print_json, print_table, say
from comitia.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from comitia.protocol.comparing import Experiment
    from comitia.quality.comparison import Comparison
    from comitia.squad.code import Code
    from comitia.squad.squad import Squad
    from comitia.starter.quality import ComparisonHandle

_LOOK_SECONDS = 1


def compare(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="A B", help="Two squad files, or one with --baseline.", readable=False),
    ],
    tasks: Annotated[
        Path,
        typer.Option(metavar="FILE", help="Texts, or rows with a task: JSON, JSONL or CSV.", readable=False),
    ],
    task: Annotated[
        str | None, typer.Option(metavar="TEXT", help="One task, with each row as its input.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="single", help="Make A one agent that is given the whole job.")
    ] = None,
    budget: options.Caps = None,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="DROP", help="Exit with 3 unless B is at most this much worse (0 to 1)."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML report.")] = Path("comparison.html"),
    rubric: jobs.RubricFile = None,
    judge: jobs.JudgeModel = None,
    context: options.Context = None,
    concurrency: Annotated[int, typer.Option(min=1, max=16, help="How many tasks run at once.")] = 4,
    task_queue: jobs.Elsewhere = None,
    as_json: options.AsJson = False,
    as_csv: periods.AsCsv = False,
) -> None:
    """Run two squads over the same tasks, and say which is better."""
    from comitia.formats import read_input
    from comitia.quality.experiments import cases_from
    from comitia.quality.page import page_of
    from comitia.squad.assessment import Judging
    from comitia.starter.quality import experiment_of

    periods.require_one_format(as_json, as_csv)
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold is a drop in score from 0 to 1, such as 0.05, not {threshold:g}.")
    # Found out now, and not after the money is spent.
    if out.is_dir() or not os.access(out if out.exists() else out.parent, os.W_OK):
        raise InputError(f"The report cannot be written to {out}. Give --out a file in a folder that exists.")
    if out.resolve() in [path.resolve() for path in (*files, tasks, rubric) if path]:
        raise InputError(f"The report would overwrite {out}. Give --out another name.")
    a, b = _variants(files, baseline)
    judging, code = jobs.judging_from(a.judging or b.judging or Judging(), rubric, judge)
    cases = cases_from(read_input(tasks), task, options.parse_context(context))
    caps = options.parse_budget(budget)
    experiment = experiment_of(a, b, cases, budget=caps, judging=judging, concurrency=concurrency)
    try:
        comparison = asyncio.run(_compare(experiment, [a.code, b.code, code], task_queue))
    except KeyboardInterrupt:
        note("Stopped. The same command picks the comparison up, and pays for nothing twice.", "yellow")
        raise typer.Exit(ExitCode.INTERRUPTED) from None
    comparison = comparison if threshold is None else comparison.gated(threshold)
    if as_json:
        print_json(comparison)
    elif as_csv:
        omitted = {"a": {"scores"}, "b": {"scores"}}
        periods.print_csv([pair.model_dump(exclude=omitted) for pair in comparison.pairs])
    else:
        _print(comparison)
    for line in comparison.notes:
        (note if as_json or as_csv else say)(line)
    out.write_text(page_of(comparison), encoding="utf-8")
    note(f"Wrote {out}")
    raise typer.Exit(_exit_code(comparison))


def _variants(files: list[Path], baseline: str | None) -> "tuple[Squad, Squad]":
    from comitia.quality.experiments import single_agent
    from comitia.squad.loading.files import load_squad

    if baseline not in (None, "single"):
        raise InputError(f"The only baseline is 'single', not '{baseline}'. To compare two files, name both.")
    if len(files) != (1 if baseline else 2):
        raise InputError("Give two squad files, or one with --baseline single.")
    squads = [load_squad(file) for file in files]
    return single_agent(squads[0]) if baseline else squads[0], squads[-1]


async def _compare(experiment: "Experiment", codes: "list[Code]", elsewhere: str | None) -> "Comparison":
    from comitia.starter import connect
    from comitia.starter.quality import comparison_name, start_comparison
    from comitia.worker.on_demand import PRIVATE_PREFIX

    async with connect(start_server=not elsewhere) as client:
        # The same comparison has the same queue, so that the same command takes it up again.
        client.task_queue = elsewhere or PRIVATE_PREFIX + comparison_name(client, experiment)
        async with jobs.served(client, codes, elsewhere):
            handle = await start_comparison(client, experiment)
            caps = ", ".join(f"{name}={cap:,}" for name, cap in experiment.caps.items())
            doing = "Comparing" if handle.is_new else "Picking up the comparison"
            note(f"{doing} over {count(len(experiment.cases), 'task')}, within {caps}.")
            watcher = asyncio.create_task(_show_progress(handle))
            try:
                return await handle.result()
            finally:
                watcher.cancel()


async def _show_progress(handle: "ComparisonHandle") -> None:
    shown = None
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        with suppress(UnavailableError):
            progress = await handle.progress()
            if progress.total and progress.usage.calls and progress.done != shown:
                shown = progress.done
                note(f"{shown:,} of {progress.total:,} tasks done, {money(progress.usage.usd)} spent", "dim")


def _print(comparison: "Comparison") -> None:
    from comitia.quality.comparison import summary_rows

    a, b = (f"{variant}: {name}" for variant, name in comparison.names.items())
    print_table(["", a, b, "B - A, 95% interval", "Verdict"], summary_rows(comparison), right=[a, b])
    say()
    spent = f"{money(comparison.usage.usd)} for {count(comparison.usage.calls, 'call')}"
    say(f"{count(len(comparison.pairs), 'task')} compared. Both variants and the judge cost {spent}.")


def _exit_code(comparison: "Comparison") -> ExitCode:
    if comparison.is_out_of_budget:
        return ExitCode.NOT_OK
    if comparison.judge_failures or not any(pair.a.ok or pair.b.ok for pair in comparison.pairs):
        return ExitCode.FAILED
    return ExitCode.NOT_OK if comparison.passed is False else ExitCode.OK
