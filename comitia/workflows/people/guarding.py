"""Has the guards on `message` see what someone sent, before the run keeps it or acts on it."""

import asyncio
from typing import TypeVar

from temporalio import workflow

from comitia.protocol.failures import Fault, RefusedError
from comitia.protocol.guarding import GUARD_SENT, GuardedEvent, SentWords
from comitia.protocol.guards import BLOCKED_TEXT
from comitia.protocol.public import Guarded, GuardVerdict
from comitia.workflows.engine.run import Run
from comitia.workflows.engine.runtime import ActivityPolicy
from comitia.workflows.engine.stops import StepFailedError

Sent = TypeVar("Sent", bound=Guarded)

# Each guard has a timeout of its own, so this only covers a worker that died.
GUARD_POLICY = ActivityPolicy(timeout=3600, heartbeat=30, attempts=10, fault=Fault.GUARD_FAILED)


async def guarded(run: Run, sent: Sent) -> tuple[Sent, GuardVerdict]:
    """Return a payload as the guards leave it. If their verdict `stops`, placeholders stand for its words."""
    if not sent.words or not (run.is_guarded or run.status == "pending"):
        return sent, GuardVerdict()
    await workflow.wait_condition(lambda: run.is_open or run.error is not None)
    if not run.is_open:
        raise RefusedError("The run failed before it could take this.")
    if not (names := run.manifest.guards.messages):
        return sent, GuardVerdict()
    request = SentWords(guards=names, words=sent.words, guarded=getattr(sent, "guarded", None))
    try:
        passed = await run.call(GUARD_SENT, request, GUARD_POLICY, even_if_stopped=True)
    except StepFailedError as error:
        return sent.model_copy(update=dict.fromkeys(sent.words, BLOCKED_TEXT)), GuardVerdict(
            failure=error.message
        )
    return sent.model_copy(update=passed.words), passed.verdict


async def guarded_or_refused(run: Run, sent: Sent) -> Sent:
    """Return a payload as the guards leave it.

    Raises:
        RefusedError: One of them blocked it or failed.
    """
    passed, verdict = await guarded(run, sent)
    if verdict.stops:
        raise RefusedError(verdict.blocked or verdict.failure)
    return passed


class _EventsInOrder(asyncio.Lock):
    """Keeps an event from overtaking one that the guards are still reading."""


async def guarded_event(run: Run, event: GuardedEvent) -> GuardedEvent:
    """Do as `guarded_or_refused` does, and return events in the order in which they came."""
    if not run.is_open:
        await workflow.wait_condition(lambda: run.is_open or run.error is not None)
    if not run.is_guarded:
        return event
    async with run.shared(_EventsInOrder):
        return await guarded_or_refused(run, event)


async def let_events_pass(run: Run) -> None:
    """Wait for the events that have come and that the guards are still reading."""
    async with run.shared(_EventsInOrder):
        pass
