"""The conversation that a person has with a run and its resumes."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, func, select

from comitia.protocol.chat import ChatMessage, QueuedMessage, Receipt
from comitia.protocol.lifecycle import OpenRequest
from comitia.protocol.manifest import Manifest
from comitia.protocol.public import Answer, trace_id_of
from comitia.protocol.records import RunRef
from comitia.protocol.values import as_text
from comitia.store import content, ownership, tables
from comitia.store.calls import live_text
from comitia.store.database import insert_new
from comitia.store.records import legacy_chat, recording, runs
from comitia.store.records.runs import RunSummary
from comitia.store.tables import steps
from comitia.store.tables.web_tables import chat_messages as table

_COLUMNS = {"number", "role", "text", "at", "run_id"}


def message_of(row: Row[Any]) -> ChatMessage:
    """Read a row. A person's message is `waiting` in it, whatever came of it."""
    return ChatMessage(**{name: getattr(row, name) for name in _COLUMNS}, **row.details)


def _row(lineage: str, message: ChatMessage, key: str = "") -> dict[str, Any]:
    return {
        **message.model_dump(include=_COLUMNS),
        "lineage": lineage,
        "trace_id": trace_id_of(message.run_id),
        "key": key_of(message.id) if message.id else key,
        "details": message.model_dump(mode="json", exclude=_COLUMNS, exclude_defaults=True),
    }


def _find(db: Connection, lineage: str, **columns: Any) -> ChatMessage | None:
    row = db.execute(select(table).filter_by(lineage=lineage, **columns)).first()
    return message_of(row) if row else None


def last_number(db: Connection, lineage: str) -> int:
    """Return the number of the latest message, or 0."""
    return db.scalar(select(func.max(table.c.number)).where(table.c.lineage == lineage)) or 0


def key_of(message_id: str) -> str:
    """Return the key of a message that was sent with an id."""
    return f"id/{message_id}"


def find(db: Connection, lineage: str, number: int, role: str) -> ChatMessage | None:
    """Return a person's message, or with the role `assistant` the reply to it."""
    return _find(db, lineage, number=number, role=role)


def open_run(
    db: Connection, opening: OpenRequest, manifest: Manifest, task: str, holder: recording.Holder
) -> Manifest:
    """Write a new run, with its task as the first message unless it resumes a conversation."""
    manifest = recording.open_run(db, opening, manifest, task, holder)
    run, message_id = manifest.run, opening.request.message_id
    if last_number(db, run.lineage):
        return manifest
    text, source = content.unpack(db, run.lineage, manifest.task), run.forked_from or run.lineage
    earlier = []
    if manifest.parent_run_id:
        stored = db.execute(select(table).where(table.c.lineage == source))
        earlier = list(map(message_of, stored)) or legacy_chat.messages(db, source, text)
    if run.forked_from:
        # A dry run's copy must not be taken for the real run's own rows.
        earlier = [message.model_copy(update={"run_id": run.run_id}) for message in earlier]
    first = ChatMessage(number=1, role="user", text=text, at=opening.at, run_id=run.run_id, id=message_id)
    insert_new(db, table, [_row(run.lineage, message) for message in earlier or [first]])
    return manifest


def find_repeat(db: Connection, lineage: str, key: str, text: str) -> Receipt | None:
    """Return the receipt of a message whose key has been used before."""
    if (first := _find(db, lineage, key=key)) is None:
        return None
    if first.text != text:
        return Receipt()
    reply = find(db, lineage, first.number, "assistant")
    return Receipt(number=first.number, answer=reply.as_answer() if reply else None)


def is_waiting(db: Connection, lineage: str, after: int, message_id: str | None) -> bool:
    """Tell whether the message with an id, or else the one after a number, is stored and has no reply."""
    sent = _find(db, lineage, key=key_of(message_id)) if message_id else find(db, lineage, after + 1, "user")
    return sent is not None and find(db, lineage, sent.number, "assistant") is None


def ended_after(db: Connection, workflow_id: str, message_id: str, text: str) -> str | None:
    """Return the id of a workflow's latest run, if it has ended and a message got its reply in it."""
    known = select(tables.runs.c.run_id).where(tables.runs.c.workflow_id == workflow_id)
    run = runs.get(db, db.scalar(known.order_by(tables.runs.c.created_at.desc()).limit(1)) or "")
    if run is None or run.is_open:
        return None
    receipt = find_repeat(db, run.lineage, key_of(message_id), text)
    return run.run_id if receipt and receipt.answer else None


def receive(db: Connection, run: RunRef, sent: QueuedMessage) -> Receipt:
    """Store a message under the next number, unless it repeats one."""
    key = key_of(sent.id) if sent.id else f"run/{run.run_id}/{sent.number}"
    return find_repeat(db, run.lineage, key, sent.text) or Receipt(
        number=_append(db, run, key, **sent.model_dump(include={"text", "id", "by"}))
    )


def number_opening(db: Connection, run: RunRef, path: str) -> int:
    """Return the number for a chat's first reply: the task's, or a new one if the task has its reply."""
    key = f"opening/{run.run_id}/{path}"
    if again := _find(db, run.lineage, key=key):
        return again.number
    return _append(db, run, key, text="") if find(db, run.lineage, 1, "assistant") else 1


def _append(db: Connection, run: RunRef, key: str, **fields: Any) -> int:
    number = last_number(db, run.lineage) + 1
    message = ChatMessage(number=number, role="user", at=datetime.now(UTC), run_id=run.run_id, **fields)
    insert_new(db, table, _row(run.lineage, message, key))
    return number


def record_reply(db: Connection, run: RunRef, answer: Answer, words: Any = None) -> Answer:
    """Store a reply. An agent's `words` take the place of the answer's text."""
    reply = ChatMessage(
        role="assistant",
        text=answer.text if words is None else as_text(words),
        is_json=not isinstance(words, str | None),
        at=datetime.now(UTC),
        run_id=run.run_id,
        status="answered" if answer.ok else "failed",
        **answer.model_dump(exclude={"text", "ok"}),
    )
    if (given := find(db, run.lineage, reply.number, "assistant")) and given.text != reply.text:
        # A resume with an edited agent takes the last turn again. What the person was told before stays.
        reply.number = number_opening(db, run, f"again/{reply.number}")
    insert_new(db, table, _row(run.lineage, reply))
    return reply.as_answer()


def is_open(db: Connection, run: RunSummary) -> bool:
    """Tell whether a run's conversation is going on or has yet to begin."""
    lineage = select(tables.runs.c.run_id).where(tables.runs.c.lineage == run.lineage)
    # A resume that reuses a finished chat has its step, but not the row that only a chat has below it.
    paths = select(steps.c.parent).where(steps.c.kind == "conversation", steps.c.run_id.in_(lineage))
    chats = select(steps.c.ended_at).where(steps.c.run_id == run.run_id, steps.c.path.in_(paths))
    endings = db.scalars(chats).all()
    return run.is_open and (not endings or None in endings)


def history(
    db: Connection,
    run: RunSummary,
    before: int | None = None,
    limit: int | None = None,
) -> list[ChatMessage]:
    """Return the messages of a run's lineage in order, each followed by its reply.

    Args:
        before: Only those with a lower number.
        limit: Only the last so many numbers.
    """
    last = last_number(db, run.lineage)
    recovered = [] if last else _recovered(db, run)
    last = last or max((message.number for message in recovered), default=0)
    newest = last if before is None else min(last, before - 1)
    oldest = max(newest - limit + 1, 1) if limit else 1
    rows = db.execute(
        select(table).where(table.c.lineage == run.lineage, table.c.number.between(oldest, newest))
    )
    found = [*map(message_of, rows), *(each for each in recovered if oldest <= each.number <= newest)]
    replies = {message.number: message.status for message in found if message.role == "assistant"}
    owner = runs.get(db, ownership.open_run_of(db, run.lineage) or "") if found else None
    listener = owner.run_id if owner and is_open(db, owner) else None
    # A resume takes up the message that an earlier run was working on.
    turns = select(live_text.REPLY_TO).where(steps.c.run_id == listener, steps.c.ended_at.is_(None))
    taken_up = db.scalars(turns).all() if listener else []
    for message in found:
        is_waiting = message.run_id == listener or message.number in taken_up
        message.status = replies.get(message.number, "waiting" if is_waiting else "unanswered")
    found.sort(key=lambda message: (message.number, message.role == "assistant"))
    # One with no text only opens or ends a conversation.
    return [message for message in found if message.text]


def _recovered(db: Connection, run: RunSummary) -> list[ChatMessage]:
    manifest = runs.manifest(db, run.run_id)
    if manifest is None or manifest.keeps_messages:
        return []
    return legacy_chat.messages(db, run.lineage, content.unpack(db, run.lineage, manifest.task))
