"""The options that say which runs a report covers."""

from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli.options import parse_context
from comitia.errors import InputError

if TYPE_CHECKING:
    from comitia.quality.scope import Scope

Since = Annotated[
    str | None,
    typer.Option("--since", metavar="WHEN", help="A date such as 2027-01-31, or an age: 7d."),
]
Until = Annotated[str | None, typer.Option("--until", metavar="WHEN", help="Up to, but not including, then.")]
Month = Annotated[
    str | None, typer.Option("--month", metavar="MONTH", help="A calendar month: 2027-01, this or last.")
]
TimeZone = Annotated[
    str, typer.Option("--time-zone", metavar="ZONE", help="Of months and dates, such as Europe/Warsaw.")
]
Definition = Annotated[
    str | None, typer.Option("--definition", metavar="DIGEST", help="Only runs of this definition.")
]
SquadName = Annotated[str | None, typer.Option("--squad", metavar="NAME", help="Only this squad.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]


def scope_of(
    since: str | None,
    until: str | None,
    squad: str | None,
    context: list[str] | None,
    month: str | None,
    time_zone: str,
) -> "Scope":
    """Read the options."""
    from comitia.protocol.periods import period_of
    from comitia.quality.scope import Scope

    start, end = period_of(since, until, month, time_zone, prefix="--")
    return Scope(since=start, until=end, squad=squad, context=parse_context(context), time_zone=time_zone)


def require_one_format(as_json: bool, as_csv: bool) -> None:
    """Refuse both formats at once."""
    if as_json and as_csv:
        raise InputError("--json and --csv are two formats. Choose one.")


def print_csv(rows: list[dict[str, object]]) -> None:
    """Print rows as CSV in which no text can run as a formula."""
    from comitia.formats import to_csv

    typer.echo(to_csv(rows), nl=False)


def percent(share: float | None) -> str:
    """Write a share, or a dash if there is none."""
    return "-" if share is None else f"{share:.0%}"
