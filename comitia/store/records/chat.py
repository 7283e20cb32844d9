"""The conversation that a person has had with an interactive swarm."""

import re
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection, select

from comitia.protocol.records import Outcome
from comitia.store import content
from comitia.store.records import prompt_data
from comitia.store.records.runs import RunSummary
from comitia.store.tables import steps

_RECENT_TURNS = 100
# A turn of an interactive swarm is at SWARM/MESSAGE.HOP/AGENT.
_TURN = re.compile(r"(.*/(\d+))\.\d+/[^/]+")


class Exchange(BaseModel):
    """A message, and its reply if it has one. The first is the task, and has no `text`."""

    number: int
    text: str | None
    agent: str
    status: str
    reply: Any = None


def latest_exchanges(db: Connection, run: RunSummary) -> list[Exchange]:
    """Return the exchanges of the most recent turns, oldest first."""
    mine = steps.c.run_id == run.run_id
    swarms = select(steps.c.path).where(mine, steps.c.kind == "swarm")
    query = select(steps).where(mine, steps.c.parent.in_(db.scalars(swarms).all()))
    exchanges: dict[str, Exchange] = {}
    for row in reversed(db.execute(query.order_by(steps.c.seq.desc()).limit(_RECENT_TURNS)).all()):
        if turn := _TURN.fullmatch(row.path):
            earlier = exchanges.get(turn[1])
            output = row.outcome and Outcome.model_validate(row.outcome).output
            is_answer = output and "handed_to" not in row.state.get("details", {})
            exchanges[turn[1]] = Exchange(
                number=int(turn[2]),
                text=earlier.text if earlier else prompt_data.user_message(db, run.ref, row.path),
                agent=row.name,
                status=row.status,
                reply=content.unpack(db, run.lineage, output) if is_answer else None,
            )
    return list(exchanges.values())
