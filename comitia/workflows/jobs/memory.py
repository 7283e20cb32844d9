"""The workflows that fill memory: ingestion, and the archiving of a run's deliverable."""

from dataclasses import replace

from temporalio import workflow
from temporalio.common import RawValue

from comitia.protocol.manifest import RunEvent
from comitia.protocol.memory import (
    ARCHIVE_RUN,
    ARCHIVE_WORKFLOW,
    INGEST_BATCH,
    INGEST_WORKFLOW,
    IngestionInput,
    IngestionProgress,
)
from comitia.protocol.wire import encode
from comitia.workflows.agent.recall import MEMORY_POLICY
from comitia.workflows.jobs.common import UNDECODABLE, call, read_request

# A large file takes long to embed, and nobody is kept waiting by another attempt.
_INGESTING = replace(MEMORY_POLICY, timeout=6 * 3600, attempts=20)


@workflow.defn(name=INGEST_WORKFLOW, sandboxed=False, failure_exception_types=UNDECODABLE)
class Ingest:
    """Indexes uploaded files on a worker, and goes on where a dead one stopped."""

    def __init__(self) -> None:
        self._progress = IngestionProgress()

    @workflow.run
    async def run(self, raw: RawValue) -> RawValue:
        """Take an `IngestionInput`, and give the final progress."""
        request = read_request(IngestionInput, raw)
        self._progress = request.progress
        while True:
            ingested = await call(INGEST_BATCH, request, _INGESTING)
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


@workflow.defn(name=ARCHIVE_WORKFLOW, sandboxed=False, failure_exception_types=UNDECODABLE)
class Archive:
    """Follows the end of a run whose squad has an archive or a triage."""

    @workflow.run
    async def run(self, raw: RawValue) -> None:
        """Take a `RunEvent`."""
        await call(ARCHIVE_RUN, read_request(RunEvent, raw), MEMORY_POLICY)
