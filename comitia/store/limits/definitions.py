"""Sets, removes and reads limits. They live in the store, so that no workflow's input can lift one."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection, delete, select

from comitia.errors import InputError, NotFoundError, did_you_mean
from comitia.protocol.limits import MEASURES, Limit
from comitia.protocol.payload import repaired
from comitia.squad.base import problems_of
from comitia.store.database import insert_or_replace
from comitia.store.tables import facts
from comitia.store.tables.limit_tables import holds, limits, pots

# Every call is compared with each of them.
MAX_LIMITS = 5000
_AMOUNTS = {*MEASURES, "at_once"}
_EDITION = "limits"
_KEPT_EDITIONS = 8

# Changes with every change to the limits, and is null while there are none.
EDITION = select(facts.c.value).where(facts.c.name == _EDITION).scalar_subquery()


@dataclass(frozen=True)
class Definitions:
    """A store's limits, and the id of each by its name."""

    limits: list[Limit]
    ids: dict[str, str]


_by_edition: dict[str, Definitions] = {}


def read(db: Connection) -> Definitions:
    """Return every limit, in the order of their names."""
    rows = sorted(db.execute(select(limits)), key=lambda row: row.name)
    return Definitions([Limit.model_validate(r.definition) for r in rows], {r.name: r.limit_id for r in rows})


def of_edition(db: Connection, edition: str) -> Definitions:
    """Return the limits, without reading them again while they stay the same."""
    if (known := _by_edition.get(edition)) is None:
        if len(_by_edition) >= _KEPT_EDITIONS:
            _by_edition.clear()
        known = _by_edition[edition] = read(db)
    return known


def put(db: Connection, name: str, terms: Mapping[str, Any]) -> Limit:
    """Make a limit, or change one. Amounts alone change only those, and any more replaces all its terms.

    Raises:
        InputError: The terms are not valid.
    """
    known = _begin_change(db)
    others = {limit.name: limit for limit in known.limits}
    earlier = others.pop(name, None)
    kept = earlier.compact() if earlier and terms and terms.keys() <= _AMOUNTS else {}
    try:
        limit = Limit.model_validate(repaired({**kept, **terms, "name": name}))
    except ValidationError as error:
        raise InputError("\n".join(map(str, problems_of(error)))) from None
    if len(others) >= MAX_LIMITS:
        raise InputError(
            f"A store holds {MAX_LIMITS:,} limits. One with `by` covers any number of customers."
        )
    _require_replaceable(limit, others, earlier.replaces if earlier else [])
    limit_id = known.ids.get(name) or secrets.token_hex(8)
    insert_or_replace(db, limits, {"name": name, "limit_id": limit_id, "definition": limit.compact()})
    return limit


def _require_replaceable(limit: Limit, others: dict[str, Limit], replaced_before: list[str]) -> None:
    try:
        TopologicalSorter({each.name: each.replaces for each in [*others.values(), limit]}).prepare()
    except CycleError as error:
        circle = " replaces ".join(f"'{name}'" for name in reversed(error.args[1]))
        raise InputError(f"No limit would apply if {circle}. Take one `replaces` away.") from None
    for name in limit.replaces:
        if name not in others and name not in replaced_before:
            raise InputError(f"There is no limit '{name[:100]}' to replace. {did_you_mean(name, others)}")


def remove(db: Connection, name: str) -> None:
    """Remove a limit, and with it the count of what was used.

    Raises:
        NotFoundError: There is no such limit.
    """
    ids = _begin_change(db).ids
    if name not in ids:
        raise NotFoundError(f"There is no limit '{name[:100]}'. {did_you_mean(name, ids)}")
    its_pots = pots.c.limit_id == ids[name]
    db.execute(delete(limits).where(limits.c.name == name))
    db.execute(delete(holds).where(holds.c.pot_id.in_(select(pots.c.pot_id).where(its_pots))))
    # In the order in which calls lock them, so that the two cannot deadlock.
    db.execute(select(pots.c.pot_id).where(its_pots).order_by(pots.c.pot_id).with_for_update())
    db.execute(delete(pots).where(its_pots))
    if len(ids) == 1:
        db.execute(delete(facts).where(facts.c.name == _EDITION))


def _begin_change(db: Connection) -> Definitions:
    """Begin a new edition, which also holds any other change back until this one is committed."""
    insert_or_replace(db, facts, {"name": _EDITION, "value": secrets.token_hex(8)})
    return read(db)
