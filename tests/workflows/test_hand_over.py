"""A run continues as new without waiting for its calls, and repeats none of them."""

import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

from comitia import (
    Approval,
    Budget,
    Each,
    Parallel,
    Pipeline,
    RunCancelledError,
    RunFailedError,
    load_squad,
    tool,
)
from comitia.protocol.records import RunRef
from comitia.store.reuse import acts
from comitia.testing import Reply
from comitia.workflows import hand_over
from tests.helpers import agents, gates, histories, squad
from tests.processes import WorkerProcess, eventually

quick, slow = agents("quick slow")
STAGES = 16


@pytest.fixture
def held(comitia, model):
    """Make histories short, and hold the slow agent's reply until the event is set."""
    comitia.settings.history_events = 40
    release = threading.Event()
    model.always("quick", "Quick.")
    model.always("slow", Reply("Slow.", hold=release))
    yield release
    release.set()


async def stages_done(run):
    return any(
        step.path.endswith("/pipeline") and step.status == "done" for step in (await run.state()).steps
    )


@pytest.mark.usefixtures("either_store")
@pytest.mark.parametrize("workers", [1, 3])
async def test_a_slow_call_and_a_slow_tool_delay_no_other_branch(comitia, model, held, workers):
    started = []

    @tool
    def export(task: str) -> str:
        started.append(task)
        held.wait(120)
        return "Exported."

    flow = squad(Parallel(slow, export, Pipeline(*[quick] * STAGES)), budget=Budget(calls=STAGES + 1))
    async with AsyncExitStack() as stack:
        client, *_ = [await stack.enter_async_context(comitia.serve(flow)) for _ in range(workers)]
        run = await client.start(flow, "Go")
        await model.seen("quick", STAGES)
        await eventually(lambda: stages_done(run))
        held.set()
        result, report = await run.result(), await run.report()
        assert len(await histories(client, run)) >= 3
    assert result.output == {"slow": "Slow.", "export": "Exported.", "pipeline": "Quick."}
    assert (dict(model.counts), started) == ({"slow": 1, "quick": STAGES}, ["Go"])
    assert [call.state for call in report.calls] == ["replied"] * (STAGES + 1)


@pytest.mark.parametrize("workers", [1, 3])
async def test_cancelling_reaches_the_calls_of_earlier_histories(comitia, model, held, workers):
    stopped = []

    @tool
    async def export(task: str) -> str:
        try:
            await asyncio.sleep(120)
        finally:
            stopped.append(task)

    flow = squad(Parallel(slow, export, Pipeline(*[quick] * STAGES)))
    async with AsyncExitStack() as stack:
        client, *_ = [await stack.enter_async_context(comitia.serve(flow)) for _ in range(workers)]
        run = await client.start(flow, "Go")
        await model.seen("quick", STAGES)
        await run.cancel()
        with pytest.raises(RunCancelledError):
            await run.result()

        async def is_broken_off():
            return stopped and "sent" not in [call.state for call in (await run.report()).calls]

        await eventually(is_broken_off)
    assert (model.counts["slow"], stopped) == (1, ["Go"])


async def test_a_call_that_dies_with_its_worker_after_a_hand_over_is_made_again(
    comitia, model, held, tmp_path
):
    file = tmp_path / "squad.yaml"
    file.write_text(
        "name: wide\nagents: {quick: {instructions: Go.}, slow: {instructions: Go.}}\n"
        f"flow: {{parallel: [slow, {{pipeline: [{', '.join(['quick'] * STAGES)}]}}]}}"
    )
    async with comitia.serve(task_queue="nobody") as client:
        client.task_queue = comitia.task_queue
        async with WorkerProcess(comitia, file, COMITIA_HISTORY_EVENTS="40"):
            run = await client.start("wide", "Go")
            await model.seen("quick", STAGES)
            await eventually(lambda: stages_done(run))
        held.set()
        async with comitia.serve(load_squad(file)):
            result, report = await run.result(), await run.report()
    assert (result.output["slow"], dict(model.counts)) == ("Slow.", {"slow": 2, "quick": STAGES})
    assert [call.state for call in report.calls if call.agent == "slow"] == ["sent", "replied"]


async def test_a_run_cancelled_as_its_next_history_begins_ends_its_steps(comitia, held, monkeypatch):
    take_over = hand_over.take_over

    async def cancelled_meanwhile(run, continuation):
        await take_over(run, continuation)
        run.abandon(run.root)

    monkeypatch.setattr(hand_over, "take_over", cancelled_meanwhile)
    flow = squad(Pipeline(*[quick] * STAGES))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await run.closed()
        steps = (await run.report()).steps
    assert (steps[0].status, all(step.ended_at for step in steps)) == ("cancelled", True)


async def test_a_tool_that_timed_out_is_not_waited_for_again(comitia, held):
    @tool(timeout=0.1)
    def export(task: str) -> None:
        held.wait(120)

    async with comitia.serve(squad(export)) as client:
        run = await client.start("test", "Go")
        with pytest.raises(RunFailedError, match="OutcomeUnknown"):
            await run.result()
        (call,) = (await run.report()).tool_calls
        waited_for = await client.store.read(
            acts.open_attempt, RunRef(run_id=run.run_id), call.idempotency_key
        )
    assert (call.state, waited_for) == ("started", None)


async def test_gates_too_large_for_one_payload_cross_histories_and_are_all_decided(comitia, model):
    comitia.settings.history_events = 40
    model.always("*", "x" * 3900)
    item = Pipeline(Parallel(*agents("a b c d")), Approval())
    flow = squad(Each(item, input=list(range(80)), concurrency=80), budget=Budget(calls=320))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await gates(run, 80)
        before = len(await histories(client, run))
        handle = (await client.connection.get()).get_workflow_handle(run.workflow_id)
        queried = await handle.query("state")
        assert len(queried["pending_approvals"]) + queried["unlisted_approvals"] == 80
        pending = (await run.state()).pending_approvals
        assert [len(gate.subject["a"]) for gate in pending] == [3900] * 80
        for number, gate in enumerate(pending):
            if number % 2:
                await run.approve(gate.id, by="ana")
            else:
                await handle.signal("approve", {"id": gate.id, "by": "bo"})
        result = await run.result()
        assert len(await histories(client, run)) > before
    assert (result.ok, len(result.output), model.counts.total()) == (True, 80, 320)
