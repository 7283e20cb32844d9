"""The text of replies: in pieces for as long as an attempt lasts, and whole once it is recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, select

from comitia.protocol import keys
from comitia.protocol.messages import StoredMessage
from comitia.protocol.public import trace_id_of
from comitia.protocol.records import RunRef
from comitia.store import content
from comitia.store.calls.ledger import LedgerEntry
from comitia.store.database import insert_or_replace
from comitia.store.tables import replies, steps
from comitia.store.tables.web_tables import live_text

# A reply that stops for another reason is asked for again, or fails its step.
_WHOLE = ("end_turn", "stop_sequence", "tool_use", "pause_turn")


class Piece(NamedTuple):
    """Part of one attempt's text. `stream` names the attempt, and `start` counts the characters before.

    Attributes:
        reply_to: The message that its step answers. It is read from the step, and never written.
    """

    run_id: str
    stream: str
    start: int
    call_id: str
    path: str
    agent: str
    text: str
    reply_to: int | None = None


@dataclass(frozen=True)
class RecordedText:
    """All the text of an attempt that has replied. It `stands` if its step goes on from it."""

    stands: bool
    text: str = ""
    reply_to: int | None = None


_WRITTEN = Piece._fields[:-1]
REPLY_TO = steps.c.state[("details", "reply_to")].as_integer()
_OF_RUN = live_text.c.run_id == bindparam("run")
_DROP_STREAM = delete(live_text).where(_OF_RUN, live_text.c.stream == bindparam("named"))
_DROP_EARLIER = delete(live_text).where(
    _OF_RUN, live_text.c.call_id == bindparam("call"), live_text.c.stream != bindparam("named")
)
_UNREPLIED = (
    select(*(live_text.c[name] for name in _WRITTEN), REPLY_TO)
    .outerjoin_from(
        live_text, steps, (steps.c.run_id == live_text.c.run_id) & (steps.c.path == live_text.c.path)
    )
    .where(
        live_text.c.run_id.in_(bindparam("runs", expanding=True)),
        ~select(replies.c.call_id)
        .where(replies.c.call_id == live_text.c.call_id, ~replies.c.discarded)
        .exists(),
    )
    .order_by(live_text.c.run_id, live_text.c.stream, live_text.c.start)
)
_STOP_REASON = select(replies.c.stop_reason).where(
    replies.c.call_id == bindparam("call"), replies.c.head == bindparam("head")
)
_STEP_REPLIES_TO = select(REPLY_TO).where(
    steps.c.run_id == bindparam("run"), steps.c.path == bindparam("path")
)


def stream_of(call_id: str, attempt: int) -> str:
    """Name an attempt's text, the same way for its pieces and for its record."""
    return f"{call_id}/{attempt}"


def write(db: Connection, pieces: Sequence[Piece], retried: Sequence[Piece], ended: Sequence[Piece]) -> None:
    """Add pieces or make them longer.

    Args:
        retried: A piece of each stream that follows an earlier attempt, whose worker may have been killed
            before it could drop its own text.
        ended: A piece of each stream that is to be dropped.
    """
    for statement, streams in ((_DROP_EARLIER, retried), (_DROP_STREAM, ended)):
        if streams:
            db.execute(statement, [{"run": p.run_id, "call": p.call_id, "named": p.stream} for p in streams])
    insert_or_replace(db, live_text, [_row(piece) for piece in pieces])


def _row(piece: Piece) -> dict[str, Any]:
    return {**dict(zip(_WRITTEN, piece, strict=False)), "trace_id": trace_id_of(piece.run_id)}


def of_runs(db: Connection, run_ids: Sequence[str]) -> dict[str, list[Piece]]:
    """Return, by run and in order, the pieces of the calls that have no reply yet."""
    found: dict[str, list[Piece]] = {}
    for row in db.execute(_UNREPLIED, {"runs": run_ids}):
        found.setdefault(row[0], []).append(Piece._make(row))
    return found


def of_run(db: Connection, run_id: str) -> list[Piece]:
    """Return one run's pieces."""
    return of_runs(db, [run_id]).get(run_id, [])


def keep_shown(db: Connection, run: RunRef, stream: str, shown: str, reply: StoredMessage) -> None:
    """Keep what followers were shown of a reply, if that is not just its text, as with a model's notes."""
    if shown and shown != "".join(reply.texts):
        content.put_blob(db, run, keys.shown_text(run.run_id, stream), shown)


def recorded(db: Connection, lineage: str, call: LedgerEntry) -> RecordedText:
    """Return the text of an attempt that has replied."""
    stop_reason = db.scalar(_STOP_REASON, {"call": call.call_id, "head": call.head})
    # An attempt that was taken for dead may reply too, and then only one of the two is counted.
    if not (call.head and call.usage.calls and stop_reason in _WHOLE):
        return RecordedText(stands=False)
    shown = content.find_blob(
        db, lineage, keys.shown_text(call.run_id, stream_of(call.call_id, call.attempt))
    )
    text = shown or "".join(content.message(db, lineage, call.head).texts)
    return RecordedText(True, text, db.scalar(_STEP_REPLIES_TO, {"run": call.run_id, "path": call.path}))
