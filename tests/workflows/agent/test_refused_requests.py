"""Requests that the API would refuse, or does, and replies that refuse."""

import pytest

from comitia import Agent, Budget, Each, RunFailedError, Swarm, tool
from comitia.squad.models import TIER_MODELS
from comitia.testing import HttpError, Reply, ToolCall, call
from tests.helpers import agents, finish, gates, squad

TOTAL = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
GRAMMAR = HttpError(400, message="The compiled grammar is too large, which would cause performance issues.")


@tool(approval=True)
def pedido(número: int) -> str:
    """Cancel an order."""
    return f"Cancelled {número}"


@tool
def read(page: int) -> str:
    """Read a page."""
    return f"page {page} " * 1000


async def test_a_gate_and_the_tool_get_real_names_and_the_model_its_own(comitia, model):
    def cancels(request):
        (name,) = request.body["tools"][0]["input_schema"]["properties"]
        return Reply(calls=[ToolCall("pedido", {name: 7})], thinking="Cancel.")

    team = squad(Agent("clerk", "Cancel.", tools=[pedido]))
    model.script("clerk", cancels, "Done")
    async with comitia.serve(team) as client:
        run = await client.start(team, "Order 7")
        (gate,) = await gates(run)
        await run.approve(gate.id, by="ana")
        await run.result()
    model.verify()
    assert (gate.subject, model.requests[1].last) == ({"número": 7}, "Cancelled 7")


async def test_a_refused_format_is_dropped_and_the_output_still_validated(comitia, model, any_history):
    replies = iter([{"total": "many"}, {"total": 42}])
    model.always("a", lambda request: GRAMMAR if request.schema else next(replies))
    result, report = await finish(comitia, squad(Agent("a", "Add.", output=TOTAL)))
    assert '"total"' in model.requests[-1].system
    assert (result.output, report.steps[0].details["refused_by_api"]) == ({"total": 42}, ["format"])


async def test_a_resume_goes_on_from_the_words_that_a_recorded_reply_answered(comitia, model):
    team = squad(Agent("a", "Add.", tools=[read]))
    refusal = HttpError(400, message="tools.0.custom.input_schema: JSON schema is invalid.")
    model.script("a", refusal, Reply(calls=[ToolCall("read", {"page": 1})], thinking="Read."), "Done")
    async with comitia.serve(team) as client:
        run = await client.start(team, "Go", budget=Budget(calls=1))
        assert (await run.result()).stop_reason == "budget_exceeded"
        assert (await (await client.resume(run.run_id, budget=Budget(calls=2))).result()).output == "Done"
    model.verify()
    first, second, third = (request.body["tools"] for request in model.requests)
    assert first != second == third
    assert '"page"' in second[0]["description"]


async def test_a_request_that_is_refused_again_fails(comitia, model):
    model.always("a", GRAMMAR)
    with pytest.raises(RunFailedError, match=r"ModelRejected.*grammar"):
        await finish(comitia, squad(Agent("a", "Add.", output=TOTAL)))
    assert len(model.requests) == 2


async def test_a_batch_drops_a_refused_format_and_never_repeats_an_unknown_model(comitia, model):
    model.script("a", GRAMMAR, {"total": 42})
    result, _ = await finish(comitia, squad(Each(Agent("a", "Add.", output=TOTAL), batch=True)), input=[1])
    assert result.output[0]["output"] == {"total": 42}
    model.always("b", HttpError(404, message="model: claude-none"))
    with pytest.raises(RunFailedError, match="not_found_error"):
        await finish(comitia, squad(Each(Agent("b", "Add."), batch=True, on_failure="fail")), input=[1])
    assert model.counts["b"] == 1


async def test_a_prompt_that_is_too_long_is_compacted_if_it_can_be(comitia, model):
    model.limit_context(3000, model=TIER_MODELS["standard"])
    model.script("a", call("read", page=1), call("read", page=2), "Done")
    model.script("summariser", "Two pages were read.")
    team = squad(Agent("a", "Read.", tools=[read]))
    result, report = await finish(comitia, team)
    assert (result.output, report.steps[0].details["compactions"]) == ("Done", 1)
    with pytest.raises(RunFailedError, match="ContextExceeded"):
        await finish(comitia, team, "long " * 5000)


async def test_a_refusal_gives_its_reason_and_the_fallback_is_tried(comitia, model):
    refusal = Reply(
        "I wi", stop_reason="refusal", stop_details={"category": "cyber", "explanation": "Malware."}
    )
    team = squad(Agent("a", "Help.", fallback="fast"))
    model.script("a", refusal, "Here.", refusal, refusal)
    result, report = await finish(comitia, team)
    assert (result.output, report.steps[0].details["refusal"]) == ("Here.", "cyber: Malware.")
    assert [request.body["model"] for request in model.requests] == [
        TIER_MODELS["standard"],
        TIER_MODELS["fast"],
    ]
    with pytest.raises(RunFailedError, match=r"Refusal.*cyber: Malware"):
        await finish(comitia, team)


async def test_max_tokens_follows_the_effort(comitia, model):
    model.script("a", Reply("Long " * 20, output_tokens=70_000), "Done", "Done")
    await finish(comitia, squad(Agent("a", "Think.", effort="max")))
    await finish(comitia, squad(Agent("a", "Think.", effort="xhigh", max_tokens=900)))
    assert [request.body["max_tokens"] for request in model.requests] == [64_000, 128_000, 900]


async def test_a_handoff_carries_notes_and_never_reasoning(comitia, model):
    desk, billing = agents("desk billing")
    handoff = call("handoff_to_billing").calls
    model.script("desk", Reply(calls=handoff, thinking="PRIVATE", note="Order 7 was charged twice."))
    model.script("billing", "Refunded")
    await finish(comitia, squad(Swarm(desk, {desk: [billing]})))
    model.verify()
    told = model.requests_of("billing")[0].text
    assert ("charged twice" in told, "PRIVATE" in told) == (True, False)


async def test_a_gateway_that_refuses_the_beta_for_notes_is_asked_without_it(comitia, model):
    model.script("a", HttpError(400, message="Unexpected value(s) for the `anthropic-beta` header."), "Done")
    await finish(comitia, squad(Agent("a", "Read.", tools=[read])))
    asked = [("thinking" in request.body, "anthropic-beta" in request.headers) for request in model.requests]
    assert asked == [(True, True), (False, False)]
