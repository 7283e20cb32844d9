"""Lets a resume recognise a tool's earlier act by what it did, wherever in a list the call now stands.

Each act is held by one call. A call that has no act of its own takes over an earlier run's, if that has the
same signature and this run has no other use for it. So a list that names one act twice still acts twice.
"""

from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import Connection, Row, or_, select, update

from comitia.protocol import keys
from comitia.protocol.calls import ToolRequest
from comitia.protocol.records import RunRef
from comitia.store.calls import tool_calls
from comitia.store.database import insert_new
from comitia.store.reuse.journal import paths_to
from comitia.store.tables import acts, steps
from comitia.store.tables import tool_calls as executions


def held_by(db: Connection, call_key: str) -> str | None:
    """Return the idempotency key of the act that a call holds."""
    key: str | None = db.scalar(select(acts.c.idempotency_key).where(acts.c.call_key == call_key))
    return key


def claim(db: Connection, call: ToolRequest, signature: str) -> str:
    """Return a call's idempotency key: that of an earlier act if this is the same one, or else a new key."""
    holder = {
        "call_key": call.key,
        "place": call.place,
        "layout": call.layout,
        "claimed_in": call.run.run_id,
        "reserved_for": None,
    }
    key = call.key
    if call.run.root_id:
        if db.execute(update(acts).where(acts.c.call_key == key).values(holder)).rowcount:
            return str(held_by(db, key))
        if db.scalar(select(acts.c.call_key).where(acts.c.idempotency_key == key)):
            # Another call has taken over the act that was made under this key.
            key = keys.reissued_key(key, call.run.run_id)
        # Version 0.1.0 recorded its calls and no acts.
        if tool_calls.find(db, key) is None:
            for act in _vacant(db, call, signature):
                unchanged = (acts.c.call_key == act.call_key, acts.c.claimed_in == act.claimed_in)
                if db.execute(update(acts).where(*unchanged).values(holder)).rowcount:
                    return str(act.idempotency_key)
    row = {"idempotency_key": key, "lineage": call.run.lineage, "trace_id": call.run.trace_id}
    insert_new(db, acts, {**row, "signature": signature, **holder})
    return key


def _vacant(db: Connection, call: ToolRequest, signature: str) -> Iterator[Row[Any]]:
    """Yield the earlier acts with this signature that no other call of this run will ask for."""
    run_id = call.run.run_id
    query = select(acts).join(executions, executions.c.idempotency_key == acts.c.idempotency_key)
    query = query.where(
        acts.c.signature == signature,
        or_(acts.c.claimed_in != run_id, acts.c.reserved_for.in_(paths_to(call.place))),
        # In an unchanged list, an act at another place belongs to the call at that place.
        or_(acts.c.layout != call.layout, acts.c.place.in_(paths_to(call.place))),
    )
    for act in db.execute(query.order_by(executions.c.started_at)).all():
        above = select(steps.c.state).where(steps.c.run_id == run_id, steps.c.path.in_(paths_to(act.place)))
        # A step that was reused whole stands on its acts without asking for them.
        if not any(state.get("reused") for state in db.scalars(above)):
            yield act


def reserve(db: Connection, run: RunRef, place: str, slots: Collection[int]) -> None:
    """Keep the acts of the items that stay in a changed list for those items, and free all the others."""
    earlier = select(acts.c.idempotency_key, acts.c.place).where(
        acts.c.lineage == run.lineage,
        or_(acts.c.claimed_in != run.run_id, acts.c.reserved_for.in_(paths_to(place))),
        acts.c.place.startswith(f"{place}/", autoescape=True),
    )
    for act in db.execute(earlier).all():
        slot = act.place.removeprefix(f"{place}/").partition("/")[0]
        stays = slot.isdecimal() and int(slot) in slots
        change = {"claimed_in": run.run_id, "reserved_for": f"{place}/{slot}"} if stays else {"place": place}
        db.execute(update(acts).where(acts.c.idempotency_key == act.idempotency_key).values(change))


def open_attempt(db: Connection, run: RunRef, call_key: str) -> str | None:
    """Name the execution that this run has begun for a call, if nothing is recorded of its end."""
    execution = tool_calls.find(db, held_by(db, call_key) or call_key)
    if execution is None or execution.run_id != run.run_id or execution.ended_at:
        return None
    return f"{call_key}/{execution.attempts}"
