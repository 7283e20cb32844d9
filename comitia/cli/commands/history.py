"""`comitia list`, `status`, `show` and `export`. They read the store, and need no worker or server."""

from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from comitia.cli import options, output, periods
from comitia.cli.resources import database, with_client
from comitia.errors import InputError, did_you_mean

# A narrower terminal gets short ids and no workflow ids, and then no tasks.
_WIDE, _ROOMY = 150, 110


def list_runs(
    statuses: Annotated[
        list[str] | None,
        typer.Option(
            "--status",
            metavar="STATUS",
            help="pending, running, waiting_human, completed, failed or cancelled.",
        ),
    ] = None,
    squad: Annotated[str | None, typer.Option(metavar="NAME", help="Only this squad's runs.")] = None,
    context: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only runs with this in their context.")
    ] = None,
    search: Annotated[
        str | None,
        typer.Option(metavar="WORDS", help="Only runs with these in their task, context or input."),
    ] = None,
    since: periods.Since = None,
    until: periods.Until = None,
    month: periods.Month = None,
    time_zone: periods.TimeZone = "UTC",
    ok: Annotated[
        bool | None, typer.Option("--ok/--not-ok", help="Only runs that ended well, or in any other way.")
    ] = None,
    definition: periods.Definition = None,
    by: Annotated[
        str | None, typer.Option("--by", metavar="WHAT", help="With `definition`, count the runs of each.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="How many at most.")] = 50,
    as_json: options.AsJson = False,
) -> None:
    """List runs, newest first."""
    from comitia.cli import views
    from comitia.protocol.periods import period_of
    from comitia.protocol.public import Status

    wanted = [word.strip() for s in statuses or () for word in s.split(",")]
    values = options.parse_context(context)
    for word in set(wanted) - set(get_args(Status)):
        raise InputError(f"'{word}' is not a status. {did_you_mean(word, get_args(Status))}")
    period = period_of(since, until, month, time_zone, prefix="--")
    filters: dict[str, Any] = {"status": wanted, "squad": squad, "context": values, "definition": definition}
    if by is not None:
        _list_groups(by, as_json, **filters, words=search, period=period, ok=ok, limit=limit)
        return
    filters |= {"search": search, **period._asdict()}
    found = with_client(lambda client: client.list(**filters, ok=ok, limit=limit))
    if as_json:
        output.print_json(found)
        return
    if not found:
        is_filtered = any(filters.values()) or ok is not None
        output.say("No run matches." if is_filtered else "No runs yet. Start one: comitia run FILE TASK")
        return
    width = output.console().width
    headers = ["RUN", "SQUAD", "STATUS", "COST", "STARTED"]
    headers += ["TASK"] * (width >= _ROOMY) + ["WORKFLOW ID"] * (width >= _WIDE)
    rows = [
        (
            run.run_id if width >= _WIDE else run.short_id,
            output.text(f"{run.squad} (dry run)", "magenta") if run.dry else run.squad,
            views.status_of(run),
            output.text("rehearsal", "magenta") if run.rehearsal else output.money(run.usage.usd),
            output.ago(run.created_at),
            output.one_line(run.task, 40),
            run.workflow_id,
        )[: len(headers)]
        for run in found
    ]
    output.print_table(headers, rows, right=["COST"], whole=["RUN"])
    if len(found) == limit:
        output.note(f"These are the latest {limit}. For more, raise --limit.", "dim")


def _list_groups(by: str, as_json: bool, **filters: Any) -> None:
    from comitia.store.records import definitions

    if by != "definition":
        raise InputError(f"Runs cannot be grouped by '{by}'. Write --by definition.")
    with database() as db:
        found = definitions.summaries(db, **filters)
    if as_json:
        output.print_json(found)
        return
    if not found:
        output.say("No run matches.")
        return
    counts = ["RUNS", "OPEN", "OK", "NOT OK"]
    rows = [
        (
            each.definition or "unknown",
            each.squad,
            *(f"{number:,}" for number in (each.runs, each.open, each.ok, each.not_ok)),
            output.ago(each.first_run_at),
            output.ago(each.last_run_at),
        )
        for each in found
    ]
    output.print_table(
        ["DEFINITION", "SQUAD", *counts, "FIRST", "LAST"], rows, right=counts, whole=["DEFINITION"]
    )


def status(run: options.Run, as_json: options.AsJson = False) -> None:
    """Show where a run stands, and what it is waiting for."""
    from comitia.cli import views
    from comitia.protocol.public import RunState
    from comitia.starter import Client

    async def read(client: Client) -> RunState:
        return await (await client.handle(run)).state()

    state = with_client(read)
    if as_json:
        output.print_json(state)
        return
    views.print_state(state)
    if state.status in ("running", "failed", "cancelled") and state.squad:
        verb = "follow it, and serve it if nothing does" if state.is_open else "go on"
        output.say(f"\nTo {verb}:\n  {output.command('resume', state.run_id)}")


def show(
    run: options.Run,
    step: Annotated[
        str | None,
        typer.Option(
            "--step", metavar="STEP", help="A step's path, or its end: its conversations and calls."
        ),
    ] = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a run in full: steps, decisions, costs and result."""
    from comitia.cli import reports
    from comitia.starter import Client

    async def read(client: Client) -> None:
        handle = await client.handle(run)
        report = await handle.report()
        if step is not None:
            report = reports.narrowed(report, step)
        if as_json:
            output.print_json(report)
        elif step is not None:
            reports.print_steps(report)
        else:
            reports.print_run(report, await handle.recorded_state())
        if out:
            written = await reports.write_deliverable(handle, report.result, out)
            for line in [f"Wrote {path}" for path in written] or ["There is nothing to write yet."]:
                output.note(line)

    with_client(read)


def export(
    run: options.Run,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="By default, SQUAD-RUN.json in this folder.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Write an ended run to one file, to replay as a test."""
    from comitia.starter import Client

    async def read(client: Client) -> tuple[str, bytes]:
        handle = await client.handle(run)
        summary = await handle.summary()
        return f"{summary.squad}-{summary.short_id}.json", await handle.export()

    name, content = with_client(read)
    path = out / name if out and out.is_dir() else out or Path(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another with --out.") from None
    output.print_result({"file": path, "bytes": len(content)}, f"Wrote {path}", as_json=as_json)
    output.note("It holds all that the run was given and said, so treat it as the customer's data.", "dim")
    output.note(f"To replay it in a test: comitia.replay({str(path)!r}, squad)", "dim")
