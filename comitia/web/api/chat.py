"""Talking to a run that holds a conversation."""

import asyncio
import json
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response
from pydantic import BaseModel, Field
from sqlalchemy import Connection

from comitia.errors import UnavailableError
from comitia.protocol.chat import ChatMessage, MessageNumber
from comitia.protocol.public import Answer
from comitia.starter.handle import until_opened
from comitia.starter.needs import message_needs
from comitia.store.records import chat, reading, runs
from comitia.store.records.runs import RunSummary
from comitia.web.api.access import Here, Limit, Operator, Run
from comitia.web.api.bodies import Body

router = APIRouter(tags=["Runs"])

REPLY_SECONDS = 300
_OPENING_SECONDS = 10
_EXCHANGES = 100
_STEP_STATUSES = {"waiting": "running", "answered": "done", "failed": "failed", "unanswered": "cancelled"}


class NewMessage(Body):
    """What to say. With `end`, the conversation then closes and the run moves on.

    A message that is sent again with its `id` is stored and answered once.
    """

    text: str | None = Field(None, pattern=r"\S", max_length=100_000)
    end: bool = False
    id: str | None = Field(None, min_length=1, max_length=200)
    wait: bool = True


class Conversation(BaseModel):
    """What was said in a run and all of its lineage, oldest first.

    It `is_open` while this run takes messages. `earlier` is the `before` of the page before this one.
    """

    is_chat: bool = False
    is_open: bool = False
    listening: bool = False
    earlier: int | None = None
    messages: list[ChatMessage] = []


class Exchange(BaseModel):
    """A message, and its reply if it has one. The first is the task, and has no `text`."""

    number: int
    text: str | None
    agent: str = ""
    status: str
    reply: Any = None


@router.get("/runs/{run}/conversation")
async def get_conversation(
    site: Here,
    run: Run,
    before: Annotated[int | None, Query(ge=1, lt=2**31, description="Only lower numbers.")] = None,
    limit: Limit = _EXCHANGES,
) -> Conversation:
    """Return the latest messages, each followed by its reply."""
    return await site.store.read(_conversation, run.row, before, limit) if run.row else Conversation()


def _conversation(db: Connection, run: RunSummary, before: int | None, limit: int) -> Conversation:
    messages = chat.history(db, run, before, limit)
    if not (messages or chat.history(db, run, before=2)):
        return Conversation()
    oldest = messages[0].number if messages else min(before or 2**31, chat.last_number(db, run.lineage))
    return Conversation(
        is_chat=True,
        is_open=chat.is_open(db, run),
        listening=run.status == "waiting_human" and not reading.gates(db, run_id=run.run_id, pending=True),
        earlier=oldest if oldest > 1 else None,
        messages=messages,
    )


@router.get("/runs/{run}/messages")
async def list_messages(site: Here, run: Run) -> list[Exchange]:
    """Return the latest messages paired with their replies, oldest first. `conversation` tells more."""
    exchanges: dict[int, Exchange] = {}
    for said in (await get_conversation(site, run)).messages:
        text = said.text if said.role == "user" and said.number > 1 else None
        exchange = Exchange(number=said.number, text=text, status=_STEP_STATUSES[said.status])
        exchange = exchanges.setdefault(said.number, exchange)
        if said.role == "assistant":
            exchange.agent = said.agent or ""
            if said.status == "answered":
                exchange.reply = json.loads(said.text) if said.is_json else said.text
            elif said.stop_reason:
                exchange.status = "stopped"
    return list(exchanges.values())


@router.post(
    "/runs/{run}/messages",
    response_model=None,
    responses={200: {"model": Answer}, 202: {"model": MessageNumber, "description": "Stored"}},
)
async def send_message(
    site: Here,
    caller: Operator,
    run: Run,
    body: NewMessage,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=200)] = None,
) -> Answer | MessageNumber:
    """Say something, and wait for the reply. With `wait: false`, return once the message is stored."""
    sent: dict[str, Any] = {"end": body.end, "id": body.id or idempotency_key, "by": caller.name}
    response.status_code = 200 if body.wait else 202

    async def deliver() -> Answer | MessageNumber:
        if body.wait:
            return await run.handle.say(body.text, **sent)
        return MessageNumber(number=await run.handle.post(body.text, **sent))

    if run.row is None:
        await until_opened(run.handle, _OPENING_SECONDS)
    row = await site.store.read(runs.get, run.handle.run_id) or run.opened()
    try:
        async with asyncio.timeout(REPLY_SECONDS):
            if not row.is_open:
                # A repeat is answered from the store, and anything else is refused.
                return await deliver()
            async with site.workers.serving(row, message_needs(body.text)):
                return await deliver()
    except TimeoutError:
        remedy = "Send it again to wait longer." if sent["id"] else "Do not send it again: follow the run."
        raise UnavailableError(f"The reply is not ready yet. {remedy}") from None
