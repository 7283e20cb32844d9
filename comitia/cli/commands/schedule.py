"""`comitia schedule`."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import typer

from comitia.cli import options
from comitia.cli.output import clock, one_line, print_json, print_result, print_table, say
from comitia.cli.resources import with_client

if TYPE_CHECKING:
    from comitia.starter.schedules import Schedules, ScheduleSummary

T = TypeVar("T")

_VERBS = {
    "pause": ("Start no more runs. Open ones go on.", "Paused"),
    "unpause": ("Start runs again.", "Unpaused"),
    "trigger": ("Start a run now.", "Triggered"),
    "delete": ("Delete a schedule. Its runs stay.", "Deleted"),
}

commands = typer.Typer(no_args_is_help=True, help="Run a squad on a Temporal Schedule.")


def _with_schedules(work: "Callable[[Schedules], Awaitable[T]]") -> T:
    from comitia.starter.schedules import Schedules

    return with_client(lambda client: work(Schedules(client)))


@commands.command()
def create(
    squad: Annotated[
        str, typer.Argument(metavar="SQUAD", help="A squad file, or a name that the worker serves.")
    ],
    task: Annotated[str, typer.Argument(metavar="TASK", help="What each run is to do.")],
    cron: Annotated[str | None, typer.Option(metavar="LINE", help="Such as '0 9 * * MON-FRI'.")] = None,
    every: Annotated[str | None, typer.Option(metavar="INTERVAL", help="Such as 2h.")] = None,
    time_zone: Annotated[str | None, typer.Option(metavar="NAME", help="Of --cron; by default UTC.")] = None,
    overlap: Annotated[
        Literal["skip", "buffer", "allow"], typer.Option(help="When the last run is still open.")
    ] = "skip",
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="By default the squad's name.")] = None,
    paused: Annotated[bool, typer.Option("--paused", help="Make it paused.")] = False,
    input: options.Input = None,
    files: options.Files = None,
    context: options.Context = None,
    budget: options.Caps = None,
    model: options.Model = None,
    rehearse: options.Rehearse = False,
    priority: options.Priority = None,
    fair_by: options.FairBy = None,
    task_queue: options.TaskQueue = "comitia",
    as_json: options.AsJson = False,
) -> None:
    """Make a schedule. Each run has its own budget."""
    from comitia.formats import read_input
    from comitia.squad.loading.files import load_squad

    is_file = Path(squad).suffix in (".yaml", ".yml", ".json") or "/" in squad
    definition = load_squad(squad) if is_file else squad
    made = _with_schedules(
        lambda schedules: schedules.create(
            definition,
            task,
            cron=cron,
            every=every,
            time_zone=time_zone,
            overlap=overlap,
            paused=paused,
            id=id,
            input=read_input(input) if input else None,
            files=files or (),
            context=options.parse_context(context),
            budget=options.parse_budget(budget),
            model=model,
            rehearse=rehearse,
            priority=priority,
            fair_by=fair_by,
            task_queue=task_queue,
        )
    )
    if as_json:
        print_json(made)
    else:
        _print([made])


@commands.command("list")
def list_schedules(as_json: options.AsJson = False) -> None:
    """List the schedules."""
    found = _with_schedules(lambda schedules: schedules.list())
    if as_json:
        print_json(found)
    elif found:
        _print(found)
    else:
        say("There are no schedules. Make one with `comitia schedule create`.")


def _command_for(verb: str, done: str) -> Callable[..., None]:
    def command(
        id: Annotated[str, typer.Argument(metavar="ID", help="The schedule's id.")],
        as_json: options.AsJson = False,
    ) -> None:
        summary = _with_schedules(lambda schedules: getattr(schedules, verb)(id))
        print_result(summary, f"{done} the schedule '{id}'.", as_json=as_json)

    return command


for _verb, (_help, _done) in _VERBS.items():
    commands.command(_verb, help=_help)(_command_for(_verb, _done))


def _print(schedules: "Sequence[ScheduleSummary]") -> None:
    rows = [
        (
            s.id,
            s.squad,
            s.when,
            "paused" if s.paused else s.next_at and clock(s.next_at),
            s.runs,
            one_line(s.task),
        )
        for s in schedules
    ]
    print_table(
        ["Schedule", "Squad", "When", "Next", "Runs", "Task"], rows, right=["Runs"], whole=["Schedule"]
    )
