"""Model calls through the Message Batches API.

The API takes no idempotency key. So a batch is recorded before it is submitted, and one whose submission
never reported is looked for in the API's list; only if it is not there are its calls submitted again.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import anthropic
from sqlalchemy import Connection
from temporalio.exceptions import ApplicationError

from comitia.activities.model.call import Begun, begin, record_completion, spend_without_sending
from comitia.activities.model.requests import Conversation, conversation_for, request_for
from comitia.activities.registration import implements
from comitia.activities.services import Services, log
from comitia.claude.attempts import AttemptFailedError, completion_from, failure_from
from comitia.protocol.batches import (
    ADVANCE_BATCHES,
    QUEUE_CALLS,
    BatchAnswers,
    BatchedCalls,
    BatchProgress,
    BatchRound,
)
from comitia.protocol.calls import ModelCall
from comitia.protocol.failures import Fault, fault
from comitia.protocol.payload import repaired
from comitia.protocol.public import Failure
from comitia.protocol.records import RunRef
from comitia.protocol.usage import Usage
from comitia.store.calls import batches, ledger
from comitia.store.calls.batches import Batch, BatchRequest

# The API takes 256 MB and 100,000 requests. Less keeps a worker's memory and its uploads small.
MAX_BATCH_BYTES = 32_000_000
MAX_BATCH_REQUESTS = 10_000
# A batch that is not listed this long after its submission began was never accepted.
LISTED_WITHIN_SECONDS = 180
_SUBMIT_SECONDS = 120
_CLOCK_SKEW = timedelta(minutes=15)
_LONGEST_POLL_SECONDS = 300
_GIVE_UP_SECONDS = 48 * 3600
_FINAL_ERRORS = ("invalid_request_error", "authentication_error", "permission_error", "billing_error")


@implements(QUEUE_CALLS)
async def queue_calls(services: Services, request: BatchedCalls) -> BatchAnswers:
    """Answer each call that has come to an end, and begin an attempt at any that has none under way."""
    calls = [call.model_copy(update={"run": request.run}) for call in request.calls]
    conversations = [await conversation_for(services, call) for call in calls]
    standings = await services.write_patiently(
        lambda db: [_queue(db, *pair) for pair in zip(calls, conversations, strict=True)]
    )
    answers = BatchAnswers()
    for call, conversation, standing in zip(calls, conversations, standings, strict=True):
        if isinstance(standing, Failure):
            answers.failures[call.id] = standing
        elif standing:
            try:
                answers.spends[call.id] = await spend_without_sending(services, call, conversation, standing)
            except ApplicationError as error:
                answers.failures[call.id] = Failure(kind=str(error.type), message=error.message)
    return answers


def _queue(db: Connection, call: ModelCall, conversation: Conversation) -> Begun | Failure | None:
    if batches.is_waiting(db, call.id):
        return None
    if failure := batches.final_failure(db, call):
        return failure
    begun = begin(db, call, conversation)
    if begun.number is None:
        return begun
    batches.queue(db, call, begun.number)
    return None


@implements(ADVANCE_BATCHES)
async def advance_batches(services: Services, request: BatchRound) -> BatchProgress:
    """Submit or withdraw the queued calls, and look at every open batch once."""
    desk, store, lineage = _BatchSubmitter(services, request.run), services.store, request.run.lineage
    queued = await store.read(batches.open_requests, lineage, None)
    if request.cancel:
        await desk.fail(queued, AttemptFailedError("The run ended before it was submitted.", Usage()))
    else:
        with suppress(batches.TakenError):
            await desk.submit(queued)
    for batch in await store.read(batches.open_batches, lineage):
        await desk.look_at(batch, cancel=request.cancel)
    still_open = await store.read(batches.open_batches, lineage)
    # Looking after a fifth of the time so far keeps the delay small, and a day's looks to about 320.
    youngest = min((batch.age for batch in still_open), default=0)
    return BatchProgress(
        open_batches=len(still_open),
        ended=await store.read(batches.ended_requests, lineage),
        wait=max(desk.pause, min(youngest / 5, _LONGEST_POLL_SECONDS)),
    )


@dataclass
class _BatchSubmitter:
    """One round's dealings with the API. `pause` is the least time to leave before the next."""

    services: Services
    run: RunRef
    pause: float = 1

    async def submit(self, queued: list[BatchRequest]) -> None:
        group: list[tuple[BatchRequest, dict[str, Any]]] = []
        size = 0
        for request in queued:
            call = request.call
            body = await request_for(self.services, call, await conversation_for(self.services, call))
            body["metadata"] = {"user_id": quote(call.agent)[:256]}
            own = len(json.dumps(body))
            if group and (len(group) == MAX_BATCH_REQUESTS or size + own > MAX_BATCH_BYTES):
                await self._create(group)
                group, size = [], 0
            group.append((request, body))
            size += own
        if group:
            await self._create(group)

    async def _create(self, group: list[tuple[BatchRequest, dict[str, Any]]]) -> None:
        services, client = self.services, self.services.model_client
        requests = [request for request, _ in group]
        batch = await services.write_patiently(batches.intend, self.run, requests)
        entries: Any = [{"custom_id": _custom_id(batch, request), "params": body} for request, body in group]
        try:
            async with asyncio.timeout(_SUBMIT_SECONDS):
                created = await client.messages.batches.create(requests=entries)
        except Exception as error:
            if refusal := _refusal(error, client):
                self.pause = max(self.pause, refusal.wait or 2 ** min(r.attempt for r in requests))
                await self.fail(requests, refusal, batch)
            else:
                log.warning("A batch's submission got no answer, so it will be looked for in the API's list")
            return
        await services.write_patiently(batches.confirm, batch, created.id)
        log.info("Submitted %d calls as the batch %s", batch.size, created.id)

    async def look_at(self, batch: Batch, *, cancel: bool) -> None:
        client = self.services.model_client
        try:
            provider_id = batch.provider_id or await self._find(batch)
            if provider_id is None:
                return
            status = (await client.messages.batches.retrieve(provider_id)).processing_status
            if status == "ended":
                await self._collect(batch, provider_id)
            elif cancel and status == "in_progress":
                # It is refused if the batch has just ended, which the next look will find.
                with suppress(anthropic.BadRequestError):
                    await client.messages.batches.cancel(provider_id)
        except (anthropic.NotFoundError, anthropic.PermissionDeniedError) as error:
            message = (
                f"Nothing can be learned of the batch {batch.provider_id or 'that was being submitted'}: "
                f"{failure_from(error, client).message} It is charged its worst case. "
                "A resume submits its calls again."
            )
            await self._fail_batch(batch, AttemptFailedError(message, None, is_final=True))
        except anthropic.APIError as error:
            failure = failure_from(error, client)
            if failure.is_final or batch.age > _GIVE_UP_SECONDS:
                message = f"A batch cannot be read: {failure.message} A resume picks it up where it is."
                raise fault(Fault.MODEL_UNAVAILABLE, message) from None
            log.warning("A batch could not be read, and will be tried again: %s", failure.message)
            self.pause = max(self.pause, failure.wait or 0)

    async def _find(self, batch: Batch) -> str | None:
        """Look for a batch whose submission never reported. Only its results can prove that it is ours."""
        api, store = self.services.model_client.messages.batches, self.services.store
        may_appear = batch.age < LISTED_WITHIN_SECONDS
        latest = batch.created_at + timedelta(seconds=LISTED_WITHIN_SECONDS) + _CLOCK_SKEW
        async for listed in api.list(limit=100):
            if listed.created_at < batch.created_at - _CLOCK_SKEW:
                break
            counts = listed.request_counts
            size = counts.processing + counts.succeeded + counts.errored + counts.canceled + counts.expired
            if (
                size != batch.size
                or listed.created_at > latest
                or await store.read(batches.is_known, listed.id)
            ):
                continue
            if listed.processing_status != "ended":
                may_appear = True
            elif await self._is_ours(batch, listed.id):
                await self.services.write_patiently(batches.confirm, batch, listed.id)
                log.warning("The batch whose submission never reported was found as %s", listed.id)
                return listed.id
        if not may_appear:
            await self._fail_batch(batch, AttemptFailedError("Its batch never reached the API.", Usage()))
        return None

    async def _is_ours(self, batch: Batch, provider_id: str) -> bool:
        results = await self.services.model_client.messages.batches.results(provider_id)
        try:
            return (await anext(results)).custom_id.startswith(batch.batch_id)
        finally:
            await results.close()

    async def _collect(self, batch: Batch, provider_id: str) -> None:
        services = self.services
        unanswered = await services.store.read(batches.open_requests, self.run.lineage, batch.batch_id)
        requests = {_custom_id(batch, request): request for request in unanswered}
        async for line in await services.model_client.messages.batches.results(provider_id):
            request, result = requests.get(line.custom_id), line.result
            if request is None:
                continue
            if result.type == "succeeded":
                conversation = await conversation_for(services, request.call)
                completion = completion_from(result.message)
                await record_completion(services, request.call, conversation, request.attempt, completion)
                await services.write_patiently(batches.end_request, request)
            elif result.type == "errored":
                error = result.error.error
                message = repaired(f"{error.type}: {error.message}")[:1000]
                await self.fail([request], AttemptFailedError(message, Usage(), error.type in _FINAL_ERRORS))
            else:
                await self.fail([request], AttemptFailedError(f"The request was {result.type}.", Usage()))
        await self._fail_batch(batch, AttemptFailedError("Its batch ended with no result for it.", None))

    async def _fail_batch(self, batch: Batch, failure: AttemptFailedError) -> None:
        requests = await self.services.store.read(batches.open_requests, self.run.lineage, batch.batch_id)
        await self.fail(requests, failure, batch)

    async def fail(
        self, requests: list[BatchRequest], failure: AttemptFailedError, batch: Batch | None = None
    ) -> None:
        """Settle attempts that gave no reply, and with them their batch if it is given."""

        def settle(db: Connection) -> None:
            for request in requests:
                call, number = request.call, request.attempt
                if batches.end_request(db, request, _ending(request, failure)):
                    usage = failure.usage or call.worst_case().model_copy(update={"calls": 0})
                    ledger.fail_attempt(db, call, number, usage, failure.message, estimated=not failure.usage)
            if batch:
                batches.end(db, batch)

        if requests:
            log.warning("%d batched calls gave no reply: %s", len(requests), failure.message)
        await self.services.write_patiently(settle)


def _custom_id(batch: Batch, request: BatchRequest) -> str:
    return f"{batch.batch_id}-{request.call.id}"


def _ending(request: BatchRequest, failure: AttemptFailedError) -> Failure | None:
    model = request.call.model
    if failure.is_final:
        message = f"The batched request to {model} failed: {failure.message}"
        return Failure(kind=Fault.MODEL_REJECTED, message=message)
    if request.attempt >= request.call.attempt_limit:
        message = f"{model} failed {request.attempt} times, last with: {failure.message}"
        return Failure(kind=Fault.MODEL_UNAVAILABLE, message=message)
    return None


def _refusal(error: Exception, client: Any) -> AttemptFailedError | None:
    """Return the failure of a submission that surely made no batch. After a 500, one may exist."""
    failure = failure_from(error, client)
    status = error.status_code if isinstance(error, anthropic.APIStatusError) else 0
    is_own_refusal = isinstance(error, anthropic.AnthropicError) and not isinstance(error, anthropic.APIError)
    if status == 404 or (not failure.usage and (is_own_refusal or isinstance(error, AttributeError))):
        message = (
            f"{type(client).__name__} does not take message batches here. "
            "Remove 'batch: true', or give the worker a client for Anthropic's own API."
        )
        return AttemptFailedError(message, Usage(), is_final=True)
    return None if failure.usage is None or status == 408 or (status >= 500 and status != 529) else failure
