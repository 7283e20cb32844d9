import threading

import pytest

from comitia import (
    Agent,
    Approval,
    Budget,
    InputError,
    Pipeline,
    RunCancelledError,
    RunFailedError,
    ToolContext,
    Vote,
    tool,
)
from comitia.testing import HttpError, Reply, call
from tests.helpers import agents, ballot, gates, squad


async def test_an_over_budget_run_goes_on_mid_agent_and_counts_what_was_spent(comitia, model):
    keys = []

    @tool
    def send(n: int, ctx: ToolContext) -> str:
        keys.append(ctx.idempotency_key)
        return "sent"

    model.script("first", "One")
    model.script("sender", call("send", n=1), call("send", n=1), "Sent twice.")
    flow = squad(Pipeline(*agents("first"), Agent("sender", "Send.", tools=[send])), budget=Budget(calls=3))
    async with comitia.serve(flow) as client:
        stopped = await client.run(flow, "Go")
        unchanged = await (await client.resume(stopped.run_id)).result()
        resumed = await client.resume(unchanged.run_id, budget=Budget(calls=4))
        result, report = await resumed.result(), await resumed.report()
    model.verify()
    assert [(r.stop_reason, r.output) for r in (stopped, unchanged)] == [("budget_exceeded", "One")] * 2
    assert (result.output, result.usage.calls, len(report.calls)) == ("Sent twice.", 4, 1)
    assert (report.run.parent_run_id, len(keys), len(set(keys))) == (unchanged.run_id, 2, 2)
    assert [step.name for step in report.steps if step.reused] == ["first"]


@pytest.mark.parametrize(
    "failing", [[HttpError(400)], [Reply(), Reply()], [Reply("No", stop_reason="refusal")]]
)
async def test_a_failed_step_is_asked_afresh_and_an_approval_is_not(comitia, model, failing):
    model.script("a", "One")
    model.script("b", *failing, "Two")
    a, b = agents("a b")
    flow = squad(Pipeline(a, Approval(), b))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await gates(run)
        with pytest.raises(InputError, match="still open"):
            await client.resume(run.run_id)
        await run.approve(by="ana", edit="Edited")
        with pytest.raises(RunFailedError):
            await run.result()
        assert (await (await client.resume(run.run_id)).result()).output == "Two"
    model.verify()
    assert "Edited" in model.requests[-1].last


async def test_a_cancelled_run_keeps_its_decisions_on_tools(comitia, model):
    paid, never = [], threading.Event()

    @tool(approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    model.script("clerk", call("pay", amount=9), call("pay", amount=5), Reply("Late", hold=never), "Done.")
    flow = squad(Agent("clerk", "Pay.", tools=[pay]))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await gates(run)
        await run.reject(by="ana")
        await gates(run)
        await run.approve(by="ana", edit={"amount": 4})
        await model.seen("clerk", 3)
        await run.cancel()
        with pytest.raises(RunCancelledError):
            await run.result()
        result = await (await client.resume(run.run_id)).result()
    never.set()
    assert (result.output, paid) == ("Done.", [4])
    assert model.requests[3].call_id == model.requests[2].call_id


async def test_an_edited_squad_pays_for_what_changed_and_changed_content_is_approved_again(comitia, model):
    model.always("*", lambda request: f"{request.agent}: {request.system}")
    research, writer = agents("research writer")
    before = squad(Pipeline(research, writer, Approval()))
    after = squad(Pipeline(research, Agent("writer", "Be brief."), Approval()))
    async with comitia.serve(before) as client:
        run = await client.start(before, "Go")
        await gates(run)
        await run.approve(by="ana")
        await run.result()
        edited = await client.resume(run.run_id, squad=after)
        (gate,) = await gates(edited)
        assert gate.subject == "writer: Be brief."
        await edited.approve(by="ana")
        await edited.result()
        assert dict(model.counts) == {"research": 1, "writer": 2}

        with pytest.raises(RunFailedError, match="Did you mean 'pipeline/research'"):
            await (await client.resume(edited.run_id, from_step="pipeline/reserch")).result()
        again = await (await client.resume(edited.run_id, from_step="research")).result()
    # Research said the same again, so all that follows from it stands.
    assert (again.output, dict(model.counts)) == ("writer: Be brief.", {"research": 2, "writer": 2})


async def test_a_vote_without_quorum_asks_only_those_who_failed(comitia, model):
    model.script("a", ballot("yes"))
    for name in "bc":
        model.script(name, HttpError(400), ballot("no"))
    flow = squad(Vote(*agents("a b c")))
    async with comitia.serve(flow) as client:
        first = await client.run(flow, "Go")
        second = await (await client.resume(first.run_id)).result()
    model.verify()
    assert (first.stop_reason, second.output) == ("no_quorum", "no")
