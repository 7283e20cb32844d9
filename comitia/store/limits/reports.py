"""Says what is used of each limit."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, select

from comitia.protocol.limits import Amounts, Limit, LimitReport, Pot, period_at, text_at
from comitia.protocol.values import as_text
from comitia.squad.context_values import PREFIX
from comitia.store.limits import definitions
from comitia.store.limits.pots import PLACES, InFlight, PotName, charged, in_flight
from comitia.store.tables.limit_tables import pots


def listed(
    db: Connection,
    *,
    name: str | None = None,
    pins: Mapping[str, Any] | None = None,
    most_pots: int | None = None,
) -> list[LimitReport]:
    """Report on every limit, or on the one with a name.

    Args:
        pins: Show only the pots to which no run without these values of the context is charged.
    """
    known, flying, now, reports = definitions.read(db), in_flight(db), datetime.now(UTC), []
    replaced = {old for limit in known.limits if pins and _covers(limit, pins) for old in limit.replaces}
    for limit in known.limits:
        if name not in (None, limit.name) or (pins and (limit.name in replaced or not _is_own(limit, pins))):
            continue
        limit_id, period = known.ids[limit.name], period_at(limit, now)
        periods = [*([period.name] if limit.caps else []), *([PLACES] if limit.at_once else [])]
        query = select(pots).where(
            pots.c.limit_id == limit_id, pots.c.split_by == (limit.by or ""), pots.c.period.in_(periods)
        )
        if value := text_at(pins or {}, limit.by):
            query = query.where(pots.c.pot_id.in_([PotName(limit, limit_id, p, value).id for p in periods]))
        found = _pots(db.execute(query).all(), limit, flying)
        used = Amounts()
        for pot in found:
            used = used.plus(pot.used)
        shown = found[:most_pots]
        state = {"period": period.name or None, "resets_at": period.ends_at, "used": used, "pots": shown}
        reports.append(
            LimitReport.model_validate({**dict(limit), **state, "more_pots": len(found) - len(shown)})
        )
    return reports


def put(db: Connection, name: str, terms: Mapping[str, Any]) -> LimitReport:
    """Set a limit as `definitions.put` does, and report on it."""
    return listed(db, name=definitions.put(db, name, terms).name)[0]


def _pots(rows: Sequence[Row[Any]], limit: Limit, flying: dict[str, InFlight]) -> list[Pot]:
    """Put each value's spending and its places together, the fullest first."""
    by_value: dict[str | tuple[str], Pot] = {}
    for row in rows:
        pending = flying.get(row.pot_id, InFlight())
        if row.period == PLACES and not pending.attempts:
            continue
        blank = Pot(value=row.label or None, is_erased=row.label is None)
        pot = by_value.setdefault((row.pot_id,) if row.label is None else row.label, blank)
        pot.in_flight = max(pot.in_flight, pending.attempts)
        if row.period != PLACES:
            pot.used, pot.reserved = charged(row).plus(pending.amounts, -1), pending.amounts
    found = list(by_value.values()) or ([] if limit.by else [Pot()])
    for pot in found:
        pot.share = pot.used.share_of(limit.caps)
    return sorted(found, key=lambda pot: (-(pot.share or 0), -pot.in_flight, pot.value or ""))


def _covers(limit: Limit, pins: Mapping[str, Any]) -> bool:
    """Tell whether a limit applies to every call of every run with these values."""
    return limit.model is None and limit.matches(pins, "")


def _is_own(limit: Limit, pins: Mapping[str, Any]) -> bool:
    return all(
        limit.where[key] == as_text(value)
        if key in limit.where
        else limit.by == PREFIX + key and as_text(value)
        for key, value in pins.items()
    )
