"""A wait for an event from outside, or for some time."""

from datetime import datetime, timedelta

from temporalio import workflow

from comitia.formats.placeholders import placeholder
from comitia.protocol.events import FIND_EVENT, EventQuery, TakenEvent
from comitia.protocol.payload import Payload
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.patterns import Wait
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.people import events


class WaitDeadline(Payload):
    """When a wait ends. It is kept, so that a hand-over does not start the time again."""

    at: datetime | None = None


@pattern("wait")
async def wait(step: StepContext, node: Wait) -> Outcome:
    """Give the event's data, or the input if there is none."""
    if node.event is None:
        await _sleep(step, node.for_)
        return Outcome(output=step.brief.input, unverified=step.brief.unverified)
    name = node.event
    taken = await step.once("event", TakenEvent, lambda: _event(step, name, node.timeout))
    if taken.event:
        data = taken.event.data
    elif _has_senders(step):
        return Outcome.stopped("expired", step.brief.input)
    else:
        # As after an approval that nobody gave, no tool may act on an event that never came.
        step.run.checkpoint.skipped_approval = True
        step.note(event=name, skipped=True)
        role = step.brief.role
        data = Value(data=placeholder(role.shape.json_schema) if role else None)
    if data.is_null:
        return Outcome(output=step.brief.input, unverified=step.brief.unverified)
    return Outcome(output=data)


def _has_senders(step: StepContext) -> bool:
    """A rehearsal and a comparison run no real tool that could bring an event about, so they do not wait."""
    return step.mode.has_people and not step.mode.is_rehearsal


def _deadline(step: StepContext, duration: timedelta | None) -> datetime | None:
    return step.keep(
        "deadline", WaitDeadline, lambda: WaitDeadline(at=duration and workflow.now() + duration)
    ).at


async def _sleep(step: StepContext, duration: timedelta | None) -> None:
    if not _has_senders(step):
        step.note(skipped=True)
        return
    until = _deadline(step, duration)
    assert until is not None
    _show_waiting(step, until)
    while (left := until - workflow.now()) > timedelta():
        await step.run.wait_for_notice(step.path, lambda: False, left)


async def _event(step: StepContext, name: str, timeout: timedelta | None) -> TakenEvent:
    run, key = step.run, step.run.ref.shared_key(step.key("event", name))
    if step.manifest.parent_run_id:
        earlier = await step.once("earlier", TakenEvent, lambda: step.call(FIND_EVENT, EventQuery(key=key)))
        if earlier.event:
            step.note(event=name)
            return earlier
    await run.carry_on()
    until = _deadline(step, timeout)
    step.note(event=name)
    if not events.has_unread(run, name):
        if not _has_senders(step):
            return TakenEvent()
        _show_waiting(step, until)
    return TakenEvent(event=await events.take(run, name, key, until))


def _show_waiting(step: StepContext, until: datetime | None) -> None:
    step.note(until=until and until.isoformat())
    step.set_status("waiting")
    # Whoever is to send the event may be watching the record, so the row does not wait for other work.
    step.run.outbox.is_urgent = bool(step.run.outbox)
