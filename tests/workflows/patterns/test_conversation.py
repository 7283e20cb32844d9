import asyncio
import re

import pytest

from comitia import Agent, Budget, Pipeline, RefusedError, Swarm, tool
from comitia.testing import HttpError, Reply, call
from comitia.workflows.patterns import swarm_turns
from tests.helpers import histories, workflow_of
from tests.workflows.patterns.helpers import agents, block_types, finish, impose, in_every_condition, squad

desk, billing, closer = agents("desk billing closer")


def chat(desk=desk, **options):
    return Swarm(desk, {desk: [billing], billing: [desk]}, interactive=True, **options)


CHAT = squad(chat())


def echo(request):
    return Reply(f"Re: {request.last.split('<message from=')[-1].splitlines()[1]}", thinking="Hm.")


@in_every_condition
async def test_a_conversation_goes_on_with_whoever_holds_it_until_it_is_ended(comitia, model, condition):
    impose(comitia, condition)
    staged = squad(Pipeline(chat(), closer))
    model.script("desk", Reply("Hello", thinking="Greet."), "Which order?", call("handoff_to_billing"))
    model.script("billing", Reply("Refunded", thinking="Pay."), "Goodbye " * 1000)
    model.script("closer", "Filed")
    async with comitia.serve(staged) as client:
        run = await client.start(staged, "FIRST")
        assert (await run.wait()).listening
        answers = [await run.say("SECOND"), await run.say("THIRD " * 4000), await run.say("FOURTH", end=True)]
        result = await run.result()
        with pytest.raises(RefusedError):
            await run.say("FIFTH")
    model.verify()
    said = [(answer.agent, answer.text) for answer in answers]
    assert said == [("desk", "Which order?"), ("billing", "Refunded"), ("billing", "Goodbye " * 1000)]
    third = model.requests_of("desk")[2]
    assert [message["role"] for message in third.body["messages"]] == ["user", "assistant"] * 2 + ["user"]
    assert "thinking" in block_types(third)
    handed, last = model.requests_of("billing")
    places = [handed.text.index(words) for words in ("FIRST", "Hello", "SECOND", "Which order?", "THIRD")]
    assert places == sorted(places)
    assert handed.text.count("SECOND") == 1
    assert last.usage["cache_read_input_tokens"] > 5000
    assert "Goodbye" in model.requests_of("closer")[0].text
    assert (result.ok, result.output) == (True, "Filed")


async def test_messages_sent_together_are_each_answered_across_continue_as_new(comitia, model):
    comitia.settings.history_events = 30
    model.script("desk", "Hello")
    model.always("desk", echo)
    async with comitia.serve(CHAT) as client:
        run = await client.start(CHAT, "Hi")
        await (await workflow_of(client, run)).signal("message", {"text": "By signal"})
        answers = []
        for wave in ((0, 1, 2), (3, 4, 5)):
            answers += await asyncio.gather(*(run.say(f"Number {number}") for number in wave))
        await run.say(end=True)
        result = await run.result()
        assert len(await histories(client, run)) > 1
    model.verify()
    assert [answer.text for answer in answers] == [f"Re: Number {number}" for number in range(6)]
    assert (result.ok, result.usage.calls) == (True, 8)
    assert "Re: By signal" in model.requests[-1].text


async def test_a_limit_or_a_fault_answers_its_message_and_the_conversation_goes_on(comitia, model):
    limited = squad(chat(max_handoffs=1))
    model.script("desk", "Hello", call("handoff_to_billing"))
    model.script("billing", call("handoff_to_desk"), HttpError(400), call("handoff_to_desk"))
    model.script("desk", "Here I am")
    async with comitia.serve(limited) as client:
        run = await client.start(limited, "Hi")
        bounced, failed, answered = [await run.say(text) for text in ("ONE", "TWO", "THREE")]
    model.verify()
    assert (bounced.ok, bounced.stop_reason) == (False, "max_handoffs")
    assert "handed over too many times" in bounced.text
    assert (failed.ok, failed.error.kind) == (False, "ModelRejected")
    assert (answered.ok, answered.text) == (True, "Here I am")
    assert [model.requests[-1].text.count(text) for text in ("ONE", "TWO", "THREE")] == [1, 1, 1]


async def test_the_budget_answers_its_message_and_each_resume_keeps_the_conversation(comitia, model):
    model.script("desk", "Hello")
    model.always("desk", echo)
    async with comitia.serve(CHAT) as client:
        run = await client.start(CHAT, "Hi", budget=Budget(calls=2))
        assert (await run.say("ONE")).ok
        assert (await run.say("TWO")).stop_reason == "budget_exceeded"
        result = await run.result()
        assert (result.stop_reason, result.output) == ("budget_exceeded", "Re: ONE")
        run = await client.resume(run.run_id, budget=Budget(calls=10))
        assert (await run.say("THREE")).text == "Re: THREE"
        await run.cancel()
        await run.closed()
        run = await client.resume(run.run_id)
        await run.say("FOUR", end=True)
        result = await run.result()
    model.verify()
    assert result.usage.calls == len(model.requests) == 5
    assert all(f"Re: {text}" in model.requests[-1].text for text in ("ONE", "TWO", "THREE"))


async def test_an_idle_conversation_ends_with_its_last_reply(comitia, model):
    comitia.settings.history_events = 1
    model.script("desk", "Hello")
    result, steps = await finish(comitia, squad(chat(idle_timeout=1)))
    assert (result.ok, result.output, steps["swarm"].details["ended"]) == (True, "Hello", "idle")


async def test_a_sender_waits_through_a_gate_and_the_same_request_later_asks_again(comitia, model):
    paid = []

    @tool(approval=True)
    def refund(amount: int) -> str:
        """Refund."""
        paid.append(amount)
        return "Paid"

    gated = squad(chat(Agent("desk", "Be desk.", tools=[refund])))
    model.script("desk", "Hello", *[call("refund", amount=5), "Refunded"] * 2)
    async with comitia.serve(gated) as client:
        run = await client.start(gated, "Hi")
        gates = run.approvals()
        for _ in range(2):
            saying = asyncio.create_task(run.say("Refund me"))
            await run.approve((await anext(gates)).id, by="ana")
            assert (await saying).text == "Refunded"
        await gates.aclose()
    assert paid == [5, 5]


async def test_requests_and_histories_stay_bounded_in_a_long_conversation(comitia, model):
    comitia.settings.history_events = 120
    long = squad(chat(Agent("desk", "Be desk.", compact_at=1000)))
    model.script("desk", "Hello")
    model.always("desk", "A reply. " * 40)
    model.always("summariser", "They talked.")
    async with comitia.serve(long) as client:
        run = await client.start(long, "THE-TASK")
        for number in range(24):
            assert (await run.say(f"Message {number}. " + "Words. " * 40)).ok
        await run.say(end=True)
        await run.result()
        lengths = [len(history.events) for history in await histories(client, run)]
    model.verify()
    requests = model.requests_of("desk")
    assert len(lengths) > 3
    assert max(lengths) < 200
    assert 3 <= model.counts["summariser"] <= 12
    assert max(len(request.text) for request in requests) < 4 * 1100
    assert all("THE-TASK" in request.text for request in requests)
    assert all(f"Message {number}." in request.last for number, request in enumerate(requests[1:]))


async def test_turns_are_joined_now_and_then_and_nothing_is_lost(comitia, model, monkeypatch):
    monkeypatch.setattr(swarm_turns, "JOINED_EVERY", 3)
    replies = iter(range(7))
    model.always("desk", lambda _: Reply(f"Reply {next(replies)}", thinking="Hm."))
    async with comitia.serve(CHAT) as client:
        run = await client.start(CHAT, "Word 0")
        for number in range(1, 7):
            await run.say(f"Word {number}")
    model.verify()
    assert [len(request.body["messages"]) for request in model.requests] == [1, 3, 1, 3, 5, 1, 3]
    said = [f"{kind} {number}" for number in range(7) for kind in ("Word", "Reply")]
    assert re.findall(r"(?:Word|Reply) \d", model.requests[-1].text) == said[:-1]
