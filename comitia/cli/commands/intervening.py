"""`comitia steer`, `pause` and `unpause`."""

from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli import options, output
from comitia.cli.commands.steering import open_run

if TYPE_CHECKING:
    from comitia.cli.run_control import RunControl
    from comitia.protocol.public import Intervention

By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Who says so; by default, your login.")]


def steer(
    run: options.Run,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The note.")],
    step: Annotated[
        str | None, typer.Option("--step", metavar="PATH", help="Only the agents under this path or name.")
    ] = None,
    by: By = None,
    as_json: options.AsJson = False,
) -> None:
    """Give a run's agents a note, from their next call on."""
    from comitia.cli import run_control

    sender = options.decider(by)
    sent: list[Intervention] = []

    async def act(control: "RunControl") -> None:
        follower = await control.attend(await open_run(control, run), "tools")
        sent.append(await follower.run.steer(text, by=sender, step=step))
        control.follows = False

    ending = run_control.drive(act, as_json=as_json, asks=False)
    if not sent:
        run_control.finish(ending, as_json=as_json)
    readers = f"The agents under {sent[0].step} read" if step else "Each agent reads"
    go_on = f"\nThe run is paused. To go on:\n  {output.command('unpause', ending.state.run_id)}"
    said = f"{readers} note {sent[0].number} from the next call on.{go_on if ending.state.paused else ''}"
    output.print_result(sent[0], said, as_json=as_json)


def pause(run: options.Run, by: By = None, as_json: options.AsJson = False) -> None:
    """Let a run's calls in flight finish, and start nothing more."""
    from comitia.cli import run_control

    sender = options.decider(by)

    async def act(control: "RunControl") -> None:
        follower = await control.attend(await open_run(control, run), "tools")
        await follower.run.pause(by=sender)
        control.follows = False

    ending = run_control.drive(act, as_json=as_json, asks=False)
    if not ending.state.paused:
        run_control.finish(ending, as_json=as_json)
    said = (
        f"Paused. Calls in flight will finish. To go on:\n  {output.command('unpause', ending.state.run_id)}"
    )
    output.print_result(ending.state, said, as_json=as_json)


def unpause(
    run: options.Run, by: By = None, out: options.Out = None, as_json: options.AsJson = False
) -> None:
    """Let a paused run go on, and follow it."""
    from comitia.cli import run_control

    sender = options.decider(by)

    async def act(control: "RunControl") -> None:
        follower = await control.attend(await open_run(control, run), "models")
        await follower.run.unpause(by=sender)

    run_control.run_and_report(act, as_json=as_json, out=out, by=by)
