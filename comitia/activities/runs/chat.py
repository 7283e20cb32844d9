"""Stores what people say in a conversation, before any agent reads it, and the replies."""

import asyncio

from sqlalchemy import Connection

from comitia.activities.guards.chains import guarded_words
from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.protocol.chat import (
    NUMBER_OPENING,
    RECEIVE_MESSAGES,
    RECORD_REPLY,
    MessageNumber,
    OpeningRequest,
    QueuedMessage,
    Receipts,
    ReceiveRequest,
    ReplyRequest,
    no_answer,
)
from comitia.protocol.data import PAGE_BYTES
from comitia.protocol.failures import Fault
from comitia.protocol.public import Answer, Failure, GuardVerdict
from comitia.protocol.records import RunRequest
from comitia.store import content, ownership
from comitia.store.records import chat, recording

_CUT = "… [This reply is too long to send here. The run's messages have all of it.]"


@implements(RECEIVE_MESSAGES, writes_records=True)
async def receive_messages(services: Services, request: ReceiveRequest) -> Receipts:
    """Store each new message, and recognise the repeats."""
    passed = await asyncio.gather(*(_guarded(services, request, message) for message in request.messages))

    def receive(db: Connection) -> Receipts:
        _begin(db, request)
        receipts, room = Receipts(), PAGE_BYTES
        for sent, (message, verdict) in zip(request.messages, passed, strict=True):
            receipt = chat.receive(db, request.run, message)
            receipt.text = None if message.text == sent.text else message.text
            if verdict.stops and receipt.number and not receipt.answer:
                receipt.answer = chat.record_reply(db, request.run, _guards_reply(verdict, receipt.number))
            receipt.answer = receipt.answer and _bounded(receipt.answer)
            receipts.items.append(receipt)
            if (room := room - len(receipt.model_dump_json().encode())) < 0:
                break
        return receipts

    return await services.write_patiently(receive)


async def _guarded(
    services: Services, request: ReceiveRequest, message: QueuedMessage
) -> tuple[QueuedMessage, GuardVerdict]:
    if not (request.guards and message.text):
        return message, GuardVerdict()
    passed = await guarded_words(
        services, request.run, request.guards, {"text": message.text}, message.guarded
    )
    return message.model_copy(update=passed.words), passed.verdict


def _guards_reply(verdict: GuardVerdict, number: int) -> Answer:
    if verdict.blocked:
        return Answer(text=verdict.blocked, ok=False, stop_reason="blocked", number=number)
    return no_answer(
        None, number=number, error=Failure(kind=Fault.GUARD_FAILED, message=str(verdict.failure))
    )


@implements(NUMBER_OPENING, writes_records=True)
async def number_opening(services: Services, request: OpeningRequest) -> MessageNumber:
    """Give a chat's first reply its number."""

    def number(db: Connection) -> MessageNumber:
        _begin(db, request)
        return MessageNumber(number=chat.number_opening(db, request.run, request.path))

    return await services.write_patiently(number)


@implements(RECORD_REPLY, writes_records=True)
async def record_reply(services: Services, request: ReplyRequest) -> Answer:
    """Store a reply, and return it as its sender is given it."""

    def record(db: Connection) -> Answer:
        _begin(db, request)
        words = content.unpack(db, request.run.lineage, request.words)
        return _bounded(chat.record_reply(db, request.run, request.answer, words))

    return await services.write_patiently(record)


def _begin(db: Connection, request: RunRequest) -> None:
    # Alone, because the next number is read and then written.
    ownership.require_held(db, request.run, exclusive=True)
    recording.write_records(db, request.run, request.records)


def _bounded(answer: Answer) -> Answer:
    text = answer.text.encode()
    if len(text) <= PAGE_BYTES:
        return answer
    return answer.model_copy(update={"text": text[:PAGE_BYTES].decode(errors="ignore") + _CUT})
