"""Replies that are being written. Their pieces last only as long as the attempt."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, delete, select

from comitia.protocol.public import trace_id_of
from comitia.store.database import insert_new
from comitia.store.tables import replies
from comitia.store.tables.web_tables import live_text


@dataclass(frozen=True)
class Piece:
    """Part of one attempt's text. `stream` names the attempt, and `start` counts the characters before."""

    run_id: str
    stream: str
    start: int
    call_id: str
    path: str
    agent: str
    text: str


def write(db: Connection, pieces: Sequence[Piece], ended: Sequence[tuple[str, str]]) -> None:
    """Add pieces, and drop the streams that have ended, given as pairs of a run id and a stream."""
    for piece in pieces:
        if piece.start == 0:
            # A worker that was killed could not drop its own attempt's text.
            db.execute(
                delete(live_text).where(
                    live_text.c.run_id == piece.run_id, live_text.c.call_id == piece.call_id
                )
            )
    insert_new(db, live_text, [{**asdict(piece), "trace_id": trace_id_of(piece.run_id)} for piece in pieces])
    for run_id, stream in ended:
        db.execute(delete(live_text).where(live_text.c.run_id == run_id, live_text.c.stream == stream))


def of_run(db: Connection, run_id: str) -> list[Piece]:
    """Return, in order, the pieces of the run's calls that have no reply yet."""
    replied = select(replies.c.call_id).where(replies.c.call_id == live_text.c.call_id, ~replies.c.discarded)
    columns = [live_text.c[name] for name in Piece.__dataclass_fields__]
    query = select(*columns).where(live_text.c.run_id == run_id, ~replied.exists())
    return [Piece(*row) for row in db.execute(query.order_by(live_text.c.stream, live_text.c.start))]
