"""Follows the reply to one message of a conversation."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from sqlalchemy import Connection

from comitia.errors import NotFoundError
from comitia.protocol.chat import HAS_GONE_ON, TAKES_NO_MESSAGES, ChatMessage, no_answer
from comitia.protocol.failures import RefusedError
from comitia.protocol.public import Answer
from comitia.starter.events import (
    EndEvent,
    GateEvent,
    MessageEvent,
    RefusalEvent,
    StreamEvent,
    TextEndEvent,
    TextEvent,
)
from comitia.starter.streaming import catch_up
from comitia.store.database import Store
from comitia.store.records import chat, events, runs

ReplyEvent = TextEvent | TextEndEvent | GateEvent | MessageEvent | EndEvent

_NOT_STORED = (
    "Version 0.1.0 began this run, so it stores no messages. Use say(), or cancel the run and resume it."
)


def _find(db: Connection, run_id: str, number: int) -> tuple[ChatMessage | None, ChatMessage | None]:
    """Return a message and its reply. A run that no worker has opened has neither yet."""
    if (run := runs.get(db, run_id)) is None:
        return None, None
    last = chat.last_number(db, run.lineage)
    if 1 <= number <= last and (sent := chat.find(db, run.lineage, number, "user")):
        return sent, chat.find(db, run.lineage, number, "assistant")
    if last:
        raise NotFoundError(f"The conversation has no message {number}. post() gives each its number.")
    manifest = runs.manifest(db, run_id)
    raise RefusedError(TAKES_NO_MESSAGES if manifest and manifest.keeps_messages else _NOT_STORED)


async def reply_events(
    store: Store, run_id: str, number: int, stream: Callable[[int], AsyncGenerator[StreamEvent]]
) -> AsyncGenerator[ReplyEvent]:
    """Yield the text and the gates that lead to a reply, and last the reply or else the end of the run.

    Args:
        stream: Gives the run's events after a number.
    """
    sent, reply = await store.read(_find, run_id, number)
    await catch_up(store, run_id)
    if reply:
        at = await store.read(events.number_of_message, run_id, number, "assistant")
        for whole in _at_once(MessageEvent(number=at, message=reply)):
            yield whole
        return
    after = await store.read(events.number_of_message, run_id, number, "user")
    ours: set[str] = set()
    has_said = False
    async with aclosing(stream(after)) as following:
        async for event in following:
            match event:
                case TextEvent() if event.reply_to == number:
                    ours.add(event.stream)
                    yield event
                case TextEndEvent() if event.stream in ours:
                    has_said = has_said or event.complete
                    yield event
                case MessageEvent(message=ChatMessage(role="assistant")) if event.message.number == number:
                    # A reply that an earlier run paid for is reused, and no model writes it again.
                    for last in [event] if has_said else _at_once(event):
                        yield last
                    return
                case RefusalEvent() if sent and (event.refusal.id, event.refusal.reason) == (
                    sent.id,
                    HAS_GONE_ON,
                ):
                    raise RefusedError(HAS_GONE_ON)
                case GateEvent() | EndEvent():
                    yield event


def _at_once(event: MessageEvent) -> list[ReplyEvent]:
    reply, stream = event.message, f"reply/{event.message.number}"
    if reply.status != "answered" or not reply.text:
        return [event]
    where = {"stream": stream, "path": "", "agent": reply.agent or ""}
    text = TextEvent(**where, start=0, text=reply.text, reply_to=reply.number)
    return [text, TextEndEvent(stream=stream, complete=True), event]


def answer_from(last: ReplyEvent, number: int) -> Answer:
    """Return what `say` would have, given the last event of a reply."""
    if isinstance(last, MessageEvent):
        return last.message.as_answer()
    assert isinstance(last, EndEvent)
    if last.stop_reason == "budget_exceeded":
        return no_answer(last.stop_reason, number=number)
    why = f" {last.error.message}" if last.error else ""
    raise RefusedError(f"The run ended ({last.status}) before it replied.{why}")
