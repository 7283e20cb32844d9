"""Real processes, really killed. Repeats are counted at the HTTP double and in the tools' own logs."""

import asyncio
import threading
from collections import Counter

import pytest

from comitia import RunFailedError, Settings, connect, load_squads
from comitia.stack import DevServer
from comitia.testing import Reply, call
from tests.helpers import gates
from tests.processes import WorkerProcess, eventually

SQUADS = {
    "whole.yaml": """
name: whole
budget: {usd: 1}
agents:
  first: {instructions: Begin.}
  second: {instructions: Go on., tools: [store]}
  last: {instructions: End.}
flow: {pipeline: [first, second, {approval: {prompt: Go?}}, last]}
""",
    "once.yaml": "name: once\nflow: charge",
    "tools.py": """
import os, pathlib, time
from comitia import ToolContext, tool

def act(name, ctx):
    log = pathlib.Path(__file__).with_name(name + ".log")
    is_first = not log.exists()
    with log.open("a") as file:
        print(ctx.idempotency_key, file=file)
    if is_first:
        time.sleep(600)
    return "acted"

@tool(idempotent=True)
def store(ctx: ToolContext) -> str:
    return act("store", ctx)

@tool(timeout=5)
def charge(order: str, ctx: ToolContext) -> str:
    return act("charge", ctx)
""",
}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "squads").mkdir()
    for name, text in SQUADS.items():
        (folder / name).write_text(text)
    return folder


def keys(folder, name):
    log = folder / f"{name}.log"
    return log.read_text().split() if log.exists() else []


async def test_a_run_survives_kills_in_a_call_in_a_tool_and_at_a_gate(
    comitia, model, folder, tmp_path, monkeypatch
):
    never = threading.Event()
    model.script("first", "One")
    model.script("second", Reply("Lost", hold=never), call("store"), "Two")
    model.script("last", "Three")
    with DevServer(tmp_path / "temporal.db") as server:
        comitia.address = server.address
        monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
        async with connect(
            task_queue=comitia.task_queue, settings=Settings(home=comitia.settings.home)
        ) as client:
            async with WorkerProcess(comitia, folder):
                run = await client.start("whole", "Go")
                await model.seen("second")
            async with WorkerProcess(comitia, folder):
                await eventually(lambda: keys(folder, "store"))
            async with WorkerProcess(comitia, folder):
                (gate,) = await gates(run)
            server.kill()
            await asyncio.to_thread(server.start)
            async with WorkerProcess(comitia, folder):
                await run.approve(gate.id, by="ana")
                result, report = await run.result(), await run.report()
    lost = model.requests_of("second")[0]
    assert (result.output, result.usage.calls) == ("Three", 4)
    assert Counter(
        Counter(request.call_id for request in model.requests if request is not lost).values()
    ) == {1: 4}
    assert (len(keys(folder, "store")), len(set(keys(folder, "store")))) == (2, 1)
    (unreported,) = [entry for entry in report.calls if entry.state == "sent"]
    assert (unreported.estimated, unreported.usage.output_tokens) == (True, lost.body["max_tokens"])
    assert result.usage.usd == pytest.approx(sum(entry.usage.usd for entry in report.calls))
    never.set()


async def test_a_tool_that_may_have_acted_runs_again_only_if_a_person_says_so(comitia, folder):
    async with comitia.serve(task_queue="unused") as client:
        async with WorkerProcess(comitia, folder):
            run = await client.start("once", "Order", task_queue=comitia.task_queue)
            await eventually(lambda: keys(folder, "charge"))
        async with comitia.serve(*load_squads([folder])):
            with pytest.raises(RunFailedError, match="OutcomeUnknown"):
                await run.result()
            resumed = await client.resume(run.run_id)
            (gate,) = await gates(resumed)
            assert ("may have acted" in gate.prompt, len(keys(folder, "charge"))) == (True, 1)
            await resumed.approve(by="ana")
            assert (await resumed.result()).output == "acted"
    assert (len(keys(folder, "charge")), len(set(keys(folder, "charge")))) == (2, 1)
