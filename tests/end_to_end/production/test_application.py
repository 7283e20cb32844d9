"""Comitia inside an application's own Temporal client, worker and namespace."""

import asyncio
import json
import subprocess
import uuid

import pytest
from anthropic import AsyncAnthropic
from sqlalchemy import select
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer, Worker

from comitia import (
    Agent,
    Approval,
    ComitiaPlugin,
    InputError,
    NotFoundError,
    Pipeline,
    Settings,
    Squad,
    connect,
)
from comitia.starter.schedules import Schedules
from comitia.store import tables
from comitia.store.records import retention
from comitia.testing import HttpError
from tests.end_to_end.production.application import Accountant, Fulfil, Impatient, Order, Report
from tests.end_to_end.production.squads import GATED, SOLO
from tests.helpers import agents, squad
from tests.processes import eventually

REPORTING = Squad(
    name="reporting",
    flow=Pipeline(Agent("reader", "Read."), Agent("reporter", "Report.", output=Report, max_tokens=64_000)),
)


async def application(comitia, *squads):
    model_client = AsyncAnthropic(base_url=comitia.model.url, api_key="scripted")
    plugin = ComitiaPlugin(*squads, settings=comitia.settings, model_client=model_client)
    return await Client.connect(comitia.address, data_converter=pydantic_data_converter, plugins=[plugin])


async def test_a_sandboxed_workflow_awaits_a_large_typed_result_and_replays(comitia, model, tmp_path):
    comitia.settings.history_events = 1
    model.script("reader", "Read.")
    model.script("reporter", {"title": "Otters", "body": "漢" * 40_000})
    temporal = await application(comitia, REPORTING)
    queue = {"task_queue": comitia.task_queue}
    async with Worker(temporal, workflows=[Fulfil], **queue):
        parent = await temporal.start_workflow(
            Fulfil.run, Order(squad="reporting"), id=str(uuid.uuid4()), **queue
        )
        *facts, run_id = (await parent.result()).split()
        refused = await temporal.execute_workflow(Fulfil.run, Order(squad="reportin"), id=run_id, **queue)
    assert facts == ["Otters", "40000", "2"]
    assert refused.startswith("BadInput") and "Did you mean 'reporting'?" in refused
    assert '"customer"' in model.requests_of("reader")[0].text
    async with connect(settings=comitia.settings) as client:
        child = await client.handle(run_id)
    first = await temporal.get_workflow_handle(child.workflow_id, run_id=run_id).fetch_history()
    assert first.events[-1].HasField("workflow_execution_continued_as_new_event_attributes")

    plugin = ComitiaPlugin(settings=Settings(home=tmp_path / "unused"))
    replayer = Replayer(workflows=[Fulfil], data_converter=pydantic_data_converter, plugins=[plugin])
    for history in (await parent.fetch_history(), first):
        await replayer.replay_workflow(history)
    await Client.connect(comitia.address, plugins=[plugin])
    assert not (tmp_path / "unused").exists()


async def test_a_child_is_cancelled_with_its_parent_and_two_workers_share_the_plugin(comitia, model):
    model.always("drafter", "Draft.")
    temporal = await application(comitia, GATED)
    async with (
        Worker(temporal, task_queue=comitia.task_queue, workflows=[Impatient]),
        connect(settings=comitia.settings, temporal=temporal) as client,
    ):
        async with Worker(temporal, task_queue=f"{comitia.task_queue}-other"):
            parent = await temporal.start_workflow(
                Impatient.run, id=str(uuid.uuid4()), task_queue=comitia.task_queue
            )
            await model.seen("drafter")
        child = await client.handle(f"{parent.id}-child")
        assert (await child.wait()).status == "waiting_human"
        await parent.signal(Impatient.leave)
        assert await parent.result() == child.run_id
        await child.closed()
        assert (await child.state()).status == "cancelled"


@pytest.mark.parametrize("cause", ["CancelledError", "ApplicationError"])
async def test_a_child_that_does_not_complete_reports_what_it_spent(comitia, model, cause):
    model.script("drafter", "Draft.")
    model.always("closer", HttpError(400))
    drafter, closer = agents("drafter closer")
    temporal = await application(comitia, squad(Pipeline(drafter, Approval(), closer)))
    async with (
        Worker(temporal, task_queue=comitia.task_queue, workflows=[Accountant]),
        connect(settings=comitia.settings, temporal=temporal) as client,
    ):
        name = str(uuid.uuid4())
        parent = await temporal.start_workflow(Accountant.run, "test", id=name, task_queue=comitia.task_queue)
        await model.seen("drafter")
        spent = (await (child := await client.handle(f"{name}-child")).wait()).usage.usd
        await (child.cancel() if cause == "CancelledError" else child.approve(by="ana"))
        assert (await parent.result(), spent > 0) == ([cause, 1, spent], True)


async def test_one_id_is_one_run_which_temporals_cli_finds_and_steers(comitia, model):
    async def temporal_cli(*words):
        line = ["temporal", "workflow", *words, "--address", comitia.address, "-o", "json"]
        return (await asyncio.to_thread(subprocess.run, line, capture_output=True, check=True)).stdout

    model.always("drafter", "Draft.")
    name = str(uuid.uuid4())
    async with comitia.serve(GATED) as client:
        twins = await asyncio.gather(*(client.start(GATED, "Say *hello*\nto `all`", id=name) for _ in "ab"))
        run = twins[0]
        assert (twins[1].run_id, sum(twin.is_new for twin in twins)) == (run.run_id, 1)
        gate = (await run.wait()).pending_approvals[0]
        query = f"ComitiaSquad='gated' AND ComitiaStatus='waiting_human' AND ComitiaRunId='{run.run_id}'"
        temporal = await client.connection.get()

        async def found():
            return [workflow.id async for workflow in temporal.list_workflows(query)]

        assert await eventually(found) == [name]
        described = await temporal.get_workflow_handle(name).describe()
        assert await described.static_summary() == "`gated: Say *hello* to 'all'`"
        assert gate.id.encode() in await temporal_cli("query", "-w", name, "--name", "state")
        decision = json.dumps({"id": gate.id, "by": "ana"})
        await temporal_cli("signal", "-w", name, "--name", "approve", "--input", decision)
        assert json.loads(await temporal_cli("result", "-w", name))["result"]["output"] == "Draft."
        assert (await client.start(GATED, "Again", id=name, only_once=True)).run_id == run.run_id
    assert model.counts["drafter"] == 1


async def test_each_scheduled_run_has_its_own_id_rows_and_calls(comitia, model, command, tmp_path):
    model.always("writer", "Written.")
    name = str(uuid.uuid4())
    (tmp_path / "brief.txt").write_text("The brief.")
    async with comitia.serve(SOLO) as client:
        given = ["--id", name, "--task-queue", comitia.task_queue, "--file", tmp_path / "brief.txt"]
        code, made = await command("schedule", "create", "solo", "Daily", "--every", "2s", *given)
        assert (code, made["when"], made["paused"]) == (0, "every 2s", False)

        async def two_ended():
            ended = await client.list(status=["completed"])
            return ended if len(ended) >= 2 else None

        ended = await eventually(two_ended)
        assert (await command("schedule", "pause", name))[1]["paused"]
        assert {run.usage.calls for run in ended} == {1}
        assert len({run.lineage for run in ended}) == len(ended) <= model.counts["writer"]
        (listed,) = [found for found in (await command("schedule", "list"))[1] if found["id"] == name]
        assert ended[0].run_id in listed["recent_runs"]
        without_any_run = select(tables.runs.c.lineage)
        assert len(await client.store.read(retention.needed_files, without_any_run)) == 1
        assert (await command("schedule", "delete", name))[0] == 0
        code, refusal = await command("schedule", "pause", name)
        assert (code, "There is no schedule" in refusal["error"]["message"]) == (2, True)


async def test_a_cron_line_is_read_in_its_time_zone_and_mistakes_are_named(comitia):
    name = str(uuid.uuid4())
    async with connect(settings=comitia.settings, temporal=await Client.connect(comitia.address)) as client:
        schedules = Schedules(client)
        made = await schedules.create(SOLO, "Go", cron="0 9 1 1 *", time_zone="Asia/Tokyo", id=name)
        assert (made.next_at.month, made.next_at.hour) == (1, 0)
        for options, message in [
            ({"cron": "0 9 * * *", "id": name}, "exists"),
            ({"cron": "at nine"}, "refused"),
            ({"cron": "0 9 * * *", "time_zone": "Mars/Olympus"}, "Mars/Olympus"),
            ({"every": "soon"}, "not a duration"),
            ({}, "Say when"),
        ]:
            with pytest.raises(InputError, match=message):
                await schedules.create(SOLO, "Go", **options)
        await schedules.delete(name)
        with pytest.raises(NotFoundError):
            await schedules.get(name)
