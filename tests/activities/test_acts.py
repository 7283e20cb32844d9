"""An approval allows one execution, and a resume knows an act by what it did."""

import asyncio
import random
import threading
from collections import Counter

import pytest

from comitia import (
    Agent,
    Approval,
    Budget,
    Each,
    From,
    Orchestrator,
    Parallel,
    Pipeline,
    RefusedError,
    RunCancelledError,
    RunFailedError,
    ToolContext,
    ToolError,
    ToolStep,
    UnavailableError,
    tool,
)
from comitia.store.files.artifacts import FolderArtifacts
from comitia.testing import Reply, ToolCall, call
from tests.helpers import finish, gates, squad
from tests.processes import eventually


async def fails(run, kind):
    with pytest.raises(RunFailedError) as raised:
        await run.result()
    assert raised.value.kind == kind


@pytest.mark.parametrize(
    ("error", "kind", "prompt"),
    [
        (TimeoutError(), "OutcomeUnknown", "may have acted"),
        (ToolError("Code: 5"), "ToolFailed", "Run the tool"),
    ],
)
async def test_each_execution_needs_its_own_approval_under_the_gates_rule(comitia, error, kind, prompt):
    paid = []

    @tool(approval=True, approvers=["cfo", "ceo"], required=2)
    def pay(order: str) -> str:
        paid.append(order)
        raise error

    async with comitia.serve(squad(pay)) as client:
        run = await client.start("test", "A1")
        for executions in range(3):
            (gate,) = await gates(run)
            assert (prompt in gate.prompt or not executions, gate.kind) == (True, "tool")
            with pytest.raises(RefusedError, match="may not decide"):
                await run.approve(by="intern")
            await run.approve(by="cfo")
            assert len(paid) == executions
            await run.approve(by="ceo")
            await fails(run, kind)
            run = await client.resume(run.run_id)
        await gates(run)
        await run.reject(by="cfo")
        assert ((await run.result()).stop_reason, len(paid)) == ("rejected", 3)


async def test_repeating_an_ungated_tool_falls_under_the_approvals_that_led_to_it(comitia):
    paid = []

    @tool
    def pay(order: str) -> str:
        paid.append(order)
        if len(paid) == 1:
            raise ConnectionResetError
        return "paid"

    flow = squad(Pipeline(Approval(approvers=["cfo"]), Approval(approvers=["ceo"]), Pipeline(pay)))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "A1")
        for executions in range(2):
            for name in ("cfo", "ceo"):
                (gate,) = await gates(run)
                assert (gate.approvers, len(paid)) == ([name], executions)
                await run.approve(by=name)
            if not executions:
                await fails(run, "OutcomeUnknown")
                run = await client.resume(run.run_id)
        assert ((await run.result()).output, len(paid)) == ("paid", 2)


async def test_a_tool_that_declined_runs_again_on_resume_with_nobody_asked(comitia):
    tries = []

    @tool
    def send(text: str) -> str:
        tries.append(text)
        if len(tries) == 1:
            raise ToolError("Closed: try later.")
        return "sent"

    async with comitia.serve(squad(send)) as client:
        await fails(run := await client.start("test", "Hi"), "ToolFailed")
        assert (await (await client.resume(run.run_id)).result()).output == "sent"


async def test_an_agent_hears_the_same_unknown_outcome_after_a_resume(comitia, model):
    paid = []

    @tool
    def pay(order: str) -> str:
        paid.append(order)
        raise TimeoutError("The bank is slow")

    model.script("clerk", call("pay", order="A1"), "Unsure.")
    flow = squad(Agent("clerk", "Pay.", tools=[pay]), budget=Budget(calls=1))
    async with comitia.serve(flow) as client:
        stopped = await client.run(flow, "Go")
        await (await client.resume(stopped.run_id, budget=Budget(calls=2))).result()
    assert paid == ["A1"]
    assert all(words in model.requests[1].last for words in ("Outcome unknown", "The bank is slow"))


class Books:
    """A list that changes between runs, and a tool that acts on its items."""

    def __init__(self, **rules):
        self.items, self.paid, self.keys = [], [], []

        @tool(idempotent=True)
        def load(task: str) -> list:
            return self.items

        @tool(**rules)
        def pay(order: str, ctx: ToolContext) -> str:
            self.paid.append(order)
            self.keys.append(ctx.idempotency_key)
            return f"receipt {len(self.paid)} for {order}"

        self.load, self.pay = load, pay


@pytest.mark.usefixtures("either_store")
@pytest.mark.parametrize("numbered", [False, True])
async def test_only_new_acts_happen_however_a_resume_changes_the_list(comitia, numbered):
    books, dice = Books(), random.Random(7)
    flow = squad(Pipeline(books.load, Each(ToolStep(books.pay, {"order": From("input.order")}))))
    lists = ["ab", "zab", "baz", "aabz", "b", *("".join(dice.choices("abcdez", k=6)) for _ in range(4))]
    due, run = Counter(), None
    async with comitia.serve(flow) as client:
        for orders in lists:
            # A row's number changes when the row moves, so only the tool's arguments say which act it is.
            books.items = [{"order": o, "row": n if numbered else 0} for n, o in enumerate(orders)]
            run = await (client.resume(run.run_id, from_step="load") if run else client.start(flow, "Go"))
            rows = (await run.result()).output
            due |= Counter(orders)
            assert Counter(books.paid) == due, orders
            assert [row["output"][-1] for row in rows] == list(orders)
            assert len({row["output"] for row in rows}) == len(orders)
    assert len(set(books.keys)) == len(books.keys)


async def test_a_moved_item_repeats_no_call_and_no_gate_and_saves_under_its_new_number(comitia, model):
    books = Books(approval=True)

    def clerk(request):
        order = next(name for name in ("AAA", "BBB", "ZZZ") if name in request.text)
        return f"Paid {order}" if request.tool_results else call("pay", order=order)

    model.always("clerk", clerk)
    item = Pipeline(Approval(), Agent("clerk", "Pay.", tools=[books.pay]), save="note.txt")
    flow, asked = squad(Pipeline(books.load, Each(item))), []

    async def approved(run):
        async for gate in run.approvals():
            asked.append(gate.subject)
            await run.approve(gate.id, by="ana")
        await run.result()
        return run

    async with comitia.serve(flow) as client:
        books.items = ["AAA", "BBB"]
        run = await approved(await client.start(flow, "Go"))
        books.items = ["ZZZ", "AAA", "BBB"]
        run = await approved(await client.resume(run.run_id, from_step="load"))
        notes = [await run.read_file(f"note-{number}.txt") for number in (1, 2, 3)]
        assert (sorted(books.paid), model.counts["clerk"], len(asked)) == (["AAA", "BBB", "ZZZ"], 6, 6)
        assert [note.decode().strip() for note in notes] == ["Paid ZZZ", "Paid AAA", "Paid BBB"]
        await approved(await client.resume(run.run_id, from_step="2/pipeline/clerk"))
    assert books.paid[3:] == ["AAA"]


async def test_items_that_make_the_same_call_keep_their_own_results_through_a_resume(comitia, model):
    books = Books()
    books.items = [f"item {number}" for number in range(6)]
    model.always("clerk", lambda request: request.last if request.tool_results else call("pay", order="fee"))
    clerk = Agent("clerk", "Pay.", tools=[books.pay])
    flow = squad(Pipeline(books.load, Each(clerk, concurrency=3)), budget=Budget(calls=5))
    async with comitia.serve(flow) as client:
        stopped = await client.run(flow, "Go")
        result = await (await client.resume(stopped.run_id, budget=Budget(calls=12))).result()
    assert (result.ok, len(books.paid), len({row["output"] for row in result.output})) == (True, 6, 6)


@pytest.mark.parametrize("pattern", [Pipeline, Parallel])
async def test_a_sibling_of_the_same_name_put_in_front_acts_alone(comitia, pattern):
    books = Books()
    before, after = (
        squad(pattern(*(ToolStep(books.pay, {"order": o}) for o in orders))) for orders in ("ab", "zab")
    )
    async with comitia.serve(before) as client:
        first = await client.run(before, "Go")
        await (await client.resume(first.run_id, squad=after)).result()
    assert sorted(books.paid) == ["a", "b", "z"]


async def test_a_lead_that_delegates_in_another_order_repeats_no_act(comitia, model):
    books = Books()

    def delegating(orders):
        return Reply(calls=[ToolCall("pay", {"task": order}) for order in orders])

    model.script("lead", delegating("ab"), "Done.", delegating("zba"), "Done again.")
    before, after = (
        squad(Orchestrator(Agent("lead", words), books.pay)) for words in ("Lead.", "Lead well.")
    )
    async with comitia.serve(before) as client:
        first = await client.run(before, "Go")
        await (await client.resume(first.run_id, squad=after)).result()
    assert sorted(books.paid) == ["a", "b", "z"]


async def test_the_order_of_arguments_does_not_make_another_act(comitia):
    paid = []

    @tool
    def pay(order: str, cents: int) -> None:
        paid.append(order)

    before, after = (
        squad(ToolStep(pay, arguments))
        for arguments in ({"order": "a", "cents": 5}, {"cents": 5, "order": "a"})
    )
    async with comitia.serve(before) as client:
        first = await client.run(before, "Go")
        await (await client.resume(first.run_id, squad=after)).result()
    assert paid == ["a"]


async def test_a_tool_that_waits_for_a_thread_never_starts_once_its_run_is_cancelled(comitia):
    comitia.settings.max_activities = 2
    acted, released, stuck = [], threading.Event(), []

    @tool(timeout=0.2)
    def hang(task: str) -> None:
        stuck.append(task)
        released.wait(60)
        stuck.pop()

    @tool
    def pay(task: str) -> None:
        acted.append(task)

    async with comitia.serve(tools=[hang, pay]) as client:
        for _ in range(2):
            await fails(await client.start(squad("hang"), "Go"), "OutcomeUnknown")
        run = await client.start(squad("pay"), "late")
        await eventually(lambda: _has_steps(run))
        await run.cancel()
        with pytest.raises(RunCancelledError):
            await run.result()
        released.set()
        await eventually(lambda: not stuck)
        await client.run(squad("pay"), "next")
        assert acted == ["next"]
        # It never began, so nobody has to be asked whether it acted.
        await (await client.resume(run.run_id)).result()
    assert acted == ["next", "late"]


async def _has_steps(run):
    await asyncio.sleep(0.1)
    return (await run.state()).is_open and (await run.report()).steps


async def test_a_result_outwaits_a_file_store_that_is_down(comitia, monkeypatch):
    acted, refusals, write = [], [], FolderArtifacts._write

    def flaky(self, key, data):
        if acted and len(refusals) < 4:
            refusals.append(key)
            raise UnavailableError("The bucket is down.")
        write(self, key, data)

    monkeypatch.setattr(FolderArtifacts, "_write", flaky)

    # The wait is longer than the tool's timeout, which counts only the tool's own time.
    @tool(timeout=1)
    def invoice(order: str, ctx: ToolContext) -> str:
        ctx.save("invoice.txt", order)
        acted.append(order)
        return "sent"

    result, _ = await finish(comitia, squad(invoice))
    assert (result.output, [file.name for file in result.files], len(acted)) == ("sent", ["invoice.txt"], 1)
