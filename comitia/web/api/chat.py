"""Talking to an interactive swarm."""

import asyncio
import re
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field
from sqlalchemy import Connection, select

from comitia.errors import UnavailableError
from comitia.protocol.failures import RefusedError
from comitia.protocol.public import Answer
from comitia.protocol.records import Outcome
from comitia.starter.needs import message_needs
from comitia.store import content
from comitia.store.records import prompt_data
from comitia.store.records.runs import RunSummary
from comitia.store.tables import steps
from comitia.web.api.access import Here, Operator, Run
from comitia.web.api.bodies import Body

router = APIRouter(tags=["Runs"])

REPLY_SECONDS = 300
_RECENT_TURNS = 100
# A turn of an interactive swarm is at SWARM/MESSAGE.HOP/AGENT.
_TURN = re.compile(r"(.*/(\d+))\.\d+/[^/]+")


class NewMessage(Body):
    """What to say. With `end`, the conversation then closes and the run moves on."""

    text: str | None = Field(None, pattern=r"\S", max_length=100_000)
    end: bool = False


class Exchange(BaseModel):
    """A message, and its reply if it has one. The first is the task, and has no `text`."""

    number: int
    text: str | None
    agent: str
    status: str
    reply: Any = None


@router.get("/runs/{run}/messages")
async def list_messages(site: Here, run: Run) -> list[Exchange]:
    """Return the latest exchanges with an interactive swarm, oldest first."""
    return await site.store.read(_exchanges, run.opened())


def _exchanges(db: Connection, run: RunSummary) -> list[Exchange]:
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


@router.post("/runs/{run}/messages")
async def send_message(site: Here, _: Operator, run: Run, body: NewMessage) -> Answer:
    """Say something to an interactive swarm, and wait for its reply."""
    if not (row := run.opened()).is_open:
        raise RefusedError(f"The run has ended ({row.status}), so it takes no more messages.")
    try:
        async with (
            site.workers.serving(row, message_needs(body.text)),
            asyncio.timeout(REPLY_SECONDS),
        ):
            return await run.handle.say(body.text, end=body.end)
    except TimeoutError:
        raise UnavailableError("The reply is not ready yet. Do not send it again: follow the run.") from None
