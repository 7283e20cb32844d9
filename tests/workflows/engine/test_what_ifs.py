"""`resume --set` and `resume --dry`."""

import pytest
from pydantic import BaseModel

from comitia import (
    Agent,
    Approval,
    Chat,
    Each,
    From,
    InputError,
    Parallel,
    Pipeline,
    Review,
    RunFailedError,
    Step,
    ToolError,
    guard,
    tool,
)
from comitia.quality.cost import cost_report
from comitia.testing import call
from tests.helpers import YES, agents, gates, squad


def mailer(**options):
    sent = []

    @tool(**options)
    def send(text: str) -> str:
        sent.append(text)
        return f"Sent as number {len(sent)}. {'And so on. ' * 200}"

    return send, sent


async def ended(starting):
    run = await starting
    return await run.result(), await run.report()


def stand_ins(report):
    return [(call.arguments["text"], call.stand_in) for call in report.tool_calls]


@pytest.mark.usefixtures("either_store")
async def test_a_dry_run_lets_no_tool_act_and_leaves_the_real_run_as_it_was(comitia, model):
    (send, sent), [writer] = mailer(), agents("writer")
    flow = squad(Pipeline(writer, Approval("Send?"), send))
    model.script("writer", "Hello", "Hello", "Changed", "Changed")
    async with comitia.serve(flow) as client:
        real = await client.start(flow, "Write", id="mail", context={"customer": "acme"})
        await gates(real)
        with pytest.raises(InputError, match="still open"):
            await client.resume("mail", dry=True)
        await real.approve(by="ana")
        first = await real.result()

        same, report = await ended(client.resume("mail", dry=True, from_step="pipeline"))
        assert same.dry and report.run.purpose == "what_if" and report.run.parent_run_id == real.run_id
        assert (same.output, same.usage.calls) == (first.output, 1)
        assert stand_ins(report) == [("Hello", "recorded")]

        other, report = await ended(client.resume("mail", dry=True, from_step="writer"))
        assert other.output == "[Not run: send would act here.]"
        assert stand_ins(report) == [("Changed", "placeholder")]
        assert [gate.status for gate in report.approvals] == ["skipped"]

        # A resume of a dry run is dry, whatever it is asked, and reuses that run's work.
        again, report = await ended(client.resume(other.run_id))
        assert again.dry and again.output == other.output and not report.calls
        assert sent == ["Hello"] and (await client.handle("mail")).run_id == real.run_id

        # The real lineage has neither the dry reply, nor its skipped gate, nor its placeholder.
        resumed = await client.resume("mail", outputs={"writer": "Changed"})
        await gates(resumed)
        await resumed.approve(by="ana")
        result = await resumed.result()
        assert not result.dry and result.usage == first.usage and sent == ["Hello", "Changed"]
        cost = await client.store.read(cost_report)
        assert (cost.total.calls, cost.apart["what_if"].calls, cost.tasks.completed) == (1, 2, 1)


async def test_a_real_resume_repeats_all_that_a_dry_one_did_in_its_place(comitia, model):
    send, sent = mailer()
    clerk = Agent("clerk", "Send.", tools=[send])
    flow = squad(Each(clerk))
    model.always("clerk", lambda asked: "Done." if asked.tool_results else call("send", text=asked.step))
    async with comitia.serve(flow) as client:
        stopped = await client.run(flow, "Send", input=["a"], budget={"calls": 1})
        assert stopped.stop_reason == "budget_exceeded" and len(sent) == 1
        both = squad(Pipeline(Each(clerk), Agent("closer", "Close.", tools=[send])))
        model.always("closer", lambda asked: "Shut." if asked.tool_results else call("send", text="last"))
        given = {"squad": both, "budget": {"calls": 9}}
        dry, _ = await ended(client.resume(stopped.run_id, dry=True, **given))
        assert dry.ok and len(sent) == 1
        real, report = await ended(client.resume(stopped.run_id, **given))
    assert real.ok and sent[-1] == "last" and len(report.calls) == dry.usage.calls == 4
    assert not any(step.reused for step in report.steps)


async def test_an_agent_that_is_asked_afresh_hears_what_its_tool_said_in_the_same_order(comitia, model):
    answers = iter(["queued", "shipped"])

    @tool(approval=True)
    def track(text: str) -> str:
        return next(answers)

    flow = squad(Agent("clerk", "Track.", tools=[track]))
    edited = squad(Agent("clerk", "Track it kindly.", tools=[track]))
    model.script("clerk", *[call("track", text="7")] * 2, "Shipped.")
    async with comitia.serve(flow) as client:
        real = await client.start(flow, "Where?")
        async for gate in real.approvals():
            await real.approve(gate.id, by="ana")
        model.script("clerk", *[call("track", text="7")] * 3, call("track", text="8"), call("track"), "So.")
        _, report = await ended(client.resume(real.run_id, dry=True, squad=edited))
    heard = [str(result["content"]) for result in model.requests[-1].tool_results]
    assert all(
        word in text
        for word, text in zip(["queued", "shipped", "shipped", "Not run", "invalid"], heard, strict=True)
    )
    assert stand_ins(report) == [("7", "recorded")] * 3 + [("8", "placeholder")]


async def test_a_conversation_goes_on_in_a_dry_run_and_not_in_the_real_one(comitia, model):
    send, sent = mailer()
    flow = squad(Chat(Agent("host", "Talk.", tools=[send])))
    model.script("host", "Hello.", call("send", text="Hi"), "Sent.", "Bye.")
    async with comitia.serve(flow) as client:
        real = await client.start(flow, "Hello?")
        await real.reply()
        await real.cancel()
        await real.closed()
        dry = await client.resume(real.run_id, dry=True)
        assert (await dry.say("Send it", end=True)).text == "Sent." and sent == []
        resumed = await client.resume(real.run_id)
        await resumed.say("Leave it", end=True)
        said = [[message.text for message in (await run.report()).messages] for run in (dry, resumed)]
    assert said == [["Hello?", "Hello.", "Send it", "Sent."], ["Hello?", "Hello.", "Leave it", "Bye."]]
    assert "Send it" not in model.requests[-1].text


async def test_a_guard_that_a_dry_run_adds_sees_the_recorded_results(comitia, model):
    send, sent = mailer()

    @guard(on="tool_result")
    def mask(text: str) -> str:
        return text.replace("number 1", "[number]")

    clerk = Agent("clerk", "Send.", tools=[send])
    model.always("clerk", lambda asked: asked.last[:20] if asked.tool_results else call("send", text="Hi"))
    guarded = squad(clerk, guards=[mask])
    async with comitia.serve(guarded) as client:
        real, before = await ended(client.start(squad(clerk), "Send"))
        dry, after = await ended(client.resume(real.run_id, dry=True, squad=guarded))
    assert "number 1" in real.output and "[number]" in dry.output and sent == ["Hi"]
    assert before.run.definition != after.run.definition


class Order(BaseModel):
    total: int


async def test_a_set_output_is_checked_and_stays_until_its_step_is_done_afresh(comitia, model):
    reader, [rival, closer] = Agent("reader", "Read.", output=Order), agents("rival closer")
    both = Parallel(Step(reader, id="order"), rival)
    flow = squad(Pipeline(both, Step(closer, input=From("steps.order.total"), save="note.md")))
    model.script("reader", {"total": 1}, {"total": 5})
    model.always("rival", "No.")
    model.always("closer", lambda asked: asked.last[-30:])
    async with comitia.serve(flow) as client:
        run = (await client.run(flow, "Read")).run_id
        for outputs, said in [
            ({"order": {"total": "many"}}, "does not fit: total"),
            ({"rival": ["a"]}, "the step gave text, and this is a list"),
            ({"rival": " "}, "it is empty"),
            ({"parallel": {"order": {"total": 1}}}, "exactly these fields: order, rival"),
            ({"rival": "x", "parallel": {}}, "Set one of them"),
            ({"closr": "x"}, "does not name one step"),
        ]:
            with pytest.raises(RunFailedError, match=said):
                await ended(client.resume(run, outputs=outputs))
        result, report = await ended(client.resume(run, outputs={"order": '{"total": "2"}'}))
        assert "2" in result.output and [entry.agent for entry in report.calls] == ["closer"]
        assert [step.output for step in report.steps if step.details.get("replaced")] == [{"total": 2}]

        long = "Long. " * 20_000
        whole = {"parallel": {"order": {"total": 3}, "rival": long}}
        result, _ = await ended(client.resume(result.run_id, outputs=whole))
        assert "3" in result.output
        kept = await client.resume(result.run_id, outputs={"closer": "By hand."})
        assert (await kept.result()).output == "By hand." and await kept.read_file("note.md") == b"By hand."
        fresh, _ = await ended(client.resume(kept.run_id, from_step="order"))
        assert fresh.output == "By hand." and model.counts == {"reader": 2, "rival": 1, "closer": 3}


async def test_setting_mends_a_failed_tool_and_never_passes_over_a_person(comitia, model):
    (send, sent), [writer, editor] = mailer(approval=True), agents("writer editor")

    @tool
    def look_up(text: str) -> str:
        raise ToolError("The service is down.")

    checked = Pipeline(look_up, Approval("Right?"), id="checked")
    flow = squad(Pipeline(Review(writer, editor), checked, send))
    model.always("writer", "Draft")
    model.always("editor", YES)
    async with comitia.serve(flow) as client:
        real = await client.start(flow, "Write")
        with pytest.raises(RunFailedError, match="is down"):
            await real.result()
        # No run has reached this approval, so only the definition shows it.
        with pytest.raises(RunFailedError, match="could pass over a person's decision"):
            await ended(client.resume(real.run_id, outputs={"checked": "Fine"}))
        mended = await client.resume(real.run_id, outputs={"look_up": "Found"})
        async for gate in mended.approvals():
            await (mended.reject if gate.tool else mended.approve)(gate.id, by="ana")
        assert (await mended.result()).stop_reason == "rejected"
        for step in ("approval", "checked", "send"):
            with pytest.raises(RunFailedError, match="what a person must decide"):
                await ended(client.resume(mended.run_id, outputs={step: "Fine"}))
        assert (await ended(client.resume(mended.run_id, dry=True)))[0].stop_reason == "rejected"

        request = {"resume": mended.run_id[-12:], "dry": True, "outputs": {"checked": "Another"}}
        temporal = await client.connection.get()
        result = await temporal.execute_workflow(
            "Squad", request, id=real.run_id, task_queue=client.task_queue
        )
    assert result["dry"] and result["ok"] and "Not run" in result["output"] and sent == []
    assert model.counts == {"writer": 1, "editor": 1}
