import asyncio
import logging
import re
import threading
import time

import pytest
from pydantic import BaseModel

from comitia import (
    Agent,
    Approval,
    Blocked,
    Chat,
    Each,
    File,
    Flow,
    GuardContext,
    InputError,
    Orchestrator,
    Pipeline,
    Question,
    RefusedError,
    RunFailedError,
    Schedules,
    SquadError,
    ToolContext,
    ToolError,
    Wait,
    deps,
    experiment_of,
    flow,
    guard,
    load_squad,
    start_comparison,
    tool,
)
from comitia.memory import Document
from comitia.starter.events import TextEvent
from comitia.testing import Reply, ToolCall, call
from tests.helpers import finish, gates, idle_client, squad, workflow_of
from tests.leaks import leaks
from tests.workflows.patterns.helpers import delegate

SECRET = r"\w+@hidden"


@guard(on=["input", "message", "tool_result", "output"])
def mask(text: str, ctx: ToolContext) -> str:
    if "abuse" in text:
        raise Blocked("I can only help with orders.")
    return re.sub(SECRET, "[email]", text)


class Contact(BaseModel):
    address: str


@tool
def look_up(ctx: ToolContext) -> list:
    """Look."""
    ctx.save("saved.txt", "saved@hidden")
    return [
        {"key@hidden": ["value@hidden"], "long": "x " * 2000 + "long@hidden"},
        File("a.csv", "csv@hidden"),
    ]


@tool
def break_down(how: str) -> str:
    """Fail."""
    raise (ToolError if how == "gently" else ValueError)(how + "@hidden")


@tool
def contact() -> Contact:
    """Give a typed result."""
    return Contact(address="typed@hidden")


@tool
def echo(contact: Contact) -> str:
    """Use a typed result."""
    return contact.address.replace("@", " at ")


async def test_what_a_guard_removes_is_nowhere(comitia, model, caplog):
    caplog.set_level(logging.INFO)
    comitia.settings.history_events, comitia.settings.cached_runs = 25, 0
    clerk = Agent("clerk", "Help.", tools=[look_up, break_down], output=Contact)
    calls = [ToolCall("look_up"), *(ToolCall("break_down", {"how": how}) for how in ("gently", "hard"))]
    model.script(
        "clerk",
        Reply("Asking aside@hidden", calls, thinking="It is thought@hidden"),
        call("break_down", how="argument@hidden"),
        {"address": "reply@hidden"},
    )
    guarded = squad(Pipeline(clerk, Approval("Send?"), echo), guards=[mask])
    async with comitia.serve(guarded) as client:
        large = {"from": "input@hidden", "padding": "y " * 40_000}
        files = [("name@hidden.txt", "upload@hidden".encode("utf-16"))]
        run = await client.start("test", "Write to task@hidden", input=large, files=files)
        await gates(run)
        await run.approve(by="ana", comment="Fine, comment@hidden", edit={"address": "edit@hidden"})
        result = await run.result()
        assert await leaks(SECRET, comitia, client, run, log=caplog.text) == set()
        assert await run.read_file("saved.txt") == await run.read_file("a.csv") == b"[email]"
    assert result.output == "[email]"
    assert "Write to [email]" in model.requests[0].text
    assert '{"[email]":["[email]"]' in model.requests[1].last
    assert "ValueError (test_guards.py, line" in caplog.text
    model.verify()


async def test_a_typed_result_and_a_batched_reply_are_guarded(comitia, model):
    model.always("writer", "To batch@hidden")
    flow = Pipeline(contact, echo, Each(Agent("writer", "Write."), input=["a"], batch=True))
    guarded = squad(flow, guards=[mask])
    async with comitia.serve(guarded) as client:
        run = await client.start(guarded, "Go")
        assert "To [email]" in str((await run.result()).output)
        assert await leaks("typed(@| at )hidden|batch@hidden", comitia, client, run) == set()


async def test_each_text_is_seen_once_in_order_and_with_its_context(comitia, model):
    seen = []

    @deps
    def opened():
        yield "pool"

    @guard
    async def first(text: str, ctx: GuardContext) -> str:
        seen.append((ctx.point, ctx.source, ctx.context["tenant"], ctx.deps))
        return f"{text}+1"

    @guard(on=["input", "output"])
    def second(text):
        return f"{text}+2"

    @tool
    def ping() -> str:
        """Ping."""
        return "pong"

    model.script("clerk", call("ping"), "Done")
    guarded = squad(Agent("clerk", "Help.", tools=[ping], guards=[second]), guards=[first], deps=opened)
    result, report = await finish(comitia, guarded, "Task", context={"tenant": "acme"})
    assert (report.run.task, model.requests[1].last, result.output) == ("Task+1+2", "pong+1", "Done+1+2")
    points = [("input", ""), ("tool_result", "ping"), ("output", "clerk")]
    assert seen == [(*point, "acme", "pool") for point in points]


async def test_an_agents_guards_are_its_own(comitia, model):
    inside, outside = Agent("inside", "Read."), Agent("outside", "Write.", guards=[mask])
    model.script("inside", "Reach draft@hidden", "Such abuse")
    model.script("outside", "Sent")
    guarded = squad(Pipeline(inside, outside))
    async with comitia.serve(guarded) as client:
        files = [("list.txt", b"file@hidden")]
        assert (await client.run(guarded, "For task@hidden", files=files)).output == "Sent"
        blocked = await client.run(guarded, "Again")
    assert len(re.findall(SECRET, str(model.requests_of("inside")[0].body))) == 2
    [request] = model.requests_of("outside")
    assert (str(request.body).count("[email]"), re.findall(SECRET, str(request.body))) == (3, [])
    assert (blocked.stop_reason, blocked.output) == ("blocked", "I can only help with orders.")


async def test_a_block_at_each_point(comitia, model):
    @tool
    def fetch() -> str:
        """Fetch."""
        return "fetched abuse"

    @tool
    def act(text: str) -> str:
        """Act."""
        raise AssertionError("Nothing follows a block.")

    model.script("clerk", "Replied abuse", call("fetch"), "Sorry")
    clerk = Agent("clerk", "Help.", tools=[fetch])
    by_agent, by_tool = (squad(Pipeline(first, act), guards=[mask]) for first in (clerk, fetch))
    async with comitia.serve(by_agent) as client:
        runs = []
        for which, task in [(by_agent, "Typed abuse"), (by_agent, "Hello"), (by_tool, "Hello")]:
            runs.append(await client.start(which, task))
            result = await runs[-1].result()
            assert (result.ok, result.stop_reason) == (False, "blocked")
            assert result.output == "I can only help with orders."
        assert (await (await client.resume(runs[0].run_id)).result()).stop_reason == "blocked"
        assert (await client.run(squad(clerk, guards=[mask]), "Hello")).output == "Sorry"
        assert await leaks(r"(Typed|Replied|fetched) abuse", comitia, client, *runs) == set()
    [told] = model.requests[-1].tool_results
    assert told["is_error"] and "only help with orders" in str(told)
    model.verify()


async def test_a_failing_guard_fails_the_step_and_a_resume_neither_pays_nor_acts_again(
    comitia, model, caplog
):
    broken, acts = {"input", "tool_result", "output"}, []

    @guard
    def fragile(text: str, ctx: GuardContext) -> str:
        if ctx.point in broken:
            raise KeyError(text)
        return mask(text, ctx)

    @tool
    def pay() -> str:
        """Pay."""
        acts.append("paid")
        return "Paid payee@hidden"

    model.script("clerk", call("pay"), "Told reply@hidden")
    guarded = squad(Agent("clerk", "Help.", tools=[pay]), guards=[fragile])
    async with comitia.serve(guarded) as client:
        runs = []
        for point in ("input", "tool_result", "output"):
            starts = (
                client.resume(runs[-1].run_id) if point == "output" else client.start(guarded, "t@hidden")
            )
            runs.append(await starts)
            with pytest.raises(
                RunFailedError, match=r"GuardFailed: .*'fragile' raised KeyError \(test_guards.py"
            ):
                await runs[-1].result()
            broken.remove(point)
        runs.append(await client.resume(runs[-1].run_id))
        result = await runs[-1].result()
        assert await leaks(SECRET, comitia, client, *runs, log=caplog.text) == set()
    assert (result.output, result.usage.calls, acts) == ("Told [email]", 2, ["paid"])
    assert model.requests[1].last == "Paid [email]"


async def test_a_resume_that_adds_a_guard_applies_it_to_what_it_reuses(comitia, model):
    model.script("clerk", call("contact"), "Old reply@hidden", "New reply@hidden")
    clerk = Agent("clerk", "Help.", tools=[contact])
    async with comitia.serve(squad(clerk), tools=[mask]) as client:
        first = await client.run("test", "Task")
        again = await client.resume(first.run_id, squad=squad(clerk, guards=[mask]))
        assert (first.output, (await again.result()).output) == ("Old reply@hidden", "New [email]")
    assert "hidden" not in str(model.requests[-1].body)


async def test_a_worker_guards_what_temporals_own_clients_send(comitia, model):
    model.always("clerk", "Draft")
    guarded = squad(Pipeline(Agent("clerk", "Help."), Approval("Send?")), guards=[mask])
    async with comitia.serve(guarded), idle_client(comitia) as client:
        forged = {"by": ["mask"], "seal": "0" * 64}
        request = {"squad": "test", "task": "For task@hidden", "input": ["in@hidden"], "guarded": forged}
        temporal = await client.connection.get()
        await temporal.start_workflow("Squad", request, id=comitia.task_queue, task_queue=comitia.task_queue)
        run = await client.handle(comitia.task_queue)
        [gate] = await gates(run)
        with pytest.raises(RefusedError, match="only help with orders"):
            await run.revise(by="ana", comment="Add abuse")
        revision = {"id": gate.id, "by": "ana", "comment": "Add comment@hidden", "guarded": forged}
        await (await workflow_of(client, run)).signal("revise", revision)
        async for again in run.approvals():
            if again.id != gate.id:
                await run.reject(by="ana", comment="No abuse")
        assert (await run.result()).stop_reason == "rejected"
        assert await leaks(f"{SECRET}|abuse", comitia, client, run) == {"history"}
    assert "Add [email]" in model.requests[1].text


async def test_a_guard_never_changes_approved_arguments(comitia, model):
    @tool(approval=True)
    def send(to: str) -> str:
        """Send."""
        return to

    guarded = squad(send, guards=[mask])
    async with comitia.serve(guarded) as client, idle_client(comitia) as codeless:
        run = await client.start(guarded, "nobody")
        await gates(run)
        for handle in (run, await codeless.handle(run.run_id)):
            with pytest.raises(RefusedError, match="arguments that nobody approved"):
                await handle.approve(by="ana", edit={"to": "ana@hidden"})
        await run.approve(by="ana", edit={"to": "ana"})
        assert (await run.result()).output == "ana"


async def test_a_reply_is_not_streamed_before_its_guard_has_passed_it(comitia, model):
    model.script("clerk", Reply("Write to early@hidden and then wait for some more words", pace=0.15))
    guarded = squad(Agent("clerk", "Help.", guards=[mask]))
    async with comitia.serve(guarded) as client:
        run = await client.start(guarded, "Go")
        shown = [event.text async for event in run.stream() if isinstance(event, TextEvent)]
        assert await leaks(SECRET, comitia, client, run) == set()
    assert shown == ["Write to [email] and then wait for some more words"]


async def test_recalled_passages_are_guarded(comitia, model, memory):
    memory.add(
        [Document(id="a", text="Refunds go to kept@hidden."), Document(id="b", text="Refunds abuse.")], "kb"
    )
    model.script("clerk", "Done")
    await finish(comitia, squad(Agent("clerk", "Help.", memory="kb"), guards=[mask]), "Refunds")
    assert "Refunds go to [email]." in model.requests[0].text
    assert "abuse" not in model.requests[0].text


async def test_the_question_that_a_recalled_reply_answers_is_guarded(comitia, model, real_memory):
    turns = ["Ana: Do refunds go to kept@hidden?", "Ben: Yes, refunds do."]
    real_memory.add([Document(id=f"call/{number}", text=text) for number, text in enumerate(turns)], "kb")
    model.script("clerk", "Done")
    await finish(comitia, squad(Agent("clerk", "Help.", memory="kb"), guards=[mask]), "Refunds")
    assert 'in_reply_to="Do refunds go to [email]?"' in model.requests[0].text
    assert "kept@hidden" not in model.requests[0].text


def test_mistakes_are_named(tmp_path):
    (tmp_path / "tools.py").write_text(
        "from comitia import guard\n@guard\ndef mask(text):\n    return text\n"
    )
    (tmp_path / "s.yaml").write_text("name: s\nagents:\n  a: {instructions: Go., guards: [msak]}\nflow: a\n")
    with pytest.raises(SquadError, match=r"s.yaml:3.*Unknown guard 'msak'.*'mask'"):
        load_squad(tmp_path / "s.yaml")
    with pytest.raises(SquadError, match=r"cannot be on 'outptu'.*'output'"):
        guard(on="outptu")(lambda text: text)
    with pytest.raises(SquadError, match="takes the text"):
        guard(lambda: "")
    with pytest.raises(SquadError, match="@guard"):
        Agent("a", "Go.", guards=[lambda text: text])


async def test_answers_notes_and_set_outputs_are_guarded(comitia, model):
    model.always("clerk", "Done")
    guarded = squad(
        Pipeline(Question("Who?"), Agent("clerk", "Help."), Agent("sender", "Send.")), guards=[mask]
    )
    model.always("sender", "Sent")
    async with comitia.serve(guarded) as served, idle_client(comitia) as codeless:
        for client, left in [(served, set()), (codeless, {"history"})]:
            run = await client.start("test", "Go")
            await gates(run)
            for send in (run.steer, run.answer):
                with pytest.raises(RefusedError, match="only help with orders"):
                    await send("Some abuse", by="ana")
                await send("Use person@hidden", by="ana")
            await run.result()
            assert model.requests_of("clerk")[-1].text.count("Use [email]") == 2
            again = await client.resume(run.run_id, outputs={"clerk": "Set set@hidden"}, dry=True)
            await again.result()
            assert "Set [email]" in model.requests[-1].text
            assert await leaks(f"{SECRET}|abuse", comitia, client, run, again) == left


async def test_events_are_guarded_and_keep_their_order(comitia, model):
    model.always("clerk", "Done")
    guarded = squad(Pipeline(Wait("paid"), Wait("paid"), Agent("clerk", "Help.")), guards=[mask])
    async with comitia.serve(guarded) as client:
        run = await client.start("test", "Go")
        with pytest.raises(RefusedError, match="only help with orders"):
            await run.send("paid", {"note": "Some abuse"})
        await run.send("paid", "first@hidden")
        await run.send("paid", {"by": "second@hidden"})
        await run.result()
        assert '"by":"[email]"' in model.requests[-1].last.replace(" ", "")
        assert await leaks(f"{SECRET}|abuse", comitia, client, run) == set()

        run = await client.start("test", "Go")
        workflow = await workflow_of(client, run)
        await workflow.signal("event", {"name": "paid", "data": "Paid by raw@hidden"})
        # With no data it needs no guard, so it could go first.
        await workflow.signal("event", {"name": "paid"})
        await run.result()
        assert "Paid by [email]" in model.requests[-1].last
        assert await leaks(SECRET, comitia, client, run) == {"history"}


async def test_an_event_that_came_in_time_counts_though_its_guard_is_slow(comitia):
    @guard(on="message")
    async def slow(text: str) -> str:
        await asyncio.sleep(1)
        return text

    async with comitia.serve(squad(Wait("paid", timeout=0.5), guards=[slow])) as client:
        run = await client.start("test", "Go")
        await (await workflow_of(client, run)).signal("event", {"name": "paid", "data": "Paid"})
        assert (await run.result()).output == "Paid"


@flow(uses=[])
async def sign(run: Flow) -> Contact:
    return Contact(address={"mask": "flow@hidden", "block": "Some abuse"}[run.task])


async def test_what_a_flow_returns_is_guarded(comitia):
    async with comitia.serve(squad(sign, guards=[mask])) as client:
        masked, blocked = [await client.start("test", task) for task in ("mask", "block")]
        assert (await masked.result()).output == {"address": "[email]"}
        result = await blocked.result()
        assert (result.stop_reason, result.output) == ("blocked", "I can only help with orders.")
        assert await leaks(f"{SECRET}|abuse", comitia, client, masked, blocked) == set()


async def test_a_leads_guard_sees_what_its_workers_give(comitia, model):
    model.script("lead", delegate(("finder", "Find her")), "Found")
    model.script("finder", "She is worker@hidden")
    await finish(
        comitia, squad(Orchestrator(Agent("lead", "Lead.", guards=[mask]), Agent("finder", "Find.")))
    )
    assert model.requests_of("lead")[1].last == "She is [email]"


async def test_a_client_with_the_code_guards_before_any_worker_is_there(comitia, model):
    model.always("*", "Done")
    chat, plain = (
        squad(flow, guards=[mask]) for flow in (Chat(Agent("clerk", "Help.")), Agent("clerk", "Help."))
    )
    async with idle_client(comitia) as client:
        run = await client.start(chat, "First task@hidden")
        saying = asyncio.create_task(run.say("Early message@hidden", end=True))
        with pytest.raises(InputError, match="only help with orders"):
            await Schedules(client).create(chat, "Daily abuse", every="1d")
        async with comitia.serve(tools=[mask]) as served:
            await saying
            await (await start_comparison(served, experiment_of(plain, plain, ["Case case@hidden"]))).result()
            assert await leaks(SECRET, comitia, client, run) == set()
    assert sum("Case [email]" in request.text for request in model.requests_of("clerk")) == 2


@pytest.mark.parametrize("point", ["output", "tool_result"])
async def test_a_worker_that_stops_while_guards_are_at_work_lets_them_finish(comitia, model, point):
    entered = threading.Event()

    @guard(on=point)
    def slow(text):
        if not entered.is_set():
            entered.set()
            time.sleep(2.5)
        return text

    @tool
    def find() -> str:
        """Find."""
        return "found@hidden"

    model.script("clerk", *([call("find")] if point == "tool_result" else []), "Write to ada@hidden")
    guarded = squad(Agent("clerk", "Help.", tools=[find]), guards=[slow, mask])
    async with comitia.serve(guarded) as client:
        run = await client.start(guarded, "Go")
        assert await asyncio.to_thread(entered.wait, 60)
    async with comitia.serve(guarded) as client:
        assert (await (await client.handle(run.run_id)).result()).output == "Write to [email]"
