"""Talking to an interactive swarm."""

import asyncio

from fastapi import APIRouter
from pydantic import Field

from comitia.errors import UnavailableError
from comitia.protocol.failures import RefusedError
from comitia.protocol.public import Answer
from comitia.starter.needs import message_needs
from comitia.store.records.chat import Exchange, latest_exchanges
from comitia.web.api.access import Here, Operator, Run
from comitia.web.api.bodies import Body

router = APIRouter(tags=["Runs"])

REPLY_SECONDS = 300


class NewMessage(Body):
    """What to say. With `end`, the conversation then closes and the run moves on."""

    text: str | None = Field(None, pattern=r"\S", max_length=100_000)
    end: bool = False


@router.get("/runs/{run}/messages")
async def list_messages(site: Here, run: Run) -> list[Exchange]:
    """Return the latest exchanges with an interactive swarm, oldest first."""
    return await site.store.read(latest_exchanges, run.opened())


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
