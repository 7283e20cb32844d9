"""Takes events in from outside, and hands each to one step that waits for its name."""

from datetime import datetime

from temporalio import workflow

from comitia.errors import did_you_mean
from comitia.protocol import keys
from comitia.protocol.events import (
    MAX_UNREAD_BYTES,
    MAX_UNREAD_EVENTS,
    REMEMBERED_IDS,
    EventReceipt,
    SentEvent,
)
from comitia.protocol.failures import RefusedError
from comitia.protocol.records import EventRecord
from comitia.protocol.values import Value
from comitia.workflows.engine.run import Run
from comitia.workflows.people.guarding import let_events_pass


def check(run: Run, event: SentEvent) -> None:
    """Raise `RefusedError` if the run cannot take an event."""
    if run.root.is_closed or run.error:
        raise RefusedError("The run has ended, so nothing waits for an event. Resume it, and send it again.")
    if not run.is_open or _mark(event) in run.events.marks:
        return
    names = {name for node in run.squad.walk() for name in node.event_names()}
    if not names:
        raise RefusedError("This run takes no events. Only a flow and a wait node do.")
    if not names & {None, event.name}:
        hint = did_you_mean(event.name, map(str, names))
        raise RefusedError(f"Nothing in this run waits for an event '{event.name}'. {hint}")
    unread = run.events.unread
    size = sum(value.size for value in (Value(data=event.data), *(kept.data for kept in unread)))
    is_full = len(unread) >= MAX_UNREAD_EVENTS or size > MAX_UNREAD_BYTES
    # Events that nothing reads must not shut out the one that a step is waiting for.
    if is_full and not (_is_awaited(run, event.name) and _oldest(run, event.name) is None):
        raise RefusedError(
            f"The run keeps up to {MAX_UNREAD_EVENTS:,} unread events, of {MAX_UNREAD_BYTES:,} bytes in all, "
            "and has no room for this one. Send it again once the run waits for it."
        )


async def post(run: Run, event: SentEvent) -> EventReceipt:
    """Keep an event, and wake whatever waits for it.

    Raises:
        RefusedError: It cannot apply, and nothing changed.
    """
    if not run.is_open:
        await workflow.wait_condition(lambda: run.is_open or run.error is not None)
    check(run, event)
    so_far, mark = run.events, _mark(event)
    run.progress += 1
    if mark in so_far.marks:
        return EventReceipt(name=event.name, id=event.id, status="repeat")
    if mark:
        so_far.marks = [*so_far.marks[1 - REMEMBERED_IDS :], mark]
    record = _keep(run, event.name, Value(data=event.data), mark, len(so_far.unread))
    # A condition is tested only once every step that was woken has had its turn.
    await workflow.wait_condition(lambda: True)
    is_kept = any(kept is record for kept in so_far.unread)
    return EventReceipt(name=event.name, id=event.id, status="kept" if is_kept else "delivered")


async def take(run: Run, name: str, key: str, deadline: datetime | None) -> EventRecord | None:
    """Wait for an event, and mark it as taken under a key. Return None at the deadline."""
    while (record := _oldest(run, name)) is None:
        if deadline and workflow.now() >= deadline:
            # One that came in time counts, however long its guards take.
            await let_events_pass(run)
            if _oldest(run, name) is None:
                return None
            continue
        timeout = deadline - workflow.now() if deadline else None
        await run.wait_for_notice(_notice(name), lambda: _oldest(run, name), timeout)
    run.events.unread.remove(record)
    run.outbox.others.events.append(record.model_copy(update={"taken_by": key}))
    return record


def give_back(run: Run, name: str, data: Value) -> None:
    """Keep an event again, because the step that took it lost a race."""
    _keep(run, name, data, None, 0)


def has_unread(run: Run, name: str) -> bool:
    """Tell whether an event of this name is kept."""
    return _oldest(run, name) is not None


def list_unread(run: Run) -> None:
    """As the run ends, list under `refused` the events that nothing took."""
    for name in dict.fromkeys(record.name for record in run.events.unread):
        run.refuse("event", f"The run ended before anything took the event '{name}'. A resume still has it.")


def _keep(run: Run, name: str, data: Value, mark: str | None, position: int) -> EventRecord:
    run.events.count += 1
    record = EventRecord(number=run.events.count, name=name, data=data, at=workflow.now(), mark=mark)
    run.events.unread.insert(position, record)
    run.outbox.others.events.append(record)
    run.outbox.is_urgent = True
    run.notify(_notice(name))
    return record


def _oldest(run: Run, name: str) -> EventRecord | None:
    return next((record for record in run.events.unread if record.name == name), None)


def _is_awaited(run: Run, name: str) -> bool:
    return any(step.state.details.get("event") == name for step in run.checkpoint.open.values())


def _mark(event: SentEvent) -> str | None:
    return None if event.id is None else keys.event_mark(event.name, event.id)


def _notice(name: str) -> str:
    return f"event/{name}"
