"""Hooks that tell the outside about a run: its webhook, its notices and its trace.

A run waits for the first try, so that a short-lived worker still delivers. Retries go on in a workflow of
their own, so that a receiver that is down never holds a result back.
"""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from comitia.protocol.notices import NOTICE_WORKFLOW, Recipients
from comitia.protocol.operations import (
    EXPORT_TRACE,
    LIST_RECIPIENTS,
    SEND_NOTICE,
    SEND_WEBHOOK,
    TRACE_WORKFLOW,
    WEBHOOK_WORKFLOW,
    Delivery,
)
from comitia.protocol.wire import decode, encode

# The pauses double from a second to an hour, which makes about three days.
_RETRIES = RetryPolicy(timedelta(seconds=1), 2, timedelta(hours=1), 84)
_FIRST_TRY = timedelta(seconds=20)
_LATER_TRY = timedelta(minutes=5)


async def _deliver(activity: str, delivery: Delivery, retries: str = "retries") -> RawValue | None:
    """Return the activity's answer, or `None` if its first try failed and the retries have been started."""
    info = workflow.info()
    is_first = delivery.at is None
    stamped = encode(delivery.model_copy(update={"at": delivery.at or info.workflow_start_time}))
    try:
        answer: RawValue = await workflow.execute_activity(
            activity,
            stamped,
            result_type=RawValue,
            start_to_close_timeout=_FIRST_TRY if is_first else _LATER_TRY,
            retry_policy=RetryPolicy(maximum_attempts=1) if is_first else _RETRIES,
            summary=delivery.event,
        )
    except ActivityError as error:
        if not is_first or (isinstance(error.cause, ApplicationError) and error.cause.non_retryable):
            raise
        await workflow.start_child_workflow(
            info.workflow_type,
            stamped,
            id=f"{info.workflow_id}/{retries}",
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
        )
        return None
    return answer


@workflow.defn(name=WEBHOOK_WORKFLOW, sandboxed=False, failure_exception_types=[ValueError])
class Webhook:
    """Posts one event to the worker's webhook."""

    @workflow.run
    async def run(self, raw: RawValue) -> None:
        await _deliver(SEND_WEBHOOK.name, decode(Delivery, raw))


@workflow.defn(name=NOTICE_WORKFLOW, sandboxed=False, failure_exception_types=[ValueError])
class Notices:
    """Tells people of one event. Each address is retried alone, so one that is down repeats no other."""

    @workflow.run
    async def run(self, raw: RawValue) -> None:
        delivery = decode(Delivery, raw)
        if delivery.recipient:
            await _deliver(SEND_NOTICE.name, delivery)
        elif listed := await _deliver(LIST_RECIPIENTS.name, delivery):
            sends = [
                _deliver(SEND_NOTICE.name, delivery.model_copy(update={"recipient": to}), f"retries/{number}")
                for number, to in enumerate(decode(Recipients, listed).items, 1)
            ]
            for failure in await asyncio.gather(*sends, return_exceptions=True):
                if isinstance(failure, BaseException):
                    raise failure


@workflow.defn(name=TRACE_WORKFLOW, sandboxed=False, failure_exception_types=[ValueError])
class Trace:
    """Sends an ended run's trace to the worker's OTLP endpoint."""

    @workflow.run
    async def run(self, raw: RawValue) -> None:
        await _deliver(EXPORT_TRACE.name, decode(Delivery, raw))
