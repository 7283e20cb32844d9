"""Decides whether the limits have room for an attempt, in the transaction that enters it in the ledger."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, case

from comitia.errors import ComitiaError
from comitia.protocol.calls import ModelCall
from comitia.protocol.limits import Amounts, applying, period_at, text_at
from comitia.protocol.notices import LimitEvent
from comitia.protocol.usage import USD_DIGITS
from comitia.squad.budget import Budget
from comitia.store import ownership
from comitia.store.limits import definitions, line, pots
from comitia.store.limits.line import Position, Waiter
from comitia.store.limits.pots import PLACES, Charge, InFlight, PotName
from comitia.store.tables import runs

# They ride on a query that every attempt makes, so that a store with no limits pays for none of its own.
_OPEN_RUN = ownership.KEEP_OPEN.add_columns(
    definitions.EDITION.label("edition"),
    case((definitions.EDITION.is_not(None), runs.c.context)).label("context"),
)


class UnpricedError(ComitiaError):
    """A limit in dollars covers a model whose price is unknown."""


@dataclass(frozen=True)
class Shortfall:
    """Limits that have too little left for an attempt, and no call in flight that could change that.

    Attributes:
        left: By the limit's name.
    """

    left: dict[str, Budget]
    notices: list[LimitEvent] = field(default_factory=list)


@dataclass(frozen=True)
class Crowding:
    """A pot that may have room once some calls in flight have settled, which may all be in batches."""

    pot: PotName
    position: Position
    is_batched: bool = False


def require_open(db: Connection, call: ModelCall) -> dict[str, PotName]:
    """Keep a call's run open until this transaction ends, and return the pots that it is charged to, by id.

    Raises:
        NotOwnerError: The run has ended, or another history has taken it over.
        UnpricedError: The call's cost could not be counted.
    """
    run = ownership.require_open(db, call.run, _OPEN_RUN)
    if run.edition is None or call.rehearse:
        return {}
    known, now, names = definitions.of_edition(db, run.edition), datetime.now(UTC), []
    for limit in applying(known.limits, run.context, call.model):
        if limit.usd is not None and call.price is None:
            raise UnpricedError(
                f"The price of '{call.model}' is unknown, so the limit '{limit.name}' in dollars cannot "
                "hold. Give it in the squad's 'prices' or COMITIA_PRICES, or limit tokens instead."
            )
        periods = [period_at(limit, now).name] if limit.caps else []
        # A batch waits in the API's own queue, where it holds nobody up.
        periods += [PLACES] if limit.at_once and not call.batch else []
        names += [PotName(limit, known.ids[limit.name], p, text_at(run.context, limit.by)) for p in periods]
    return {name.id: name for name in names}


def admit(
    db: Connection, names: dict[str, PotName], charge: Charge, waiter: Waiter
) -> Shortfall | Crowding | None:
    """Charge an attempt to every pot, or else to none and say why."""
    rows, turns = pots.lock(db, names), dict[str, int]()
    obstacle = _obstacle(db, names, rows, charge.amounts, waiter, turns)
    if isinstance(obstacle, Crowding) and obstacle.position.is_at_front:
        line.take_ticket(db, obstacle.pot.id, waiter, obstacle.position.turn)
    elif waiter.since:
        line.leave(db, list(names), waiter)
    if obstacle is None:
        pots.hold(db, charge, names, rows, turns)
    return obstacle


def look(db: Connection, names: dict[str, PotName], worst: Amounts, waiter: Waiter) -> Crowding | None:
    """Tell what a call would still have to wait for, locking and writing nothing."""
    obstacle = _obstacle(db, names, pots.read(db, names), worst, waiter, {})
    return obstacle if isinstance(obstacle, Crowding) else None


def _obstacle(
    db: Connection,
    names: dict[str, PotName],
    rows: list[Row[Any]],
    worst: Amounts,
    waiter: Waiter,
    turns: dict[str, int],
) -> Shortfall | Crowding | None:
    """Find what keeps an attempt out, and note its `turns` in the pots that count places."""
    places = [row for row in rows if row.period == PLACES]
    short = [
        row
        for row in rows
        if row.period != PLACES and _passed(names[row.pot_id].limit.caps, pots.charged(row), worst)
    ]
    if not (places or short):
        return None
    flying = pots.in_flight(db, [row.pot_id for row in short or places])
    if short:
        return _shortage(db, names, short, flying, worst, waiter)
    for row in places:
        name, position = names[row.pot_id], line.position(db, row, waiter)
        if flying.get(row.pot_id, InFlight()).attempts + position.ahead >= (name.limit.at_once or 0):
            return Crowding(name, position)
        turns[row.pot_id] = position.turn
    return None


def _shortage(
    db: Connection,
    names: dict[str, PotName],
    short: list[Row[Any]],
    flying: dict[str, InFlight],
    worst: Amounts,
    waiter: Waiter,
) -> Shortfall | Crowding:
    left, notices, awaited, is_hopeless = {}, list[LimitEvent](), None, False
    for row in short:
        limit, pending = names[row.pot_id].limit, flying.get(row.pot_id, InFlight())
        used = pots.charged(row).plus(pending.amounts, -1)
        room = _room(limit.caps, used)
        # What has settled never comes back, so nothing is gained by waiting at a pot that is empty.
        is_empty = any(room[measure] == 0 for measure in _passed(limit.caps, used, worst))
        is_hopeless |= is_empty
        if pending.attempts and not is_empty:
            awaited = awaited or (row, pending)
        else:
            left[limit.name] = Budget.model_validate(room)
            notices += filter(None, [pots.due_notice(row, used, limit.caps)])
    if awaited is None or is_hopeless:
        return Shortfall(left, notices)
    row, pending = awaited
    position, is_batched = line.position(db, row, waiter), pending.batched == pending.attempts
    # A batch takes minutes or hours, which is too long to stay on a worker.
    position = position._replace(is_at_front=position.is_at_front and not is_batched)
    return Crowding(names[row.pot_id], position, is_batched)


def _room(caps: dict[str, float], used: Amounts) -> dict[str, float]:
    return {name: max(round(cap - getattr(used, name), USD_DIGITS), 0) for name, cap in caps.items()}


def _passed(caps: dict[str, float], used: Amounts, worst: Amounts) -> list[str]:
    """Name the caps that an attempt could pass, by the same sums as those by which a run shortens it."""
    return [name for name, room in _room(caps, used).items() if getattr(worst, name) > room]
