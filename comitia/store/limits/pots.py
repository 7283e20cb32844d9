"""What each limit has been charged. An attempt holds its worst case in a pot until it settles.

A hold that its worker stops renewing is lost. It stays charged, as in the ledger, but nobody waits for it
and it takes no place under `at_once`. Pots are always locked in the order of their ids.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    Update,
    bindparam,
    delete,
    exists,
    func,
    select,
    tuple_,
    update,
)

from comitia.protocol import keys
from comitia.protocol.limits import MEASURES, WARNING_SHARE, Amounts, Limit
from comitia.protocol.notices import LimitEvent
from comitia.store.database import insert_new
from comitia.store.tables.limit_tables import holds, pots

# The period of a pot that counts calls at once. It never ends, or each new period would free every place.
PLACES = "at once"
_LABEL_CHARACTERS = 200

# Built once, because they run on every call under a limit.
_POT = pots.c.pot_id == bindparam("pot")
_READ = select(pots).where(pots.c.pot_id.in_(bindparam("ids", expanding=True))).order_by(pots.c.pot_id)
_CHANGE = update(pots).where(_POT)
_HELD = [f"held_{name}" for name in MEASURES]
_CHARGE = _CHANGE.values({name: bindparam(f"new_{name}") for name in ("turn", "label", *_HELD)})
_INSERT_HOLD = holds.insert().values({column: bindparam(f"hold_{column.name}") for column in holds.c})
_OF_ATTEMPT = holds.c.attempt_id == bindparam("attempt_key")
_RELEASE = delete(holds).where(_OF_ATTEMPT).returning(holds)


def _settling(held: Mapping[str, Any]) -> Update:
    """Return the change that a pot undergoes when one of its holds gives way to what was spent."""
    spent = {name: pots.c[name] + bindparam(f"spent_{name}") for name in MEASURES}
    freed = {f"held_{name}": pots.c[f"held_{name}"] - held[name] for name in MEASURES}
    return update(pots).where(pots.c.pot_id == held["pot_id"], pots.c.period != PLACES).values(spent | freed)


_SETTLE = _settling({name: bindparam(f"freed_{name}") for name in ("pot_id", *MEASURES)}).returning(pots)
# On PostgreSQL a limit's cost is that of its round trips, so there one statement changes both tables.
_CHARGE_AND_HOLD = _INSERT_HOLD.add_cte(_CHARGE.cte())
_released = _RELEASE.cte()
_locked = (
    select(_released)
    .join(pots, (pots.c.pot_id == _released.c.pot_id) & (pots.c.period != PLACES))
    .order_by(pots.c.pot_id)
    .with_for_update(of=pots)
    .cte()
)
_RELEASE_AND_SETTLE = _settling(dict(_locked.c.items())).returning(pots, _locked.c.caps)
_IN_FLIGHT = (
    select(
        holds.c.pot_id,
        func.count().label("attempts"),
        func.count(holds.c.batch_lineage).label("batched"),
        *(func.sum(holds.c[name]).label(name) for name in MEASURES),
    )
    .where(holds.c.alive_until > bindparam("now"))
    .group_by(holds.c.pot_id)
)
_IN_FLIGHT_IN = _IN_FLIGHT.where(holds.c.pot_id.in_(bindparam("ids", expanding=True)))

# Whether the attempt with the parameter `attempt_key` has anything to settle here.
IS_HELD = exists().where(_OF_ATTEMPT)


@dataclass(frozen=True)
class PotName:
    """Says which pot: of what limit, in what period, and for what value of the limit's `by`."""

    limit: Limit
    limit_id: str
    period: str
    value: str

    @property
    def id(self) -> str:
        """The key of its row."""
        return keys.pot_id(self.limit_id, self.period, self.limit.by, self.value)

    @property
    def label(self) -> str:
        """The value, as people are shown it."""
        return label_of(self.value)


class InFlight(NamedTuple):
    """The attempts that may yet settle in a pot, of which some are `batched`, and their worst case."""

    attempts: int = 0
    batched: int = 0
    amounts: Amounts = Amounts()


def label_of(value: str) -> str:
    """Shorten a value for showing."""
    return value[:_LABEL_CHARACTERS]


def amounts_in(row: Row[Any], prefix: str = "") -> Amounts:
    """Read a row's three measures. With the prefix `held_`, a pot gives the sums of its holds."""
    # Adding rounds off what the database's own sums of dollars leave.
    return Amounts().plus(Amounts(**{name: getattr(row, prefix + name) for name in MEASURES}))


def charged(row: Row[Any]) -> Amounts:
    """Return what a pot has settled and what it holds, together."""
    return amounts_in(row).plus(amounts_in(row, "held_"))


def read(db: Connection, names: Mapping[str, PotName]) -> list[Row[Any]]:
    """Return those of some pots that exist."""
    return list(db.execute(_READ, {"ids": list(names)}))


@cache
def _locking(count: int) -> Select[Any]:
    ids, others = (
        [bindparam(f"pot{number}", type_=pots.c.pot_id.type) for number in range(count)],
        pots.alias(),
    )
    existing = select(func.count()).where(others.c.pot_id.in_(ids)).scalar_subquery()
    # All or none: holding some while the rest are made would take the locks out of order.
    return (
        select(pots)
        .where(pots.c.pot_id.in_(ids), existing == count)
        .order_by(pots.c.pot_id)
        .with_for_update()
    )


def lock(db: Connection, names: Mapping[str, PotName]) -> list[Row[Any]]:
    """Return some pots, making any that are new, and hold others back until this transaction ends."""
    rows = list(db.execute(_locking(len(names)), {f"pot{n}": pot_id for n, pot_id in enumerate(names)}))
    if len(rows) == len(names):
        return rows
    empty = {f"{prefix}{name}": 0 for prefix in ("", "held_") for name in MEASURES}
    new = [
        {"pot_id": pot_id, "limit_id": name.limit_id, "limit_name": name.limit.name, "period": name.period}
        | {"split_by": name.limit.by or "", "label": name.label, "turn": 0, **empty}
        for pot_id, name in sorted(names.items())
    ]
    insert_new(db, pots, new)
    return lock(db, names)


def in_flight(db: Connection, pot_ids: Collection[str] | None = None) -> dict[str, InFlight]:
    """Return what is in flight in some pots, or in all. Those with nothing are left out."""
    query = _IN_FLIGHT if pot_ids is None else _IN_FLIGHT_IN
    rows = db.execute(query, {"now": time.time(), "ids": list(pot_ids or ())})
    return {row.pot_id: InFlight(row.attempts, row.batched, amounts_in(row)) for row in rows}


@dataclass(frozen=True)
class Charge:
    """An attempt's worst case, which counts as in flight for `lease` seconds unless that is renewed."""

    attempt_id: str
    amounts: Amounts
    lease: float
    batch_lineage: str | None


def hold(
    db: Connection, charge: Charge, names: Mapping[str, PotName], rows: list[Row[Any]], turns: dict[str, int]
) -> None:
    """Charge an attempt to pots that this transaction has locked, in which it has these `turns`."""
    changes = []
    lease = {"alive_until": time.time() + charge.lease, "batch_lineage": charge.batch_lineage}
    for row in rows:
        name = names[row.pot_id]
        amounts, caps = (Amounts(), {}) if name.period == PLACES else (charge.amounts, name.limit.caps)
        held = {f"new_held_{measure}": amount for measure, amount in amounts_in(row, "held_").plus(amounts)}
        turn = max(row.turn, turns.get(row.pot_id, 0))
        # A customer who was erased and comes back is named again.
        change = {"pot": row.pot_id, "new_turn": turn, "new_label": name.label, **held}
        new = {"attempt_id": charge.attempt_id, "pot_id": row.pot_id, "caps": caps, **dict(amounts), **lease}
        changes.append(change | {f"hold_{column}": value for column, value in new.items()})
    for statement in [_CHARGE_AND_HOLD] if db.dialect.name == "postgresql" else [_CHARGE, _INSERT_HOLD]:
        db.execute(statement, changes)


def settle(db: Connection, attempt_id: str, spent: Amounts) -> list[LimitEvent]:
    """Replace an attempt's worst case with what it used, and return the notices that are now due."""
    given = {"attempt_key": attempt_id} | {f"spent_{name}": amount for name, amount in spent}
    if db.dialect.name == "postgresql":
        settled = [(row, row.caps) for row in db.execute(_RELEASE_AND_SETTLE, given)]
    else:
        settled = [
            (row, held.caps)
            for held in db.execute(_RELEASE, {"attempt_key": attempt_id}).all()
            for row in db.execute(_SETTLE, given | {f"freed_{k}": v for k, v in held._asdict().items()})
        ]
    return [notice for row, caps in settled if (notice := due_notice(row, amounts_in(row), caps))]


def due_notice(row: Row[Any], used: Amounts, caps: dict[str, float]) -> LimitEvent | None:
    """Return the notice that a pot is nearly used up, unless it is not or that was said of these caps."""
    if (used.share_of(caps) or 0) < WARNING_SHARE:
        return None
    key = keys.limit_notice(row.pot_id, caps)
    if row.announced == key:
        return None
    return LimitEvent(
        key=key,
        name=row.limit_name,
        pot=row.label or None,
        period=row.period or None,
        used={name: amount for name, amount in used if name in caps},
        caps=caps,
    )


def note_announced(db: Connection, notice: LimitEvent) -> None:
    """Record that a notice has gone out."""
    db.execute(_CHANGE, {"pot": notice.key.partition("/")[0], "announced": notice.key})


def renew(db: Connection, attempt_ids: Collection[str], lease: float) -> None:
    """Show that some attempts are still in flight."""
    _renew(db, holds.c.attempt_id.in_(attempt_ids), lease)


def renew_batches(db: Connection, lineage: str, lease: float) -> None:
    """Show that somebody still waits for a lineage's batches, and so will settle their attempts."""
    _renew(db, holds.c.batch_lineage == lineage, lease)


def _renew(db: Connection, which: ColumnElement[bool], lease: float) -> None:
    # Those that are locked are being settled, and waiting for them could deadlock.
    key = tuple_(holds.c.attempt_id, holds.c.pot_id)
    free = select(holds.c.attempt_id, holds.c.pot_id).where(which).with_for_update(skip_locked=True)
    db.execute(update(holds).where(key.in_(free.correlate(None))).values(alive_until=time.time() + lease))
