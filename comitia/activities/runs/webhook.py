"""Posts a run's events, signed as Standard Webhooks describes. The URL and the secret stay on the worker."""

import asyncio
import base64
import hmac
import logging
import time
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx2
from sqlalchemy import Connection
from temporalio.exceptions import ApplicationError

from comitia.activities.registration import implements
from comitia.activities.services import Services, log
from comitia.protocol.keys import limit_delivery_id, webhook_id
from comitia.protocol.manifest import Hook, Manifest
from comitia.protocol.operations import SEND_WEBHOOK, WEBHOOK_WORKFLOW, Delivery
from comitia.protocol.payload import to_json
from comitia.protocol.records import Nothing
from comitia.protocol.values import SHOWN_BYTES
from comitia.squad.squad import Squad
from comitia.store.calls import ledger
from comitia.store.records import reading, runs

_SECONDS = 10
_LONGEST_WAIT_SECONDS = 3600
_GONE = 410
_FAILED = "WebhookFailed"
_OF_RUN = "run_id trace_id workflow_id parent_run_id squad rehearsal status ok stop_reason error context"

# The HTTP client logs each URL, and a webhook's often holds a token.
_is_posting = ContextVar("comitia_posting", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _is_posting.get())


def webhook(services: Services, squad: Squad, manifest: Manifest) -> Hook | None:
    """Announce runs that people started, and not those that judge or compare them."""
    if services.settings.webhook_url is None or manifest.purpose != "work":
        return None
    return Hook(
        workflow=WEBHOOK_WORKFLOW, events=["approval_requested", "approval_escalated", "run_ended"], wait=True
    )


def signature(keys: list[bytes], message_id: str, timestamp: int, body: bytes) -> str:
    """Return the `webhook-signature` header, with one signature for each key."""
    signed = f"{message_id}.{timestamp}.".encode() + body
    return " ".join(f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in keys)


def _event(db: Connection, delivery: Delivery) -> dict[str, Any] | None:
    if delivery.limit:
        return _envelope(delivery, delivery.limit.model_dump(mode="json", exclude={"key"}))
    if (run := runs.get(db, delivery.run.run_id)) is None:
        return None
    data = run.model_dump(mode="json", include=set(_OF_RUN.split()))
    data["usage"] = ledger.lineage_usage(db, run.lineage, run.created_at).model_dump(mode="json")
    if delivery.approval_id:
        gates = (gate for gate in reading.gates(db, run_id=run.run_id) if gate.id == delivery.approval_id)
        if (gate := next(gates, None)) is None:
            return None
        data["approval"] = gate.model_dump(mode="json", exclude={"run_id", "edit", "subject"})
        data["approval"] |= _if_small("subject", gate.subject)
    elif result := reading.result(db, run):
        data |= {"files": [file.name for file in result.files], **_if_small("output", result.output)}
    return _envelope(delivery, data)


def _envelope(delivery: Delivery, data: dict[str, Any]) -> dict[str, Any]:
    at = delivery.at or datetime.now(UTC)
    return {"type": delivery.event.replace("_", "."), "timestamp": at.isoformat(), "data": data}


def _if_small(name: str, value: Any) -> dict[str, Any]:
    is_large = len(to_json(value).encode()) > SHOWN_BYTES
    return {name: None if is_large else value, f"{name}_omitted": is_large}


@implements(SEND_WEBHOOK)
async def send_webhook(services: Services, delivery: Delivery) -> Nothing:
    """Post one event. Every try of it has the same `webhook-id`."""
    settings = services.settings
    if settings.webhook_url is None:
        raise ApplicationError("This worker has no COMITIA_WEBHOOK_URL. Set it on every one.", type=_FAILED)
    if (event := await services.store.read(_event, delivery)) is None:
        return Nothing()
    body, now = to_json(event).encode(), int(time.time())
    about = (
        limit_delivery_id(delivery.run.store, delivery.limit.key) if delivery.limit else delivery.run.run_id
    )
    message_id = webhook_id(about, delivery.event, delivery.approval_id)
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(now),
        "webhook-signature": signature(settings.webhook_keys, message_id, now, body),
    }
    _is_posting.set(True)
    try:
        async with (
            asyncio.timeout(_SECONDS),
            await asyncio.to_thread(httpx2.AsyncClient, timeout=None) as http,
            http.stream(
                "POST", settings.webhook_url.get_secret_value(), content=body, headers=headers
            ) as reply,
        ):
            status, asked = reply.status_code, reply.headers.get("retry-after", "")
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        raise _failure(f"could not be reached ({type(error).__name__})") from None
    if not 200 <= status < 300:
        wait = timedelta(seconds=min(int(asked[:9]), _LONGEST_WAIT_SECONDS)) if asked.isdecimal() else None
        raise _failure(f"answered {status}", non_retryable=status == _GONE, next_retry_delay=wait or None)
    return Nothing()


def _failure(what: str, **options: Any) -> ApplicationError:
    log.warning("The webhook's receiver %s", what)
    return ApplicationError(
        f"The webhook's receiver {what}. Check it, and COMITIA_WEBHOOK_URL.", type=_FAILED, **options
    )
