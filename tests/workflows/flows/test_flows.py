"""What a flow can do, and where it can stand."""

import threading
from datetime import UTC, datetime
from typing import Literal

import pytest
from pydantic import BaseModel, SecretStr, field_validator

from comitia import (
    Agent,
    Budget,
    Each,
    Flow,
    Orchestrator,
    Parallel,
    Pipeline,
    RefusedError,
    RejectedError,
    Review,
    RunCancelledError,
    RunFailedError,
    StepError,
    ToolError,
    flow,
    tool,
)
from comitia.testing import HttpError, Reply, call
from tests.helpers import NO, YES, agents, finish, gates, squad

writer, critic, slow, lead = agents("writer critic slow lead")


class Verdict(BaseModel):
    approved: bool
    reason: str

    @field_validator("reason")
    @classmethod
    def _says_something(cls, reason):
        assert reason, "Give a reason."
        return reason


class Order(BaseModel):
    sku: str
    count: int
    card: SecretStr = SecretStr("")


@tool
def echo(value: object) -> object:
    return value


@tool
def refuse(reason: str) -> str:
    raise ToolError(reason)


async def test_a_loop_an_approval_and_an_event_make_one_run(comitia, model, forgetful):
    published = []

    @tool
    def publish(text: str, price: int) -> str:
        published.append((text, price))
        return "x" * 3_000_000

    @flow(uses=["writer", critic, publish])
    async def refine(run: Flow, brief: str) -> dict:
        began = run.now()
        draft = await run.step("writer", brief)
        while not (verdict := await run.step(critic, draft, output=Verdict)).approved:
            draft = await run.step("writer", verdict.reason)
        draft = await run.approve(draft, "Publish?", timeout="3d")
        await run.sleep(0.1)
        price = await run.event("paid", timeout="7d")
        page = await run.step(publish, {"text": draft, "price": price})
        return {"size": len(page), "task": run.task, "for": run.context["tenant"], "began": began}

    model.script("writer", "First", "Second")
    model.script("critic", {"approved": False, "reason": ""}, NO, YES)
    post, before = squad(refine, agents=[writer]), datetime.now(UTC)
    async with comitia.serve(post) as client:
        run = await client.start(post, "Announce it", context={"tenant": "acme"})
        (gate,) = await gates(run)
        assert (await run.send("paid", 5)).status == "kept"
        await run.approve(by="ana", edit="Edited")
        result, report = await run.result(), await run.report()
    model.verify()
    assert before <= datetime.fromisoformat(result.output.pop("began")) <= gate.requested_at
    assert result.output == {"size": 3_000_000, "task": "Announce it", "for": "acme"}
    assert (gate.subject, published, result.usage.calls) == ("Second", [("Edited", 5)], 5)
    assert "Give a reason" in model.requests_of("critic")[1].last
    names = "writer critic writer critic approval sleep paid publish".split()  # noqa: SIM905
    assert [step.path for step in report.steps] == [
        "refine",
        *(f"refine/{n}/{x}" for n, x in enumerate(names, 1)),
    ]
    assert report.steps[0].usage.usd == pytest.approx(result.usage.usd)


async def test_values_keep_their_types_between_steps_and_through_an_edit(comitia, model):
    clerk = Agent("clerk", "Take the order.", output=Order)

    @tool
    def restock(order: Order) -> list[Order]:
        return [Order(sku=order.card.get_secret_value(), count=0)]

    @flow
    async def first(run: Flow, orders: list[Order]) -> Order:
        return orders[0]

    @flow(uses=[clerk, restock, first, writer])
    async def shop(run: Flow):
        order = await run.approve(await run.step(first, [await run.step(clerk)]))
        assert (await run.step(restock, order))[0].sku == "4242"
        size = await run.step(writer, output=Literal["small", "large"])
        words = await run.step(writer, output=list[str])
        try:
            await run.event("paid", output=int)
        except StepError as error:
            return [order.count, order.card.get_secret_value(), size, words, error.kind, error.output]

    model.script("clerk", {"sku": "a", "count": 1, "card": "4242"})
    model.script("writer", '"large"', '["a", "b"]')
    async with comitia.serve(squad(shop)) as client:
        run = await client.start("test", "Go")
        (gate,) = await gates(run)
        with pytest.raises(RefusedError, match="does not fit"):
            await run.approve(by="ana", edit={**gate.subject, "count": "many"})
        await run.approve(by="ana", edit={**gate.subject, "count": 2})
        await run.send("paid", "soon")
        assert (await run.result()).output == [2, "4242", "large", ["a", "b"], "InvalidOutput", "soon"]


async def test_gather_and_race_abandon_what_they_no_longer_need(comitia, model, forgetful):
    never = threading.Event()

    @flow(uses=[writer, slow, echo, refuse])
    async def busy(run: Flow):
        async def twice(word):
            return await run.step(echo, await run.step(echo, word) + word)

        async def once_slow_has_begun():
            return await run.step(writer, await run.event("begun"))

        found = [await run.gather(twice("a"), twice("a"), run.step(echo, 1)), await run.gather()]
        found.append(await run.race(run.step(refuse, "No."), run.step(slow), once_slow_has_begun()))
        mixed = await run.gather(run.step(refuse, "No."), run.event("x", 0.01), return_exceptions=True)
        found.append([type(one).__name__ for one in mixed])
        try:
            await run.gather(run.approve("Never decided"), run.step(refuse, "Out of stock."))
        except StepError as error:
            found.append([error.kind, error.stop_reason])
        # Both have come, and the one that loses must not be lost.
        first = await run.race(run.event("left"), run.event("right"))
        return [*found, sorted([first, await run.event("right" if first == "l" else "left")])]

    model.script("slow", Reply("Late", hold=never))
    model.script("writer", "Quick")
    async with comitia.serve(squad(busy)) as client:
        run = await client.start("test", "Go")
        await run.send("left", "l"), await run.send("right", "r")
        await model.seen("slow")
        await run.send("begun")
        result, report = await run.result(), await run.report()
    never.set()
    errors = [["StepError", "TimeoutError"], ["ToolFailed", None]]
    assert result.output == [["aa", "aa", 1], [], "Quick", *errors, ["l", "r"]]
    assert [step.status for step in report.steps if step.name in ("slow", "approval")] == ["cancelled"] * 2
    assert {gate.status for gate in report.approvals} <= {"withdrawn"}
    assert {entry.agent for entry in report.calls} == {"slow", "writer"}
    assert result.usage.usd == pytest.approx(sum(entry.usage.usd for entry in report.calls))


async def test_a_flow_is_a_reviewer_a_worker_and_an_item_and_runs_patterns(comitia, model):
    pair, stubborn = Parallel(echo, writer), Review(writer, critic, max_rounds=1)

    @flow
    async def is_short(run: Flow, draft: str) -> Verdict:
        return Verdict(approved=len(draft) < 6, reason="Shorter.")

    @flow(uses=[echo])
    async def shout(run: Flow, text: str) -> str:
        """Says it louder."""
        return await run.step(echo, text.upper())

    @flow(uses=[pair, stubborn])
    async def outer(run: Flow, rows: list[dict]):
        try:
            await run.step(stubborn)
        except StepError as error:
            return [await run.step(pair, rows[1]["output"]), error.kind, error.stop_reason, error.output]

    model.script("writer", "Too long", "Short", "Best", "Beside")
    model.script("critic", NO)
    model.script("lead", call("shout", task="hey"), "Led")
    tree = Pipeline(Review(writer, is_short), Orchestrator(lead, shout), Each(shout, input=["a", "b"]), outer)
    result, _ = await finish(comitia, squad(tree))
    model.verify()
    assert result.output == [{"echo": "B", "writer": "Beside"}, None, "max_rounds", "Best"]
    assert "Shorter." in model.requests_of("writer")[1].last
    assert "Says it louder." in str(model.requests_of("lead")[0].body["tools"])
    assert "HEY" in model.requests_of("lead")[1].last


async def test_a_flow_that_names_a_no_or_an_expiry_goes_on(comitia, forgetful):
    @flow(uses=[echo])
    async def patient(run: Flow):
        try:
            await run.gather(run.approve("A"), run.approve("B"))
        except StepError:
            return "A no is no StepError."
        except (KeyError, RejectedError) as no:
            said = await run.step(echo, [no.by, no.comment, no.output])
        try:
            await run.approve("C", timeout=0.01)
        except TimeoutError:
            return await run.step(echo, said)

    async with comitia.serve(squad(patient)) as client:
        run = await client.start("test", "Go")
        gate = next(gate for gate in await gates(run, 2) if gate.subject == "B")
        await run.reject(gate.id, by="ana", comment="Too dear.")
        assert (await run.result()).output == ["ana", "Too dear.", "B"]


async def test_the_budget_and_a_cancellation_are_never_delivered(comitia, model):
    caught = []

    @flow(uses=[writer])
    async def greedy(run: Flow, wants: str):
        while True:
            try:
                await (run.step(writer) if wants == "money" else run.event("never"))
            except BaseException as error:
                caught.append(type(error))

    model.always("writer", "More")
    async with comitia.serve(squad(greedy, budget=Budget(calls=3))) as client:
        result = await client.run("test", "money")
        waiting = await client.start("test", "time")
        await waiting.wait()
        await waiting.cancel()
        with pytest.raises(RunCancelledError):
            await waiting.result()
        assert caught == []
    assert (result.stop_reason, result.output, len(model.requests)) == ("budget_exceeded", "More", 3)


async def test_a_resume_takes_the_same_way_through_fallbacks_races_and_times(comitia, model, forgetful):
    acts, never = [], threading.Event()

    @tool
    def act(what: str) -> str:
        acts.append(what)
        return what

    @flow(uses=[writer, critic, slow, lead, act])
    async def winding(run: Flow):
        async def once_slow_has_begun():
            return await run.step(act, await run.event("begun"))

        try:
            await run.step(critic)
        except StepError:
            await run.step(act, f"fell back at {run.now()}")
        await run.race(run.step(slow), once_slow_has_begun())
        await run.step(writer)
        try:
            return await run.step(lead)
        except StepError:
            await run.step(act, "warned")
            raise

    model.always("critic", HttpError(400))
    model.script("slow", Reply("Late", hold=never))
    model.script("writer", "One")
    model.always("lead", HttpError(400))
    async with comitia.serve(squad(winding)) as client:
        run = await client.start("test", "Go")
        await model.seen("slow")
        await run.send("begun", "won")
        with pytest.raises(RunFailedError, match=r"ModelRejected: winding/\d/lead"):
            await run.result()
        model.always("critic", "Up again"), model.script("lead", "Two")
        resumed = await client.resume(run.run_id)
        assert (await resumed.result()).output == "Two"
        steps = (await resumed.report()).steps
    never.set()
    model.verify()
    assert acts[1:] == ["won", "warned"]
    assert [(step.name, step.status) for step in steps if not step.reused] == [
        ("winding", "done"),
        ("lead", "done"),
    ]


async def test_a_wide_gather_goes_out_in_several_answers(comitia):
    @flow
    async def wide(run: Flow):
        return len(await run.gather(*(run.sleep(0) for _ in range(300))))

    assert (await finish(comitia, squad(wide)))[0].output == 300


def test_the_fixture_runs_rehearses_and_compares_a_flow(comitia, model):
    @flow(uses=[critic, echo])
    async def paid(run: Flow):
        verdict = await run.step(critic, output=Verdict)
        order = await run.event("paid", output=Order)
        return await run.step(echo, await run.approve([verdict.approved, order.count]))

    model.always("critic", YES)
    events = {"paid": Order(sku="a", count=3)}
    assert comitia.run(squad(paid), "Go", approve=True, events=events).output == [True, 3]
    assert "Not run" in comitia.run(squad(paid), "Go", approve=True, rehearse=True).output
    assert "Not run" in comitia.run(squad(paid), "Go", purpose="comparison").output
    with pytest.raises(AssertionError, match="waits for the event 'paid'"):
        comitia.run(squad(paid), "Go")


async def test_a_flow_asks_people_and_a_resume_does_not_ask_again(comitia, forgetful):
    @flow(uses=[refuse])
    async def intake(run: Flow):
        order = await run.ask("What would you like?", output=Order, people=run.context["requester"])
        size = await run.ask("Which size?", choices=["S", "L"], subject=order.sku)
        try:
            await run.ask("Why?")
        except RejectedError as no:
            await run.sleep(0), await run.approve("Go on?", timeout=0.01, on_timeout="approve")
            await run.step(refuse, f"{order.count} of {size}, {no.comment}")

    async with comitia.serve(squad(intake)) as client:
        run = await client.start("test", "Go", context={"requester": "ana"})
        async for gate in run.approvals():
            if gate.answer_schema:
                for answer, by, why in (({"sku": "a"}, "ana", "does not fit"), ({}, "bo", "may not answer")):
                    with pytest.raises(RefusedError, match=why):
                        await run.answer(gate.id, answer, by=by)
                await run.answer(gate.id, {"sku": "a", "count": 2}, by="ana")
            elif gate.choices:
                await run.answer(gate.id, "L", by=gate.subject)
            elif gate.kind == "question":
                await run.reject(gate.id, by="ana", comment="private")
        for ended in (run, await client.resume(run.run_id)):
            with pytest.raises(RunFailedError, match="2 of L, private"):
                await ended.result()
