"""The Message Batches endpoints of the scripted model."""

import re
import threading
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Literal
from urllib.parse import unquote

from comitia.testing.replies import HttpError, Reply, StreamError
from comitia.testing.request import Request
from comitia.testing.script import Script
from comitia.testing.wire import new_id

_CUSTOM_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass
class ScriptedBatch:
    """One batch: its requests, and once it has ended, their results by `custom_id`."""

    id: str
    requests: list[Request]
    status: Literal["in_progress", "ended"] = "in_progress"
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    ended_at: datetime | None = None
    cancelled_at: datetime | None = None

    def describe(self, base_url: str) -> dict[str, Any]:
        """Return the batch as the API writes it."""
        ended = self.status == "ended"
        counts = Counter(result["type"] for result in self.results.values()) if ended else Counter()
        return {
            "id": self.id,
            "type": "message_batch",
            "processing_status": self.status,
            "request_counts": {
                "processing": 0 if ended else len(self.requests),
                **{kind: counts[kind] for kind in ("succeeded", "errored", "canceled", "expired")},
            },
            "created_at": self.created_at.isoformat(),
            "expires_at": (self.created_at + timedelta(days=1)).isoformat(),
            "ended_at": self.ended_at and self.ended_at.isoformat(),
            "cancel_initiated_at": self.cancelled_at and self.cancelled_at.isoformat(),
            "archived_at": None,
            "results_url": f"{base_url}/v1/messages/batches/{self.id}/results" if ended else None,
        }

    def result_lines(self) -> list[dict[str, Any]]:
        """Return the results last first, since the API promises no order."""
        return [{"custom_id": key, "result": result} for key, result in reversed(self.results.items())]


class Batches:
    """Answers each batch from the script as it is created, unless batches are held."""

    def __init__(self, script: Script) -> None:
        self.by_id: dict[str, ScriptedBatch] = {}
        self.held = False
        self._script = script
        self._lock = threading.RLock()

    def create(self, body: dict[str, Any], headers: dict[str, str], url: str) -> dict[str, Any] | HttpError:
        """Accept a batch. As on the real API, its requests are checked only when they are processed."""
        entries = body.get("requests") or []
        ids = [entry.get("custom_id", "") for entry in entries]
        if not ids or len(set(ids)) < len(ids) or not all(map(_CUSTOM_ID.fullmatch, ids)):
            return self._script.refuse(f"A batch needs requests with unique ids like {_CUSTOM_ID.pattern}")
        requests = [
            Request(_agent_of(entry["params"]), "", entry["custom_id"], entry["params"], headers)
            for entry in entries
        ]
        batch = ScriptedBatch(new_id("msgbatch"), requests)
        description = batch.describe(url)
        with self._lock:
            self.by_id[batch.id] = batch
            if not self.held:
                self._end(batch)
        return description

    def page(self, query: dict[str, str], url: str) -> dict[str, Any]:
        """List batches, newest first."""
        ids = list(self.by_id)[::-1]
        if query.get("after_id") in ids:
            ids = ids[ids.index(query["after_id"]) + 1 :]
        shown = ids[: int(query.get("limit", 20))]
        return {
            "data": [self.by_id[batch_id].describe(url) for batch_id in shown],
            "has_more": len(shown) < len(ids),
            "first_id": shown[0] if shown else None,
            "last_id": shown[-1] if shown else None,
        }

    def cancel(self, batch: ScriptedBatch, url: str) -> dict[str, Any]:
        """Cancel a batch in progress, unbilled. The answer says `canceling`; the next look finds it ended."""
        with self._lock:
            if batch.status == "ended":
                return batch.describe(url)
            batch.cancelled_at = datetime.now(UTC)
            description = batch.describe(url) | {"processing_status": "canceling"}
            self._end(batch, "canceled")
            return description

    def release(self, *, expire: bool) -> None:
        """End every batch in progress, and hold no more."""
        with self._lock:
            self.held = False
            for batch in list(self.by_id.values()):
                if batch.status != "ended":
                    self._end(batch, "expired" if expire else None)

    def _end(self, batch: ScriptedBatch, unanswered: str | None = None) -> None:
        for request in batch.requests:
            batch.results[request.call_id] = {"type": unanswered} if unanswered else self._answer(request)
        batch.ended_at, batch.status = datetime.now(UTC), "ended"

    def _answer(self, request: Request) -> dict[str, Any]:
        turn = self._script.receive(request)
        if isinstance(turn, HttpError):
            error = turn
        elif isinstance(answer := turn.answer, Reply):
            message = self._script.begin(
                turn, replace(answer, usage={"service_tier": "batch", **answer.usage})
            )
            request.completed = True
            return {"type": "succeeded", "message": message}
        elif isinstance(answer, StreamError):
            error = answer.as_http_error()
        else:
            error = answer if isinstance(answer, HttpError) else HttpError(500)
        return {"type": "errored", "error": error.body()}


def _agent_of(params: dict[str, Any]) -> str:
    return unquote((params.get("metadata") or {}).get("user_id") or "")
