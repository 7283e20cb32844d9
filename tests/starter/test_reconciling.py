"""A run whose workflow is lost, stuck or ahead of the store can always be read, closed and resumed."""

import sqlite3
from contextlib import closing

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.worker import Worker

from comitia import (
    Approval,
    Budget,
    InputError,
    Pipeline,
    RunCancelledError,
    RunFailedError,
    UnavailableError,
)
from comitia.stack import DevServer
from comitia.starter import run_workflow
from comitia.store.records import reconciling
from tests.helpers import agents, gates, idle_client, squad, workflow_of
from tests.processes import eventually

FLOW = squad(Pipeline(*agents("a"), Approval()))


@pytest.fixture(autouse=True)
def _drafts(model):
    model.always("a", "Draft")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(run_workflow, "PATIENCE_SECONDS", 1)


async def waiting(client, **options):
    run = await client.start(FLOW, "Go", **options)
    await gates(run)
    return run


async def finish_resume(client, run):
    resumed = await client.resume(run.run_id)
    await gates(resumed)
    await resumed.approve(by="ana")
    result = await resumed.result()
    assert (result.output, result.usage.calls) == ("Draft", 1)
    return resumed


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


@pytest.mark.parametrize("ending", ["completed", "cancelled"])
async def test_a_store_restored_from_before_the_end_takes_temporals_word(comitia, tmp_path, ending):
    database, backup = comitia.settings.home / "comitia.db", tmp_path / "backup.db"
    async with comitia.serve(FLOW) as client:
        run = await waiting(client)
        copy_database(database, backup)
        await (run.approve(by="ana") if ending == "completed" else run.cancel())
        await run.closed()
    copy_database(backup, database)
    async with comitia.serve(FLOW) as client:
        (listed,) = await client.list()
        assert (listed.status, "backup" in listed.error.message) == (ending, True)
        if ending == "completed":
            assert (await (await client.handle(run.run_id)).result()).output == "Draft"
        await finish_resume(client, run)


async def test_what_a_restore_lost_of_a_completed_runs_spending_still_counts(comitia, model, tmp_path):
    database, backup = comitia.settings.home / "comitia.db", tmp_path / "backup.db"
    model.always("*", "More")
    flow = squad(Pipeline(*agents("a"), Approval(), *agents("b c")), budget=Budget(calls=2))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await gates(run)
        copy_database(database, backup)
        await run.approve(by="ana")
        spent = (await run.result()).usage
    copy_database(backup, database)
    async with comitia.serve(flow) as client:
        resumed = await client.resume(run.run_id)
        await gates(resumed)
        await resumed.approve(by="ana")
        result, report = await resumed.result(), await (await client.handle(run.run_id)).report()
    assert (result.stop_reason, result.usage, len(model.requests)) == ("budget_exceeded", spent, 2)
    assert [(call.agent, call.estimated) for call in report.calls] == [("a", False), ("b", True)]


async def test_a_store_restored_from_before_the_start_says_so_and_nothing_goes_on(comitia, tmp_path):
    database, backup = comitia.settings.home / "comitia.db", tmp_path / "backup.db"
    async with comitia.serve(FLOW) as client:
        copy_database(database, backup)
        ended, unended = await waiting(client), await waiting(client)
        await ended.approve(by="ana")
        await ended.result()
    copy_database(backup, database)
    async with comitia.serve(FLOW) as client:
        with pytest.raises(RunFailedError, match="restored from before the run began"):
            await (await client.handle(ended.workflow_id)).result()
        run = await client.handle(unended.workflow_id)
        (gate,) = (await run.state()).pending_approvals
        await (await workflow_of(client, run)).signal("approve", {"id": gate.id, "by": "ana"})
        with pytest.raises(RunFailedError, match="The store has no run"):
            await run.result()
        assert await client.list() == []


async def test_a_deleted_workflow_whose_id_another_run_has_taken_is_resumed_beside_it(comitia):
    async with comitia.serve(FLOW) as client:
        run, temporal = await waiting(client, id=comitia.task_queue), await client.connection.get()
        await (await workflow_of(client, run)).terminate()
        other = await waiting(client, id=comitia.task_queue)
        execution = WorkflowExecution(workflow_id=run.workflow_id, run_id=run.run_id)
        await temporal.workflow_service.delete_workflow_execution(
            DeleteWorkflowExecutionRequest(namespace=temporal.namespace, workflow_execution=execution)
        )

        async def is_gone():
            return not await reconciling.describe(temporal, run.run_id, run.workflow_id, run.run_id)

        await eventually(is_gone)
        with pytest.raises(RunFailedError, match="no longer has"):
            await run.result()
        assert (await finish_resume(client, run)).workflow_id != other.workflow_id
        assert (await other.state()).status == "waiting_human"


@pytest.mark.usefixtures("impatient")
async def test_another_server_closes_a_run_only_when_told_to_and_a_wiped_one_by_itself(comitia, tmp_path):
    async with comitia.serve(FLOW) as client:
        cancelled, moved = await waiting(client), await waiting(client)
    home_address = comitia.address
    with DevServer(tmp_path / "other.db") as other:
        comitia.address = other.address
        async with comitia.serve(FLOW) as client:
            assert [run.status for run in await client.list()] == ["waiting_human"] * 2
            run = await client.handle(cancelled.run_id)
            assert "TEMPORAL_ADDRESS" in (await run.state()).error.message
            with pytest.raises(UnavailableError, match="comitia resume"):
                await run.result()
            await run.cancel()
            assert (await run.state()).status == "cancelled"
            await finish_resume(client, moved)
            wiped = await waiting(client)
    with DevServer(tmp_path / "wiped.db", int(other.address.rpartition(":")[2])):
        async with comitia.serve(FLOW) as client:
            assert (await (await client.handle(wiped.run_id)).state()).error.kind == "Terminated"
            await finish_resume(client, wiped)
    comitia.address = home_address
    async with comitia.serve(FLOW) as client:
        # Its first workflow still waits at the gate here, and must not hold the resume up.
        await finish_resume(client, cancelled)


@pytest.mark.usefixtures("impatient")
async def test_cancel_needs_no_worker_even_for_a_queued_resume(comitia):
    async with comitia.serve(FLOW) as client:
        run = await waiting(client)
    async with idle_client(comitia) as client:
        run = await client.handle(run.run_id)
        await run.cancel()
        queued = await client.resume(run.run_id)
        with pytest.raises(InputError, match="is open under the id"):
            await client.resume(run.run_id)
        await (await client.handle(run.workflow_id)).cancel()
        for ended in (run, queued):
            with pytest.raises(RunCancelledError):
                await ended.result()
        assert [gate.status for gate in (await run.report()).approvals] == ["withdrawn"]
    async with comitia.serve(FLOW) as client:
        await finish_resume(client, run)


@workflow.defn(name="Pipeline", sandboxed=False)
class BadDeployment:
    @workflow.run
    async def run(self, _):
        raise RuntimeError("Every workflow task fails.")


@pytest.mark.usefixtures("impatient")
async def test_a_run_whose_workflow_task_keeps_failing_says_so_and_can_be_closed(comitia, monkeypatch):
    # Temporal leaves ten seconds between the later attempts.
    monkeypatch.setattr(reconciling, "_STUCK_ATTEMPTS", 2)
    async with comitia.serve(FLOW) as client:
        run = await waiting(client)
    async with idle_client(comitia) as client:
        run = await client.handle(run.run_id)
        async with Worker(
            await client.connection.get(), task_queue=comitia.task_queue, workflows=[BadDeployment]
        ):
            await (await workflow_of(client, run)).signal("wake")
            with pytest.raises(UnavailableError, match="keeps failing"):
                await run.result()
            assert (await run.state()).error.kind == "Stuck"
            await run.cancel()
            assert (await run.state()).status == "cancelled"
    async with comitia.serve(FLOW) as client:
        await finish_resume(client, run)
