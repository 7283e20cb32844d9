"""`comitia run`, `start` and `resume`."""

import asyncio
import sys
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli import options, output
from comitia.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from comitia.cli.run_control import RunControl
    from comitia.squad.squad import Squad
    from comitia.starter.client import StartOptions

Task = Annotated[str, typer.Argument(metavar="TASK", help="What the squad is to do.")]
WorkflowId = Annotated[
    str | None,
    typer.Option("--id", metavar="ID", help="The workflow id. While it is open, that run is used."),
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Refuse if the open run with this --id was asked something else.")
]

_PICKUP_SECONDS = 20


def _load(file: Path, model: str | None, price: str | None) -> "Squad":
    from comitia.squad.loading.files import load_squad

    with redirect_stdout(sys.stderr):
        return options.priced(load_squad(file), model, price)


def _given(
    squad: "Squad",
    task: str,
    input: Path | None,
    files: list[Path] | None,
    context: list[str] | None,
    budget: str | None,
) -> "StartOptions":
    from comitia.formats import read_input

    if not task.strip():
        raise InputError("The task is blank. Say what the squad is to do.")
    data, values = read_input(input) if input else None, options.parse_context(context)
    # Before a server or a worker is started for it.
    squad.admit(data, values)
    return {
        "input": data,
        "files": files or [],
        "context": values,
        "budget": options.parse_budget(budget),
    }


def _warn_of_differences(parts: list[str]) -> None:
    if parts:
        output.warn(
            f"That run differs from this request in its {' and '.join(parts)}. --strict refuses this."
        )


def run(
    file: options.SquadFile,
    task: Task,
    id: WorkflowId = None,
    strict: Strict = False,
    input: options.Input = None,
    files: options.Files = None,
    context: options.Context = None,
    budget: options.Caps = None,
    model: options.Model = None,
    price: options.Price = None,
    rehearse: options.Rehearse = False,
    priority: options.Priority = None,
    fair_by: options.FairBy = None,
    out: options.Out = None,
    by: options.By = None,
    as_json: options.AsJson = False,
) -> None:
    """Run a squad, and follow it to its end.

    At a terminal it asks for approvals in place. Elsewhere it leaves the run waiting, with exit code 4.
    """
    squad = _load(file, model, price)
    given = _given(squad, task, input, files, context, budget)
    given["priority"], given["fair_by"] = priority, fair_by
    from comitia.cli import run_control, views
    from comitia.starter.needs import require_key
    from comitia.worker import on_demand

    if squad.agents and not rehearse:
        require_key()

    async def act(control: "RunControl") -> None:
        queue = await control.held.enter_async_context(on_demand.own_queue(control.client, [file], [squad]))
        chosen: StartOptions = {**given, "id": id, "model": model, "rehearse": rehearse, "task_queue": queue}
        chosen["strict"] = strict
        handle = await control.client.start(squad, task, **chosen)
        if handle.is_new:
            output.note(f"Run {handle.run_id}{f' ({views.REHEARSAL})' if rehearse else ''}", "dim")
            control.follow(handle)
            return
        earlier = await control.find(handle.run_id)
        if rehearse and not earlier.rehearsal:
            raise InputError(f"'{id}' is the id of an open run that is no rehearsal. Choose another --id.")
        output.warn(f"Run {handle.run_id} is already open as '{id}'. Following it, with its own task.")
        _warn_of_differences(handle.differs)
        await control.attend(earlier, "models")

    run_control.run_and_report(act, as_json=as_json, out=out, by=by)


def start(
    file: options.SquadFile,
    task: Task,
    id: WorkflowId = None,
    strict: Strict = False,
    input: options.Input = None,
    files: options.Files = None,
    context: options.Context = None,
    budget: options.Caps = None,
    model: options.Model = None,
    price: options.Price = None,
    rehearse: options.Rehearse = False,
    priority: options.Priority = None,
    fair_by: options.FairBy = None,
    task_queue: options.TaskQueue = "comitia",
    as_json: options.AsJson = False,
) -> None:
    """Start a run on a worker elsewhere, and print its id.

    It needs `comitia up FILES` or `comitia worker FILES` to be running.
    """

    squad = _load(file, model, price)
    given = _given(squad, task, input, files, context, budget)
    given["priority"], given["fair_by"] = priority, fair_by
    from comitia.cli import run_control, views
    from comitia.settings import Settings
    from comitia.stack import kept_up, running_server
    from comitia.starter import connect
    from comitia.starter.connection import is_embedded
    from comitia.starter.handle import until_opened
    from comitia.worker import on_demand

    async def launch() -> None:
        home = Settings.load().home
        async with connect(task_queue=task_queue) as client:
            has_server = not is_embedded() or running_server(home) is not None
            has_worker = has_server and await on_demand.is_polled(client, task_queue, patient=True)
            if is_embedded() and not (kept_up(home) or has_worker):
                raise UnavailableError(
                    f"Nothing would advance the run once this command has left. Keep "
                    f"`{output.command('up', file)}` running, set TEMPORAL_ADDRESS, or use `comitia run`."
                )
            chosen: StartOptions = {**given, "id": id, "model": model, "rehearse": rehearse, "strict": strict}
            handle = await client.start(squad, task, **chosen)
            state = await until_opened(handle, _PICKUP_SECONDS if has_worker else 0)
        if state.error and not state.squad:
            run_control.finish(run_control.CommandEnding(state), as_json=as_json)
        output.print_result(state, state.run_id, as_json=as_json)
        verb = "Started" if handle.is_new else "Already open:"
        label = f" ({views.REHEARSAL})" if state.rehearsal or (rehearse and handle.is_new) else ""
        output.note(f"{verb} {state.workflow_id}{label}. See: {output.command('status', state.workflow_id)}")
        _warn_of_differences(handle.differs)
        if not has_worker:
            worker = output.command("worker", file, "--task-queue", task_queue)
            output.warn(f"No worker polls the task queue '{task_queue}', so the run waits for one: {worker}")

    asyncio.run(launch())


def resume(
    run: options.Run,
    budget: options.Caps = None,
    squad_file: Annotated[
        Path | None,
        typer.Option("--squad", metavar="FILE", help="An edited squad: only changes are paid for."),
    ] = None,
    from_step: Annotated[
        str | None, typer.Option("--from", metavar="STEP", help="A step's path, or its end, to do afresh.")
    ] = None,
    replaced: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="STEP=FILE", help="Take a step's output from a file, and go on."),
    ] = None,
    dry: Annotated[
        bool, typer.Option("--dry", help="Let no tool act, and leave the real run as it is.")
    ] = False,
    model: options.Model = None,
    price: options.Price = None,
    priority: options.Priority = None,
    out: options.Out = None,
    by: options.By = None,
    as_json: options.AsJson = False,
) -> None:
    """Continue a run, repeating nothing that it finished.

    A run that has ended goes on as a new one, whose budget counts what the earlier ones spent. One that is
    still open, after Ctrl-C or a crash, is simply served and followed.
    """
    caps, outputs = options.parse_budget(budget), options.read_outputs(replaced)
    edited = _load(squad_file, model, price) if squad_file else None
    from temporalio.service import RPCError

    from comitia.cli import run_control, views
    from comitia.squad.loading.files import read_squad
    from comitia.starter.needs import require_key
    from comitia.store.records import reconciling, runs
    from comitia.worker import on_demand

    async def act(control: "RunControl") -> None:
        client, earlier = control.client, await control.reconciled(run, assume_lost=True)
        changes = (budget, squad_file, from_step, model, price, priority, outputs)
        is_changed = any(changes) or (dry and not earlier.dry)
        if earlier.is_open:
            if is_changed:
                raise InputError(
                    f"Run {earlier.run_id} is still open, so it cannot be changed. Resume it as it is, "
                    f"or first end it with: {output.command('cancel', earlier.run_id)}"
                )
            await control.attend(earlier, "maybe models" if earlier.status == "waiting_human" else "models")
            return
        squad, queue = edited, earlier.task_queue
        if price and squad is None:
            manifest = await client.store.read(runs.manifest, earlier.run_id)
            squad = options.priced(read_squad(manifest and manifest.squad), model, price)
        # A command that died between a run's last record and its close has left that to be done.
        with suppress(UnavailableError, RPCError):
            found = await reconciling.describe(
                await client.connection.get(), earlier.run_id, earlier.workflow_id
            )
            if found and found.close_time is None:
                load = partial(on_demand.load_for, client, earlier, "nothing", output.warn)
                async with on_demand.ensure_worker(client, earlier, load):
                    await (await client.handle(earlier.run_id)).closed()
        if queue.startswith(on_demand.PRIVATE_PREFIX) or not await on_demand.is_polled(client, queue):
            if squad_file and edited:
                if edited.agents and not earlier.rehearsal:
                    require_key("leave the run as it is")
                serving = on_demand.own_queue(client, [squad_file], [edited])
            else:
                files = await on_demand.noted_sources(client, queue) or []
                loaded = await on_demand.load_for(client, earlier, "models", output.warn, files)
                serving = on_demand.own_queue(client, files, *loaded)
            queue = await control.held.enter_async_context(serving)
        handle = await client.resume(
            earlier.run_id,
            budget=caps,
            squad=squad,
            from_step=from_step,
            model=model,
            task_queue=queue,
            outputs=outputs,
            dry=dry,
            priority=priority,
        )
        label = f" ({views.DRY_RUN})" if dry or earlier.dry else ""
        output.note(f"Run {handle.run_id} resumes {earlier.run_id}{label}", "dim")
        control.follow(handle)

    run_control.run_and_report(act, as_json=as_json, out=out, by=by)
