"""Pools a run's batched calls, and waits for them on timers.

The store knows which batch holds which call. So after a continue-as-new or in a resume, a step simply asks
again, and its call is found where it is.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from temporalio import workflow

from comitia.protocol.batches import ADVANCE_BATCHES, QUEUE_CALLS, BatchedCalls, BatchProgress, BatchRound
from comitia.protocol.calls import ModelCall, OutageReport, Spend
from comitia.protocol.data import PAGE_BYTES
from comitia.protocol.failures import Fault
from comitia.protocol.public import Failure, Outage
from comitia.squad.patterns import Each
from comitia.workflows.agent.outages import show_outage
from comitia.workflows.engine.run import Run
from comitia.workflows.engine.runtime import ActivityPolicy
from comitia.workflows.engine.stops import StepFailedError

# Their replies must fit one payload too.
_PAGE_CALLS = 50
_LINGER = timedelta(seconds=1)
_MOST_LINGERS = 30
_ROUND_SECONDS = 3600
# Five minutes in all. After that a resume collects what a cancelled batch still gave.
_CLOSING_PAUSES = (1, 2, 4, 8, 15, 30, 60, 60, 60, 60)


async def batched_spend(run: Run, call: ModelCall) -> Spend:
    """Return what a funded call gave, once a batch has carried it."""
    return await run.shared(_BatchPool).carry(run, call)


async def close_batches(run: Run) -> None:
    """Cancel the batches that a closing run leaves, and record whatever they had already answered."""
    if run.manifest.mode.is_rehearsal or not any(
        isinstance(node, Each) and node.batch for node in run.squad.walk()
    ):
        return
    try:
        for pause in _CLOSING_PAUSES:
            if not (await _advance(run, cancel=True)).open_batches:
                return
            await workflow.sleep(pause)
    except StepFailedError as error:
        workflow.logger.warning("The run's batches could not be cancelled: %s", error)


async def _advance(run: Run, *, cancel: bool = False) -> BatchProgress:
    policy = ActivityPolicy(_ROUND_SECONDS, run.manifest.heartbeat_timeout, fault=Fault.MODEL_UNAVAILABLE)
    # Never cancelled part-way, which would leave a submission's outcome unknown.
    return await run.call(ADVANCE_BATCHES, BatchRound(cancel=cancel), policy, even_if_stopped=True)


def _pages(calls: Sequence[ModelCall]) -> Iterator[list[ModelCall]]:
    page: list[ModelCall] = []
    size = 0
    for call in calls:
        own = len(call.model_dump_json(exclude_defaults=True).encode())
        if page and (len(page) == _PAGE_CALLS or size + own > PAGE_BYTES):
            yield page
            page, size = [], 0
        page.append(call)
        size += own
    if page:
        yield page


class _BatchPool:
    """The calls that are waiting. One of their steps at a time works for all, so no task outlives them."""

    def __init__(self) -> None:
        self.new: dict[str, ModelCall] = {}
        self.queued: dict[str, ModelCall] = {}
        self.answers: dict[str, Spend | Failure] = {}
        self.is_driven = False
        self.ended = 0
        self.next_round = workflow.now()

    async def carry(self, run: Run, call: ModelCall) -> Spend:
        self.new[call.id] = call
        try:
            while call.id not in self.answers:
                if self.is_driven:
                    await run.wait(lambda: call.id in self.answers or not self.is_driven)
                else:
                    await self._drive(run, call.id)
            answer = self.answers[call.id]
        finally:
            for calls in (self.new, self.queued, self.answers):
                calls.pop(call.id, None)
        if isinstance(answer, Failure):
            raise StepFailedError(answer.kind, answer.message)
        return answer

    async def _drive(self, run: Run, own_id: str) -> None:
        self.is_driven = True
        try:
            while own_id not in self.answers:
                await (self._take_in(run) if self.new else self._poll(run))
        except StepFailedError as error:
            self.answers |= dict.fromkeys([*self.new, *self.queued], error.failure)
        finally:
            self.is_driven = False

    async def _take_in(self, run: Run) -> None:
        # Other steps are on their way here, and one large batch ends sooner than several in a row.
        for _ in range(_MOST_LINGERS):
            before = len(self.new)
            await run.wait(lambda: False, _LINGER)
            if len(self.new) == before and not run.in_flight:
                break
        await self._ask_after(run, list(self.new.values()))
        self.next_round = workflow.now()

    async def _poll(self, run: Run) -> None:
        if self.next_round > workflow.now():
            await run.wait(lambda: self.new, self.next_round - workflow.now())
            if self.new:
                return
            # Lets a long wait continue as new, and only once time has really passed.
            run.progress += 1
        await run.proceed()
        progress = await _advance(run)
        self.next_round = workflow.now() + timedelta(seconds=progress.wait)
        self._show(run, progress.outage)
        if progress.ended != self.ended:
            await self._ask_after(run, list(self.queued.values()))
            self.ended = progress.ended

    def _show(self, run: Run, report: OutageReport | None) -> None:
        """Note an outage on the first step that it holds up, and on no other."""
        outage = Outage(model=report.model, reason=report.reason) if report else None
        for call in self.queued.values():
            is_first = outage is not None and call.model == outage.model
            show_outage(run, call.path, outage if is_first else None)
            outage = None if is_first else outage

    async def _ask_after(self, run: Run, calls: list[ModelCall]) -> None:
        for page in _pages(calls):
            wanted = [call for call in page if call.id in self.new or call.id in self.queued]
            found = await run.call(QUEUE_CALLS, BatchedCalls(calls=wanted), ActivityPolicy(timeout=600))
            for call in wanted:
                # Its step may have been abandoned meanwhile.
                if self.new.pop(call.id, None) or self.queued.pop(call.id, None):
                    if answer := found.spends.get(call.id) or found.failures.get(call.id):
                        self.answers[call.id] = answer
                    else:
                        self.queued[call.id] = call
