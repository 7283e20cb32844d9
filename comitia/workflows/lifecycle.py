"""One history of a run: open it, work, and then close it or hand over to the next."""

import asyncio
from contextlib import suppress

from temporalio import workflow

from comitia.protocol.data import VALIDATE_VALUE, ValidateRequest
from comitia.protocol.failures import Fault
from comitia.protocol.lifecycle import (
    CLOSE_RUN,
    OPEN_RUN,
    CloseRequest,
    OpenRequest,
)
from comitia.protocol.public import Result, RunInput, Status
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.workflows.agent.batching import close_batches
from comitia.workflows.agent.compaction import shortened_input
from comitia.workflows.engine.brief import Brief
from comitia.workflows.engine.budget import Spending
from comitia.workflows.engine.checkpoint import StepEnding
from comitia.workflows.engine.place import Place
from comitia.workflows.engine.run import Continuation, Run
from comitia.workflows.engine.step import run_step
from comitia.workflows.engine.stops import AbandonedError, OverBudgetError, StepFailedError
from comitia.workflows.hand_over import hand_over, is_history_long, is_overdue
from comitia.workflows.people import events, messages, steering
from comitia.workflows.people.gates import withdraw_all


async def open_run(run: Run, request: RunInput, kind: str | None) -> None:
    """Have the worker check the request, and fix the run's manifest."""
    info = workflow.info()
    opening = OpenRequest(
        run_id=run.ref.run_id,
        workflow_id=info.workflow_id,
        task_queue=info.task_queue,
        at=workflow.now(),
        kind=kind,
        request=request,
        has_cron=bool(info.cron_schedule),
    )
    manifest = await run.call_locally(OPEN_RUN, opening)
    run.spending = Spending(budget=manifest.budget, usage=manifest.usage)
    run.events = manifest.events
    run.adopt(manifest)
    run.show_status("running")


async def stop_at_reset(run: Run) -> None:
    """End a reset workflow at once. The store would refuse its next activity, but it might wait at a gate."""
    # The SDK's one sign of a reset that also holds in a replay is that the random seed changes.
    seeds: list[int] = []
    loop = asyncio.get_running_loop()

    def note_seed(seed: int) -> None:
        # The SDK tests no condition in a workflow task that gives the loop nothing to do.
        loop.call_soon(seeds.append, seed)

    workflow.register_random_seed_callback(note_seed)
    await workflow.wait_condition(lambda: bool(seeds))
    if run.is_open and workflow.patched("stop-at-reset"):
        run.disown(
            f"The workflow of run {run.ref.run_id} was reset, which would undo decisions and spending that "
            f"are on record, so it did nothing more. `comitia resume {run.ref.run_id}` goes on from the "
            "record, and with --from does a step afresh."
        )


async def work(run: Run) -> Continuation | None:
    """Run the tree until it ends, or until history is long; then return what the next history needs."""
    if run.notes.arriving:
        await workflow.wait_condition(lambda: not run.notes.arriving)
    tree = asyncio.create_task(_run_tree(run))

    def must_hand_over() -> bool:
        is_stopping = run.root.is_closed or run.is_over_budget
        return is_history_long(run) and not is_stopping and (not run.messages.waiting or is_overdue())

    def must_flush() -> bool:
        # Rows normally ride on the next call. With none in flight, no next call is coming soon.
        return bool(run.outbox) and (run.outbox.is_urgent or not run.in_flight)

    while True:
        await workflow.wait_condition(
            lambda: tree.done() or must_hand_over() or must_flush() or messages.needs_attention(run)
        )
        if tree.done():
            return tree.result()
        if must_hand_over():
            if carried := await hand_over(run, tree):
                return carried
        elif messages.needs_attention(run):
            await messages.attend(run)
        elif must_flush():
            await run.flush()


async def _run_tree(run: Run) -> None:
    manifest, flow = run.manifest, run.squad.flow
    if manifest.blocked and not _opens_with_chat(run):
        run.outcome = Outcome.stopped("blocked", Value(data=manifest.blocked))
        return
    try:
        ending = await run_step(
            run, Place.root(flow.label), None, flow, Brief(manifest.task, manifest.input), shortened_input
        )
        run.outcome, run.error = ending.outcome, ending.error
    except OverBudgetError:
        run.outcome = Outcome.stopped("budget_exceeded", run.checkpoint.best)
    except AbandonedError:
        return
    shape = manifest.shapes.get("squad")
    if run.outcome and run.outcome.ok and shape and not manifest.mode.is_rehearsal:
        checked = await run.call(
            VALIDATE_VALUE, ValidateRequest(value=run.outcome.output, shape=shape), even_if_stopped=True
        )
        if checked.problem:
            run.outcome = None
            raise StepFailedError(Fault.INVALID_OUTPUT, f"The squad's output is invalid: {checked.problem}")
        run.outcome = run.outcome.model_copy(update={"output": checked.value})


def _opens_with_chat(run: Run) -> bool:
    """Tell whether the task is the first message of a conversation, which goes on after a blocked one."""
    first = run.squad.flow
    while stages := first.children_where(lambda role: role.in_sequence):
        first = stages[0]
    # A declared input was dropped with the task, and later steps rely on it.
    return (
        first.takes_messages and not first.when and run.manifest.mode.has_sender and run.squad.input is None
    )


async def close_run(run: Run) -> Result[object]:
    """Wait for whatever is in flight, write the run's end, and read its final usage from the ledger."""
    if run.disowned:
        run.outcome, run.error = None, run.disowned
    if run.limit and run.outcome and run.outcome.stop_reason == "budget_exceeded":
        run.outcome = run.outcome.model_copy(update={"limit": run.limit})
    status: Status = "completed" if run.outcome else "failed" if run.error else "cancelled"
    run.abandon(run.root)
    run.is_parked = False
    withdraw_all(run)
    with suppress(StepFailedError):
        while messages.has_unstored(run):
            await messages.attend(run)
    steering.close(run)
    events.list_unread(run)
    run.messages.release(f"The run {status} before it replied.")
    for message in run.messages.unread:
        # Until it is stored, no guard has seen it.
        words = "…" if run.is_guarded and not message.stored else message.text[:200]
        run.refuse("message", f"The run {status} before it answered: {words}")
    if run.is_paced and (root := run.squad.flow.label) in run.checkpoint.open:
        # A history that was stopped as it began has not entered its restored steps, so none has ended.
        run.checkpoint.end(run.outbox, root, "cancelled", StepEnding())
    run.outbox.is_urgent = False
    await run.quiet(spare_rows=True)
    await close_batches(run)
    closing = CloseRequest(
        run=run.ref,
        records=run.outbox.take(),
        seq=run.outbox.next_seq(),
        at=workflow.now(),
        status=status,
        outcome=run.outcome,
        error=run.error,
    )
    result = await run.call_locally(CLOSE_RUN, closing)
    run.spending.usage, result.rehearsal = result.usage, run.manifest.rehearse
    result.dry = run.manifest.mode.is_dry
    run.show_status(status)
    await run.announce("run_ended")
    # Whoever cancels a run or rejects its work knows already, and a guard that blocks has done its job.
    if status != "cancelled" and not result.ok and result.stop_reason not in ("rejected", "blocked"):
        await run.announce("run_failed")
    await run.quiet()
    return result
