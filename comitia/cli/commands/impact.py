"""`comitia impact`."""

from typing import TYPE_CHECKING

from comitia.cli import options, periods
from comitia.cli.output import duration, money, print_json, print_table, say
from comitia.cli.periods import percent
from comitia.cli.resources import database

if TYPE_CHECKING:
    from comitia.quality.impact import SquadImpact


def impact(
    since: periods.Since = None,
    until: periods.Until = None,
    month: periods.Month = None,
    time_zone: periods.TimeZone = "UTC",
    squad: periods.SquadName = None,
    context: options.Context = None,
    as_json: options.AsJson = False,
    as_csv: periods.AsCsv = False,
) -> None:
    """Set each squad's cost against the manual hours that it declares."""
    from comitia.quality.impact import impact_report

    periods.require_one_format(as_json, as_csv)
    scope = periods.scope_of(since, until, squad, context, month, time_zone)
    with database() as db:
        report = impact_report(db, scope)
    if as_json:
        print_json(report)
    elif as_csv:
        periods.print_csv([row.model_dump() for row in report.squads])
    elif not report.squads:
        say("No work is recorded here. Rehearsals, judging and comparisons do not count.")
    else:
        for position, row in enumerate(report.squads):
            if position:
                say()
            _print(row)


def _print(row: "SquadImpact") -> None:
    seen, said = row.measured, row.declared
    typical = "" if seen.median_wait_seconds is None else f", median {duration(seen.median_wait_seconds)}"
    measured = [
        ("Tasks completed", f"{seen.completed:,} of {seen.tasks:,} ({percent(seen.success_rate)})"),
        ("AI cost", money(seen.usd)),
        ("Per completed task", money(seen.usd_per_completed_task) if seen.completed else "-"),
        ("A person decided in", percent(seen.decision_rate)),
        ("A person intervened in", percent(seen.intervention_rate)),
        ("Waiting for people", duration(seen.waiting_seconds) + typical),
    ]
    lines = [(*line, "measured") for line in measured]
    if said:
        net = "-" * ((said.net_usd or 0) < 0) + money(said.net_usd and abs(said.net_usd))
        lines += [
            ("By hand, a task takes", f"{said.hours_per_task:g} h at {money(said.usd_per_hour)}", "declared"),
            ("Manual work replaced", f"{said.hours:,.1f} h, {money(said.manual_usd)}", "declared"),
            ("Net saving", net, "declared, less AI cost"),
        ]
    print_table([row.squad, "", "Source"], lines)
    if not said:
        say(
            "To set this against manual work, give the squad `replaces: {hours: 2, usd_per_hour: 60}`.", "dim"
        )
