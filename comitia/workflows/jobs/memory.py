"""The workflows that fill memory: ingestion, and the archiving of a run's deliverable."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError

from comitia.protocol.failures import Fault, fault
from comitia.protocol.manifest import RunEvent
from comitia.protocol.memory import (
    ARCHIVE_RUN,
    ARCHIVE_WORKFLOW,
    INGEST_BATCH,
    INGEST_WORKFLOW,
    IngestionInput,
    IngestionProgress,
)
from comitia.protocol.wire import Activity, decode, decode_untrusted, encode
from comitia.squad.base import problems_of
from comitia.workflows.memory import MEMORY_POLICY
from comitia.workflows.runtime import Policy
from comitia.workflows.stops import StepFailedError

Request = TypeVar("Request", bound=BaseModel)
Response = TypeVar("Response", bound=BaseModel)

# A large file takes long to embed, and nobody is kept waiting by another attempt.
_INGESTING = Policy(timeout=6 * 3600, heartbeat=MEMORY_POLICY.heartbeat, attempts=20)
# The SDK raises these for arguments that it cannot decode, before any code here runs.
_UNDECODABLE: Sequence[type[BaseException]] = (RuntimeError, KeyError, TypeError)


def _read(kind: type[Request], raw: RawValue) -> Request:
    try:
        return kind.model_validate(decode_untrusted((raw,)))
    except ValueError as error:
        problem = problems_of(error)[0] if isinstance(error, ValidationError) else error
        raise fault(Fault.BAD_INPUT, f"The workflow's input is not valid. {problem}") from None


async def _call(activity: Activity[Request, Response], request: Request, policy: Policy) -> Response:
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
        failure = StepFailedError.caused_by(error.cause, Fault.MEMORY_UNAVAILABLE)
        raise ApplicationError(failure.message, type=str(failure.kind), non_retryable=True) from None
    return decode(activity.response, raw)


@workflow.defn(name=INGEST_WORKFLOW, sandboxed=False, failure_exception_types=_UNDECODABLE)
class Ingest:
    """Indexes uploaded files on a worker, and goes on where a dead one stopped."""

    def __init__(self) -> None:
        self._progress = IngestionProgress()

    @workflow.run
    async def run(self, raw: RawValue) -> RawValue:
        """Take an `IngestionInput`, and give the final progress."""
        request = _read(IngestionInput, raw)
        self._progress = request.progress
        while True:
            ingested = await _call(INGEST_BATCH, request, _INGESTING)
            self._progress = request.progress = ingested.progress
            if request.progress.done >= (request.progress.total or 0):
                return self.progress()
            info = workflow.info()
            is_long = info.get_current_history_length() >= ingested.history_events
            if is_long or info.is_continue_as_new_suggested():
                workflow.continue_as_new(encode(request))

    @workflow.query
    def progress(self) -> RawValue:
        """Return how many files are done, and those that could not be read."""
        return encode(self._progress, whole=True)


@workflow.defn(name=ARCHIVE_WORKFLOW, sandboxed=False, failure_exception_types=_UNDECODABLE)
class Archive:
    """Follows the end of a run whose squad has an archive or a triage."""

    @workflow.run
    async def run(self, raw: RawValue) -> None:
        """Take a `RunEvent`."""
        await _call(ARCHIVE_RUN, _read(RunEvent, raw), MEMORY_POLICY)


WORKFLOWS = [Ingest, Archive]
