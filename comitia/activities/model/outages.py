"""The worker's part in waiting an outage out. See `workflows/agent/outages.py` for the run's.

A waiting call never sleeps in its activity, which would hold one of the worker's slots. It has Temporal retry
the activity, which adds nothing to history and is cancelled at once.
"""

from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from comitia.activities.services import Services
from comitia.claude.backoff import Backoff
from comitia.protocol.calls import OUTAGE_REPORT_SECONDS, ModelCall, OutageReport, Spend
from comitia.protocol.failures import Fault
from comitia.protocol.usage import Usage
from comitia.store.calls import ledger
from comitia.store.records import recording


def backoff_for(services: Services, call: ModelCall, endpoint: str = "messages") -> Backoff:
    """Return what the call shares with others. One that does not wait shares nothing."""
    return services.backoffs[endpoint, call.model] if call.outage_wait else Backoff()


def used_attempts(call: ModelCall, attempts: list[Usage]) -> int:
    """Count the attempts that go towards a call's limit."""
    if call.outage_wait and not call.batch:
        return sum(bool(usage.tokens) for usage in attempts)
    return len(attempts)


def standing_attempts(call: ModelCall, attempts: list[Usage]) -> list[Usage]:
    """Leave out a last attempt that the next one replaces, so that an outage takes two rows of the ledger.

    One that the workflow knows of always stands, because its reservation counts from there.
    """
    is_repeat = len(attempts) > max(call.attempts, 1) and not any(usage.tokens for usage in attempts[-2:])
    return attempts[:-1] if is_repeat and call.outage_wait and not call.batch else attempts


def report_of(call: ModelCall, backoff: Backoff) -> OutageReport:
    """Say why a call cannot be made, and when it should try again."""
    reason = backoff.reason or "It did not answer a moment ago."
    return OutageReport(model=call.model, reason=reason[:300], wait=backoff.delay(_waited(call)))


async def wait_or_report(services: Services, call: ModelCall, backoff: Backoff) -> Spend:
    """Have Temporal try again, or return the outage to the workflow: at first, each minute and at the end."""
    report = report_of(call, backoff)
    if call.waiting_since and activity.in_activity():
        info = activity.info()
        unreported = (info.started_time - info.scheduled_time).total_seconds()
        if report.wait < min(OUTAGE_REPORT_SECONDS - unreported, call.outage_wait - _waited(call)):
            raise ApplicationError(
                report.reason,
                type=Fault.MODEL_UNAVAILABLE.value,
                next_retry_delay=timedelta(seconds=report.wait),
                category=ApplicationErrorCategory.BENIGN,
            )
    if call.records:
        await services.write_patiently(recording.write_records, call.run, call.records)
    attempts = await services.read_patiently(ledger.attempts_of, call.run.run_id, call.id)
    spend = ledger.spend_of(standing_attempts(call, attempts))
    spend.outage = report
    return spend


def _waited(call: ModelCall) -> float:
    # The server's clock, which is the one that the workflow read.
    now = activity.info().started_time if activity.in_activity() else datetime.now(UTC)
    return (now - call.waiting_since).total_seconds() if call.waiting_since else 0
