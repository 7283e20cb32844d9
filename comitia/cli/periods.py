"""The options that say which runs a report covers."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli.options import parse_context
from comitia.errors import InputError

if TYPE_CHECKING:
    from comitia.quality.scope import Scope

Since = Annotated[
    str | None,
    typer.Option("--since", metavar="WHEN", help="A date such as 2027-01-31 (UTC), or an age: 7d."),
]
Until = Annotated[str | None, typer.Option("--until", metavar="WHEN", help="Up to, but not including, then.")]
SquadName = Annotated[str | None, typer.Option("--squad", metavar="NAME", help="Only this squad.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]


def scope_of(since: str | None, until: str | None, squad: str | None, context: list[str] | None) -> "Scope":
    """Read the options."""
    from comitia.quality.scope import Scope

    start, end = _moment("--since", since), _moment("--until", until)
    if start and end and start >= end:
        raise InputError("--since is not before --until, so nothing lies between them. Widen the period.")
    return Scope(since=start, until=end, squad=squad, context=parse_context(context))


def _moment(option: str, words: str | None) -> datetime | None:
    from comitia.squad.base import parse_duration

    if words is None:
        return None
    try:
        if words.strip()[-1:] in set("smhdw"):
            return datetime.now(UTC) - parse_duration(words.strip())
        moment = datetime.fromisoformat(words.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"{option} takes a date such as 2027-01-31, a time such as 2027-01-31T09:00+01:00, "
            f"or an age such as 7d, not '{words}'."
        ) from None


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
