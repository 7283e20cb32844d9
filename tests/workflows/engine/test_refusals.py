"""A person's no is final, whichever pattern it has to travel through."""

import threading

import pytest

from comitia import (
    Agent,
    Approval,
    Debate,
    Each,
    Orchestrator,
    Parallel,
    Pipeline,
    Review,
    Route,
    RunFailedError,
    ToolError,
    ToolStep,
    Vote,
    tool,
)
from comitia.testing import HttpError, Reply, call
from tests.helpers import YES, agents, ballot, gates, squad

writer, bot, other, judge = agents("writer bot other judge")


def publishing(flow):
    published = []

    @tool
    def publish(work: object) -> str:
        published.append(work)
        return "published"

    return squad(Pipeline(flow, publish)), published


def script(model):
    model.always("writer", "The draft")
    model.always("bot", YES)
    model.always("other", ballot("yes"))
    model.always("judge", "The best")


def surroundings(gate):
    """Each way in which a pattern could take a gate's no for a hole, and go on."""
    asked = Pipeline(gate, other)
    listed = Each(gate, input=["a"])
    return {
        "panel": Review(writer, Parallel(bot, gate, on_failure="continue")),
        "skeptic's panel": Review(writer, bot, skeptic=Parallel(bot, gate, on_failure="continue")),
        "branch": Parallel(writer, gate, on_failure="continue"),
        "merged branch": Parallel(writer, gate, on_failure="continue", merge=judge),
        "nested branch": Parallel(writer, Parallel(writer, gate), on_failure="continue"),
        "voter": Vote(other, other, asked),
        "voter of a reviewer": Review(writer, Vote(other, other, asked)),
        "debater": Debate(writer, bot, Pipeline(writer, gate), judge=judge),
        "case": Parallel(writer, Route(other, {"yes": gate}), on_failure="continue"),
        "list that stops": Parallel(writer, listed, on_failure="continue"),
        "list of a voter": Vote(other, other, Pipeline(listed, other)),
    }


@pytest.mark.parametrize("answer", ["rejected", "expired"])
@pytest.mark.parametrize("where", surroundings(Approval()))
async def test_no_pattern_goes_on_past_a_no(comitia, model, where, answer):
    script(model)
    flow, published = publishing(surroundings(Approval(timeout=0.2 if answer == "expired" else None))[where])
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        if answer == "rejected":
            await gates(run)
            await run.reject(by="ana")
        result = await run.result()
    assert (result.ok, result.stop_reason, published, model.counts["judge"]) == (False, answer, [], 0)


async def test_a_siblings_tolerated_failure_does_not_take_the_no_with_it(comitia, model):
    script(model)
    rejected = threading.Event()
    failing = Agent("failing", "Fail.")
    model.script("failing", Reply("No", stop_reason="refusal", hold=rejected))
    flow, published = publishing(Parallel(writer, Parallel(Approval(), failing), on_failure="continue"))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await gates(run)
        await run.reject(by="ana")
        rejected.set()
        assert ((await run.result()).stop_reason, published) == ("rejected", [])


async def test_a_rejected_tool_step_is_no_hole_either(comitia, model):
    @tool(approval=True)
    def pay(order: str) -> str:
        raise AssertionError("It acted.")

    script(model)
    flow, published = publishing(Parallel(writer, pay, on_failure="continue"))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await gates(run)
        await run.reject(by="ana")
        assert ((await run.result()).stop_reason, published) == ("rejected", [])


async def test_items_are_refused_one_by_one_and_their_work_is_withheld(comitia, model):
    model.always("writer", lambda request: "Good" if "first" in request.text else "Bad")
    items = Each(Pipeline(writer, Approval()), input=["first", "second"], on_failure="continue")
    flow, published = publishing(items)
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        for gate in await gates(run, 2):
            await (run.approve if gate.subject == "Good" else run.reject)(gate.id, by="ana")
        result = await run.result()
    assert (result.ok, result.stop_reason) == (True, "partial")
    assert [(row["output"], row["stop_reason"]) for row in published[0]] == [
        ("Good", "done"),
        (None, "rejected"),
    ]


@pytest.mark.parametrize("action", ["approve", "reject"])
@pytest.mark.parametrize("draft", ["each", "parallel"])
async def test_a_draft_with_a_tolerated_hole_still_meets_its_reviewer(comitia, model, draft, action):
    model.always("writer", lambda request: HttpError(400) if "second" in request.text else "Good")
    model.always("other", HttpError(400))
    producer = (
        Each(writer, input=["first", "second"], on_failure="continue")
        if draft == "each"
        else Parallel(writer, *agents("other"), on_failure="continue")
    )
    flow, published = publishing(Review(producer, Approval()))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        assert (len((await run.wait()).pending_approvals), published) == (1, [])
        await run.decide(action, by="ana")
        result = await run.result()
    assert (result.stop_reason, len(published)) == (
        ("partial", 1) if action == "approve" else ("rejected", 0)
    )


async def test_a_lead_never_sees_work_that_was_refused_beside_another_stop(comitia, model):
    model.always("writer", "SECRET DRAFT")
    model.always("bot", {"approved": False, "reason": "No."})
    worker = Parallel(Review(other, bot, max_rounds=1), Pipeline(writer, Approval()), id="team")
    model.always("other", "Other work")
    model.script("lead", call("team", task="Do it"), "Done without it.")
    flow = squad(Orchestrator(Agent("lead", "Lead."), worker))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await gates(run)
        await run.reject(by="ana")
        assert (await run.result()).output == "Done without it."
    told = model.requests_of("lead")[1].last
    assert ("ended rejected" in told, "SECRET" in told) == (True, False)


@pytest.mark.parametrize("reviewer", [Approval(), Parallel(bot, Approval())])
async def test_a_draft_that_a_person_sent_back_does_not_pass_at_the_limit(comitia, model, reviewer):
    script(model)
    flow, published = publishing(Review(writer, reviewer, max_rounds=1, on_limit="continue"))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await gates(run)
        await run.revise(by="ana", comment="Not like this.")
        result = await run.result()
    assert (result.ok, result.stop_reason, published) == (False, "max_rounds", [])


async def test_a_timeout_does_not_approve_what_a_person_rejected_before(comitia, model):
    script(model)
    flow, published = publishing(Pipeline(writer, Approval(timeout="1h", on_timeout="approve")))
    hasty = flow.model_copy(
        update={"flow": publishing(Pipeline(writer, Approval(timeout=0.2, on_timeout="approve")))[0].flow}
    )
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        await gates(run)
        await run.reject(by="ana")
        await run.result()
        for _ in range(2):
            run = await client.resume(run.run_id, squad=hasty)
            assert ((await run.result()).stop_reason, published) == ("expired", [])


async def test_going_back_to_an_earlier_prompt_does_not_bring_its_approval_back(comitia, model):
    model.script("writer", "The draft")
    model.always("bot", HttpError(400))
    first, second = (squad(Pipeline(writer, Approval(prompt), bot)) for prompt in ("Fine?", "Really?"))
    async with comitia.serve(first) as client:
        run = await client.start(first, "Go")
        await gates(run)
        await run.approve(by="ana")
        with pytest.raises(RunFailedError):
            await run.result()
        run = await client.resume(run.run_id, squad=second)
        await gates(run)
        await run.reject(by="ana")
        await run.result()
        (gate,) = await gates(await client.resume(run.run_id, squad=first))
    assert (gate.prompt, model.counts["bot"]) == ("Fine?", 1)


@pytest.mark.parametrize(
    ("before", "after", "by"),
    [
        ({"timeout": 0.2, "on_timeout": "approve"}, {"timeout": "1h"}, None),
        ({"timeout": 0.2, "on_timeout": "approve"}, {}, None),
        ({"timeout": 0.2, "on_timeout": "approve"}, {"timeout": "1h", "on_timeout": "approve"}, None),
        ({"approvers": ["ana"], "escalate_after": 0.1, "escalate_to": ["bo"]}, {"approvers": ["ana"]}, "bo"),
    ],
)
async def test_an_approval_that_todays_rule_would_not_give_is_asked_again(comitia, before, after, by):
    @tool
    def send(text: str) -> str:
        raise ToolError("The post office is closed.")

    first, second = (squad(Pipeline(Approval(**rule), ToolStep(send))) for rule in (before, after))
    async with comitia.serve(first) as client:
        run = await client.start(first, "Go")
        if by:
            async for state in run.follow():
                if any(gate.escalated for gate in state.pending_approvals):
                    break
            await run.approve(by=by)
        with pytest.raises(RunFailedError, match="closed"):
            await run.result()
        with pytest.raises(RunFailedError, match="closed"):
            await (run := await client.resume(run.run_id)).result()
        (gate,) = await gates(await client.resume(run.run_id, squad=second))
    assert gate.decisions == []
