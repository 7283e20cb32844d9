"""Whatever is beyond the bounds of a run waits its turn. The real sizes are in the benchmarks."""

import pytest

from comitia import Agent, Approval, Budget, Each, From, Parallel, Pipeline, Plan, ToolStep, tool
from comitia.workflows.engine import pacing, run, runtime
from tests.helpers import agents, finish, gates, histories, squad

(worker,) = agents("worker")


@pytest.fixture
def narrow(monkeypatch):
    monkeypatch.setattr(run, "MAX_OPEN_STEPS", 3)
    monkeypatch.setattr(runtime, "MAX_CALLS_IN_FLIGHT", 2)
    monkeypatch.setattr(pacing, "_UNITS_PER_TASK", 5)


@pytest.mark.usefixtures("narrow")
@pytest.mark.parametrize("history_events", [30, 2000])
async def test_nested_patterns_beyond_the_bounds_finish(comitia, model, history_events):
    comitia.settings.history_events = history_events
    model.always("worker", "Done.")
    # Each task waits for one that comes later in the list, and so in the queue.
    tasks = [
        {"id": f"t{n}", "agent": "worker", "task": "Do.", "needs": [f"t{n + 1}"][: n < 2]} for n in range(3)
    ]
    model.always("planner", {"tasks": tasks})
    inner = Parallel(worker, Each(worker, input=[1, 2]), Plan(Agent("planner", "Plan."), worker))
    flow = squad(Each(inner, input=[1, 2, 3]), budget=Budget(calls=21))
    async with comitia.serve(flow) as client:
        handle = await client.start(flow, "Go")
        result = await handle.result()
        for history in await histories(client, handle):
            pending = most = 0
            for event in history.events:
                scheduled = event.activity_task_scheduled_event_attributes
                pending += scheduled.activity_type.name == "comitia.call_model"
                pending -= b'"reply"' in event.activity_task_completed_event_attributes.SerializeToString()
                most = max(most, pending)
            assert most <= 2
    assert (result.ok, dict(model.counts)) == (True, {"worker": 18, "planner": 3})


@pytest.mark.usefixtures("narrow")
async def test_gates_beyond_the_bound_open_as_others_are_decided(comitia):
    flow = squad(Parallel(*[Approval()] * 9))
    async with comitia.serve(flow) as client:
        handle = await client.start(flow, "Go")
        await gates(handle, 4)
        decided = [await handle.approve(gate.id, by="ana") async for gate in handle.approvals()]
        assert ((await handle.result()).ok, len(decided)) == (True, 9)


async def test_calls_that_the_budget_holds_back_go_in_turn(comitia, model):
    model.always("worker", "Done.")
    flow = squad(Each(Parallel(*[worker] * 5), input=list(range(6))), budget=Budget(tokens=30_000))
    result, _ = await finish(comitia, flow)
    assert (result.ok, model.counts["worker"]) == (True, 30)


async def test_a_request_too_large_for_temporal_goes_through_the_store(comitia):
    @tool
    def piece(task: str) -> str:
        return "x" * 1900

    @tool
    def count(everything: dict) -> int:
        return len(everything)

    # Each named output is small, and together they are over the limit that is set below.
    def stage(number):
        return Parallel(*(ToolStep(piece, {"task": "x"}, id=f"p{number}_{n}") for n in range(8)))

    last = ToolStep(count, {"everything": From("steps")})
    flow = squad(Pipeline(stage(0), stage(1), last))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "_SPILLED_BYTES", 20_000)
        patch.setattr(runtime, "_PIECE_CHARACTERS", 8_000)
        async with comitia.serve(flow) as client:
            handle = await client.start(flow, "Go")
            result = await handle.result()
            (history,) = await histories(client, handle)
    inputs = [
        event.activity_task_scheduled_event_attributes.input.SerializeToString() for event in history.events
    ]
    assert (result.output, any(b'{"pieces":' in sent for sent in inputs)) == (16, True)
