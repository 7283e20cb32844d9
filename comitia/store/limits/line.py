"""The order in which waiting calls get into a pot: by priority, and then each party in its turn.

Only the few at the front have tickets. Their activities stay on their workers and look often, so that a free
place is taken at once. The others wait in their workflows, where they cost nothing and hold nobody up.
"""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, delete, or_, select

from comitia.store.database import insert_or_replace
from comitia.store.tables.limit_tables import tickets

FRONT_LENGTH = 12
# A ticket that is not renewed within this time is dropped, because its worker has died.
TICKET_SECONDS = 3

_WAITING = select(tickets).where(
    tickets.c.pot_id == bindparam("pot"), tickets.c.alive_until > bindparam("now")
)


@dataclass(frozen=True)
class Waiter:
    """A call that asks for room.

    Attributes:
        priority: 1 goes first.
        party: Whose turn it uses: its run's fairness key, or else its lineage.
        since: When it was first turned away, if it ever was.
        most_tickets: It takes a ticket only if its party has fewer than this many.
    """

    ticket_id: str
    priority: int
    party: str
    since: float | None
    most_tickets: int


class Position(NamedTuple):
    """Where a call stands in a pot's line, and whether that is near enough to the front for a ticket."""

    turn: int
    ahead: int
    is_at_front: bool


def position(db: Connection, pot: Row[Any], waiter: Waiter) -> Position:
    """Find a call's position. A newcomer's turn follows the pot's last, and those of its own party."""
    now = time.time()
    waiting = {row.ticket_id: row for row in db.execute(_WAITING, {"pot": pot.pot_id, "now": now})}
    own = waiting.pop(waiter.ticket_id, None)
    party = [row.turn for row in waiting.values() if row.party == waiter.party]
    turn = own.turn if own else 1 + max([pot.turn, *party])
    rank = (waiter.priority, turn, waiter.since or now, waiter.ticket_id)
    ahead = sum((row.priority, row.turn, row.since, row.ticket_id) < rank for row in waiting.values())
    return Position(turn, ahead, ahead < FRONT_LENGTH and (bool(own) or len(party) < waiter.most_tickets))


def take_ticket(db: Connection, pot_id: str, waiter: Waiter, turn: int) -> None:
    """Give a call a ticket, or renew the one that it has."""
    now = time.time()
    row = {
        "ticket_id": waiter.ticket_id,
        "pot_id": pot_id,
        "priority": waiter.priority,
        "party": waiter.party,
    }
    times = {"since": waiter.since or now, "alive_until": now + TICKET_SECONDS}
    insert_or_replace(db, tickets, {**row, **times, "turn": turn})


def leave(db: Connection, pot_ids: list[str], waiter: Waiter) -> None:
    """Drop a call's ticket, and any that have lapsed in these pots, which this transaction has locked."""
    is_lapsed = tickets.c.pot_id.in_(pot_ids) & (tickets.c.alive_until < time.time())
    db.execute(delete(tickets).where(or_(tickets.c.ticket_id == waiter.ticket_id, is_lapsed)))
