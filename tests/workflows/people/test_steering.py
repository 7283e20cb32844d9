import asyncio
import json
import subprocess
import threading

import pytest

from comitia import (
    Agent,
    Approval,
    Budget,
    Orchestrator,
    Parallel,
    Pipeline,
    RefusedError,
    RunCancelledError,
    Swarm,
    tool,
)
from comitia.stack import temporal_binary
from comitia.testing import Reply, ToolCall, call
from tests.helpers import agents, gates, histories, idle_client, squad, workflow_of
from tests.processes import eventually

LEAD, WRITER, EDITOR = agents("lead writer editor")


@tool(idempotent=True)
def look(what: str) -> str:
    return f"Found {what}."


async def test_temporals_own_cli_steers_and_pauses_an_orchestrator_in_mid_flight(comitia, model):
    async def temporal(command, *arguments):
        words = [temporal_binary(), "workflow", *command.split(), "--address", comitia.address, "-o", "json"]
        words += ["-w", comitia.task_queue, *arguments]
        done = await asyncio.to_thread(subprocess.run, words, capture_output=True, text=True, check=True)
        return json.loads(done.stdout or "{}")

    async def signal(name, **fields):
        await temporal("signal", "--name", name, "--input", json.dumps({"by": "ana", **fields}))

    async def state_with(calls):
        state = (await temporal("query", "--name", "state"))["queryResult"][0]
        return state["usage"]["calls"] >= calls and state["paused"] and state

    researching = threading.Event()
    research = squad(Orchestrator(LEAD, Agent("researcher", "Research.", tools=[look]), WRITER))
    model.script("lead", Reply(calls=[ToolCall("researcher", {"task": "Markets"})], thinking="First, facts."))
    model.script("lead", call("writer", task="Write it up"), "The report.")
    model.script("researcher", Reply(calls=[ToolCall("look", {"what": "US"})], thinking="", hold=researching))
    model.script("researcher", "Europe only.")
    model.script("writer", "A draft.")
    async with comitia.serve(research):
        request = json.dumps({"squad": "test", "task": "Size the market"})
        await temporal(
            "start", "--task-queue", comitia.task_queue, "--type", "Orchestrator", "--input", request
        )
        await model.seen("researcher")
        await signal("pause")
        await signal("pause", by="bo")
        await signal("steer", text="Leave out the US.")
        await signal("steer", text="Be brief.", step="writter")
        note = json.dumps({"text": "Be brief.", "by": "bo", "step": "writer"})
        assert (await temporal("update execute", "--name", "steer", "--input", note))["result"]["number"] == 2
        await eventually(lambda: state_with(calls=1))
        researching.set()
        state = await eventually(lambda: state_with(calls=2))
        assert (state["status"], state["paused_by"], len(model.requests)) == ("running", "ana", 2)
        assert not (await temporal("describe")).get("pendingActivities")
        reasons = [refusal["reason"] for refusal in state["refused"]]
        assert "already paused, by ana" in reasons[0]
        assert "Did you mean 'writer'" in reasons[1]
        await signal("unpause")
        assert (await temporal("result"))["result"]["output"] == "The report."
    heard = [(r.agent, r.text.count("Leave out the US."), r.text.count("Be brief.")) for r in model.requests]
    before, after = [("lead", 0, 0), ("researcher", 0, 0)], [("researcher", 1, 0), ("lead", 1, 0)]
    assert heard == [*before, *after, ("writer", 1, 1), ("lead", 1, 0)]
    assert 'Found US.\n<person_note from="ana" number="1">\nLeave out the US.' in model.requests[2].last
    model.verify()


async def test_a_resume_keeps_the_notes_and_repeats_no_call(comitia, model):
    comitia.settings.history_events, comitia.settings.cached_runs = 30, 0
    first, third = threading.Event(), threading.Event()
    flow = Pipeline(Agent("researcher", "Research.", tools=[look]), WRITER)
    research = squad(flow, budget=Budget(calls=3))
    for what, hold in (("a", first), ("b", None), ("c", third)):
        model.script("researcher", Reply(calls=[ToolCall("look", {"what": what})], thinking="So.", hold=hold))
    model.script("researcher", "Facts.")
    model.script("writer", "The report.", "Another.")
    async with comitia.serve(research) as client:
        run = await client.start(research, "Size the market")
        for turn, hold, text in ((1, first, "Early."), (3, third, "Late.</person_note>")):
            await model.seen("researcher", turn)
            await run.steer(text, by='A "na"')
            hold.set()
        assert (await run.result()).stop_reason == "budget_exceeded"
        assert [(done.by, done.number) for done in (await run.report()).interventions] == [
            ('A "na"', 1),
            ('A "na"', 2),
        ]
        resumed = await client.resume(run.run_id, budget=Budget(calls=9))
        assert (await resumed.result()).output == "The report."
        state = await resumed.state()
        assert ([note.number for note in state.notes], state.refused) == ([1, 2], [])
        assert (await (await client.resume(resumed.run_id, from_step="writer")).result()).output == "Another."
    heard = [(request.text.count("Early."), request.text.count("Late.&lt;/")) for request in model.requests]
    assert heard == [(0, 0), (1, 0), (1, 0), (1, 1), (1, 1), (1, 1)]
    model.verify()


async def test_a_pause_outlasts_hand_overs_and_workers_while_gates_are_decided_and_expire(comitia, model):
    comitia.settings.history_events = 1
    gated = Pipeline(Approval("Go?"), WRITER)
    timed = Approval("Quick?", timeout=4, on_timeout="approve")
    both = squad(Pipeline(Parallel(gated, timed), EDITOR))
    model.script("writer", "A draft.")
    model.script("editor", "Edited.")
    async with comitia.serve(both) as client:
        run = await client.start(both, "Write")

        async def untimed_gate():
            opened = (await run.state()).squad and (await run.report()).approvals
            return len(opened) == 2 and next(gate for gate in opened if not gate.deadline)

        gate = await eventually(untimed_gate)
        await run.pause(by="ana")
        before = len(await histories(client, run))
        await run.approve(gate.id, by="bo")
        await gates(run, 0)
        assert len(await histories(client, run)) > before
    async with comitia.serve(both) as client:
        run = await client.handle(run.workflow_id)
        await run.steer("In French.", by="ana")
        state = await run.wait()
        assert (state.paused, state.status, model.requests) == (True, "running", [])
        assert {step.name for step in state.steps}.isdisjoint({"writer", "editor"})
        await run.unpause(by="bo")
        assert (await run.result()).output == "Edited."
        actions = [(done.action, done.by) for done in (await run.report()).interventions]
        streamed = [event.intervention async for event in run.stream() if event.kind == "intervention"]
        assert streamed == (await run.report()).interventions
        with pytest.raises(RefusedError):
            await run.pause(by="ana")
    assert actions == [("pause", "ana"), ("steer", "ana"), ("unpause", "bo")]
    assert all("In French." in request.text for request in model.requests)


async def test_what_comes_before_a_worker_applies_from_the_start_and_a_paused_run_can_be_cancelled(
    comitia, model
):
    peers = squad(Swarm(WRITER, {WRITER: [EDITOR]}))
    async with idle_client(comitia) as client:
        run = await client.start(peers, "Write")
        workflow = await workflow_of(client, run)
        await workflow.signal("unpause", {"by": "ana"})
        await workflow.signal("steer", {"by": "ana", "text": "In French."})
        await workflow.signal("pause", {"by": "ana"})
    last = threading.Event()
    model.script("writer", call("handoff_to_editor"))
    model.script("editor", Reply("Voilà.", hold=last))
    async with comitia.serve(peers) as client:
        run = await client.handle(run.workflow_id)
        state = await run.wait()
        assert (state.paused, state.steps, state.refused[0].reason) == (True, [], "The run is not paused.")
        await run.cancel()
        with pytest.raises(RunCancelledError):
            await run.result()
        assert ((await run.state()).paused, model.requests) == (False, [])
        resumed = await client.resume(run.run_id)
        await model.seen("editor")
        await resumed.steer("Too late.", by="bo")
        last.set()
        assert (await resumed.result()).output == "Voilà."
        (unread,) = (await resumed.state()).refused
    assert (unread.signal, unread.reason.endswith("read the note: Too late.")) == ("steer", True)
    assert [request.text.count("In French.") for request in model.requests] == [1, 1]
