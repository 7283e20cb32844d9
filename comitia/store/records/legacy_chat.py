"""Recovers from its steps a conversation that version 0.1.0 began, which stored no messages."""

import re

from sqlalchemy import Connection, select

from comitia.protocol.chat import ChatMessage
from comitia.protocol.records import Outcome, RunRef
from comitia.protocol.values import as_text
from comitia.store import content
from comitia.store.records import prompt_data
from comitia.store.tables import runs, steps

# A turn of an interactive swarm is at SWARM/MESSAGE.HOP/AGENT.
_TURN = re.compile(r"(.*/\d+)\.\d+/[^/]+")


def messages(db: Connection, lineage: str, task: str) -> list[ChatMessage]:
    """Return the messages that a lineage's agents took up, and their replies."""
    ours = steps.c.run_id.in_(select(runs.c.run_id).where(runs.c.lineage == lineage))
    swarms = db.scalars(select(steps.c.path).where(ours, steps.c.kind == "swarm").distinct()).all()
    turns = select(steps).where(ours, steps.c.parent.in_(swarms)).order_by(steps.c.started_at, steps.c.seq)
    numbers: dict[str, int] = {}
    found: dict[tuple[int, str], ChatMessage] = {}
    for row in db.execute(turns).all():
        if not (turn := _TURN.fullmatch(row.path)):
            continue
        number = numbers.setdefault(turn[1], len(numbers) + 1)
        if (number, "user") not in found:
            said = prompt_data.user_message(db, RunRef(run_id=row.run_id, root_id=lineage), row.path)
            text = task if number == 1 else said or ""
            found[number, "user"] = ChatMessage(
                number=number, role="user", text=text, at=row.started_at, run_id=row.run_id
            )
        if row.status == "done" and "handed_to" not in row.state.get("details", {}):
            words = content.unpack(db, lineage, Outcome.model_validate(row.outcome).output)
            found[number, "assistant"] = ChatMessage(
                number=number,
                role="assistant",
                text=as_text(words),
                is_json=not isinstance(words, str),
                at=row.ended_at,
                run_id=row.run_id,
                status="answered",
                agent=row.name,
                stop_reason="done",
            )
    return list(found.values())
