"""However Temporal starts, repeats or rewinds a workflow, one history at a time works for a lineage."""

import asyncio
import threading
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import ResetReapplyExcludeType as Exclude
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowFailureError
from temporalio.common import RetryPolicy

from comitia import Agent, Approval, Budget, InputError, Pipeline, RefusedError, RunFailedError, tool
from comitia.protocol.lifecycle import OpenRequest
from comitia.protocol.public import RunInput
from comitia.store import ownership, tables
from comitia.store.records import reconciling, recording, runs
from comitia.testing import Reply, call
from tests.helpers import agents, gates, histories, idle_client, squad, workflow_of
from tests.processes import eventually


def publishing():
    """Return a squad that drafts, asks and then publishes, and the list of what it has published."""
    published = []

    @tool
    def publish(text: str) -> str:
        published.append(text)
        return "Published"

    return squad(Pipeline(*agents("a"), Approval(), publish)), published


def reset_points(history):
    return [e.event_id for e in history.events if e.HasField("workflow_task_completed_event_attributes")]


async def reset(client, history, event_id, *, reapply=True):
    temporal = await client.connection.get()
    base = history.events[0].workflow_execution_started_event_attributes.original_execution_run_id
    excluded = [Exclude.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL, Exclude.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE]
    done = await temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=history.workflow_id, run_id=base),
            reason="A test",
            workflow_task_finish_event_id=event_id,
            request_id=str(uuid.uuid4()),
            reset_reapply_exclude_types=[] if reapply else excluded,
        )
    )
    return temporal.get_workflow_handle(history.workflow_id, run_id=done.run_id)


async def failure_of(workflow):
    with pytest.raises(WorkflowFailureError) as failed:
        await asyncio.wait_for(workflow.result(), 60)
    return failed.value.cause


async def start_raw(client, request, **options):
    temporal = await client.connection.get()
    return await temporal.start_workflow(
        "Squad", request, id=str(uuid.uuid4()), task_queue=client.task_queue, **options
    )


@pytest.mark.usefixtures("either_store")
async def test_of_resumes_queued_under_different_ids_one_opens(comitia, model):
    go = threading.Event()
    model.always("a", "Text")
    model.always("*", Reply("Text", hold=go))
    flow = squad(Pipeline(*agents("a b c d e f")), budget=Budget(calls=1))
    async with comitia.serve(flow) as client:
        first = await client.run(flow, "Go")
    async with idle_client(comitia) as client:
        rivals = [await start_raw(client, {"resume": first.run_id, "budget": {"calls": 4}}) for _ in range(4)]
    async with comitia.serve(flow) as client:
        endings = [asyncio.create_task(rival.result()) for rival in rivals]
        await eventually(lambda: sum(ending.done() for ending in endings) == 3)
        go.set()
        endings = await asyncio.gather(*endings, return_exceptions=True)
        assert len(await client.list()) == 2
    refusals = [ending.cause for ending in endings if isinstance(ending, Exception)]
    assert [(cause.type, "still open" in cause.message) for cause in refusals] == [("BadInput", True)] * 3
    assert len(model.requests) == 4


@pytest.mark.usefixtures("either_store")
async def test_openings_and_closings_wait_for_the_transactions_that_they_race(comitia, model):
    model.always("*", "Text")
    flow = squad(Pipeline(*agents("a")))
    async with comitia.serve(flow) as client:
        store, first = client.store, await client.run(flow, "Go")
        earlier = await store.read(runs.manifest, first.run_id)

        def open_resume(db, name):
            ref = earlier.run.model_copy(update={"run_id": name, "root_id": first.run_id})
            manifest = earlier.model_copy(update={"run": ref, "parent_run_id": first.run_id})
            where = {"run_id": name, "workflow_id": name, "task_queue": "q", "at": datetime.now(UTC)}
            opening = OpenRequest(**where, request=RunInput(resume=first.run_id))
            return recording.open_run(db, opening, manifest, "Go", recording.Holder(name, [])).run

        async def overtaking(first_change, second_change):
            with store.writing() as db:
                result = first_change(db)
                second = asyncio.create_task(store.write(second_change))
                assert not (await asyncio.wait([second], timeout=0.5))[0]
            return result, second

        ref, rival = await overtaking(lambda db: open_resume(db, "one"), lambda db: open_resume(db, "two"))
        with pytest.raises(InputError, match="Run one is still open"):
            await rival
        _, zombie = await overtaking(
            lambda db: reconciling.close(db, "one", reconciling.WorkflowEnding("cancelled")),
            lambda db: ownership.require_open(db, ref),
        )
        with pytest.raises(ownership.NotOwnerError):
            await zombie


async def test_a_resume_of_an_ancestor_waits_for_its_descendant_and_counts_its_spending(comitia, model):
    model.always("*", "Text")
    flow = squad(Pipeline(*agents("a b"), Approval(), *agents("c d")), budget=Budget(calls=1))
    async with comitia.serve(flow) as client:
        first = await client.run(flow, "Go")
        second = await client.resume(first.run_id, budget=Budget(calls=3))
        await gates(second)
        with pytest.raises(InputError, match=f"{second.run_id} is still open"):
            await client.resume(first.run_id)
        assert "still open" in (await failure_of(await start_raw(client, {"resume": first.run_id}))).message
        await second.approve(by="ana")
        await second.result()
        third = await client.resume(first.run_id, budget=Budget(calls=3), from_step="a")
        result = await third.result()
    assert (result.stop_reason, result.usage.calls, len(model.requests)) == ("budget_exceeded", 3, 3)


async def test_temporals_own_resume_notices_a_terminated_run_whose_tool_then_never_starts(comitia, model):
    asked, go, acts = asyncio.Event(), asyncio.Event(), []

    async def is_large(usd: int) -> bool:
        if not asked.is_set():
            asked.set()
            await go.wait()
            return False
        return True

    @tool(approval=is_large)
    def pay(usd: int) -> str:
        acts.append(usd)
        return "Paid"

    model.script("a", call("pay", usd=5), "Not paid.")
    flow = squad(Agent("a", "Pay.", tools=[pay]))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await asked.wait()
        await (await workflow_of(client, run)).terminate()
        resumed = await client.handle((await start_raw(client, {"resume": run.run_id})).id)
        await gates(resumed)
        go.set()
        await resumed.reject(by="ana")
        assert (await resumed.result()).output == "Not paid."
        assert (await run.report()).tool_calls == []
    assert acts == []


@pytest.mark.parametrize(("action", "reapply"), [("reject", False), ("approve", True)])
async def test_a_reset_of_an_ended_run_to_any_point_changes_nothing(comitia, model, action, reapply):
    comitia.settings.history_events = 12
    model.script("a", "Draft")
    flow, published = publishing()
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        (gate,) = await gates(run)
        await run.decide(action, by="ana")
        await run.result()
        before, chain = await run.report(), await histories(client, run)
        assert len(chain) > 1
        for history in chain:
            for point in reset_points(history):
                rewound = await reset(client, history, point, reapply=reapply)
                with pytest.raises(RefusedError):
                    await run.approve(gate.id, by="bob")
                cause = await failure_of(rewound)
                assert (cause.type, "comitia resume" in cause.message) == ("Terminated", True)
                events = (await rewound.fetch_history()).events
                assert not any(e.HasField("activity_task_timed_out_event_attributes") for e in events)
        assert await run.report() == before
    assert (published, len(model.requests)) == (["Draft"] * (action == "approve"), 1)


@pytest.mark.parametrize(("point", "is_released"), [(0, False), (-1, False), (0, True), (-1, True)])
async def test_a_reset_of_an_open_run_closes_it_and_a_resume_keeps_its_budget(
    comitia, model, point, is_released
):
    model.script("a", "Draft")
    flow, published = publishing()
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go", budget=Budget(calls=1))
        await gates(run)
        if is_released:
            with client.store.writing() as db:
                db.execute(tables.runs.update().values(history_id=None, server_marks=None))
        (history,) = await histories(client, run)
        assert (
            await failure_of(await reset(client, history, reset_points(history)[point]))
        ).type == "Terminated"
        state = await run.state()
        assert (state.status, state.error.kind, state.pending_approvals) == ("failed", "Terminated", [])
        resumed = await client.resume(run.run_id)
        await gates(resumed)
        # Resetting the ancestor also makes Temporal terminate the resume, which has its workflow id.
        await failure_of(await reset(client, history, reset_points(history)[point]))
        last = await client.resume(resumed.run_id)
        await gates(last)
        await last.approve(by="ana")
        assert (await last.result()).usage.calls == 1
    assert (published, len(model.requests)) == (["Draft"], 1)


async def test_a_reset_to_just_before_an_update_that_is_not_sent_again_ends_the_workflow(comitia, model):
    model.script("a", "Draft")
    flow, published = publishing()
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await gates(run)
        await run.pause(by="ana")
        await run.approve(by="ana")
        await run.unpause(by="ana")
        await run.result()
        (history,) = await histories(client, run)
        for point in reset_points(history):
            rewound = await reset(client, history, point, reapply=False)
            assert (await failure_of(rewound)).type == "Terminated"
    assert published == ["Draft"]


async def test_timeouts_retries_and_cron_each_leave_one_true_record_or_none(comitia, model):
    model.always("a", "Draft")
    flow, published = publishing()
    request, limit = {"squad": "test", "task": "Go"}, timedelta(seconds=6)
    async with comitia.serve(flow) as client:
        cron = await start_raw(client, request, cron_schedule="@every 1s")
        with pytest.raises(RunFailedError, match="comitia schedule create"):
            await (await client.handle(cron.id)).result()
        await cron.terminate()
        timed = await start_raw(client, request, execution_timeout=limit)
        retried = await start_raw(client, request, run_timeout=limit, retry_policy=RetryPolicy())
        assert (await failure_of(retried)).type == "Terminated"
        for workflow in (timed, retried):
            with pytest.raises(RunFailedError, match="timed out"):
                await (await client.handle(workflow.id)).result()
        assert [run.status for run in await client.list()] == ["failed"] * 2
        resumed = await client.resume(retried.id)
        await gates(resumed)
        await resumed.approve(by="ana")
        assert (await resumed.result()).usage.calls == 1
    assert (published, len(model.requests)) == (["Draft"], 2)


async def test_a_decision_sent_with_the_start_is_listed_as_refused(comitia, model):
    model.always("a", "Draft")
    flow, published = publishing()
    async with comitia.serve(flow) as client:
        signal = {"start_signal": "approve", "start_signal_args": [{"id": "early", "by": "ana"}]}
        run = await client.handle((await start_raw(client, {"squad": "test", "task": "Go"}, **signal)).id)
        await gates(run)
        assert ([refusal.id for refusal in (await run.report()).refused], published) == (["early"], [])


async def test_a_start_can_tell_that_its_id_belongs_to_another_request(comitia, model):
    model.always("a", "Draft")
    flow, _ = publishing()
    ours = {"id": comitia.task_queue, "context": {"tenant": "a", "n": 1}, "input": ["x" * 100_000]}

    async def check(client, **more):
        same = await client.start(
            "test", "Go", strict=True, **ours | {"context": {"n": 1, "tenant": "a"}}, **more
        )
        other = await client.start(flow, "Stop", **ours | {"context": {"tenant": "b"}}, **more)
        assert (same.run_id, same.differs, other.differs) == (run.run_id, [], ["task", "context"])
        for change in ({"input": 1}, {"files": [("a.txt", b"A")]}, {"rehearse": True}):
            with pytest.raises(RefusedError, match=f"differs in its {next(iter(change))}"):
                await client.start(flow, "Go", strict=True, **ours | change, **more)

    async with idle_client(comitia) as client:
        run = await client.start(flow, "Go", **ours)
        await check(client)
    async with comitia.serve(flow) as client:
        run = await client.handle(comitia.task_queue)
        await gates(run)
        await check(client)
        await run.reject(by="ana")
        await run.result()
        await check(client, only_once=True)
