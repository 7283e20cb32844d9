"""`comitia erase`."""

import asyncio
from typing import TYPE_CHECKING, Annotated, Any

import typer

from comitia.cli import options
from comitia.cli.output import ExitCode, count, note, print_json, say
from comitia.errors import InputError

if TYPE_CHECKING:
    from comitia.protocol.erasure import Erased


def erase(
    context: Annotated[
        list[str],
        typer.Option("--context", metavar="KEY=VALUE", help="Whose data. With several, runs that have all."),
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and delete nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Cancel their open runs, and do not refuse.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Delete all that is stored of one customer, for good."""
    from comitia.cli import gate_dialogue

    values = options.parse_context(context)
    if not (dry_run or yes):
        if not gate_dialogue.is_possible():
            raise InputError("Erasing cannot be undone. See what would go with --dry-run, then add --yes.")
        for line in _lines(_erased(values, dry_run=True, cancel=cancel)):
            note(line)
        if not typer.confirm("Erase this for good?", err=True):
            raise InputError("Nothing was erased.")
    erased = _erased(values, dry_run=dry_run, cancel=cancel)
    if as_json:
        print_json(erased)
    else:
        for line in _lines(erased):
            say(line)
    if not (erased.is_complete or dry_run):
        raise typer.Exit(ExitCode.FAILED)


def _erased(values: dict[str, Any], *, dry_run: bool, cancel: bool) -> "Erased":
    from comitia.starter import connect

    async def connected() -> "Erased":
        # The embedded server's histories are on disk even while it is stopped.
        async with connect(start_server=True) as client:
            return await client.erase(values, dry_run=dry_run, cancel=cancel)

    return asyncio.run(connected())


def _lines(erased: "Erased") -> list[str]:
    amounts = [
        f"{count(erased.runs, 'run')} ({count(sum(erased.rows.values()), 'row')})",
        count(erased.files, "file"),
        f"{count(erased.documents, 'document')} of memory",
        f"{erased.catalog_entries:,} of the catalog's entries",
    ]
    verb = "Would erase" if erased.dry_run else "Erased"
    lines = [f"{verb} {', '.join(amounts)} and {count(erased.histories, 'workflow')} in Temporal."]
    if erased.namespaces:
        lines.append(f"{verb} these namespaces of memory whole: {', '.join(erased.namespaces)}.")
    if erased.open_runs:
        runs = count(len(erased.open_runs), "open run")
        lines.append(f"They have {runs}, which --cancel cancels." if erased.dry_run else f"Cancelled {runs}.")
    if erased.shared_files:
        lines.append(f"{count(erased.shared_files, 'file')} with content that others also have must stay.")
    lines += ["Not reached:", *(f"- {left.what}. {left.remedy}" for left in erased.unreached)]
    return lines if erased.is_complete else [*lines, "The erasure is not complete."]
