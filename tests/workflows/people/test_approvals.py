import asyncio
from datetime import UTC, datetime

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from comitia import Approval, InputError, Parallel, Pipeline, RefusedError, Review, Team, tool
from tests.helpers import agents, gates, squad, workflow_of
from tests.processes import eventually

(WRITER,) = agents("writer")


async def refusals(run, count):
    async def listed():
        refused = (await run.state()).refused
        return len(refused) >= count and refused

    return await eventually(listed)


async def test_two_gates_deep_in_teams_are_answered_at_the_root_one_at_a_time(comitia):
    comitia.settings.cached_runs = 0
    inner = Team("inner", Approval("Deep?"))
    both = squad(Parallel(Team("outer", Pipeline(inner)), Approval("Shallow?")))
    async with comitia.serve(both) as client:
        run = await client.start(both, "Subject")
        by_prompt = {gate.prompt: gate for gate in await gates(run, 2)}
        assert by_prompt["Deep?"].path == "parallel/outer/pipeline/inner/approval"
        with pytest.raises(InputError, match="2 approvals"):
            await run.approve(by="ana")
        await run.approve(by_prompt["Deep?"].id, by="ana", edit="Changed")
        assert [gate.id for gate in (await run.state()).pending_approvals] == [by_prompt["Shallow?"].id]
        await run.approve(by="bo", comment="Fine")
        assert (await run.result()).output == {"outer": "Changed", "approval": "Subject"}
        record = {gate.prompt: gate for gate in (await run.report()).approvals}
    (decision,) = record["Shallow?"].decisions
    assert (decision.action, decision.by, decision.comment) == ("approve", "bo", "Fine")
    assert record["Shallow?"].requested_at <= decision.at <= datetime.now(UTC)
    assert (record["Deep?"].subject, record["Deep?"].edit) == ("Subject", "Changed")


async def test_signals_that_cannot_apply_are_listed_and_open_nothing(comitia):
    two = squad(Pipeline(Approval("First?"), Approval("Second?")))
    async with comitia.serve(two) as client:
        run = await client.start(two, "Subject")
        (gate,) = await gates(run)
        workflow = await workflow_of(client, run)
        garbage = RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{not json"))
        wrong = [
            ("aprove", [{"id": gate.id, "by": "ana"}], "Did you mean 'approve'"),
            ("approve", [{"id": gate.id}], "'by' is required"),
            ("approve", [{"id": gate.id, "by": "ana", "coment": "x"}], "Did you mean 'comment'"),
            ("approve", [gate.id], "Send a JSON object"),
            ("approve", [], "not 0 values"),
            ("approve", [gate.id, "ana"], "not 2 values"),
            ("approve", [garbage], "not JSON"),
            ("approve", [{"id": "later", "by": "ana"}], "No approval 'later' is pending"),
            ("approve", [{"id": gate.id, "by": "ana", "action": "reject"}], "contradicts"),
            ("approve", [{"id": gate.id, "by": "ana", "edit": {"a": 1}}], "the subject is text"),
            ("revise", [{"id": gate.id, "by": "ana", "comment": "Again"}], "no earlier stage"),
            ("message", [{"text": "Hello"}], "takes no messages"),
        ]
        for name, arguments, _ in wrong:
            await workflow.signal(name, args=arguments)
        reasons = " | ".join(refusal.reason for refusal in await refusals(run, len(wrong)))
        assert [words for _, _, words in wrong if words not in reasons] == []
        assert [pending.id for pending in (await run.state()).pending_approvals] == [gate.id]

        for _ in range(2):
            await workflow.signal("approve", {"id": gate.id, "by": "ana"})
        assert "already approved by ana" in (await refusals(run, len(wrong) + 1))[-1].reason
        assert [pending.prompt for pending in (await run.state()).pending_approvals] == ["Second?"]
        await run.reject(by="bo")
        result = await run.result()
        assert len((await run.report()).refused) == len(wrong) + 1
    assert (result.ok, result.stop_reason, result.output) == (False, "rejected", "Subject")


async def test_revise_reruns_the_stage_before_and_asks_again_under_a_new_id(comitia, model):
    model.script("writer", "One", "Two")
    flow = squad(Pipeline(WRITER, Approval("Legal?"), Approval("Brand?")))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Write")
        asked = []
        async for gate in run.approvals():
            asked.append(gate)
            await (run.revise(by="ana", comment="Shorter") if len(asked) == 2 else run.approve(by="ana"))
        assert (await run.result()).output == "Two"
    assert [(gate.prompt, gate.subject) for gate in asked] == [
        (p, s) for s in ("One", "Two") for p in ("Legal?", "Brand?")
    ]
    assert "One" in model.requests[1].last and "Shorter" in model.requests[1].last


async def test_a_tool_is_not_revised(comitia):
    @tool
    def charge(order: str) -> str:
        return "charged"

    flow = squad(Pipeline(charge, Approval()))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Order")
        await gates(run)
        with pytest.raises(RefusedError, match="no earlier stage"):
            await run.revise(by="ana", comment="Again")


@pytest.mark.parametrize(("on_timeout", "reason"), [("expire", "expired"), ("approve", "done")])
async def test_nobody_answers_in_time(comitia, on_timeout, reason):
    acted = []

    @tool
    def act(subject: str) -> str:
        acted.append(subject)
        return subject

    flow = squad(Pipeline(Approval(timeout=0.3, on_timeout=on_timeout), act))
    async with comitia.serve(flow) as client:
        result = await client.run(flow, "Subject")
    assert (result.stop_reason, acted) == (reason, ["Subject"] if reason == "done" else [])


async def test_a_late_answer_to_a_stopped_worker_is_expired(comitia):
    flow = squad(Approval(timeout=4))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Subject")
        (gate,) = await gates(run)
        workflow = await workflow_of(client, run)
    await asyncio.sleep((gate.deadline - datetime.now(UTC)).total_seconds() + 0.2)
    await workflow.signal("approve", {"id": gate.id, "by": "ana"})
    async with comitia.serve(flow) as client:
        run = await client.handle(run.run_id)
        assert (await run.result()).stop_reason == "expired"
        assert "expired" in (await run.report()).refused[0].reason


async def test_two_of_the_named_approvers_and_an_escalation(comitia):
    flow = squad(Approval(approvers=["ana", "bo"], required=2, escalate_after=1, escalate_to=["chief"]))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Subject")
        (gate,) = await gates(run)
        with pytest.raises(RefusedError, match="'eve' may not decide"):
            await run.approve(by="eve")
        with pytest.raises(RefusedError, match="edit"):
            await run.approve(by="ana", edit="Mine")
        assert (await run.approve(by="ana")).status == "pending"
        with pytest.raises(RefusedError, match="already approved"):
            await run.approve(by="ana")
        async for state in run.follow():
            if state.pending_approvals[0].escalated:
                break
        closed = await run.approve(gate.id, by="chief")
        assert (await run.result()).ok
    assert (closed.status, [decision.by for decision in closed.decisions]) == ("approved", ["ana", "chief"])


async def test_a_person_can_be_the_reviewer(comitia, model):
    model.script("writer", "One", "Two")
    flow = squad(Review(WRITER, Approval("Good?")))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Write")
        async for gate in run.approvals():
            await (run.revise(by="ana", comment="Warmer") if gate.subject == "One" else run.approve(by="ana"))
        assert (await run.result()).output == "Two"
    assert "Warmer" in model.requests[1].last


async def test_a_gate_keeps_its_id_and_deadline_through_continue_as_new(comitia, model):
    comitia.settings.history_events = 1
    model.always("*", "Text")
    flow = squad(Parallel(Approval(timeout="1h"), Pipeline(*agents("a b c"))))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "x" * 10_000)
        (first,) = await gates(run)
        await model.seen("c")
        workflow = await workflow_of(client, run)
        assert (await workflow.describe()).run_id != run.run_id
        (later,) = (await workflow.query("state"))["pending_approvals"]
        assert (later["id"], datetime.fromisoformat(later["deadline"])) == (first.id, first.deadline)
        assert later["subject"] == "x" * 10_000
        await workflow.signal("approve", {"id": first.id, "by": "ana"})
        result = await run.result()
    assert (result.run_id, result.usage.calls, result.output["pipeline"]) == (run.run_id, 3, "Text")
