"""Prometheus metrics. Counters are of this worker; gauges come from the store, and so are the same on all."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel
from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from comitia.activities.services import Services, log
from comitia.errors import UnavailableError, needs_extra
from comitia.protocol.calls import ToolRequest, ToolResult
from comitia.protocol.lifecycle import CloseRequest
from comitia.protocol.public import OPEN_STATUSES
from comitia.protocol.usage import COUNTS, Usage
from comitia.store.tables import approvals, runs

if TYPE_CHECKING:
    from prometheus_client import Metric

_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
# A run's input can name any model, and each name is a time series.
_MOST_MODELS = 50


class Metrics:
    """One worker's registry."""

    def __init__(self, services: Services) -> None:
        from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

        self._store = services.store
        self.models: set[str] = set()
        self.registry = CollectorRegistry()
        ours: dict[str, Any] = {"namespace": "comitia", "registry": self.registry}
        self.runs = Counter("runs_ended", "Runs that ended.", ["status", "reason"], **ours)
        self.attempts = Counter("model_attempts", "Requests to a model.", ["model", "outcome"], **ours)
        self.tokens = Counter("model_tokens", "Tokens charged.", ["model", "kind"], **ours)
        self.usd = Counter("model_usd", "Dollars charged, where the price is known.", ["model"], **ours)
        self.tools = Counter("tool_calls", "Tool calls answered.", ["tool", "outcome"], **ours)
        self.seconds = Histogram(
            "activity_seconds", "Time in an activity.", ["activity", "outcome"], buckets=_SECONDS, **ours
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator["Metric"]:
        """Read the gauges from the store."""
        from prometheus_client.core import GaugeMetricFamily as Gauge

        still_open = select(runs.c.status, func.count()).where(runs.c.status.in_(OPEN_STATUSES))
        waiting = select(func.count(), func.min(approvals.c.requested_at))
        try:
            with self._store.reading() as db:
                counts = {row[0]: row[1] for row in db.execute(still_open.group_by(runs.c.status))}
                pending, oldest = db.execute(waiting.where(approvals.c.status == "pending")).one()
        except DBAPIError:
            yield Gauge("comitia_store_up", "Whether the store answers.", 0)
            return
        yield Gauge("comitia_store_up", "Whether the store answers.", 1)
        by_status = Gauge("comitia_runs_open", "Runs that have yet to end.", labels=["status"])
        for status in ("running", "waiting_human"):
            by_status.add_metric([status], counts.get(status, 0))
        yield by_status
        yield Gauge("comitia_approvals_pending", "Gates that wait for a person.", pending)
        age = (datetime.now(UTC) - oldest).total_seconds() if oldest else 0
        yield Gauge("comitia_oldest_approval_seconds", "How long the oldest gate has waited.", age)


_of_worker: WeakKeyDictionary[Services, Metrics] = WeakKeyDictionary()


@asynccontextmanager
async def serving_metrics(services: Services) -> AsyncIterator[None]:
    """Serve the worker's metrics on the address in its settings."""
    with needs_extra("otel", "COMITIA_METRICS_ADDRESS"):
        from prometheus_client import start_http_server
    host, port = services.settings.metrics_socket
    metrics = Metrics(services)
    try:
        server, _ = start_http_server(port, host, metrics.registry)
    except OSError as error:
        raise UnavailableError(
            f"Cannot serve metrics on {host}:{port}: {error.strerror}. "
            "Give each worker on a machine its own COMITIA_METRICS_ADDRESS."
        ) from None
    log.info("Metrics are at http://%s:%d/metrics", host, server.server_port)
    _of_worker[services] = metrics
    try:
        yield
    finally:
        del _of_worker[services]
        await asyncio.to_thread(server.shutdown)
        server.server_close()


def count_attempt(services: Services, model: str, usage: Usage, *, replied: bool) -> None:
    """Count a model attempt as the ledger settles it."""
    if (metrics := _of_worker.get(services)) is None:
        return
    if len(metrics.models) < _MOST_MODELS:
        metrics.models.add(model)
    model = model if model in metrics.models else "other"
    metrics.attempts.labels(model, "replied" if replied else "failed").inc()
    metrics.usd.labels(model).inc(usage.usd or 0)
    for name in COUNTS:
        if name.endswith("_tokens"):
            metrics.tokens.labels(model, name.removesuffix("_tokens")).inc(getattr(usage, name))


def count_activity(
    services: Services, name: str, request: BaseModel, response: BaseModel | None, seconds: float
) -> None:
    """Count an activity's attempt, which failed if it has no response."""
    if (metrics := _of_worker.get(services)) is None:
        return
    metrics.seconds.labels(name.removeprefix("comitia."), "ok" if response else "error").observe(seconds)
    if isinstance(request, ToolRequest) and isinstance(response, ToolResult) and not request.pretend:
        metrics.tools.labels(request.tool, response.status).inc()
    elif isinstance(request, CloseRequest) and response:
        reason = request.outcome.stop_reason if request.outcome else request.error and request.error.kind
        metrics.runs.labels(request.status, reason or "cancelled").inc()
