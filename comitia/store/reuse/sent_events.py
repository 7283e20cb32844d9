"""The events that a lineage was sent. A resume has those that were unread, and waits for none again."""

from sqlalchemy import Connection, func, select

from comitia.protocol.events import REMEMBERED_IDS, EventsSoFar
from comitia.protocol.records import EventRecord, RunRef
from comitia.store.database import insert_or_replace
from comitia.store.tables import sent_events


def write(db: Connection, run: RunRef, records: list[EventRecord]) -> None:
    """Write events. A row that says who took an event replaces the one of its arrival, in any order."""
    shared = {"lineage": run.lineage, "run_id": run.run_id, "trace_id": run.trace_id}
    rows = {
        record.number: {
            **shared,
            **record.model_dump(include={"number", "taken_by", "mark"}),
            "seq": 1 if record.taken_by else 0,
            "event": record.compact(),
        }
        for record in sorted(records, key=lambda record: (record.number, bool(record.taken_by)))
    }
    insert_or_replace(db, sent_events, list(rows.values()))


def so_far(db: Connection, lineage: str) -> EventsSoFar:
    """Return what a resume starts with."""
    ours, number = sent_events.c.lineage == lineage, sent_events.c.number
    if not (count := db.scalar(select(func.max(number)).where(ours))):
        return EventsSoFar()
    unread = select(sent_events.c.event).where(ours, sent_events.c.taken_by.is_(None)).order_by(number)
    marks = select(sent_events.c.mark).where(ours, sent_events.c.mark.is_not(None)).order_by(number.desc())
    return EventsSoFar(
        count=count,
        unread=[EventRecord.model_validate(event) for event in db.scalars(unread)],
        marks=list(db.scalars(marks.limit(REMEMBERED_IDS)))[::-1],
    )


def taken_by(db: Connection, lineage: str, key: str) -> EventRecord | None:
    """Return the event that a wait has taken."""
    query = select(sent_events.c.event).where(sent_events.c.lineage == lineage, sent_events.c.taken_by == key)
    event = db.scalar(query.order_by(sent_events.c.number.desc()).limit(1))
    return EventRecord.model_validate(event) if event else None


def has_mark(db: Connection, lineage: str, mark: str) -> bool:
    """Tell whether an event with this name and id has come."""
    query = select(sent_events.c.number).where(sent_events.c.lineage == lineage, sent_events.c.mark == mark)
    return db.scalar(query.limit(1)) is not None
