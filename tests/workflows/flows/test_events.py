"""The `wait` node, and events sent by Python and by Temporal's own signal."""

import threading

import pytest

from comitia import (
    Approval,
    Budget,
    Flow,
    InputError,
    Parallel,
    Pipeline,
    RefusedError,
    RunFailedError,
    Step,
    Wait,
    flow,
    tool,
)
from comitia.testing import Reply
from tests.helpers import agents, gates, squad, workflow_of
from tests.processes import eventually


@tool
def echo(value: object) -> object:
    return value


async def test_events_are_awaited_kept_and_taken_once_each(comitia, forgetful):
    both = {"first": {"from": "steps.first"}, "second": {"from": "steps.second"}}
    waits = [Wait("paid", id="first"), Approval(), Wait(for_=0.2), Wait("paid", timeout="1h", id="second")]
    order = squad(Pipeline(*waits, Step(echo, input=both)))
    async with comitia.serve(order) as client:
        run = await client.start(order, "Go")
        state, workflow = await run.wait(), await workflow_of(client, run)
        assert (state.status, [(e.name, e.path) for e in state.awaited_events]) == (
            "running",
            [("paid", "pipeline/first")],
        )
        assert (await run.send("paid", {"amount": 5}, id="p1")).status == "delivered"
        assert (await run.state()).awaited_events == []
        assert (await run.send("paid", {"amount": 6}, id="p1")).status == "repeat"
        with pytest.raises(RefusedError, match="Did you mean 'paid'"):
            await run.send("payed")
        with pytest.raises(InputError, match="may carry 65,536"):
            await run.send("paid", "x" * 70_000)
        for sent in (
            "paid",
            {"nam": "paid"},
            {"name": "paid", "id": "p1"},
            {"name": "paid", "data": 7, "id": 2},
        ):
            await workflow.signal("event", sent)
        assert (await run.send("paid", 8)).status == "kept"
        await gates(run)
        await run.approve(by="ana")
        result, report = await run.result(), await run.report()
        assert (await run.send("paid", id="p1")).status == "repeat"
        with pytest.raises(RefusedError, match="has ended"):
            await run.send("paid", id="p3")
    assert result.output == {"first": {"amount": 5}, "second": 7}
    reasons = [refusal.reason for refusal in report.refused if refusal.signal == "event"]
    for reason, words in zip(
        reasons, ("JSON object", "Did you mean 'name'", "before anything took"), strict=True
    ):
        assert words in reason


async def test_a_wait_that_expires_is_not_gone_around_and_a_rehearsal_does_not_wait(comitia):
    order = squad(Pipeline(Parallel(Wait("paid", timeout=0.2), echo, on_failure="continue"), echo))
    slow = squad(Pipeline(Wait("paid"), Wait(for_="3d"), echo)).model_copy(update={"name": "slow"})
    async with comitia.serve(order, slow) as client:
        assert (await client.run(order, "Go")).stop_reason == "expired"
        for options in ({"rehearse": True}, {"purpose": "comparison"}):
            assert "Not run" in (await client.run(slow, "Go", **options)).output


async def test_a_resume_has_the_events_that_were_taken_and_those_that_were_not(comitia, model):
    model.script("first", Reply("One", hold=(released := threading.Event())))
    model.script("second", "Two")
    rest = [*agents("first second"), Wait("sent"), Wait("paid")]
    order = squad(Pipeline(Wait("paid"), *rest), budget=Budget(calls=1))
    edited = squad(Pipeline(Wait("paid", timeout="1h"), *rest), budget=Budget(calls=2))
    async with comitia.serve(order) as client:
        run = await client.start(order, "Go")
        await run.send("paid", "cash", id="p1")
        await run.send("sent")
        released.set()
        assert (await run.result()).stop_reason == "budget_exceeded"
        resumed = await client.resume(run.run_id, squad=edited)

        async def is_at_the_last_wait():
            return [e.path for e in (await resumed.state()).awaited_events] == ["pipeline/wait#3"]

        await eventually(is_at_the_last_wait)
        assert (await resumed.send("paid", "cash", id="p1")).status == "repeat"
        await resumed.send("paid", "card", id="p2")
        assert (await resumed.result()).output == "card"
    model.verify()


async def test_unread_events_are_bounded_and_never_shut_out_an_awaited_one(comitia):
    order, deaf = squad(Pipeline(Wait("go"), Wait("data"))), squad(Approval())
    async with comitia.serve() as client:
        run = await client.start(order, "Go")
        await run.wait()
        for _ in range(4):
            await run.send("data", "x" * 60_000)
        with pytest.raises(RefusedError, match="no room"):
            await run.send("data", "x" * 60_000)
        await run.send("go", "y" * 60_000)
        assert (await run.result()).output == "x" * 60_000
        with pytest.raises(RefusedError, match="takes no events"):
            await (await client.start(deaf, "Go")).send("go")


async def test_an_event_that_a_failed_flow_never_heard_reaches_its_resume_once(comitia):
    def deployed(greeting, *, is_broken=False):
        async def check(run):
            await run.event("checked")
            assert not is_broken

        @flow(uses=[echo], name="till")
        async def till(run: Flow):
            await run.step(echo, greeting)
            await run.event("open")
            _, first = await run.gather(check(run), run.event("paid"))
            return [first, await run.event("paid")]

        return comitia.serve(squad(till))

    async with deployed("Hello") as client:
        await (run := await client.start("test", "Go")).wait()
    # The edit fails the flow before it hears of "open". Then the gather abandons a wait that has its event.
    async with deployed("Hi", is_broken=True) as client:
        run = await client.handle(run.run_id)
        for name, data in (("checked", None), ("paid", 5), ("open", None)):
            await run.send(name, data)
        with pytest.raises(RunFailedError, match="FlowChanged"):
            await run.result()
        run = await client.resume(run.run_id)
        with pytest.raises(RunFailedError, match="AssertionError"):
            await run.result()
    async with deployed("Hi") as client:
        run = await client.resume(run.run_id)
        await run.send("paid", 6)
        assert (await run.result()).output == [5, 6]
        assert (await run.state()).refused == []


async def test_a_deadline_that_has_passed_takes_a_kept_event_or_times_out(comitia):
    @flow(uses=[echo])
    async def late(run: Flow):
        await run.event("open")
        found = await run.gather(*(run.event("paid", timeout=-3) for _ in range(2)), return_exceptions=True)
        return await run.step(echo, [found[0], type(found[1]).__name__, run.context])

    async with comitia.serve(squad(late)) as client:
        run = await client.start("test", "Go", context={"tenant": "acme"})
        await run.send("paid", 5)
        await run.send("open")
        assert (await run.result()).output == [5, "TimeoutError", {"tenant": "acme"}]
