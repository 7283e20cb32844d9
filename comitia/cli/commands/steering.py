"""`comitia approve`, `reject`, `revise`, `answer`, `say` and `cancel`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from comitia.cli import options, output
from comitia.cli.resources import with_client
from comitia.errors import InputError, NotFoundError, UnavailableError, did_you_mean

if TYPE_CHECKING:
    from comitia.cli.run_control import RunControl
    from comitia.protocol.public import Action, Answer, Gate
    from comitia.squad.budget import Budget
    from comitia.starter import Client
    from comitia.store.records.runs import RunSummary

GateId = Annotated[str | None, typer.Argument(metavar="[ID]", help="The approval, if several are pending.")]
Comment = Annotated[str | None, typer.Option("--comment", "-m", metavar="TEXT", help="Why, for the record.")]


def approve(
    run: options.Run,
    id: GateId = None,
    by: options.By = None,
    comment: Comment = None,
    edit: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Approve this instead: text, or JSON for data.")
    ] = None,
    edit_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Approve this file's content instead.")
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="CAPS", help="At a budget gate, what to add, such as usd=1.")
    ] = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
) -> None:
    """Approve what a run is waiting for, and follow it on."""
    if edit_file:
        from comitia.formats.text import decode_text

        if edit is not None:
            raise InputError("Give either --edit or --edit-file.")
        try:
            edit = decode_text(str(edit_file), edit_file.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {edit_file}: {error.strerror}. Check the path.") from None
    _decide("approve", run, id, by, comment, as_json, edit=edit, budget=options.parse_budget(budget), out=out)


def reject(
    run: options.Run,
    id: GateId = None,
    by: options.By = None,
    comment: Comment = None,
    as_json: options.AsJson = False,
) -> None:
    """Reject what a run is waiting for, and follow it on.

    A rejected stage ends its pipeline. A rejected tool call is only reported to its agent.
    Rejecting a question declines to answer it.
    """
    _decide("reject", run, id, by, comment, as_json)


def revise(
    run: options.Run,
    comment: Annotated[str, typer.Option("--comment", "-m", metavar="TEXT", help="What should change.")],
    id: GateId = None,
    by: options.By = None,
    as_json: options.AsJson = False,
) -> None:
    """Send the work back a stage, and follow it to the next gate."""
    _decide("revise", run, id, by, comment, as_json)


def answer(
    run: options.Run,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[ID] TEXT", help="The question, if several are pending, and the answer: text, or JSON."
        ),
    ],
    by: options.By = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
) -> None:
    """Answer a run's question, and follow it on."""
    from comitia.cli import run_control
    from comitia.starter.needs import decision_needs
    from comitia.store.records import reading

    if len(words) > 2:
        raise InputError("Put the answer in quotes, so that it is one argument.")
    id, person = words[0] if words[1:] else None, options.decider(by)

    async def act(control: "RunControl") -> None:
        found, store = await open_run(control, run), control.client.store
        gates = await store.read(reading.gates, run_id=found.run_id)
        if id is None and any(gate.id == words[0] for gate in gates):
            raise InputError(f"{words[0]} is the question's id. Give the answer after it.")
        gate = _chosen(gates, id, found, "question")
        follower = await control.attend(found, await store.read(decision_needs, found.run_id, gate, "answer"))
        follower.decided(await follower.run.answer(gate.id, words[-1], by=person))

    run_control.run_and_report(act, as_json=as_json, out=out, by=by)


def say(
    run: options.Run,
    message: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="The message.")] = None,
    end: Annotated[
        bool, typer.Option("--end", help="Then end the conversation, so the run goes on.")
    ] = False,
    id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="A name for the message, which makes a repeat harmless."),
    ] = None,
    by: Annotated[
        str | None, typer.Option("--by", metavar="NAME", help="Who sends it, for the record.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Send a message to a run's conversation, and print its reply."""
    from comitia.cli import run_control
    from comitia.starter.needs import message_needs
    from comitia.store.records import runs

    if message is None and not end:
        raise InputError("Give a message, or --end.")

    async def earlier_reply(client: "Client") -> "Answer | None":
        found = await client.store.read(runs.find, run)
        # A run that has ended answers a repeat from the store, and refuses any other message.
        return None if found.is_open else await (await client.handle(run)).say(message, end=end, id=id)

    with suppress(NotFoundError):
        if id and (reply := with_client(earlier_reply)):
            _leave_with(reply, as_json)

    async def act(control: "RunControl") -> None:
        follower = await control.attend(await open_run(control, run), message_needs(message))
        await follower.say(message, end=end, id=id, by=by)

    ending = run_control.drive(act, as_json=as_json, asks=False)
    if ending.reply is None or ending.is_interrupted or not ending.state.is_open:
        run_control.finish(ending, as_json=as_json)
    _leave_with(ending.reply, as_json)


def _leave_with(reply: "Answer", as_json: bool) -> NoReturn:
    output.print_result(reply, reply.text, as_json=as_json)
    raise typer.Exit(output.ExitCode.OK if reply.ok else output.ExitCode.NOT_OK)


def cancel(
    run: options.Run,
    force: Annotated[
        bool, typer.Option("--force", help="Close it at once, without a worker to settle calls in flight.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Stop a run. `resume` can continue it later.

    A run that no worker takes up, or whose workflow is stuck or lost, is closed without one.
    """
    from comitia.cli import run_control
    from comitia.store.records import runs

    async def act(control: "RunControl") -> None:
        handle, is_forced = await control.client.handle(run), force
        # A run that no worker has opened has no row, and nothing to settle.
        if await control.client.store.read(runs.get, handle.run_id):
            found = await open_run(control, handle.run_id)
            try:
                if not force:
                    await control.attend(found, "nothing")
            except UnavailableError:
                is_forced = True
        await handle.cancel(force=is_forced)
        await handle.closed()
        if control.follower is None:
            control.follow(handle)

    ending = run_control.drive(act, as_json=as_json, asks=False)
    if ending.state.status != "cancelled":
        run_control.finish(ending, as_json=as_json)
    output.print_result(
        ending.state,
        f"Cancelled. To go on later:\n  {output.command('resume', ending.state.run_id)}",
        as_json=as_json,
    )


def _decide(
    action: "Action",
    name: str,
    id: str | None,
    by: str | None,
    comment: str | None,
    as_json: bool,
    *,
    edit: str | None = None,
    budget: "Budget | None" = None,
    out: Path | None = None,
) -> None:
    from comitia.cli import gate_dialogue, run_control
    from comitia.starter.needs import decision_needs
    from comitia.store.records import reading

    decider = options.decider(by)

    async def act(control: "RunControl") -> None:
        run, store = await open_run(control, name), control.client.store
        gate = _chosen(await store.read(reading.gates, run_id=run.run_id), id, run)
        replacement = None if edit is None else gate_dialogue.as_edit(edit, gate.subject)
        follower = await control.attend(run, await store.read(decision_needs, run.run_id, gate, action))
        follower.decided(
            await follower.run.decide(
                action, gate.id, by=decider, comment=comment, edit=replacement, budget=budget
            )
        )

    run_control.run_and_report(act, as_json=as_json, out=out, by=by)


async def open_run(control: "RunControl", name: str) -> "RunSummary":
    """Find a run that can still be changed."""
    run = await control.reconciled(name)
    if not run.is_open:
        raise InputError(
            f"Run {run.run_id} has ended ({run.status}), so nothing can change it. "
            f"See it with: {output.command('show', run.run_id)}"
        )
    return run


def _chosen(gates: "Sequence[Gate]", id: str | None, run: "RunSummary", noun: str = "approval") -> "Gate":
    pending = {gate.id: gate for gate in gates if gate.status == "pending"}
    if closed := next((gate for gate in gates if gate.id == id and id not in pending), None):
        by = f" by {closed.decisions[-1].by}" if closed.decisions else ""
        raise InputError(f"{noun.capitalize()} {id} is already {closed.status}{by}.")
    if not pending:
        raise InputError(
            f"Run {run.run_id} is not waiting for {'an answer' if noun == 'question' else 'an approval'}. "
            f"Follow it with: {output.command('resume', run.run_id)}"
        )
    if id is None:
        alike = {
            key: gate for key, gate in pending.items() if (gate.kind == "question") == (noun == "question")
        }
        pending = alike or pending
    if id is None and len(pending) > 1:
        listed = "".join(f"\n  {gate.id}  {output.one_line(gate.prompt)}" for gate in pending.values())
        raise InputError(f"{len(pending)} {noun}s are pending. Name one:{listed}")
    if id is not None and id not in pending:
        hint = " An answer of several words goes in quotes." if noun == "question" else ""
        raise InputError(f"No {noun} '{id[:80]}' is pending. {did_you_mean(id[:80], pending)}{hint}")
    return pending[id or next(iter(pending))]
