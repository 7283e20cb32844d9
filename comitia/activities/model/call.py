"""The model call. Each attempt is in the ledger before it is sent, and each reply before it is returned."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Connection
from temporalio.exceptions import ApplicationError

from comitia.activities.guards.chains import served_guards
from comitia.activities.model import limits, outages
from comitia.activities.model.guarded_replies import Reply, guarded_again, guarded_reply
from comitia.activities.model.limits import Applicant
from comitia.activities.model.live_text import live_text
from comitia.activities.model.reading import read_reply, record_refusal
from comitia.activities.registration import implements
from comitia.activities.services import Services, log
from comitia.activities.shielding import shielded
from comitia.claude.api_call import ApiCall
from comitia.claude.attempts import Completion
from comitia.claude.conversation import conversation_for
from comitia.claude.errors import AttemptFailedError
from comitia.claude.rehearsal import RehearsedCall
from comitia.protocol.calls import (
    CALL_MODEL,
    ESTIMATE_CALL,
    READ_SPEND,
    Estimate,
    InputCount,
    ModelCall,
    ModelReply,
    Spend,
    SpendQuery,
)
from comitia.protocol.failures import Fault, fault
from comitia.protocol.messages import StoredMessage
from comitia.protocol.notices import LimitEvent
from comitia.protocol.usage import Usage
from comitia.store import content, ownership, sources
from comitia.store.calls import batches, ledger
from comitia.store.calls.ledger import RecordedReply
from comitia.store.calls.live_text import keep_shown, stream_of
from comitia.store.limits.admission import Crowding, Shortfall
from comitia.store.records import prompt_data, recording


@dataclass(frozen=True)
class AttemptStart:
    """What the ledger held when an attempt was to begin.

    Attributes:
        earlier: What each earlier attempt was charged.
        number: The new attempt's number. Without one, nothing may be sent.
        bound: The request's input bound, if that is more than was reserved.
        obstacle: Why the limits across runs have no room for it.
    """

    earlier: list[Usage]
    recorded: RecordedReply | None = None
    number: int | None = None
    bound: InputCount | None = None
    obstacle: Shortfall | Crowding | None = None


async def prepare(services: Services, call: ModelCall) -> ApiCall:
    """Load a call's conversation from the store, and choose who answers it: the API or a rehearsal."""
    served_guards(services, call.guards)
    earlier = await services.transcripts.read(call.run.lineage, call.head) if call.head else []
    values = [await services.unpack(call.run, part.value) for part in call.parts]
    prompt = call.setup and await services.unpack(call.run, call.setup.prompt)
    behind = [part.value.all_sources for part in call.parts]
    pages = [
        await services.store.read(sources.read, call.run.lineage, refs) if refs else [] for refs in behind
    ]
    conversation = conversation_for(call, earlier, values, prompt, pages)
    given = (
        call,
        conversation,
        lambda: services.endpoints.client_for(call.model),
        services.store.artifacts.get,
    )
    if call.rehearse:
        passages = await services.store.read(
            prompt_data.latest_passages, call.run.lineage, conversation.messages
        )
        return RehearsedCall(*given, passages)
    return ApiCall(*given)


def begin(db: Connection, api: ApiCall, applicant: Applicant) -> AttemptStart:
    """Charge a new attempt, unless the reply is recorded, or the reservation or a limit has no room for it.

    Every request passes here before it is sent, alone or in a batch.
    """
    call = api.call
    recording.write_records(db, call.run, call.records)
    prompt_data.record_user_message(db, call)
    earlier = ledger.attempts_of(db, call.run.run_id, call.id)
    if recorded := ledger.find_reply(db, call.run, call.id):
        return AttemptStart(earlier, recorded)
    is_spent = outages.used_attempts(call, earlier) >= call.attempt_limit
    if is_spent or any(usage.tokens for usage in earlier[call.attempts :]):
        return AttemptStart(earlier)
    bound = api.input_bound()
    if bound and bound.tokens > call.input_bound:
        return AttemptStart(earlier, bound=bound)
    content.put_messages(db, call.run, api.conversation.new)
    applicant.require_open(db)
    standing = outages.standing_attempts(call, earlier)
    if obstacle := applicant.admit(db, api, len(standing) + 1):
        return AttemptStart(standing, obstacle=obstacle)
    if standing != earlier:
        ledger.drop_attempt(db, call, len(earlier))
        earlier = standing
    ledger.begin_attempt(db, call, len(earlier) + 1, api.worst_case())
    return AttemptStart(earlier, number=len(earlier) + 1)


@implements(CALL_MODEL, writes_records=True, open_attempt=ledger.open_attempt, checks_owner=True)
async def call_model(services: Services, call: ModelCall) -> Spend:
    """Return the call's reply: the recorded one, or a new one."""
    backoff = outages.backoff_for(services, call)
    if call.waiting_since and backoff.pause:
        return await outages.wait_or_report(services, call, backoff)
    api = await prepare(services, call)
    body = await api.body()
    applicant = Applicant.of(services, call)
    start = await services.write_patiently(begin, api, applicant)
    while isinstance(start.obstacle, Crowding) and await applicant.stay(api, start.obstacle):
        start = await services.write_patiently(begin, api, applicant)
    if start.number is None:
        return await spend_without_sending(services, api, start)
    if (sent := backoff.take_turn()) is None:
        unsent = f"Not sent, because other calls had just failed with: {backoff.reason}"
        await asyncio.shield(
            services.write_patiently(
                ledger.fail_attempt, call, start.number, Usage(), unsent, estimated=False
            )
        )
        return await outages.wait_or_report(services, call, backoff)
    api.attempt.on_start = lambda: backoff.note_answer(sent)
    try:
        with applicant.keeping_holds(start.number), live_text(services, call, start.number) as shown:
            # Guards see a reply whole, and nothing may be shown before they have.
            completion = await api.complete(body, (lambda _: None) if call.guards else shown.add)
    except AttemptFailedError as failure:
        if failure.is_outage:
            backoff.note_failure(sent, call.id, failure)
        await charge_failure(services, call.served_in(api.attempt.geo), start.number, failure)
        if failure.is_outage and call.outage_wait:
            return await outages.wait_or_report(services, call, backoff)
        raise _error_for(call, outages.used_attempts(call, start.earlier) + 1, failure) from None
    except asyncio.CancelledError:
        cancelled = AttemptFailedError("Cancelled.", api.attempt.used_so_far())
        await asyncio.shield(
            charge_failure(services, call.served_in(api.attempt.geo), start.number, cancelled)
        )
        raise
    # It is paid for now, so not even a cancellation may lose it.
    return await shielded(record_completion(services, api, start.number, completion, shown.whole))


async def spend_without_sending(services: Services, api: ApiCall, start: AttemptStart) -> Spend:
    """Report a recorded reply, or that the workflow must reserve again."""
    call, spend = api.call, ledger.spend_of(start.earlier)
    spend.bound = start.bound
    if start.recorded:
        spend.reply = await _recorded_reply(services, api, start.recorded)
    elif start.obstacle:
        spend.limit = await limits.report_of(services, call, start.obstacle)
    elif (used := outages.used_attempts(call, start.earlier)) >= call.attempt_limit:
        raise fault(
            Fault.MODEL_UNAVAILABLE,
            f"{call.model} gave no reply in {used} attempts. Resume the run.",
        )
    return spend


async def charge_failure(
    services: Services, call: ModelCall, number: int, failure: AttemptFailedError
) -> None:
    """Settle a failed attempt with what it used, or with its worst case if that is unknown."""
    usage = failure.charge(call)
    if services.metrics:
        services.metrics.count_attempt(call.model, usage, replied=False)
    log.warning("Attempt %d of %s at %s failed: %s", number, call.model, call.path, failure.message)
    await services.write_patiently(
        ledger.fail_attempt, call, number, usage, failure.message, estimated=bool(usage.tokens)
    )


def _error_for(call: ModelCall, number: int, failure: AttemptFailedError) -> ApplicationError:
    if failure.is_final:
        return fault(Fault.MODEL_REJECTED, f"The request to {call.model} was rejected: {failure.message}")
    if number >= call.attempt_limit:
        return fault(
            Fault.MODEL_UNAVAILABLE, f"{call.model} failed {number} times, last with: {failure.message}"
        )
    # Temporal's own backoff begins anew with each reservation, and counts the tries during an outage.
    seconds = failure.wait or (call.outage_wait and min(2 ** (number - 2), 30))
    wait = timedelta(seconds=seconds) if seconds else None
    return ApplicationError(failure.message, type=Fault.MODEL_UNAVAILABLE.value, next_retry_delay=wait)


async def record_completion(
    services: Services, api: ApiCall, number: int, completion: Completion, shown: str = ""
) -> Spend:
    """Store a reply and settle its attempt, in one transaction. Followers were `shown` it as it came."""
    api.call = api.call.served_in(completion.geo)
    call, conversation = api.call, api.conversation
    written = Reply(completion.content, completion.stop_reason, completion.refusal)
    reply = await guarded_reply(services, call, conversation, written, call.guards)
    message = StoredMessage(conversation.messages[-1].hash, "assistant", reply.content)
    usage = api.priced(completion.usage)
    paid = RecordedReply(
        run_id=call.run.run_id,
        head=message.hash,
        stop_reason=reply.stop_reason,
        max_tokens=call.max_tokens,
        usage=usage.model_copy(update={"calls": 1}),
    )

    notices: list[LimitEvent] = []

    def record(db: Connection) -> tuple[RecordedReply, Spend]:
        # Another version may have queued a batched call, and stored its opening in other words.
        content.put_messages(db, call.run, [*(conversation.new if call.batch else []), message])
        record_refusal(db, call.run, message, reply.refusal)
        keep_shown(db, call.run, stream_of(call.id, number), shown, message)
        standing = ledger.record_reply(
            db, call, number, paid, estimated=completion.is_estimated, on_notices=notices.extend
        )
        if not (attempts := ledger.attempts_of(db, call.run.run_id, call.id)):
            ownership.require_stored(db, call.run)
        return standing, ledger.spend_of(attempts)

    standing, spend = await services.write_patiently(record)
    await limits.announce(services, notices)
    if api.is_real and services.metrics:
        services.metrics.count_attempt(call.model, usage, replied=True)
    log.info("%s replied at %s: %d tokens", call.model, call.path, usage.tokens)
    if standing.head != paid.head:
        spend.reply = await _recorded_reply(services, api, standing)
        return spend
    if conversation.opening["tools"]:
        services.transcripts.keep(
            call.run.lineage, [*conversation.messages, message], 4 * usage.tokens, call.head
        )
    spend.reply = await read_reply(services, api, paid, [*conversation.messages, message], call.model)
    return spend


async def _recorded_reply(services: Services, api: ApiCall, recorded: RecordedReply) -> ModelReply:
    call, conversation = api.call, api.conversation
    message = await services.store.read(content.message, call.run.lineage, recorded.head)
    messages = [*conversation.messages, message]
    if message.parent != conversation.messages[-1].hash:
        # It answered the call as that was worded then, and its thinking is bound to those words.
        messages = await services.transcripts.read(call.run.lineage, recorded.head)
    # A fallback's reply is recorded under the same id as that of the model it stood in for.
    model, is_new = await services.store.read(ledger.origin_of, call.run, call.id, recorded) or (None, False)
    recorded, messages = await guarded_again(services, call, recorded, messages)
    services.transcripts.keep(call.run.lineage, messages, 4 * recorded.usage.tokens, call.head)
    reply = await read_reply(services, api, recorded, messages, model)
    reply.is_late = call.checks_bound and is_new and reply.reused is not None
    if reply.reused and reply.reused.usd is None and call.checks_bound:
        # An unknown cost would hide the step's other dollars from the agent's own budget.
        reply.reused = reply.reused.priced(call.price)
    return reply


@implements(ESTIMATE_CALL)
async def estimate_call(services: Services, call: ModelCall) -> Estimate:
    """Before a budget stops a call, see whether it is already paid for or smaller than its bound."""
    api = await prepare(services, call)
    if call.batch and call.checks_bound and await services.store.read(batches.is_waiting, call.id):
        return Estimate(is_in_batch=True)
    recorded = await services.store.read(ledger.find_reply, call.run, call.id)
    if recorded and recorded.run_id != call.run.run_id:
        return Estimate(reply=await _recorded_reply(services, api, recorded))
    backoff = outages.backoff_for(services, call, "count_tokens")
    if (sent := backoff.take_turn()) is not None:
        try:
            estimate = await api.count_tokens()
        except AttemptFailedError as failure:
            backoff.note_failure(sent, call.id, failure)
        else:
            backoff.note_answer(sent)
            return estimate
    return Estimate(outage=outages.report_of(call, backoff))


@implements(READ_SPEND)
async def read_spend(services: Services, query: SpendQuery) -> Spend:
    """Sum a call's attempts, for one whose activity could not report them."""

    def read(db: Connection) -> Spend:
        may_reply = query.may_reply and ledger.is_under_way(db, query.run.run_id, query.id)
        spend = ledger.spend_of(ledger.attempts_of(db, query.run.run_id, query.id))
        if may_reply:
            spend.usage.calls = 1
        return spend

    return await services.store.read(read)
