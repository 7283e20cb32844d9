import asyncio
import threading

import pytest
from pydantic import BaseModel
from temporalio import workflow
from temporalio.common import SearchAttributeKey

from comitia import (
    Agent,
    Approval,
    Budget,
    Chat,
    From,
    NotFoundError,
    Parallel,
    Pipeline,
    RefusedError,
    RunFailedError,
    Squad,
    SquadError,
    Step,
    Swarm,
)
from comitia.testing import HttpError, Reply, ToolCall
from comitia.workflows.people import messages
from tests.helpers import workflow_of
from tests.workflows.patterns.helpers import agents, finish, impose, in_every_condition, results, squad


class Brief(BaseModel):
    product: str
    days: int


desk, writer = agents("desk writer")
intake = Agent("intake", "Ask for the brief.", output=Brief)
CHAT = squad(Chat(desk))
STAGED = squad(Pipeline(Chat(intake, id="brief"), Step(writer, input=From("steps.brief.days")), Approval()))


async def said(run, **page):
    return [(each.number, each.text, each.status) for each in await run.messages(**page)]


def ending(words="", **brief):
    return Reply(words, [ToolCall("end_conversation", brief)])


@in_every_condition
async def test_an_intake_ends_its_conversation_with_a_typed_brief_for_the_next_stage(
    comitia, model, condition
):
    impose(comitia, condition)
    model.script("intake", "By when?", ending(product="Kettle", days="soon"), "In days, please?")
    model.script("intake", ending("Thank you.", product="Kettle", days=12345))
    model.script("writer", "A post")
    async with comitia.serve(STAGED) as client:
        run = await client.start(STAGED, "Announce the kettle")
        answers = [await run.reply(), await run.say("Soon"), await run.say("12345", id="last", by="ana")]
        await anext(run.approvals())
        with pytest.raises(RefusedError, match="has gone on"):
            await run.say("One more thing")
        late = (await run.messages())[-1]
        await run.approve(by="ana")
        result = await run.result()
        assert await run.say("12345", id="last") == answers[-1]
        report = await run.report()
    model.verify()
    assert [(a.number, a.text, a.ended) for a in answers] == [
        (1, "By when?", False),
        (2, "In days, please?", False),
        (3, "Thank you.", True),
    ]
    [(complaint, is_error)] = results(model.requests_of("intake")[2])
    assert is_error and "days" in complaint
    assert all("format" not in request.body.get("output_config", {}) for request in model.requests)
    assert "12345" in model.requests_of("writer")[0].text
    assert (result.output, late.text, late.status) == ("A post", "One more thing", "unanswered")
    assert [each.by for each in report.messages if each.role == "user"] == [None, None, "ana", None]


async def test_a_repeat_of_the_message_that_ended_a_chat_begins_no_other(comitia, model):
    briefed = squad(Pipeline(Chat(intake), writer))
    model.script("intake", ending("Thank you.", product="Kettle", days=3), "Which product?")
    model.script("writer", "A post")
    async with comitia.serve(briefed) as client:

        async def talk(text, id):
            run = await client.start(briefed, text, id=comitia.task_queue, message_id=id)
            return run, (await run.say(text, id=id)).text

        first, _ = await talk("The kettle, in 3 days", "m1")
        await first.result()
        again, reply = await talk("The kettle, in 3 days", "m1")
        assert (again.run_id, again.is_new, reply) == (first.run_id, False, "Thank you.")
        other, reply = await talk("And another", "m2")
        assert (other.is_new, reply) == (True, "Which product?")
    model.verify()


async def test_a_brief_is_never_made_up_when_the_person_leaves(comitia, model):
    typed = squad(Swarm(desk, {desk: [intake]}, interactive=True, ended_by=[intake]), output=Brief)
    model.script("desk", "Hello")
    model.script("intake", "The deadline is missing.", ending(product="Kettle", days=3), "By when?")
    async with comitia.serve(typed) as client:
        run = await client.start(typed, "Announce the kettle")
        await run.say(end=True)
        with pytest.raises(RunFailedError, match="before 'intake' could give its output"):
            await run.result()
        run = await client.resume(run.run_id)
        assert (await run.say("Three days")).ended
        assert (await run.result()).output == {"product": "Kettle", "days": 3}
    result, _ = await finish(comitia, squad(Pipeline(Chat(intake, idle_timeout=0.2), writer)))
    assert (result.ok, result.stop_reason) == (False, "expired")


@pytest.mark.usefixtures("either_store")
async def test_every_message_is_stored_and_the_history_goes_on_in_a_resume(comitia, model):
    held = threading.Event()
    model.script(
        "desk", "Hello", HttpError(400), *(Reply(text, hold=held) for text in ("Lost", "Found")), "Bye"
    )
    async with comitia.serve(CHAT) as client:
        first = await client.start(CHAT, "Hi")
        assert not (await first.say("Fails")).ok
        assert [await first.post("Is cut off"), await first.post("Is never read", id="m")] == [3, 4]
        async for event in first.stream_reply(3):
            assert "Lost".startswith(event.text)
            break
        assert (await said(first))[-2:] == [(3, "Is cut off", "waiting"), (4, "Is never read", "waiting")]
        await first.cancel()
        with pytest.raises(RefusedError, match="cancelled"):
            await first.reply(4)
        assert (await said(first))[-2:] == [
            (3, "Is cut off", "unanswered"),
            (4, "Is never read", "unanswered"),
        ]
        run = await client.resume(first.run_id)
        await anext(run.stream_reply(3))
        assert [status for _, _, status in (await said(run))[-2:]] == ["waiting", "unanswered"]
        held.set()
        assert (await run.say("Is never read", id="m")).text == "Bye"
        history = await said(run)
        assert await said(run, before=4, limit=1) == history[4:6]
        assert (await run.reply(1)).text == "Hello"
        for number in (9, 0, 10**30, -(10**30)):
            with pytest.raises(NotFoundError, match=f"no message {number}"):
                await run.reply(number)
    model.verify()
    assert history == [
        (1, "Hi", "answered"),
        (1, "Hello", "answered"),
        (2, "Fails", "failed"),
        (2, "This message got no answer, because a fault stopped the agent.", "failed"),
        (3, "Is cut off", "answered"),
        (3, "Found", "answered"),
        (4, "Is never read", "answered"),
        (4, "Bye", "answered"),
    ]


@in_every_condition
async def test_a_repeated_send_is_answered_once_by_whichever_way_it_comes(comitia, model, condition):
    impose(comitia, condition)
    model.script("desk", "Hello", "Once", "Twice", "Thrice")
    async with comitia.serve(CHAT) as client:
        run = await client.start(CHAT, "Hi", id="c", message_id="first")
        again = await client.start(CHAT, "Hi", id="c", message_id="first")
        opening = await asyncio.gather(run.say("Hi", id="first"), again.say("Hi", id="first"), run.reply())
        await (await workflow_of(client, run)).signal("message", {"text": "Pay", "id": "pay"})
        racing = await asyncio.gather(*(run.say("Pay", id="pay") for _ in range(3)))
        assert await run.post("Pay", id="pay") == 2
        with pytest.raises(RefusedError, match="belongs to another message"):
            await run.say("Pay more", id="pay")
        assert [(await run.say("Pay")).text for _ in range(2)] == ["Twice", "Thrice"]
        await run.say(end=True)
        assert len(await run.messages()) == 8
    model.verify()
    assert [answer.text for answer in (*opening, *racing)] == ["Hello"] * 3 + ["Once"] * 3


async def test_a_message_is_sent_again_when_temporal_throws_away_the_task_that_carried_it(
    comitia, model, monkeypatch
):
    # A hand-over can bring this about by chance, and an unknown search attribute does so at will.
    spoilers, post = [SearchAttributeKey.for_keyword("Unknown").value_set("x")], messages.post

    def post_in_a_spoiled_task(*arguments, **options):
        if spoilers:
            workflow.upsert_search_attributes([spoilers.pop()])
        return post(*arguments, **options)

    model.script("desk", "Hello", "Once")
    async with comitia.serve(CHAT) as client:
        run = await client.start(CHAT, "Hi")
        await run.reply()
        monkeypatch.setattr(messages, "post", post_in_a_spoiled_task)
        assert (await run.say("Pay")).text == "Once"
        assert [text for _, text, _ in await said(run)] == ["Hi", "Hello", "Pay", "Once"]
    assert not spoilers


async def test_a_second_chat_opens_under_a_number_of_its_own_and_the_budget_answers(comitia, model):
    two = squad(Pipeline(Chat(desk), Chat(writer)))
    model.script("desk", "Hello")
    model.script("writer", "My turn")
    async with comitia.serve(two) as client:
        run = await client.start(two, "Hi", budget=Budget(calls=2))
        await run.say(end=True)
        async for event in run.stream():
            if event.kind == "message" and event.message.agent == "writer":
                break
        number = await run.post("Too dear")
        assert (await run.reply(number)).stop_reason == "budget_exceeded"
        assert await said(run) == [
            (1, "Hi", "answered"),
            (1, "Hello", "answered"),
            (3, "My turn", "answered"),
            (4, "Too dear", "unanswered"),
        ]


async def test_an_edited_agent_adds_to_the_history_and_rewrites_nothing(comitia, model):
    edited = squad(Chat(Agent("desk", "Be brief.")))
    model.script("desk", "Hello", "Goodbye", "Tried", "Bye")
    async with comitia.serve(CHAT) as client:
        run = await client.start(CHAT, "Hi")
        await run.say("That is all", end=True)
        before = await said(run)
        await run.result()
        dry = await client.resume(run.run_id, squad=edited, dry=True)
        await dry.result()
        assert (await said(dry), await said(run)) == ([*before, (3, "Tried", "answered")], before)
        run = await client.resume(run.run_id, squad=edited)
        assert (await run.result()).output == "Bye"
        assert await said(run) == [*before, (3, "Bye", "answered")]


async def test_a_run_with_no_chat_says_so_and_a_rehearsal_walks_past_an_intake(comitia, model):
    gated, staged = squad(Approval()), Squad(name="staged", flow=Pipeline(Chat(intake), writer))
    async with comitia.serve(gated, staged) as client:
        run = await client.start(gated, "Hi")
        for attempt in (lambda: run.post("Early"), lambda: run.say("Later"), run.reply):
            with pytest.raises(RefusedError, match="takes no messages"):
                await attempt()
        assert (await client.run(staged, "Hi", rehearse=True)).ok
    assert model.requests == []


@pytest.mark.parametrize(
    ("flow", "words"),
    [
        (lambda: Parallel(Chat(desk), writer), "one conversation"),
        (lambda: Pipeline(Chat(intake, id="brief"), Step(writer, input=From("steps.brief.day"))), "days"),
        (lambda: Swarm(desk, ended_by=[desk]), "interactive: true"),
        (lambda: Swarm(desk, interactive=True, ended_by=["dsk"]), "Did you mean 'desk'"),
        (lambda: Agent("desk", "Help.", interactive=True), "chat: NAME"),
    ],
)
def test_a_mistake_in_a_chat_is_found_before_it_runs(flow, words):
    with pytest.raises(SquadError, match=words):
        squad(flow())
