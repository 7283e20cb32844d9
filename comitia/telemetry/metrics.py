"""Prometheus metrics. Counters are of this worker; gauges come from the store, and so are the same on all."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from sqlalchemy.exc import DBAPIError

from comitia.errors import UnavailableError, needs_extra
from comitia.protocol.calls import ToolRequest, ToolResult
from comitia.protocol.lifecycle import CloseRequest
from comitia.protocol.usage import COUNTS, Usage
from comitia.store.database import Store
from comitia.store.records import inbox, runs

if TYPE_CHECKING:
    from prometheus_client import Metric

log = logging.getLogger("comitia")

_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
# A run's input can name any model, and each name is a time series.
_MOST_MODELS = 50


class Metrics:
    """The counters of one worker, and the gauges that it reads from the store."""

    def __init__(self, store: Store) -> None:
        from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

        self._store = store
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

        try:
            with self._store.reading() as db:
                counts, (pending, oldest) = runs.count_open(db), inbox.backlog(db)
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

    def count_attempt(self, model: str, usage: Usage, *, replied: bool) -> None:
        """Count a model attempt as the ledger settles it."""
        if len(self.models) < _MOST_MODELS:
            self.models.add(model)
        model = model if model in self.models else "other"
        self.attempts.labels(model, "replied" if replied else "failed").inc()
        self.usd.labels(model).inc(usage.usd or 0)
        for name in COUNTS:
            if name.endswith("_tokens"):
                self.tokens.labels(model, name.removesuffix("_tokens")).inc(getattr(usage, name))

    def count_activity(
        self, name: str, request: BaseModel, response: BaseModel | None, seconds: float
    ) -> None:
        """Count an activity's attempt, which failed if it has no response."""
        self.seconds.labels(name.removeprefix("comitia."), "ok" if response else "error").observe(seconds)
        if isinstance(request, ToolRequest) and isinstance(response, ToolResult) and not request.pretend:
            self.tools.labels(request.tool, response.status).inc()
        elif isinstance(request, CloseRequest) and response:
            reason = request.outcome.stop_reason if request.outcome else request.error and request.error.kind
            self.runs.labels(request.status, reason or "cancelled").inc()


@asynccontextmanager
async def serving_metrics(store: Store, host: str, port: int) -> AsyncIterator[Metrics]:
    """Serve a worker's metrics over HTTP."""
    with needs_extra("otel", "COMITIA_METRICS_ADDRESS"):
        from prometheus_client import start_http_server
    metrics = Metrics(store)
    try:
        server, _ = start_http_server(port, host, metrics.registry)
    except OSError as error:
        raise UnavailableError(
            f"Cannot serve metrics on {host}:{port}: {error.strerror}. "
            "Give each worker on a machine its own COMITIA_METRICS_ADDRESS."
        ) from None
    log.info("Metrics are at http://%s:%d/metrics", host, server.server_port)
    try:
        yield metrics
    finally:
        await asyncio.to_thread(server.shutdown)
        server.server_close()
