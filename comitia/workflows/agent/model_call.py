"""One paid reply: reserve, call, settle, and reserve again if a failed attempt used the money."""

import asyncio
from datetime import timedelta

from pydantic import Field
from temporalio import workflow

from comitia.protocol.calls import (
    CALL_MODEL,
    ESTIMATE_CALL,
    OUTAGE_REPORT_SECONDS,
    READ_SPEND,
    Estimate,
    InputCount,
    LimitMet,
    ModelCall,
    ModelReply,
    OutageReport,
    Spend,
    SpendQuery,
)
from comitia.protocol.failures import Fault
from comitia.protocol.payload import Payload
from comitia.protocol.usage import Usage
from comitia.squad.budget import Budget
from comitia.workflows.agent.batching import batched_spend
from comitia.workflows.agent.limits import LimitWait
from comitia.workflows.agent.notes import with_notes
from comitia.workflows.agent.outages import OutageStart, OutageWait
from comitia.workflows.agent.prompt_cache import after_cache_write
from comitia.workflows.engine.budget import affordable_tokens
from comitia.workflows.engine.run import Run
from comitia.workflows.engine.runtime import ActivityPolicy
from comitia.workflows.engine.stops import AbandonedError, OverOwnBudgetError, StepFailedError
from comitia.workflows.people.budget_gate import ask_for_more

_LONGEST_CALL_SECONDS = 3600
# Below this, counting exactly frees too little to be worth a request.
_WORTH_COUNTING = 4000
# Attempts that never reach the ledger, such as one sent to a dead worker, must not use up the six.
_SPARE_ATTEMPTS = 6
_RECLAIM_TIME = timedelta(seconds=5)


class UsageMeter(Payload):
    """What one step has spent, and what is known of the call that it is making.

    Attributes:
        bound: What a worker found the call's input to be. It replaces the workflow's own guess.
    """

    spent: Usage = Usage()
    call_id: str = ""
    call_spend: Spend = Spend()
    estimate: Estimate | None = None
    bound: InputCount | None = None
    outage: OutageStart = Field(default_factory=OutageStart)


async def get_reply(
    run: Run,
    call: ModelCall,
    meter: UsageMeter,
    own_budget: Budget | None,
    floor: int,
    *,
    is_optional: bool = False,
) -> ModelReply:
    """Return the model's reply, inside the run's budget, the agent's own and the limits across runs.

    Args:
        floor: The least that `max_tokens` may be shortened to.
        is_optional: The run can do without the reply, so a limit ends only the step.

    Raises:
        OverBudgetError: The run's budget or a limit has no room for the call.
        OverOwnBudgetError: The agent's has none.
    """
    if meter.call_id != call.id:
        meter.call_id, meter.call_spend, meter.estimate, meter.bound = call.id, Spend(), None, None
        meter.outage = OutageStart()
    _require_price(call, own_budget)
    call, reply = call.model_copy(update={"checks_bound": True}), None
    async with after_cache_write(run, call):
        with OutageWait(run, call, meter.outage) as outage, LimitWait(run, call, is_optional) as limits:
            await limits.join_any_line()
            while reply is None:
                call = limits.dated(await outage.next_try())
                funded = _reclaim(run, call, meter) or await _fund(
                    run, call, meter, own_budget, floor, limits
                )
                answer = await _send(run, funded, meter) if isinstance(funded, ModelCall) else funded
                if isinstance(answer, OutageReport):
                    await outage.pause(answer)
                elif isinstance(answer, LimitMet):
                    await limits.meet(answer)
                else:
                    reply = answer
    meter.spent = meter.spent.plus(reply.reused or Usage())
    if reply.is_late:
        run.spending.settle(call, Usage(calls=1))
    run.progress += 1
    return reply


def _require_price(call: ModelCall, own_budget: Budget | None) -> None:
    """A run checks its agents' prices as it opens, but not that of a summariser that an agent pays for."""
    is_capped = own_budget is not None and own_budget.usd is not None
    if is_capped and call.price is None and workflow.patched("own-cap-needs-price"):
        raise StepFailedError(
            Fault.UNKNOWN_PRICE,
            f"The price of '{call.model}' is unknown, so the agent's cap in dollars cannot hold. Give it in "
            "the squad's 'prices' or COMITIA_PRICES, or cap tokens instead.",
        )


def _bounded(call: ModelCall, meter: UsageMeter) -> ModelCall:
    """Return the call with the best that is known of its input."""
    if meter.bound and meter.bound.model == call.model:
        return call.model_copy(update={"input_bound": meter.bound.tokens, "counted": meter.bound})
    # Version 0.1.0 recorded a count without saying what it was a count of.
    if meter.estimate and meter.estimate.input_tokens:
        return call.model_copy(update={"input_bound": min(call.input_bound, meter.estimate.input_tokens)})
    return call


def _reclaim(run: Run, call: ModelCall, meter: UsageMeter) -> ModelCall | None:
    """Return the call as it was funded before a continue-as-new, if it was."""
    if call.id not in run.unclaimed_reservations:
        return None
    run.unclaimed_reservations.remove(call.id)
    held = run.spending.held[call.id]
    times, allowance = call.search_growth
    bound = max(held.prompt_tokens - allowance, 0) // times
    limits = {"max_tokens": held.output_tokens, "input_bound": bound, "attempts": meter.call_spend.attempts}
    return _bounded(with_notes(run, call), meter).model_copy(update=limits)


async def _fund(
    run: Run, call: ModelCall, meter: UsageMeter, own_budget: Budget | None, floor: int, limits: LimitWait
) -> ModelCall | ModelReply | OutageReport:
    spending, is_patient = run.spending, True
    while True:
        await run.proceed()
        call = with_notes(run, call)
        if meter.estimate and meter.estimate.reply:
            return meter.estimate.reply
        if meter.estimate and meter.estimate.is_in_batch:
            # Waiting costs nothing. Should the batch not answer, the worker sends no new attempt on this.
            meter.estimate = None
            nothing = {"input_bound": 0, "max_tokens": 0, "attempts": meter.call_spend.attempts}
            return call.model_copy(update=nothing)
        call = _bounded(call, meter)
        own_room = affordable_tokens(own_budget, meter.spent, call)
        wanted = min(own_room, limits.affordable_tokens(call))
        if spending.must_wait(call, wanted, ignoring=len(run.unclaimed_reservations)):
            await _wait_for_room(run, call, wanted)
            continue
        room = min(wanted, spending.affordable_tokens(call))
        may_be_cheaper = call.input_bound >= _WORTH_COUNTING or run.manifest.parent_run_id
        if room < wanted and spending.held and is_patient:
            # A step that was abandoned as the run continued as new never comes back to settle.
            await run.wait(lambda: not run.unclaimed_reservations, _RECLAIM_TIME)
            is_patient = bool(run.pacer.queue)
        elif room < call.max_tokens and meter.estimate is None and may_be_cheaper:
            estimate = await run.call(ESTIMATE_CALL, call)
            if estimate.outage:
                return estimate.outage
            meter.estimate, meter.bound = estimate, estimate.bound or meter.bound
            run.progress += 1
        elif room >= min(floor, call.max_tokens):
            return call.model_copy(update={"max_tokens": room, "attempts": meter.call_spend.attempts})
        elif own_room < min(floor, call.max_tokens):
            raise OverOwnBudgetError
        elif wanted < min(floor, call.max_tokens):
            limits.stop(call)
        else:
            await ask_for_more(run, call)


class _StarvedCalls(asyncio.Lock):
    """The calls that wait for others to settle. Only the first in line looks again each time one does."""


async def _wait_for_room(run: Run, call: ModelCall, tokens: int) -> None:
    spending = run.spending

    async def next_settlement() -> None:
        seen = spending.version
        await run.wait(lambda: spending.version != seen)

    if not run.is_paced:
        return await next_settlement()
    async with run.shared(_StarvedCalls):
        while spending.must_wait(call, tokens, ignoring=len(run.unclaimed_reservations)):
            await next_settlement()
    return None


async def _send(run: Run, call: ModelCall, meter: UsageMeter) -> ModelReply | OutageReport | LimitMet | None:
    policy = ActivityPolicy(
        timeout=_LONGEST_CALL_SECONDS,
        heartbeat=run.manifest.heartbeat_timeout,
        attempts=call.attempt_limit + _SPARE_ATTEMPTS + (OUTAGE_REPORT_SECONDS if call.waiting_since else 0),
        fault=Fault.MODEL_UNAVAILABLE,
    )
    run.spending.reserve(call)
    try:
        if call.batch:
            spend = await batched_spend(run, call)
        else:
            spend = await run.call(CALL_MODEL, call, policy, summary=call.path)
    except Exception as error:
        # Its reply can still be recorded, so no other call may take its place under the `calls` cap.
        query = SpendQuery(id=call.id, may_reply=call.batch or isinstance(error, AbandonedError))
        _settle(run, call, meter, await run.call(READ_SPEND, query, even_if_stopped=True))
        raise
    _settle(run, call, meter, spend)
    return spend.reply or spend.outage or spend.limit


def _settle(run: Run, call: ModelCall, meter: UsageMeter, spend: Spend) -> None:
    new = spend.usage.plus(meter.call_spend.usage, -1)
    meter.call_spend = Spend(usage=spend.usage, attempts=spend.attempts)
    meter.spent = meter.spent.plus(new)
    meter.bound = spend.bound or meter.bound
    run.spending.settle(call, new)
    run.checkpoint.charge(call.path, new)
