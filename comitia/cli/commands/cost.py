"""`comitia cost`."""

from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli import options, periods
from comitia.cli.output import count, money, note, print_json, print_table, say
from comitia.cli.periods import percent
from comitia.cli.resources import database

if TYPE_CHECKING:
    from comitia.quality.cost import CostReport, CostRow
    from comitia.quality.scope import Scope
    from comitia.quality.spend import Cost

_SHOWN_RUNS = 20


def cost(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="One run, with its resumes.")] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            "--by",
            metavar="WHAT",
            help="run, agent, model, squad, definition, day, month or context.KEY; by default agent,run.",
        ),
    ] = None,
    since: periods.Since = None,
    until: periods.Until = None,
    month: periods.Month = None,
    time_zone: periods.TimeZone = "UTC",
    squad: periods.SquadName = None,
    context: options.Context = None,
    definition: periods.Definition = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10_000, help="The most runs to list: 20, or all in an export.")
    ] = None,
    as_json: options.AsJson = False,
    as_csv: periods.AsCsv = False,
) -> None:
    """Show where the money went, and what was wasted."""
    from comitia.quality.cost import cost_report
    from comitia.quality.spend import Tiers
    from comitia.settings import Settings
    from comitia.store.records import runs

    periods.require_one_format(as_json, as_csv)
    # Two kinds of row in one sheet would be summed twice.
    dimensions = _dimensions(by or ["agent" if as_csv and run else "run" if as_csv else "agent,run"])
    scope, settings = periods.scope_of(since, until, squad, context, month, time_zone), Settings.load()
    scope.definition = definition
    with database() as db:
        scope.lineage = runs.find(db, run).lineage if run else None
        limit = limit or (None if as_json or as_csv else _SHOWN_RUNS)
        report = cost_report(db, scope, dimensions, limit=limit, tiers=Tiers(settings.tiers, settings.prices))
    if as_json:
        print_json(report)
    elif as_csv:
        periods.print_csv(
            [
                {"by": name, "key": row.key, "purpose": row.purpose, **row.model_dump()}
                for name, rows in report.by.items()
                for row in rows
            ]
        )
    else:
        _print(report)


def _dimensions(given: list[str]) -> list[str]:
    return list(dict.fromkeys(name.strip() for part in given for name in part.split(",")))


def _spent(cost: "Cost") -> str:
    return f"{money(cost.known_usd)} + unknown" if cost.usd is None and cost.known_usd else money(cost.usd)


def _saving(subject: str, usd: float | None) -> list[str]:
    return [f"{subject} {'saved' if usd > 0 else 'added'} {money(abs(usd))}."] if usd else []


def _period(scope: "Scope") -> str:
    from comitia.protocol.periods import zone_named

    zone, ends = zone_named(scope.time_zone), {"from": scope.since, "until": scope.until}
    said = " ".join(f"{word} {at.astimezone(zone):%Y-%m-%d %H:%M}" for word, at in ends.items() if at)
    return said and f"Spending {said} ({scope.time_zone})."


def _print(report: "CostReport") -> None:
    total, tasks = report.total, report.tasks
    if report.rehearsal:
        say("This run was a rehearsal, which calls no model and costs nothing.")
    if period := _period(report.scope):
        say(f"{period}\n")
    if not any(report.by.values()):
        say("No model calls are recorded here. Rehearsals do not count.")
        return
    for name, rows in report.by.items():
        _print_rows(name, rows)
        if name == "run" and report.more_runs:
            note("Older runs count in the totals. List them with --limit or --csv.", "dim")
        say()
    say(f"Work: {_spent(total)} for {count(total.calls, 'call')} and {count(total.tokens, 'token')}.", "bold")
    if tasks.ended:
        each = f", at {money(total.usd_per_completed_task)} each" if tasks.completed else ""
        say(f"Completed {tasks.completed:,} of {count(tasks.ended, 'task')}{each}, failed runs included.")
    facts = [
        *([f"Context was {percent(total.context_share)} of the cost."] if total.context_share else []),
        *_saving("Caching", total.cache_saved_usd),
        *_saving("Against the standard tier, tiers", total.tiers_saved_usd),
    ]
    if facts:
        say(" ".join(facts))
    if total.estimated_usd:
        say(f"{money(total.estimated_usd)} is estimated, for attempts that have not reported their usage.")
    if total.usd is None:
        say("A model's price was unknown. Give it for later runs in COMITIA_PRICES or the squad's `prices`.")
    for purpose, apart in report.apart.items():
        kind = "dry runs" if purpose == "what_if" else purpose
        say(f"Apart from that, {kind}: {_spent(apart)} for {count(apart.calls, 'call')}.")
    if report.apart:
        say(f"In all: {_spent(report.overall)} for {count(report.overall.calls, 'call')}.", "bold")
    for waste in report.waste:
        worth = f" (about {money(waste.usd)})" if waste.usd else ""
        say(f"Waste in {waste.squad}{worth}: {waste.message}", "yellow")


def _print_rows(name: str, rows: "list[CostRow]") -> None:
    def cells(row: "CostRow") -> list[object]:
        label = (row.key or "(no value)") + ("" if row.purpose == "work" else f" ({row.purpose})")
        counts = [f"{number:,}" for number in (row.calls, row.prompt_tokens, row.output_tokens)]
        if name == "run":
            return [row.key, row.squad, counts[0], _spent(row), *[row.purpose] * is_mixed]
        each = "-" if row.usd_per_completed_task is None else money(row.usd_per_completed_task)
        return [label, *counts, percent(row.context_share), _spent(row), each]

    is_mixed = any(row.purpose != "work" for row in rows)
    if name == "run":
        headers = ["Run", "Squad", "Calls", "Cost"] + ["For"] * is_mixed
        print_table(headers, map(cells, rows), right=["Calls", "Cost"], whole=["Run"])
    else:
        numbers = ["Calls", "Input", "Output", "Context", "Cost", "Per task"]
        print_table([name if "." in name else name.title(), *numbers], map(cells, rows), right=numbers)
