"""Model calls through the Message Batches API.

The API takes no idempotency key. So a batch is recorded before it is submitted, and one whose submission
never reported is looked for in the API's list; only if it is not there are its calls submitted again.
"""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from anthropic import AsyncAnthropic
from sqlalchemy import Connection
from temporalio.exceptions import ApplicationError

from comitia.activities.model.call import (
    AttemptStart,
    begin,
    prepare,
    record_completion,
    spend_without_sending,
)
from comitia.activities.model.limits import BATCH_HOLD_SECONDS, Applicant
from comitia.activities.model.outages import backoff_for, report_of
from comitia.activities.registration import implements
from comitia.activities.services import Services, log
from comitia.claude import batches as batch_api
from comitia.claude.api_call import ApiCall
from comitia.claude.errors import AttemptFailedError
from comitia.protocol.batches import (
    ADVANCE_BATCHES,
    QUEUE_CALLS,
    BatchAnswers,
    BatchedCalls,
    BatchProgress,
    BatchRound,
)
from comitia.protocol.calls import ModelCall, OutageReport
from comitia.protocol.failures import Fault, fault
from comitia.protocol.public import Failure
from comitia.protocol.records import RunRef
from comitia.protocol.usage import Usage
from comitia.store.calls import batches, ledger
from comitia.store.calls.batches import Batch, BatchRequest
from comitia.store.limits import pots

# The API takes 256 MB and 100,000 requests. Less keeps a worker's memory and its uploads small.
MAX_BATCH_BYTES = 32_000_000
MAX_BATCH_REQUESTS = 10_000
# A batch that is not listed this long after its submission began was never accepted.
LISTED_WITHIN_SECONDS = 180
_LONGEST_POLL_SECONDS = 300
_GIVE_UP_SECONDS = 48 * 3600


@implements(QUEUE_CALLS)
async def queue_calls(services: Services, request: BatchedCalls) -> BatchAnswers:
    """Answer each call that has come to an end, and begin an attempt at any that has none under way."""
    calls = [await prepare(services, call.model_copy(update={"run": request.run})) for call in request.calls]
    asking = [(api, Applicant.of(services, api.call)) for api in calls]
    states = await services.write_patiently(lambda db: [_queue(db, *each) for each in asking])
    answers = BatchAnswers()
    for call, api, state in zip(request.calls, calls, states, strict=True):
        if isinstance(state, Failure):
            answers.failures[call.id] = state
        elif state:
            try:
                answers.spends[call.id] = await spend_without_sending(services, api, state)
            except ApplicationError as error:
                answers.failures[call.id] = Failure(kind=str(error.type), message=error.message)
    return answers


def _queue(db: Connection, api: ApiCall, applicant: Applicant) -> AttemptStart | Failure | None:
    """Queue a call if it needs an attempt. Return None while it waits for a batch."""
    if batches.is_waiting(db, api.call.id):
        return None
    if failure := batches.final_failure(db, api.call):
        return failure
    start = begin(db, api, applicant)
    if start.number is None:
        return start
    batches.queue(db, api.call, start.number)
    return None


@implements(ADVANCE_BATCHES)
async def advance_batches(services: Services, request: BatchRound) -> BatchProgress:
    """Submit or withdraw the queued calls, and poll every open batch once."""
    submitter = _BatchSubmitter(services, request.run, request.cancel)
    store, lineage = services.store, request.run.lineage
    queued = await store.read(batches.open_requests, lineage, None)
    if request.cancel:
        await submitter.fail(queued, AttemptFailedError("The run ended before it was submitted.", Usage()))
    else:
        # Each model may have an endpoint of its own.
        by_model = defaultdict(list)
        for waiting in queued:
            by_model[waiting.call.model].append(waiting)
        with suppress(batches.TakenError):
            for group in by_model.values():
                await submitter.submit(group)
    for batch in await store.read(batches.open_batches, lineage):
        await submitter.poll(batch)
    still_open = await store.read(batches.open_batches, lineage)
    if still_open:
        await services.write_patiently(pots.renew_batches, lineage, BATCH_HOLD_SECONDS)
    # Waiting a fifth of the time so far keeps the delay small, and a day's polls to about 320.
    youngest = min((batch.age for batch in still_open), default=0)
    return BatchProgress(
        open_batches=len(still_open),
        ended=await store.read(batches.ended_requests, lineage),
        wait=max(submitter.pause, min(youngest / 5, _LONGEST_POLL_SECONDS)),
        outage=submitter.outage,
    )


@dataclass
class _BatchSubmitter:
    """Submits and polls a run's batches once. `pause` is the least time to wait before the next poll."""

    services: Services
    run: RunRef
    is_cancelling: bool
    pause: float = 1
    outage: OutageReport | None = None

    async def submit(self, queued: list[BatchRequest]) -> None:
        group: list[tuple[BatchRequest, dict[str, Any]]] = []
        size = 0
        for request in queued:
            body = await batch_api.params_for(await prepare(self.services, request.call))
            own = len(json.dumps(body))
            if group and (len(group) == MAX_BATCH_REQUESTS or size + own > MAX_BATCH_BYTES):
                await self._create(group)
                group, size = [], 0
            group.append((request, body))
            size += own
        if group:
            await self._create(group)

    async def _create(self, group: list[tuple[BatchRequest, dict[str, Any]]]) -> None:
        services, requests = self.services, [request for request, _ in group]
        call = requests[0].call
        client, backoff = services.endpoints.client_for(call.model), backoff_for(services, call, "batches")
        if (sent := backoff.take_turn()) is None:
            await self.fail(
                requests, AttemptFailedError(str(backoff.reason), Usage()), tried=datetime.now(UTC)
            )
            return
        batch = await services.write_patiently(batches.intend, self.run, requests)
        try:
            provider_id = await batch_api.submit(client, {_custom_id(batch, r): body for r, body in group})
        except AttemptFailedError as refusal:
            if refusal.is_outage:
                backoff.note_failure(sent, batch.batch_id, refusal)
            self.pause = max(self.pause, refusal.wait or 2 ** min(r.attempt for r in requests))
            await self.fail(requests, refusal, batch, tried=batch.created_at)
            return
        if provider_id is None:
            log.warning("A batch's submission got no answer, so it will be looked for in the API's list")
            return
        backoff.note_answer(sent)
        await services.write_patiently(batches.confirm, batch, provider_id)
        log.info("Submitted %d calls as the batch %s", batch.size, provider_id)

    async def poll(self, batch: Batch) -> None:
        services = self.services
        if (call := await services.store.read(batches.some_call, batch)) is None:
            await services.write_patiently(batches.end, batch)
            return
        client, backoff = services.endpoints.client_for(call.model), backoff_for(services, call, "polls")
        if (sent := backoff.take_turn()) is None:
            self._note_outage(call, str(backoff.reason), batch.created_at, "polls")
            return
        try:
            with batch_api.classified_errors(client):
                provider_id = batch.provider_id or await self._find(client, batch)
                if provider_id and await batch_api.has_ended(client, provider_id, cancel=self.is_cancelling):
                    await self._collect(client, batch, provider_id)
            backoff.note_answer(sent)
        except batch_api.BatchGoneError as error:
            message = (
                f"Nothing can be learned of the batch {batch.provider_id or 'that was being submitted'}: "
                f"{error} It is charged its worst case. A resume submits its calls again."
            )
            await self._fail_batch(batch, AttemptFailedError(message, None, is_final=True))
        except AttemptFailedError as failure:
            if failure.is_final or batch.age > _GIVE_UP_SECONDS:
                message = f"A batch cannot be read: {failure.message} A resume picks it up where it is."
                raise fault(Fault.MODEL_UNAVAILABLE, message) from None
            log.warning("A batch could not be read, and will be tried again: %s", failure.message)
            self.pause = max(self.pause, failure.wait or 0)
            if call.outage_wait:
                backoff.note_failure(sent, batch.batch_id, failure)
                self._note_outage(call, failure.message, batch.created_at, "polls")

    def _note_outage(self, call: ModelCall, reason: str, since: datetime, endpoint: str) -> None:
        waiting = call.model_copy(update={"waiting_since": since})
        report = report_of(waiting, backoff_for(self.services, call, endpoint))
        self.outage = report.model_copy(update={"reason": reason[:300]})
        self.pause = max(self.pause, report.wait)

    async def _find(self, client: AsyncAnthropic, batch: Batch) -> str | None:
        """Look for a batch whose submission never reported. Only its results can prove that it is ours."""
        services = self.services
        may_appear = batch.age < LISTED_WITHIN_SECONDS
        async for found, has_ended in batch_api.listed(
            client, batch.size, batch.created_at, LISTED_WITHIN_SECONDS
        ):
            if await services.store.read(batches.is_known, found):
                continue
            if not has_ended:
                may_appear = True
            elif (await batch_api.first_custom_id(client, found)).startswith(batch.batch_id):
                await services.write_patiently(batches.confirm, batch, found)
                log.warning("The batch whose submission never reported was found as %s", found)
                return found
        if not may_appear:
            failure = AttemptFailedError("Its batch never reached the API.", Usage())
            await self._fail_batch(batch, failure, tried=batch.created_at)
        return None

    async def _collect(self, client: AsyncAnthropic, batch: Batch, provider_id: str) -> None:
        services = self.services
        unanswered = await services.store.read(batches.open_requests, self.run.lineage, batch.batch_id)
        requests = {_custom_id(batch, request): request for request in unanswered}
        async for custom_id, result in batch_api.results(client, provider_id):
            if (request := requests.get(custom_id)) is None:
                continue
            if isinstance(result, AttemptFailedError):
                await self.fail([request], result, tried=batch.created_at)
            else:
                await record_completion(
                    services, await prepare(services, request.call), request.attempt, result
                )
                await services.write_patiently(batches.end_request, request)
        await self._fail_batch(batch, AttemptFailedError("Its batch ended with no result for it.", None))

    async def _fail_batch(
        self, batch: Batch, failure: AttemptFailedError, tried: datetime | None = None
    ) -> None:
        requests = await self.services.store.read(batches.open_requests, self.run.lineage, batch.batch_id)
        await self.fail(requests, failure, batch, tried)

    async def fail(
        self,
        requests: list[BatchRequest],
        failure: AttemptFailedError,
        batch: Batch | None = None,
        tried: datetime | None = None,
    ) -> None:
        """Settle attempts that gave no reply, and with them their batch if it is given.

        Args:
            tried: When they were sent. Given that, those that met an outage stay queued while they may wait.
        """
        may_wait = failure.is_outage and not self.is_cancelling

        def settle(db: Connection) -> list[tuple[ModelCall, datetime]]:
            kept = []
            for request in requests:
                call, number, ending = request.call, request.attempt, _ending(request, failure)
                if tried and may_wait and call.outage_wait:
                    began = ledger.began_at(db, call, number)
                    if (tried - began).total_seconds() < call.outage_wait:
                        batches.requeue(db, request)
                        kept.append((call, began))
                        continue
                    report = OutageReport(model=call.model, reason=failure.message, wait=0)
                    ending = Failure(kind=Fault.MODEL_UNAVAILABLE, message=report.gave_up(call.outage_wait))
                if batches.end_request(db, request, ending):
                    usage = failure.charge(call)
                    ledger.fail_attempt(db, call, number, usage, failure.message, estimated=not failure.usage)
            if batch:
                batches.end(db, batch)
            return kept

        if requests:
            log.warning("%d batched calls gave no reply: %s", len(requests), failure.message)
        if kept := await self.services.write_patiently(settle):
            call, began = kept[0]
            self._note_outage(call, failure.message, began, "batches")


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
