import asyncio
import threading
import uuid

import pytest
from pydantic import Field

from comitia import (
    Agent,
    Parallel,
    RefusedError,
    RunFailedError,
    Step,
    ToolContext,
    ToolError,
    Vote,
    tool,
)
from comitia.testing import Reply, ToolCall, call
from tests.helpers import agents, ballot, finish, gates, histories, squad


def clerk(*tools):
    return squad(Agent("clerk", "Help.", tools=tools))


async def test_calls_of_one_turn_run_together_and_each_gets_a_result(comitia, model):
    meeting = threading.Barrier(2, timeout=30)

    @tool
    def blocking(n: int) -> int:
        meeting.wait()
        return n * 2

    @tool
    async def refusing() -> str:
        raise ToolError("Closed today.")

    asked = [
        ("blocking", {"n": 1}),
        ("blocking", {"n": "2"}),
        ("refusing", {}),
        ("blockin", {}),
        ("blocking", {}),
    ]
    model.script("clerk", Reply(calls=[ToolCall(*one) for one in asked]), "Done.")
    await finish(comitia, clerk(blocking, refusing))
    model.verify()
    results = [(block["content"], block.get("is_error", False)) for block in model.requests[1].tool_results]
    assert results[:3] == [("2", False), ("4", False), ("Closed today.", True)]
    assert "Did you mean 'blocking'" in results[3][0]
    assert "n: Field required" in results[4][0]


async def test_only_an_idempotent_tool_is_retried_and_under_one_key(comitia):
    keys = []

    def flaky(order: str, ctx: ToolContext) -> str:
        keys.append(ctx.idempotency_key)
        if len(keys) < 3:
            raise ConnectionError("Down")
        return "sent"

    result, _ = await finish(comitia, squad(tool(idempotent=True)(flaky)))
    assert (result.output, len(keys), len(set(keys))) == ("sent", 3, 1)
    keys.clear()
    with pytest.raises(RunFailedError, match=r"OutcomeUnknown: flaky: .* ConnectionError: Down"):
        await finish(comitia, squad(tool(flaky)))
    assert len(keys) == 1


async def test_a_tool_that_outlasts_its_timeout_has_an_unknown_outcome(comitia, model):
    starts = []

    @tool(timeout=0.2)
    async def slow() -> str:
        starts.append(1)
        await asyncio.sleep(60)

    model.script("clerk", call("slow"), "Unsure.")
    await finish(comitia, clerk(slow))
    assert "Outcome unknown" in model.requests[1].last
    assert starts == [1]


async def test_the_person_sees_the_final_arguments_and_exactly_those_run(comitia, model):
    paid = []

    @tool(approval=lambda amount: amount > 100)
    def pay(
        amount: int, currency: str = "USD", memo: str = Field(default_factory=lambda: uuid.uuid4().hex)
    ) -> str:
        paid.append({"amount": amount, "currency": currency, "memo": memo})
        return "paid"

    model.script(
        "clerk",
        call("pay", amount=5),
        call("pay", amount="500"),
        call("pay", amount=900, currency="EUR"),
        "Done.",
    )
    async with comitia.serve(clerk(pay)) as client:
        run = await client.start("test", "Pay")
        (gate,) = await gates(run)
        assert (gate.kind, gate.tool, gate.subject["amount"], len(paid)) == ("tool", "pay", 500, 1)
        await run.approve(by="ana")
        (second,) = await gates(run)
        with pytest.raises(RefusedError, match="amount"):
            await run.approve(by="ana", edit={"amount": "lots"})
        await run.approve(by="ana", edit={"amount": 200})
        await run.result()
    assert paid[1:] == [gate.subject, {**second.subject, "amount": 200}]
    assert '"amount":200' in model.requests[3].last


@pytest.mark.parametrize("condition", [lambda amount: 1 / 0, lambda amount: None])
async def test_a_broken_condition_keeps_the_tool_from_running(comitia, model, condition):
    paid = []

    @tool(approval=condition)
    def pay(amount: int) -> None:
        paid.append(amount)

    model.script("clerk", call("pay", amount=5), "Sorry.")
    await finish(comitia, clerk(pay))
    assert paid == []
    assert "condition failed" in model.requests[1].last


async def test_a_denied_call_is_explained_and_its_repeats_are_capped(comitia, model):
    @tool(approval=True)
    def wipe(table: str) -> None:
        raise AssertionError("It acted.")

    model.always("clerk", call("wipe", table="users"))
    async with comitia.serve(clerk(wipe)) as client:
        run = await client.start("test", "Clean")
        await gates(run)
        await run.reject(by="ana", comment="Never in production.")
        result, report = await run.result(), await run.report()
    assert (result.stop_reason, len(report.approvals), report.tool_calls) == ("loop_detected", 1, [])
    assert all("Never in production." in request.last for request in model.requests[1:])


async def test_a_definition_sent_as_input_cannot_remove_a_tools_gate(comitia):
    @tool(approval=True, approval_timeout=0.3)
    def wipe(table: str) -> None:
        raise AssertionError("It acted.")

    async with comitia.serve(tools=[wipe]) as client:
        result = await client.run(squad("wipe"), "users")
    assert result.stop_reason == "expired"


async def test_bulky_values_travel_by_reference(comitia, model):
    @tool(max_result_tokens=None)
    def dump() -> str:
        return "row " * 750_000

    model.script("clerk", call("dump"), "y" * 100_000)
    model.always("*", ballot("yes"))
    voters = agents(" ".join(f"v{n}" for n in range(10)))
    clerk = Step(Agent("clerk", "Read.", tools=[dump], max_tokens=30_000), input="The dump.")
    flow = squad(Parallel(clerk, Vote(*voters)), budget={"usd": 100})
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Decide", input="x" * 500_000)
        result = await run.result()
        (history,) = await histories(client, run)
        raw = await (await client.connection.get()).get_workflow_handle(run.workflow_id).result()
    assert result.output == {"clerk": "y" * 100_000, "vote": "yes"}
    assert set(raw["output"]) == {"ref", "bytes", "preview"}
    assert len(model.requests_of("clerk")[1].last) == 3_000_000
    assert all("x" * 500_000 in model.requests_of(voter.name)[0].text for voter in voters)
    assert sum(event.ByteSize() for event in history.events) < 100_000


async def test_an_idempotent_tool_that_times_out_gets_only_its_own_attempts(comitia):
    starts = []

    @tool(idempotent=True, attempts=2, timeout=0.1)
    async def slow(order: str) -> str:
        starts.append(order)
        await asyncio.sleep(60)

    with pytest.raises(RunFailedError, match=r"ToolFailed.*none of 2 attempts"):
        await finish(comitia, squad(slow))
    assert len(starts) == 2
