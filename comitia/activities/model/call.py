"""The model call. Each attempt is in the ledger before it is sent, and each reply before it is returned."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

import anthropic
from sqlalchemy import Connection
from temporalio import activity
from temporalio.exceptions import ApplicationError

from comitia.activities.metrics import count_attempt
from comitia.activities.model.live_text import live_text
from comitia.activities.model.rehearsal import rehearsed_reply
from comitia.activities.model.requests import Conversation, conversation_for, headers_for, request_for
from comitia.activities.model.token_bounds import counted_bound, replied_bound, request_bound
from comitia.activities.registration import implements
from comitia.activities.services import Services, log
from comitia.activities.values.typed_values import checked_output
from comitia.claude.attempts import AttemptFailedError, Completion, ModelAttempt
from comitia.claude.reply_json import parse_json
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
    ToolUse,
)
from comitia.protocol.failures import Fault, fault
from comitia.protocol.usage import Usage
from comitia.protocol.values import INLINE_TOOL_BYTES
from comitia.store import content
from comitia.store.calls import batches, ledger
from comitia.store.calls.ledger import RecordedReply
from comitia.store.content import StoredMessage
from comitia.store.records import ownership, recording

_TURN_TOKENS = 50


@dataclass(frozen=True)
class Begun:
    """What the ledger said as an attempt began. Without a `number`, nothing may be sent.

    Attributes:
        bound: The request's, if that is more than was reserved.
    """

    earlier: list[Usage]
    recorded: RecordedReply | None = None
    number: int | None = None
    bound: InputCount | None = None


def begin(db: Connection, call: ModelCall, conversation: Conversation) -> Begun:
    """Charge a new attempt, unless the reply is recorded or the reservation does not cover the attempt.

    Every request passes here before it is sent, alone or in a batch.
    """
    recording.write_records(db, call.run, call.records)
    earlier = ledger.attempts_of(db, call.run.run_id, call.id)
    if recorded := ledger.find_reply(db, call.run, call.id):
        return Begun(earlier, recorded)
    if len(earlier) >= call.attempt_limit or any(usage.tokens for usage in earlier[call.attempts :]):
        return Begun(earlier)
    bound = request_bound(call, conversation) if call.checks_bound and not call.rehearse else None
    if bound and bound.tokens > call.input_bound:
        return Begun(earlier, bound=bound)
    content.put_messages(db, call.run, conversation.new)
    ownership.require_open(db, call.run)
    ledger.begin_attempt(db, call, len(earlier) + 1, Usage() if call.rehearse else call.worst_case())
    return Begun(earlier, number=len(earlier) + 1)


@implements(CALL_MODEL, writes_records=True)
async def call_model(services: Services, call: ModelCall) -> Spend:
    """Return the call's reply: the recorded one, or a new one."""
    conversation = await conversation_for(services, call)
    body = {} if call.rehearse else await request_for(services, call, conversation)
    begun = await services.write_patiently(begin, call, conversation)
    if begun.number is None:
        return await spend_without_sending(services, call, conversation, begun)
    attempt = ModelAttempt(call)
    try:
        if call.rehearse:
            completion = rehearsed_reply(call, conversation)
        else:
            async with live_text(services, call) as on_text:
                completion = await attempt.complete(services.model_client, body, headers_for(call), on_text)
    except AttemptFailedError as failure:
        await charge_failure(services, call, begun.number, failure)
        raise _error_for(call, begun.number, failure) from None
    except asyncio.CancelledError:
        cancelled = AttemptFailedError("Cancelled.", attempt.used_so_far())
        await asyncio.shield(charge_failure(services, call, begun.number, cancelled))
        raise
    # It is paid for now, so not even a cancellation may lose it.
    return await asyncio.shield(record_completion(services, call, conversation, begun.number, completion))


async def spend_without_sending(
    services: Services, call: ModelCall, conversation: Conversation, begun: Begun
) -> Spend:
    """Report a recorded reply, or that the workflow must reserve again."""
    spend = ledger.spend_of(begun.earlier)
    spend.bound = begun.bound
    if begun.recorded:
        spend.reply = await _recorded_reply(services, call, conversation, begun.recorded)
    elif spend.attempts >= call.attempt_limit:
        raise fault(
            Fault.MODEL_UNAVAILABLE,
            f"{call.model} gave no reply in {spend.attempts} attempts. Resume the run.",
        )
    return spend


async def charge_failure(
    services: Services, call: ModelCall, number: int, failure: AttemptFailedError
) -> None:
    """Settle a failed attempt with what it used, or with its worst case if that is unknown."""
    used = call.worst_case().model_copy(update={"calls": 0}) if failure.usage is None else failure.usage
    usage = used.priced(call.price, batch=call.batch) if used.tokens else used
    count_attempt(services, call.model, usage, replied=False)
    log.warning("Attempt %d of %s at %s failed: %s", number, call.model, call.path, failure.message)
    await services.write_patiently(
        ledger.fail_attempt, call, number, usage, failure.message, estimated=bool(used.tokens)
    )


def _error_for(call: ModelCall, number: int, failure: AttemptFailedError) -> ApplicationError:
    if failure.is_final:
        return fault(Fault.MODEL_REJECTED, f"The request to {call.model} was rejected: {failure.message}")
    if number >= call.attempt_limit:
        return fault(
            Fault.MODEL_UNAVAILABLE, f"{call.model} failed {number} times, last with: {failure.message}"
        )
    wait = timedelta(seconds=failure.wait) if failure.wait else None
    return ApplicationError(failure.message, type=Fault.MODEL_UNAVAILABLE.value, next_retry_delay=wait)


async def record_completion(
    services: Services, call: ModelCall, conversation: Conversation, number: int, completion: Completion
) -> Spend:
    """Store a reply and settle its attempt, in one transaction."""
    message = StoredMessage(conversation.messages[-1].hash, "assistant", completion.content)
    usage = completion.usage if call.rehearse else completion.usage.priced(call.price, batch=call.batch)
    paid = RecordedReply(
        run_id=call.run.run_id,
        head=message.hash,
        stop_reason=completion.stop_reason,
        max_tokens=call.max_tokens,
        usage=usage.model_copy(update={"calls": 1}),
    )

    def record(db: Connection) -> tuple[RecordedReply, Spend]:
        content.put_messages(db, call.run, [message])
        standing = ledger.record_reply(db, call, number, paid, estimated=completion.is_estimated)
        return standing, ledger.spend_of(ledger.attempts_of(db, call.run.run_id, call.id))

    standing, spend = await services.write_patiently(record)
    if not call.rehearse:
        count_attempt(services, call.model, usage, replied=True)
    log.info("%s replied at %s: %d tokens", call.model, call.path, usage.tokens)
    if standing.head != paid.head:
        spend.reply = await _recorded_reply(services, call, conversation, standing)
        return spend
    if conversation.opening["tools"]:
        services.transcripts.keep(
            call.run.lineage, [*conversation.messages, message], 4 * usage.tokens, call.head
        )
    spend.reply = await _reply(services, call, conversation, paid, message, call.model)
    return spend


async def _recorded_reply(
    services: Services, call: ModelCall, conversation: Conversation, recorded: RecordedReply
) -> ModelReply:
    message = await services.store.read(content.message, call.run.lineage, recorded.head)
    services.transcripts.keep(
        call.run.lineage, [*conversation.messages, message], 4 * recorded.usage.tokens, call.head
    )
    # A fallback's reply is recorded under the same id as that of the model it stood in for.
    model, is_new = await services.store.read(ledger.origin_of, call.run, call.id, recorded) or (None, False)
    reply = await _reply(services, call, conversation, recorded, message, model)
    reply.is_late = call.checks_bound and is_new and reply.reused is not None
    if reply.reused and reply.reused.usd is None and call.checks_bound:
        # An unknown cost would hide the step's other dollars from the agent's own budget.
        reply.reused = reply.reused.priced(call.price)
    return reply


async def _reply(
    services: Services,
    call: ModelCall,
    conversation: Conversation,
    recorded: RecordedReply,
    message: StoredMessage,
    model: str | None,
) -> ModelReply:
    # A server that reports no usage leaves the bound that was reserved.
    context = (
        recorded.usage.tokens if recorded.usage.prompt_tokens else call.input_bound + recorded.max_tokens
    )
    reply = ModelReply(
        head=recorded.head,
        stop_reason=recorded.stop_reason,
        max_tokens=recorded.max_tokens,
        context_tokens=0 if call.rehearse else context + _TURN_TOKENS,
        reused=recorded.usage if recorded.run_id != call.run.run_id else None,
    )
    if model and call.checks_bound and recorded.usage.prompt_tokens and not call.rehearse:
        reply.counted = replied_bound(model, message, recorded.usage)
    for block in message.content:
        if block["type"] == "tool_use":
            arguments = await services.pack(call.run, block["input"], INLINE_TOOL_BYTES)
            reply.tool_uses.append(ToolUse(id=block["id"], name=block["name"], arguments=arguments))
    output = "".join(block["text"] for block in message.content if block["type"] == "text") or None
    shape = conversation.shape
    if output and shape and not reply.tool_uses:
        try:
            output = await asyncio.to_thread(parse_json, output)
            if not call.rehearse:
                reply.output = await checked_output(services, call.run, output, shape, from_model=True)
                return reply
        except ValueError as error:
            reply.invalid, output = str(error), None
    reply.output = await services.pack(call.run, output)
    return reply


@implements(ESTIMATE_CALL)
async def estimate_call(services: Services, call: ModelCall) -> Estimate:
    """Before a budget stops a call, see whether it is already paid for or smaller than its bound."""
    conversation = await conversation_for(services, call)
    if call.batch and call.checks_bound and await services.store.read(batches.is_waiting, call.id):
        return Estimate(is_in_batch=True)
    recorded = await services.store.read(ledger.find_reply, call.run, call.id)
    if recorded and recorded.run_id != call.run.run_id:
        return Estimate(reply=await _recorded_reply(services, call, conversation, recorded))
    if call.rehearse:
        return Estimate(input_tokens=1)
    body = await request_for(services, call, conversation)
    del body["max_tokens"]
    try:
        counted = await services.model_client.messages.count_tokens(
            **body, extra_headers=headers_for(call), timeout=20
        )
        if counted.input_tokens <= 0:
            return Estimate()
    except (anthropic.AnthropicError, TypeError, AttributeError) as error:
        activity.logger.debug(
            "The server does not count tokens, so the bound stands: %s", type(error).__name__
        )
        return Estimate()
    bound = counted_bound(await asyncio.to_thread(request_bound, call, conversation), counted.input_tokens)
    return Estimate(input_tokens=bound.tokens, bound=bound if call.checks_bound else None)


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
