"""Sends a run's trace when it ends."""

import asyncio

from temporalio.exceptions import ApplicationError

from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.errors import UnavailableError
from comitia.protocol.manifest import Hook, Manifest
from comitia.protocol.operations import EXPORT_TRACE, TRACE_WORKFLOW, Delivery
from comitia.protocol.records import Nothing
from comitia.squad.squad import Squad
from comitia.store.records import runs
from comitia.telemetry import tracing

_FAILED = "TraceFailed"


def trace(services: Services, squad: Squad, manifest: Manifest) -> Hook | None:
    """Trace every run, if the worker has somewhere to send it."""
    return Hook(workflow=TRACE_WORKFLOW, events=["run_ended"], wait=True) if tracing.is_tracing() else None


@implements(EXPORT_TRACE)
async def export_trace(services: Services, delivery: Delivery) -> Nothing:
    """Send the trace, unless the run has been pruned meanwhile."""
    if not tracing.is_tracing():
        raise ApplicationError("This worker has no OTEL_EXPORTER_OTLP_ENDPOINT. Set it on all.", type=_FAILED)
    if run := await services.store.read(runs.get, delivery.run.run_id):
        with_content = services.settings.trace_content
        try:
            await asyncio.to_thread(tracing.export_trace, services.store, run, with_content=with_content)
        except UnavailableError as error:
            raise ApplicationError(str(error), type=_FAILED) from None
    return Nothing()
