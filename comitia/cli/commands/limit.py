"""`comitia limit`."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

import typer

from comitia.cli import options
from comitia.cli.output import count, money, note, print_json, print_result, print_table, say, text, warn
from comitia.cli.periods import percent
from comitia.cli.resources import database
from comitia.errors import InputError

if TYPE_CHECKING:
    from comitia.protocol.limits import LimitReport, Pot

Name = Annotated[str, typer.Argument(metavar="NAME", help="The limit's name.")]

_SHOWN_POTS = 20

commands = typer.Typer(help="Cap what all runs, or each customer's, may spend.", no_args_is_help=True)


@commands.command("set")
def set_limit(
    name: Name,
    usd: Annotated[float | None, typer.Option(metavar="DOLLARS", help="Dollars in each period.")] = None,
    tokens: Annotated[int | None, typer.Option(metavar="N", help="Tokens in each period.")] = None,
    calls: Annotated[int | None, typer.Option(metavar="N", help="Replies in each period.")] = None,
    at_once: Annotated[int | None, typer.Option(metavar="N", help="Calls in flight, on all workers.")] = None,
    per: Annotated[
        str | None,
        typer.Option(metavar="PERIOD", help="hour, day, week, month or year; by default for ever."),
    ] = None,
    time_zone: Annotated[str | None, typer.Option(metavar="NAME", help="Of --per; by default UTC.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="context.KEY", help="Give each value its own pot.")
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only runs with this in their context.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="ID", help="Only calls to this model.")] = None,
    replaces: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A limit that gives way where this one applies.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Make a limit or change one. It holds from the next call on.

    Given only amounts, a limit keeps its other terms. Given anything more, it has just those terms.
    """
    from comitia.store.limits import reports

    amounts = {"usd": usd, "tokens": tokens, "calls": calls, "at_once": at_once}
    scope = {"per": per, "time_zone": time_zone, "by": by, "model": model, "replaces": replaces or None}
    given: dict[str, Any] = {**amounts, **scope, "where": options.parse_context(where, "--where") or None}
    with database(writing=True) as db:
        earlier = reports.listed(db, name=name, most_pots=0)
        try:
            limit = reports.put(db, name, {term: value for term, value in given.items() if value is not None})
        except InputError as error:
            raise InputError(_as_options(str(error), given)) from None
    print_result(limit, f"{'Changed' if earlier else 'Set'} '{name}': {terms_of(limit)}.", as_json=as_json)
    if model and limit.model and not _is_known_model(limit.model):
        warn(f"Comitia knows no model '{limit.model}'. Only calls to a model with exactly that id count.")
    if not earlier and limit.caps:
        note("It counts what is spent from now on.", "dim")
    elif earlier and (earlier[0].period, earlier[0].by) != (limit.period, limit.by) and limit.caps:
        warn(f"It was {terms_of(earlier[0])}. With another period or --by, it has other pots.")


def _is_known_model(model: str) -> bool:
    from comitia.claude.prices import price_of
    from comitia.settings import Settings

    return price_of(model, Settings.load().prices) is not None


def _as_options(message: str, terms: dict[str, Any]) -> str:
    """Spell the terms that an error begins with, or has in backticks, as this command's options."""
    for term in terms:
        message = re.sub(rf"(?m)^{term}(?=:)|`{term}`", f"--{term.replace('_', '-')}", message)
    return message


@commands.command("list")
def list_limits(
    every_pot: Annotated[
        bool, typer.Option("--all", help="List every pot, and not only the 20 fullest.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """List the limits, with what is used of each in its current period."""
    from comitia.store.limits import reports

    with database() as db:
        found = reports.listed(db, most_pots=None if every_pot or as_json else _SHOWN_POTS)
    if as_json:
        print_json(found)
    elif found:
        _print(found)
    else:
        say("There are no limits. Set one with: comitia limit set monthly --usd 50 --per month")


@commands.command()
def remove(name: Name, as_json: options.AsJson = False) -> None:
    """Remove a limit, and with it the count of what was used."""
    from comitia.store.limits import definitions

    with database(writing=True) as db:
        definitions.remove(db, name)
    print_result({"removed": name}, f"Removed the limit '{name}'.", as_json=as_json)


def terms_of(limit: "LimitReport") -> str:
    """Say in words what a limit allows, and to which calls it applies."""
    period = f"per {limit.per} ({limit.time_zone})" if limit.per else "in all"
    amounts = [f"{' and '.join(_amounts(limit.caps))} {period}"] if limit.caps else []
    amounts += [f"{count(limit.at_once, 'call')} at once"] if limit.at_once else []
    parts = [
        " and ".join(amounts),
        limit.by and f"for each {limit.by}",
        limit.where and f"where {' and '.join(f'{key}={value}' for key, value in limit.where.items())}",
        limit.model and f"of {limit.model}",
        limit.replaces and f"in place of {' and '.join(limit.replaces)}",
    ]
    return ", ".join(str(part) for part in parts if part)


def _amounts(amounts: dict[str, Any]) -> list[str]:
    return [money(n) if name == "usd" else count(n, name.removesuffix("s")) for name, n in amounts.items()]


def _print(limits: "Sequence[LimitReport]") -> None:
    headers = ["Limit", "Allows", "Pot", "Used", "Full", "In flight", "Starts again"]
    rows = [row for limit in limits for row in _rows(limit)]
    print_table(headers, rows, right=["Full", "In flight"], whole=["Limit"])


def _rows(limit: "LimitReport") -> Iterator[list[object]]:
    ends = limit.resets_at and limit.resets_at.astimezone(ZoneInfo(limit.time_zone))
    cells = [_cells(limit, pot) for pot in limit.pots] or [["", "nothing yet", "", ""]]
    yield [limit.name, terms_of(limit), *cells[0], ends and ends.strftime("%Y-%m-%d %H:%M %Z")]
    yield from (["", "", *more, ""] for more in cells[1:])
    if limit.more_pots:
        yield ["", "", text(f"{limit.more_pots:,} more, with --all", "dim"), "", "", "", ""]


def _cells(limit: "LimitReport", pot: "Pot") -> list[object]:
    from comitia.protocol.limits import WARNING_SHARE

    nameless = "(erased)" if pot.is_erased else "(no value)" if limit.by else ""
    used = ", ".join(_amounts(pot.used.model_dump(include=set(limit.caps))))
    style = "yellow" if (pot.share or 0) >= WARNING_SHARE else ""
    return [pot.value or text(nameless, "dim"), used or "-", text(percent(pot.share), style), pot.in_flight]
