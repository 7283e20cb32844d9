"""What the workflows that are not runs of a squad share."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, ChildWorkflowError

from comitia.protocol.failures import Fault, fault
from comitia.protocol.judging import PREPARE_JUDGING, READ_ENDING, ChildEnding, EvaluationInput, JudgingSetup
from comitia.protocol.public import RunInput
from comitia.protocol.wire import Activity, decode, decode_untrusted, encode
from comitia.squad.base import problems_of
from comitia.workflows.engine.runtime import ActivityPolicy
from comitia.workflows.engine.stops import StepFailedError

Request = TypeVar("Request", bound=BaseModel)
Response = TypeVar("Response", bound=BaseModel)

# The SDK raises these for arguments that it cannot decode, before a workflow's own code runs.
UNDECODABLE: Sequence[type[BaseException]] = (RuntimeError, KeyError, TypeError)

# The heartbeat hands the work of a dead worker to the next one in seconds.
_POLICY = ActivityPolicy(timeout=3600, heartbeat=15, attempts=20)


def read_request(kind: type[Request], raw: RawValue) -> Request:
    """Read a workflow's untrusted input, or fail the workflow."""
    try:
        return kind.model_validate(decode_untrusted((raw,)))
    except ValueError as error:
        problem = problems_of(error)[0] if isinstance(error, ValidationError) else error
        raise fault(Fault.BAD_INPUT, f"The workflow's input is not valid. {problem}") from None


async def call(
    activity: Activity[Request, Response], request: Request, policy: ActivityPolicy = _POLICY
) -> Response:
    """Run an activity, and raise its failure as a typed fault."""
    try:
        raw = await workflow.execute_activity(
            activity.name,
            encode(request),
            result_type=RawValue,
            start_to_close_timeout=timedelta(seconds=policy.timeout),
            heartbeat_timeout=timedelta(seconds=policy.heartbeat or 0),
            retry_policy=policy.retries,
        )
    except ActivityError as error:
        if isinstance(error.cause, CancelledError):
            raise
        failure = StepFailedError.caused_by(error.cause, policy.fault)
        raise ApplicationError(failure.message, type=str(failure.kind), non_retryable=True) from None
    return decode(activity.response, raw)


async def run_child(request: RunInput, workflow_id: str) -> ChildEnding:
    """Run a squad to its end, whatever that is."""
    child = await workflow.start_child_workflow(
        "Squad",
        encode(request),
        id=workflow_id,
        result_type=RawValue,
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
    )
    seen = ChildEnding(run_id=str(child.first_execution_run_id))
    try:
        await child
    except ChildWorkflowError as error:
        if isinstance(error.cause, CancelledError):
            raise
        seen.error = StepFailedError.caused_by(error.cause, Fault.TERMINATED).failure
    return await call(READ_ENDING, seen)


async def judging_setup_if_any(request: EvaluationInput) -> JudgingSetup | None:
    """Ready a run for its judge, unless it ended with nothing to judge."""
    try:
        return await call(PREPARE_JUDGING, request)
    except ApplicationError as error:
        if error.type != Fault.BAD_INPUT:
            raise
        return None
