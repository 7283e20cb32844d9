"""Runs two squads over the same tasks, and judges them, under one budget.

Tasks go in waves. Runs that start together split what is left, so that together they cannot pass it. One
that its share cut short is resumed alone with all that is left, which pays for nothing twice.
"""

import asyncio
import math
from dataclasses import dataclass

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from comitia.protocol.comparing import (
    COMPARE_WORKFLOW,
    READ_TASK_PAGE,
    RECORD_TRIALS,
    VARIANTS,
    ComparisonInput,
    ComparisonProgress,
    TaskPage,
    Trial,
    Trials,
)
from comitia.protocol.judging import RECORD_SCORES, ChildEnding, JudgeResult, JudgingSetup
from comitia.protocol.public import RunInput
from comitia.protocol.usage import Usage
from comitia.protocol.wire import encode
from comitia.squad.budget import DEFAULT_CAPS, Budget
from comitia.workflows.jobs.common import UNDECODABLE, call, judging_setup_if_any, read_request, run_child

Caps = dict[str, float]


def _used(usage: Usage) -> Caps:
    return {"usd": usage.usd or 0, "tokens": usage.tokens, "calls": usage.calls}


def _own_caps(request: RunInput) -> Caps:
    assert isinstance(request.squad, dict)
    return Budget.model_validate(request.squad.get("budget", {})).caps or dict(DEFAULT_CAPS)


def _granted(own: Caps, room: Caps) -> Budget:
    caps = {name: min(own.get(name, math.inf), room.get(name, math.inf)) for name in own | room}
    return Budget.model_validate({name: cap if name == "usd" else int(cap) for name, cap in caps.items()})


def was_cut(ending: ChildEnding, own: Caps, granted: Caps) -> bool:
    """Tell whether a run was stopped by a cap tighter than its own, taking the fullest cap as the cause."""
    if ending.stop_reason != "budget_exceeded":
        return False
    if ending.limit:
        return True
    used = _used(ending.usage)
    is_tighter = {name: cap < own.get(name, math.inf) for name, cap in granted.items()}
    if used["calls"] >= granted.get("calls", math.inf):
        return is_tighter["calls"]
    fullness = [
        (used[name] / cap if cap else 1, is_tighter[name]) for name, cap in granted.items() if name != "calls"
    ]
    return bool(fullness) and max(fullness)[1]


@dataclass
class _Funded:
    ending: ChildEnding
    is_cut: bool


@workflow.defn(name=COMPARE_WORKFLOW, sandboxed=False, failure_exception_types=UNDECODABLE)
class Compare:
    """Compares two squads, and goes on where a dead worker stopped."""

    def __init__(self) -> None:
        self._id = workflow.info().first_execution_run_id
        self._progress = ComparisonProgress()
        self._caps: Caps = {}

    @workflow.run
    async def run(self, raw: RawValue) -> RawValue:
        """Take a `ComparisonInput`, and give the final progress."""
        request = read_request(ComparisonInput, raw)
        progress = self._progress = request.progress = request.progress.model_copy()
        while True:
            page = await call(READ_TASK_PAGE, request)
            progress.total, self._caps = page.total, page.caps
            trials = await self._try(page)
            await self._judge(page, trials)
            await call(RECORD_TRIALS, Trials(comparison_id=self._id, trials=trials))
            progress.done += len(page.runs)
            progress.is_out_of_budget = any(trial.is_cut for trial in trials)
            if progress.done >= page.total or progress.is_out_of_budget:
                return self.progress()
            info = workflow.info()
            if (
                info.get_current_history_length() >= page.history_events
                or info.is_continue_as_new_suggested()
            ):
                workflow.continue_as_new(encode(request))

    @workflow.query
    def progress(self) -> RawValue:
        """Return how many tasks are done, and what has been spent."""
        return encode(self._progress, whole=True)

    async def _try(self, page: TaskPage) -> list[Trial]:
        planned = [
            (task, variant, run.model_copy(update={"squad": page.squads[variant]}))
            for task, run in enumerate(page.runs, self._progress.done)
            # Neither variant always starts first, or is always first to what is left.
            for variant in (VARIANTS[::-1] if task % 2 else VARIANTS)
        ]
        funded = await self._run_all({f"{task}/{variant}": run for task, variant, run in planned})
        return [
            Trial(task=task, variant=variant, ending=run.ending, is_cut=run.is_cut)
            for (task, variant, _), run in zip(planned, funded.values(), strict=True)
        ]

    async def _judge(self, page: TaskPage, trials: list[Trial]) -> None:
        dropped = {trial.task for trial in trials if trial.is_cut}
        waiting = {f"{t.task}/{t.variant}/judging": t for t in trials if t.task not in dropped}
        requests = (page.judge.model_copy(update={"run_id": t.ending.run_id}) for t in waiting.values())
        prepared = await asyncio.gather(*map(judging_setup_if_any, requests))
        setups = {name: setup for name, setup in zip(waiting, prepared, strict=True) if setup}
        funded = await self._run_all({name: each.judge for name, each in setups.items() if each.judge})

        async def score(trial: Trial, setup: JudgingSetup, judge: _Funded | None) -> None:
            result = JudgeResult(id=self._id, at=workflow.now(), hearing=setup, ending=judge and judge.ending)
            evaluation = await call(RECORD_SCORES, result)
            trial.quality, trial.judge_error = evaluation.overall, evaluation.error
            trial.is_cut = bool(judge and judge.is_cut)

        await asyncio.gather(*(score(waiting[name], each, funded.get(name)) for name, each in setups.items()))

    def _left(self) -> Caps:
        used = _used(self._progress.usage)
        return {name: max(0, cap - used[name]) for name, cap in self._caps.items()}

    async def _run_all(self, requests: dict[str, RunInput]) -> dict[str, _Funded]:
        share = {name: left / max(1, len(requests)) for name, left in self._left().items()}
        firsts = [self._run(name, run, _own_caps(run), share, Usage()) for name, run in requests.items()]
        funded = dict(zip(requests, await asyncio.gather(*firsts), strict=True))
        for name, first in list(funded.items()):
            if first.is_cut and len(requests) > 1 and not first.ending.limit:
                spent = first.ending.usage
                room = {cap: _used(spent)[cap] + left for cap, left in self._left().items()}
                resume = RunInput(resume=first.ending.run_id, store=requests[name].store)
                funded[name] = await self._run(
                    f"{name}/resumed", resume, _own_caps(requests[name]), room, spent
                )
        return funded

    async def _run(self, name: str, request: RunInput, own: Caps, room: Caps, earlier: Usage) -> _Funded:
        budget = _granted(own, room)
        ending = await run_child(request.model_copy(update={"budget": budget}), f"compare-{self._id}/{name}")
        if not ending.is_recorded and ending.error:
            # A run that cannot even open, as for an unknown price, is a mistake in the comparison itself.
            raise ApplicationError(ending.error.message, type=ending.error.kind, non_retryable=True)
        self._progress.usage = self._progress.usage.plus(ending.usage.plus(earlier, -1))
        self._progress.limit = self._progress.limit or ending.limit
        return _Funded(ending, was_cut(ending, own, budget.caps))
