"""The `comitia catalog` commands."""

import sys
from io import StringIO
from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli import output
from comitia.cli.options import AsJson, By, decider
from comitia.cli.resources import database

if TYPE_CHECKING:
    from comitia.protocol.catalog import Entry

Name = Annotated[str, typer.Argument(metavar="ENTRY", help="An entry's id or name.")]
SquadName = Annotated[str | None, typer.Option("--squad", metavar="NAME", help="Only this squad's entries.")]
Tenant = Annotated[str | None, typer.Option("--tenant", metavar="NAME", help="Only this tenant's entries.")]
Version = Annotated[int | None, typer.Option("--version", metavar="N", help="One version of the entry.")]
Retired = Annotated[bool, typer.Option("--all", help="Include retired entries.")]

commands = typer.Typer(help="See and curate the pipelines that triages follow and learn.")


def _record(entry: "Entry") -> list[object]:
    if entry.success_rate is None:
        return [0, "-", "-"]
    return [entry.uses, f"{entry.success_rate:.0%}", output.money(entry.mean_usd)]


_RECORD = ("Uses", "Success", "Mean cost")


@commands.callback(invoke_without_command=True)
def _by_default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_entries(as_json=as_json)


@commands.command("list")
def list_entries(
    squad: SquadName = None, tenant: Tenant = None, retired: Retired = False, as_json: AsJson = False
) -> None:
    """List entries, with their success rate and mean cost."""
    from comitia.store.learning import catalog

    with database() as db:
        entries = catalog.list_entries(db, squad=squad, scope=tenant, retired=retired)
    if as_json:
        output.print_json(entries)
    elif not entries:
        output.say("The catalog has no entries here. A triage adds one when a plan succeeds.")
    else:
        output.print_table(
            ("Id", "Name", "Squad", "Tenant", "Version", "Origin", "Status", *_RECORD),
            ([e.id, e.name, e.squad, e.scope, e.version, e.origin, e.status, *_record(e)] for e in entries),
            right=("Version", *_RECORD),
            whole=("Id",),
        )


@commands.command()
def show(
    name: Name,
    version: Version = None,
    squad: SquadName = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show an entry's steps, and the record of each version."""
    from comitia.store.learning import catalog

    with database() as db:
        entry = catalog.get(db, name, version=version, squad=squad, scope=tenant)
        versions = catalog.versions(db, entry.id)
    if as_json:
        output.print_json(entry.model_dump(mode="json") | {"versions": versions})
        return
    output.say(f"{entry.name}, version {entry.version} ({entry.id})", "bold")
    output.say(entry.description)
    output.say(f"In {entry.squad}{f', for {entry.scope}' if entry.scope else ''}.\n")
    if entry.tasks:
        steps = ([task.id, task.agent, ", ".join(task.needs), task.task] for task in entry.tasks)
        output.print_table(("Step", "Agent", "Needs", "Task"), steps, whole=("Step",))
    else:
        output.say(_yaml({"flow": entry.definition}).rstrip())
    output.say()
    output.print_table(
        ("Version", "Origin", "Status", "Approved by", *_RECORD),
        (
            [
                v.version,
                f"run {v.origin_run}" if v.origin_run else v.origin,
                v.status,
                v.approved_by,
                *_record(v),
            ]
            for v in versions
        ),
        right=_RECORD,
    )


@commands.command()
def export(
    name: Name,
    version: Version = None,
    squad: SquadName = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Print an entry as a team, to paste into its squad's file."""
    from comitia.store.learning import catalog

    with database() as db:
        entry = catalog.get(db, name, version=version, squad=squad, scope=tenant)
    team = {"teams": {entry.name: {"description": entry.description, "flow": entry.definition}}}
    if as_json:
        output.print_json(team)
    else:
        sys.stdout.write(_yaml(team))


def _yaml(data: object) -> str:
    from ruamel.yaml import YAML

    # YAML escapes control characters itself, so the text is safe for a terminal and still exact.
    yaml, text = YAML(), StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = sys.maxsize
    yaml.dump(data, text)
    return text.getvalue()


@commands.command()
def retire(
    name: Name,
    version: Version = None,
    squad: SquadName = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Stop offering an entry. Retiring one version goes back to the one before."""
    from comitia.store.learning import catalog

    with database(writing=True) as db:
        entry = catalog.retire(db, name, version=version, squad=squad, scope=tenant)
    undo = output.command("catalog", "approve", entry.id, "--version", entry.version)
    retired = f"Retired {f'version {version} of ' if version else ''}{entry.name}."
    output.print_result(entry, f"{retired} To undo: {undo}", as_json=as_json)


@commands.command()
def approve(
    name: Name,
    by: By = None,
    version: Version = None,
    squad: SquadName = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Let a pending or retired entry be used."""
    from comitia.store.learning import catalog
    from comitia.store.records import entry_gates

    with database(writing=True) as db:
        entry = catalog.approve(db, name, decider(by), version=version, squad=squad, scope=tenant)
        waiting = entry_gates.waiting_for(db, [entry], {})
    output.print_result(entry, f"Approved version {entry.version} of {entry.name}.", as_json=as_json)
    for run, gate_id in waiting:
        output.warn(f"A run still waits for it: {output.command('approve', run.run_id, gate_id)}")
