"""Sends runs' traces to the OTLP endpoint that OpenTelemetry's own variables name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from comitia.errors import UnavailableError, needs_extra
from comitia.store.database import Store
from comitia.store.records.runs import RunSummary

_SECONDS_PER_REQUEST = 5
# Within what collectors and Langfuse take in one request.
_REQUEST_CHARACTERS = 1_000_000
_BARE_SPAN_CHARACTERS = 1500


def is_tracing() -> bool:
    """Tell whether the environment names an endpoint for traces, and does not switch them off."""
    endpoint = os.getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    is_off = (
        os.getenv("OTEL_SDK_DISABLED", "").lower() == "true" or os.getenv("OTEL_TRACES_EXPORTER") == "none"
    )
    return bool(endpoint) and not is_off


def require_tracing_extra() -> None:
    """Import what tracing needs, naming the extra if it is missing."""
    with needs_extra("otel", "OTEL_EXPORTER_OTLP_ENDPOINT"):
        import opentelemetry.exporter.otlp.proto.http.trace_exporter  # noqa: F401

        import comitia.telemetry.spans  # noqa: F401


def export_trace(store: Store, run: RunSummary, *, with_content: bool) -> int:
    """Send an ended run's trace, and return how many spans it has.

    Raises:
        UnavailableError: The endpoint did not take them all.
    """
    require_tracing_extra()
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExportResult

    from comitia.telemetry.spans import spans_of

    with store.reading() as db:
        spans = spans_of(db, run, with_content=with_content)
    batches: list[list[ReadableSpan]] = [[]]
    size = 0
    for span in spans:
        if size > _REQUEST_CHARACTERS:
            batches.append([])
            size = 0
        batches[-1].append(span)
        size += _BARE_SPAN_CHARACTERS + sum(len(str(value)) for value in (span.attributes or {}).values())
    exporter = OTLPSpanExporter(timeout=_SECONDS_PER_REQUEST)
    try:
        if any(exporter.export(batch) != SpanExportResult.SUCCESS for batch in batches):
            raise UnavailableError(
                "The OTLP endpoint did not take the trace. Check that OTEL_EXPORTER_OTLP_ENDPOINT speaks "
                "OTLP over HTTP, and OTEL_EXPORTER_OTLP_HEADERS."
            )
    finally:
        exporter.shutdown()  # type: ignore[no-untyped-call]
    return len(spans)


@contextmanager
def inside_tool_span(trace_id: str, idempotency_key: str) -> Iterator[None]:
    """Make a tool call's span the current one, so that the tool's own spans join the run's trace."""
    from opentelemetry.trace import NonRecordingSpan, use_span

    from comitia.telemetry.spans import span_context

    with use_span(NonRecordingSpan(span_context(trace_id, "tool", idempotency_key))):
        yield
