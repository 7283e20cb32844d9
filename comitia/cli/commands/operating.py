"""`comitia doctor`, `prune` and `trace`."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from comitia.cli import options
from comitia.cli.output import ExitCode, clock, count, print_json, print_result, print_table, text
from comitia.cli.resources import with_client
from comitia.errors import InputError

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": "dim"}


def doctor(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILES]", help="Squads whose needs to check too.")
    ] = None,
    task_queue: options.TaskQueue = "comitia",
    as_json: options.AsJson = False,
) -> None:
    """Check every dependency, and name the remedy. It spends nothing."""
    from comitia.settings import Settings
    from comitia.squad.loading.files import load_squads
    from comitia.worker.doctor import diagnose

    findings = asyncio.run(diagnose(Settings.load(), task_queue, load_squads(files) if files else ()))
    if as_json:
        print_json(findings)
    else:
        rows = [(f.check, text(f.verdict, _STYLES[f.verdict]), f.message) for f in findings]
        print_table(["Check", "Result", "Details"], rows, whole=["Check", "Result"])
    if any(finding.verdict == "failed" for finding in findings):
        raise typer.Exit(ExitCode.FAILED)


def prune(
    older_than: Annotated[
        str, typer.Option("--older-than", metavar="AGE", help="How long ago a run ended, such as 90d.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and delete nothing.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Delete runs that ended long ago, and files that nothing else needs."""
    from comitia.settings import Settings
    from comitia.squad.base import parse_duration
    from comitia.store.database import Store
    from comitia.store.records import retention

    try:
        age = parse_duration(older_than)
    except ValueError as error:
        raise InputError(f"--older-than: {error}") from None
    with closing(Store(Settings.load())) as store:
        # Rows deleted beside the wrong files would leave the right ones unaccounted for.
        store.require_artifacts(claim=False)
        pruned = retention.prune(store, age, dry_run=dry_run)
    sentence = (
        f"{'Would delete' if dry_run else 'Deleted'} {count(pruned.runs, 'run')} that ended before "
        f"{clock(pruned.before)}: {count(sum(pruned.rows.values()), 'row')}, and "
        f"{count(pruned.files, 'file')} of {count(pruned.bytes, 'byte')}."
    )
    print_result(pruned, sentence, as_json=as_json)


def trace(run: options.Run, as_json: options.AsJson = False) -> None:
    """Send an ended run's trace to the OTLP endpoint, as workers do by themselves."""
    from comitia.starter import Client
    from comitia.telemetry import tracing

    if not tracing.is_tracing():
        raise InputError("There is nowhere to send a trace. Set OTEL_EXPORTER_OTLP_ENDPOINT.")

    async def send(client: Client) -> tuple[str, int]:
        found = await (await client.handle(run)).summary()
        if found.is_open:
            raise InputError(f"Run {found.run_id} is still open. Its trace is whole once it ends.")
        with_content = client.connection.settings.trace_content
        return found.trace_id, tracing.export_trace(client.store, found, with_content=with_content)

    trace_id, spans = with_client(send)
    sentence = f"Sent trace {trace_id}, with {count(spans, 'span')}."
    print_result({"trace_id": trace_id, "spans": spans}, sentence, as_json=as_json)
