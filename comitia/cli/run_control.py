"""What the commands that move a run share: they follow it, survive Ctrl-C, and report how it stands."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import typer

from comitia.cli import gate_dialogue, output, views
from comitia.cli.follower import Follower
from comitia.cli.interrupts import on_interrupt
from comitia.cli.output import ExitCode
from comitia.cli.reports import write_deliverable
from comitia.errors import InputError, NotFoundError
from comitia.logs import configure_logging
from comitia.protocol.failures import Fault, RunFailedError
from comitia.protocol.public import Answer, Result, RunState
from comitia.settings import Settings
from comitia.stack import running_server
from comitia.starter import Client, RunHandle, connect
from comitia.starter.connection import is_embedded
from comitia.starter.needs import Needs
from comitia.store.records import reading, runs
from comitia.store.records.runs import RunSummary
from comitia.worker.on_demand import ensure_worker, load_for


@dataclass
class RunControl:
    """The client and the workers with which a command finds, starts or steers its run.

    Attributes:
        held: Workers, which stop when the command has finished following.
        follows: Stay with the run to its end or its next wait. Otherwise leave once the command has acted.
    """

    client: Client
    held: AsyncExitStack
    asks: bool
    by: str | None
    follower: Follower | None = None
    follows: bool = True

    async def find(self, name: str) -> RunSummary:
        """Find a run without starting a server, so that a mistake is reported at once."""
        try:
            return await self.client.store.read(runs.find, name)
        except NotFoundError:
            if is_embedded() and running_server(Settings.load().home) is None:
                raise
            state = await (await self.client.handle(name)).state()
            if state.status != "pending":
                raise NotFoundError(
                    f"Temporal has '{name}' as {state.status}, but this store has no record of it. "
                    f"See: {output.command('status', name)}"
                ) from None
            raise NotFoundError(
                f"No worker has taken '{name}' yet. Start one with: comitia worker FILES"
            ) from None

    async def reconciled(self, name: str, *, assume_lost: bool = False) -> RunSummary:
        """Find a run, and close it if Temporal has ended or lost its workflow."""
        run = await self.find(name)
        await (await self.client.handle(run.run_id)).reconcile(assume_lost=assume_lost)
        return await self.find(run.run_id)

    async def attend(self, run: RunSummary, needs: Needs) -> Follower:
        """See that an open run has a worker, and follow it from here on."""
        load = partial(load_for, self.client, run, needs, output.warn)
        await self.held.enter_async_context(ensure_worker(self.client, run, load))
        follower = self.follow(await self.client.handle(run.run_id))
        await follower.skip_the_past()
        return follower

    def follow(self, run: RunHandle[Any]) -> Follower:
        """Make this the run that the command follows."""
        self.follower = Follower(self.client, run, asks=self.asks, by=self.by)
        return self.follower


@dataclass
class CommandEnding:
    """How a command left its run."""

    state: RunState
    result: Result[Any] | None = None
    reply: Answer | None = None
    written: list[Path] = field(default_factory=list)
    is_interrupted: bool = False


CommandAction = Callable[[RunControl], Awaitable[object]]


def run_and_report(action: CommandAction, *, as_json: bool, out: Path | None, by: str | None) -> NoReturn:
    """Drive a run, print how it stands, and leave with the matching exit code."""
    finish(drive(action, as_json=as_json, out=out, by=by), as_json=as_json, out=out)


def drive(
    action: CommandAction, *, as_json: bool, out: Path | None = None, by: str | None = None, asks: bool = True
) -> CommandEnding:
    """Do what a command asks, which picks a run, then follow that run to its end or its next wait."""
    if out and out.exists() and not out.is_dir():
        raise InputError(f"--out takes a folder, and {out} is a file. Choose another.")
    configure_logging(Settings.load().log_format, logging.WARNING)
    # Retries and failures are shown on the run itself.
    logging.getLogger("temporalio").setLevel(logging.ERROR)
    # What a tool prints must not mix with the command's result.
    with redirect_stdout(sys.stderr):
        return asyncio.run(_drive(action, asks and not as_json and gate_dialogue.is_possible(), out, by))


async def _drive(action: CommandAction, asks: bool, out: Path | None, by: str | None) -> CommandEnding:
    async with connect(start_server=True) as client:
        control = RunControl(client, AsyncExitStack(), asks, by)

        async def work() -> RunState:
            async with control.held:
                try:
                    await action(control)
                    assert control.follower
                    if not control.follows:
                        return await control.follower.run.recorded_state()
                    return await control.follower.follow()
                except asyncio.CancelledError:
                    if was_interrupted.is_set():
                        _say_how_to_go_on(control.follower)
                    raise

        def stop() -> None:
            was_interrupted.set()
            task.cancel()

        task, was_interrupted = asyncio.create_task(work()), asyncio.Event()
        with on_interrupt(stop):
            await asyncio.wait([task])
        if task.cancelled():
            if control.follower is None:
                raise typer.Exit(ExitCode.INTERRUPTED)
            return CommandEnding(await control.follower.run.recorded_state(), is_interrupted=True)
        ending = CommandEnding(task.result())
        assert control.follower
        if ending.state.is_open:
            ending.reply = await control.follower.last_reply() if ending.state.listening else None
            return ending
        control.follower.show_tree(ending.state)
        ending.reply = control.follower.answer
        ending.result = await client.store.read(reading.result_of, ending.state.run_id)
        if out:
            ending.written = await write_deliverable(control.follower.run, ending.result, out)
        return ending


def _say_how_to_go_on(follower: Follower | None) -> None:
    if follower is None:
        output.note("Interrupted.")
        return
    output.note("Interrupted. Letting calls in flight finish; Ctrl-C again leaves at once.", "yellow")
    output.note(f"Nothing is lost. To go on:\n  {output.command('resume', follower.run.run_id)}")


def finish(ending: CommandEnding, *, as_json: bool, out: Path | None = None) -> NoReturn:
    """Print the result, or the state of a run that is still open, and leave with the matching exit code."""
    state, result = ending.state, ending.result
    for path in ending.written:
        output.note(f"Wrote {path}")
    resume = output.command("resume", state.run_id)
    if state.status == "failed" and state.error:
        # A run that was refused as it opened has no record to resume.
        hint = f"\nOnce that is mended, finished work is kept by: {resume}" if state.squad else ""
        if not state.squad and state.error.kind in (Fault.BAD_INPUT, Fault.UNKNOWN_PRICE):
            raise InputError(state.error.message)
        raise RunFailedError(state.run_id, state.error.kind, state.error.message + hint)
    if as_json:
        output.print_json(result or state)
    if ending.is_interrupted:
        raise typer.Exit(ExitCode.INTERRUPTED)
    if state.is_open:
        if not as_json:
            _print_waiting(ending, ("--out", out) if out else ())
        raise typer.Exit(ExitCode.WAITING)
    if result is None:
        output.note(f"The run was cancelled. To go on:\n  {resume}", "yellow")
        raise typer.Exit(ExitCode.FAILED)
    if not as_json and result.output is not None:
        output.say(output.readable(result.output))
    _note_ending(state, result)
    raise typer.Exit(ExitCode.OK if result.ok else ExitCode.NOT_OK)


def _print_waiting(ending: CommandEnding, extra: tuple[object, ...]) -> None:
    if gate_dialogue.is_possible():
        if ending.state.paused:
            output.say(f"The run was paused by {ending.state.paused_by}.")
        output.say("The run waits for you, even across a restart.")
        views.print_next_commands(ending.state, extra)
        return
    if ending.reply:
        output.say(f"{ending.reply.text}\n")
    views.print_state(ending.state, extra)


def _note_ending(state: RunState, result: Result[Any]) -> None:
    output.note()
    for source in result.sources:
        output.note(f"Source: {source}", "dim")
    if result.dry:
        output.note("This was a dry run: no tool acted, and the real run is as it was.", "magenta")
    if result.unverified:
        output.warn("This is unverified: a review ran out of rounds without accepting it.")
    if result.limit:
        output.note(f"The limit '{result.limit}' has too little left. See: comitia limit list", "yellow")
        output.note("Once it is raised, or its next period has begun, go on from there with:", "yellow")
        output.note(f"  {output.command('resume', state.run_id)}", "cyan")
    elif result.stop_reason == "budget_exceeded":
        doubled = views.more_budget(state.budget.raised_by(state.budget))
        output.note("The budget ran out. To go on from there, with caps that count what was spent:", "yellow")
        output.note(f"  {output.command('resume', state.run_id, '--budget', doubled)}", "cyan")
    elif not result.ok:
        output.note(f"The run stopped short: {result.stop_reason}.", "yellow")
    kept = f", with {output.count(len(result.files), 'saved file')} for --out" if result.files else ""
    output.note(f"In full{kept}: {output.command('show', state.run_id)}", "dim")
