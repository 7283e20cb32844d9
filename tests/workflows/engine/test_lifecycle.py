import threading

import pytest
from sqlalchemy import select
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowFailureError
from temporalio.common import RawValue

from comitia import Approval, Parallel, Pipeline, RunCancelledError, RunFailedError, connect
from comitia.protocol.public import WORKFLOW_TYPES
from comitia.store.tables import metadata
from comitia.testing import Reply
from comitia.workflows.engine.step import PATTERNS
from comitia.workflows.registry import WORKFLOWS
from tests.helpers import agents, gates, squad, workflow_of

GARBAGE = RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{not json"))


async def test_bad_input_fails_promptly_and_names_the_cause(comitia, model):
    cases = [
        ("Squad", [GARBAGE], "not JSON"),
        ("Squad", [], "not 0 values"),
        ("Squad", ["test"], "Send a JSON object"),
        ("Squad", ["test", "task"], "not 2 values"),
        ("Squad", [{"squad": "test"}], "'task' is required"),
        ("Squad", [{"squad": "test", "task": "x", "budjet": {}}], "Did you mean 'budget'"),
        ("Squad", [{"squad": "test", "task": "x", "budget": {"usd": -1}}], "budget.usd"),
        ("Squad", [{"squad": "tset", "task": "x"}], "Did you mean 'test'"),
        ("Squad", [{"squad": {"name": "n", "flow": {"tool": "os.system"}}, "task": "x"}], "os.system"),
        ("Squad", [{"run": {"run_id": "forged"}}], "Unknown field 'run'"),
        ("Vote", [{"squad": "test", "task": "x"}], "Start it as Pipeline or Squad"),
    ]
    async with comitia.serve(squad(Pipeline(*agents("a")))) as client:
        temporal = await client.connection.get()
        for number, (kind, arguments, words) in enumerate(cases):
            with pytest.raises(WorkflowFailureError) as failed:
                await temporal.execute_workflow(
                    kind, args=arguments, id=f"{comitia.task_queue}-{number}", task_queue=comitia.task_queue
                )
            assert (failed.value.cause.type, words in failed.value.cause.message) == ("BadInput", True), (
                failed.value.cause
            )
        with pytest.raises(RunFailedError, match="serves no squad"):
            await client.run("other", "x")
        assert (await (await client.start("other", "x")).wait()).error.kind == "BadInput"
    assert model.requests == []


def test_each_pattern_is_a_workflow_type():
    assert set(WORKFLOW_TYPES) <= set(PATTERNS)
    assert {"Squad", *WORKFLOW_TYPES.values()} <= {workflow.__name__ for workflow in WORKFLOWS}


async def test_cancelling_during_fan_out_schedules_nothing_more(comitia, model):
    never = threading.Event()
    model.always("*", Reply("Late", hold=never))
    flow = squad(Pipeline(Parallel(*agents("a b c"), Approval()), *agents("after")))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await model.seen("*", 3)
        await run.cancel()
        with pytest.raises(RunCancelledError):
            await run.result()
        report = await run.report()
        assert (await (await workflow_of(client, run)).describe()).status.name == "CANCELED"
    never.set()
    assert (report.run.status, len(model.requests)) == ("cancelled", 3)
    assert {step.status for step in report.steps} == {"cancelled"}
    assert [gate.status for gate in report.approvals] == ["withdrawn"]
    assert all(entry.state == "failed" and entry.usage.usd > 0 for entry in report.calls)


async def test_one_id_is_one_open_run_and_a_closed_runs_id_starts_afresh(comitia, model):
    model.script("a", "First", "Second")
    flow = squad(Pipeline(*agents("a"), Approval()))
    async with comitia.serve(flow) as client:
        options = {"id": comitia.task_queue}
        first, again = await client.start(flow, "Go", **options), await client.start(flow, "Go", **options)
        assert (again.run_id, again.is_new) == (first.run_id, False)
        (old_gate,) = await gates(first)
        await first.approve(by="ana")
        await first.result()
        assert (await client.start(flow, "Go", only_once=True, **options)).run_id == first.run_id
        second = await client.start(flow, "Go", **options)
        (gate,) = await gates(second)
        assert (gate.subject, gate.id != old_gate.id) == ("Second", True)
        assert (await client.handle(comitia.task_queue)).run_id == second.run_id
        assert (await first.result()).output == "First"


async def test_a_closed_run_is_read_in_full_with_no_worker_and_no_server(comitia, model):
    model.script("a", "Long " * 2000)
    flow = squad(Pipeline(*agents("a"), Approval()))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "The task", context={"tenant": "t"})
        await gates(run)
        await run.approve(by="ana")
        await run.result()
    async with connect(settings=comitia.settings) as offline:
        again = await offline.handle(run.run_id[:8])
        state, report, result = await again.state(), await again.report(), await again.result()
        assert [listed.run_id for listed in await offline.list(context={"tenant": "t"})] == [run.run_id]
        with offline.store.reading() as db:
            traced = [table for table in metadata.tables.values() if "trace_id" in table.c]
            traces = {table.name: set(db.scalars(select(table.c.trace_id))) for table in traced}
    assert (state.status, state.usage.calls, result.output) == ("completed", 1, "Long " * 2000)
    (conversation,) = report.conversations.values()
    assert [message["role"] for message in conversation] == ["system", "user", "assistant"]
    for name in ("runs", "status_changes", "steps", "calls", "messages", "approvals", "blobs"):
        assert traces[name] == {state.trace_id}


async def test_a_terminated_run_is_corrected_by_list_and_can_be_resumed(comitia, model):
    model.script("a", "Text")
    flow = squad(Pipeline(*agents("a"), Approval()))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await gates(run)
        await (await workflow_of(client, run)).terminate()
        (listed,) = await client.list()
        assert (listed.status, listed.error.kind) == ("failed", "Terminated")
        assert (await run.state()).pending_approvals == []
        resumed = await client.resume(run.run_id)
        await gates(resumed)
        await resumed.approve(by="ana")
        assert (await resumed.result()).output == "Text"
    model.verify()
