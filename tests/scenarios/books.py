"""Checks Comitia's own records against each other and against the double, which the oracle may not."""

import random
from collections import Counter
from datetime import timedelta
from functools import partial

from temporalio.service import RPCError
from temporalio.worker import Replayer

from comitia import ComitiaPlugin, Usage
from tests.scenarios.log import Breach, DryStart
from tests.scenarios.oracle.money import bill_of


async def audit(world, runs, watches, replays):
    """Return what is wrong with a lineage's books, once the watched runs have ended."""
    # An earlier run is read again, since a call that it left in flight may have reported since.
    watched = [watch.run for watch in watches]
    reports = [report if run in watched else await run.report() for run, report in runs.items()]
    ledger = Usage()
    for entry in (entry for report in reports for entry in report.calls):
        ledger = ledger.plus(entry.usage)
    problems = list(_problems_in(reports, ledger, world))
    for watch in watches:
        # A workflow that was cut off or rewound has not counted what its activities went on to record.
        is_cut_off = watch.resets or (await watch.workflow.describe()).status.name == "TERMINATED"
        if watch.run is next(reversed(runs)) and not is_cut_off:
            problems += [problem async for problem in _problems_in_temporal(watch, ledger, replays)]
    return [Breach("the books agree", problem) for problem in problems]


def _problems_in(reports, ledger, world):
    dry = {event.run for event in world.log if isinstance(event, DryStart)}
    calls = [call for call in world.model.calls() if call.run not in dry]
    for name in reports[-1].run.budget.caps:
        cap = max(report.run.budget.caps[name] for report in reports)
        if round(getattr(ledger, name), 8) > cap:
            yield f"The ledger has {getattr(ledger, name)} {name}, over the cap of {cap}."
    if ledger.tokens < (billed := bill_of(calls)["tokens"]):
        yield f"The ledger has {ledger.tokens} tokens, and the double billed {billed}."
    for step in (step for report in reports for step in report.steps):
        if step.ended_at is None:
            yield f"{step.path} never ended."
        if step.error and step.error.kind == "InternalError":
            yield f"{step.path} met a bug: {step.error.message}"
    replied = Counter(
        entry.call_id for report in reports for entry in report.calls if entry.state == "replied"
    )
    yield from (
        f"The ledger has {count} replies to call {call}." for call, count in replied.items() if count > 1
    )
    yield from (
        f"The double answered {call.path} for nothing."
        for call in calls
        if call.is_answered and not call.usage
    )
    try:
        world.double.verify()
    except AssertionError as error:
        yield str(error)


async def _problems_in_temporal(watch, ledger, replays):
    # To answer for a closed run, the worker replays its whole history, in turn with every other life.
    query = partial(watch.workflow.query, "state", rpc_timeout=timedelta(minutes=5))
    try:
        state = await query()
    except RPCError:
        # The server has a deadline of its own, which a busy machine can miss.
        state = await query()
    counted = Usage.model_validate(state["usage"])
    if counted != ledger:
        yield f"The workflow counted {counted!r}, and the ledger has {ledger!r}."
    histories, history_id = [], watch.run.run_id
    while replays and history_id:
        handle = watch.world.temporal.get_workflow_handle(watch.run.workflow_id, run_id=history_id)
        histories.append(await handle.fetch_history())
        history_id = (
            histories[-1].events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        )
    for history in random.Random(watch.world.life.seed).sample(histories, min(len(histories), replays)):
        replayer = Replayer(workflows=[], plugins=[ComitiaPlugin()])
        if failure := (await replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure:
            yield f"A history does not replay: {failure}"
