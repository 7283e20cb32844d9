from datetime import date

import pytest
from pydantic import BaseModel, Field

from comitia import (
    Agent,
    Approval,
    Budget,
    From,
    InputError,
    Orchestrator,
    Parallel,
    Pipeline,
    Question,
    RefusedError,
    Route,
    RunFailedError,
    Team,
    ToolStep,
    tool,
)
from comitia.testing import Reply, ToolCall, call
from tests.helpers import agents, finish, gates, squad, workflow_of
from tests.processes import eventually

(WRITER,) = agents("writer")


class Deadline(BaseModel):
    due: date
    words: int = Field(gt=0)


@tool(approval=True, approvers=[From("context.manager")])
def pay(amount: int) -> str:
    return f"Paid {amount}."


@tool
def publish(text: str) -> str:
    return "Published."


async def question_about(run, words):
    async for state in run.follow():
        for gate in state.pending_approvals:
            if words in gate.prompt:
                return gate
    raise AssertionError(f"The run ended {state.status}: {state.error}")


async def test_a_delegate_asks_its_requester_and_a_resume_asks_nobody_again(comitia, model):
    comitia.settings.history_events, comitia.settings.cached_runs = 30, 0
    intake = Agent("intake", "Ask.", can_ask={"people": [From("context.requester")], "max_questions": 3})
    desk = squad(Orchestrator(agents("lead")[0], Team("desk", Pipeline(intake))), budget=Budget(calls=4))
    model.script("lead", call("desk", task="Find out."), "Done.")
    both = [
        ToolCall("ask_person", {"question": "Which tone?", "choices": ["Formal", "Warm"]}),
        ToolCall("ask_person", {"question": "What budget?"}),
    ]
    again = [
        both[1],
        ToolCall("ask_person", {"question": " "}),
        ToolCall("ask_person", {"question": "More?"}),
    ]
    model.script("intake", Reply(calls=both, thinking="Hm."), Reply(calls=again), "Warm, no budget.")
    async with comitia.serve(desk) as client:
        run = await client.start(desk, "A post", context={"requester": "ana"})
        tone, money = await question_about(run, "tone"), await question_about(run, "budget")
        assert (tone.kind, tone.approvers, tone.choices) == ("question", ["ana"], ["Formal", "Warm"])
        assert tone.path == "orchestrator/1.1/desk/pipeline/intake/ask_person/1.1"
        for attempt, reason in (
            (run.answer(tone.id, "Warm", by="bo"), "may not answer"),
            (run.answer(tone.id, "Warn", by="ana"), "Did you mean 'Warm'"),
            (run.approve(tone.id, by="ana"), "is a question"),
        ):
            with pytest.raises(RefusedError, match=reason):
                await attempt
        with pytest.raises(InputError, match="2 questions"):
            await run.answer("Warm", by="ana")
        assert (await run.answer(tone.id, " warm", by="ana")).answer == "Warm"
        with pytest.raises(RefusedError, match="already answered by ana"):
            await run.answer(tone.id, "Formal", by="ana")
        await run.reject(money.id, by="ana", comment="Not your business.")
        assert (await run.result()).stop_reason == "budget_exceeded"
        record = {gate.prompt: (gate.status, gate.answer) for gate in (await run.report()).approvals}
        assert record == {"Which tone?": ("answered", "Warm"), "What budget?": ("rejected", None)}
        resumed = await client.resume(run.run_id, budget=Budget(calls=9))
        assert (await resumed.result()).output == "Done."
    told = [result["content"] for result in model.requests_of("intake")[-1].tool_results]
    expected = ["Warm", "ana declined to answer. Not your", "not ask it again", "Not asked. Give", "all 3 of"]
    assert [words in text for words, text in zip(expected, told, strict=True)] == [True] * 5
    model.verify()


async def test_a_typed_answer_comes_by_signal_and_an_unfinished_resume_reuses_it(comitia, model):
    asking = Agent("intake", "Ask.", can_ask=True)
    flow = Pipeline(
        Question(From("task"), output=Deadline, people=From("context.team"), id="when"),
        Route(Question("Which way?"), {"ask": asking, "write": WRITER}),
        ToolStep(publish, {"text": From("steps.when.due")}),
    )
    desk = squad(flow, budget=Budget(calls=1))
    model.script("intake", call("ask_person", question="Why?"), "Because.")
    async with comitia.serve(desk) as client:
        run = await client.start(desk, "When is it due?", context={"team": ["ana", 7]})
        (gate,) = await gates(run)
        assert (gate.prompt, gate.approvers) == ("When is it due?", ["ana", "7"])
        assert gate.answer_schema == Deadline.model_json_schema()
        workflow, mine = await workflow_of(client, run), {"id": gate.id, "by": "7"}
        wrong = {
            "'answer' is required": mine,
            "Did you mean 'answer'? ": {**mine, "anser": "Soon"},
            "is empty": {**mine, "answer": " "},
            "greater than 0": {**mine, "answer": {"due": "2027-05-01", "words": 0}},
            "No question 'x'": {**mine, "id": "x", "answer": "Soon"},
        }
        for payload in wrong.values():
            await workflow.signal("answer", payload)

        async def all_are_listed():
            reasons = " ".join(refusal.reason for refusal in (await run.state()).refused)
            return all(words in reasons for words in wrong)

        await eventually(all_are_listed)
        await workflow.signal("answer", {**mine, "answer": '{"due": "2027-05-01", "words": "300"}'})
        assert (await question_about(run, "way")).choices == ["ask", "write"]
        await run.answer("ask", by="bo")
        await run.answer((await question_about(run, "Why")).id, "long " * 2000, by="bo")
        assert (await run.result()).stop_reason == "budget_exceeded"
        resumed = await client.resume(run.run_id, budget=Budget(calls=2))
        assert (await resumed.result()).output == "Published."
        assert (await resumed.report()).tool_calls[0].arguments == {"text": "2027-05-01"}
    assert '{"due":"2027-05-01","words":300}' in model.requests[-1].text
    assert model.requests[-1].last == "long " * 2000
    model.verify()


async def test_a_misfit_is_explained_as_what_the_person_meant(comitia):
    postcode = Question("Postcode?", output={"type": "string", "maxLength": 4})
    desk = squad(Pipeline(postcode, Question("Floor?", output={"type": "integer", "minimum": 1})))
    async with comitia.serve(desk) as client:
        run = await client.start(desk, "Deliver it")
        await gates(run)
        with pytest.raises(InputError, match="The answer is not JSON"):
            await run.answer(object(), by="ana")
        with pytest.raises(RefusedError, match="'12345' is too long"):
            await run.answer("12345", by="ana")
        await run.answer("1234", by="ana")
        await question_about(run, "Floor")
        for typed, reason in (("0", "0 is less than the minimum of 1"), ("no", "'no' is not of type")):
            with pytest.raises(RefusedError, match=reason):
                await run.answer(typed, by="ana")


async def test_silence_ends_a_node_and_is_told_to_an_agent(comitia, model):
    patient = Agent("intake", "Ask.", can_ask={"timeout": 0.1})
    tolerant = Parallel(Question("Well?", timeout=0.1), on_failure="continue")
    model.script("intake", call("ask_person", question="When?"), "No date.")
    result, _ = await finish(comitia, squad(Pipeline(patient, tolerant, WRITER)))
    assert (result.ok, result.stop_reason, list(model.counts)) == (False, "expired", ["intake"])
    assert "Nobody answered in time. Do not make an answer up" in model.requests[-1].last


async def test_a_reference_that_finds_nobody_fails_the_step(comitia, model):
    people = [From("context.who")]
    nodes = [
        (Question("Well?", people=people), []),
        (Approval(approvers=people[0]), " "),
        (Approval(approvers=["ana", *people]), [{"name": "bo"}]),
        (Approval(approvers=people, required=2), ["ana", "ana"]),
        (Agent("intake", "Ask.", can_ask={"people": people}), None),
        (ToolStep(pay, {"amount": 1}), "ana"),
    ]
    model.script("intake", call("ask_person", question="When?"))
    async with comitia.serve(tools=[pay]) as client:
        for node, who in nodes:
            run = await client.start(squad(node), "Go", context={"who": who})
            with pytest.raises(RunFailedError, match="BrokenReference"):
                await run.result()
            assert (await run.report()).approvals == []


async def test_a_comment_on_an_approved_call_reaches_the_agent_even_after_a_resume(comitia, model):
    desk = squad(Agent("clerk", "Pay.", tools=[pay]), budget=Budget(calls=1))
    model.script("clerk", call("pay", amount=5), call("pay", amount=6), "Both paid.")
    async with comitia.serve(desk) as client:
        run = await client.start(desk, "Pay", context={"manager": "ana"})
        for calls, comment in ((2, "Tell them it takes a week."), (3, "The last one.")):
            assert (await gates(run))[0].approvers == ["ana"]
            await run.approve(by="ana", comment=comment)
            assert (await run.result()).stop_reason == "budget_exceeded"
            run = await client.resume(run.run_id, budget=Budget(calls=calls))
        assert (await run.result()).output == "Both paid."
    said = '<message from="ana, who approved pay">\nTell them it takes a week.\n</message>'
    assert model.requests[1].last == f"Paid 5.\n{said}"
    assert "The last one." in model.requests[2].last
    model.verify()


def test_the_fixture_answers_and_a_comparison_or_a_rehearsal_asks_no_more_than_it_must(comitia, model):
    asking = Agent("intake", "Ask.", can_ask=True)
    desk = squad(
        Pipeline(asking, Question("Go ahead?", output={"type": "boolean"}), Approval(approvers=["cy"]))
    )
    model.script("intake", *[call("ask_person", question="Which day?"), "Noted."] * 2)
    assert comitia.run(desk, "Go", approve=True, answers={"day": "Friday", "ahead": "No"}).output is False
    assert model.requests[1].last == "Friday"
    assert comitia.run(desk, "Go", purpose="comparison").output is True
    assert "Nobody is there to answer" in model.requests[3].last
    with pytest.raises(AssertionError, match="Go ahead"):
        comitia.run(desk, "Go", rehearse=True)
    model.verify()
