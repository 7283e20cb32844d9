import pytest
from genai_prices import extract_usage

from comitia import Agent, Budget, Parallel, Pipeline, Price, RefusedError, Review, RunFailedError, Vote, tool
from comitia.claude.prices import price_of
from comitia.protocol.usage import Usage
from comitia.testing import Reply, StreamError, call
from tests.helpers import NO, agents, ballot, finish, gates, squad


@pytest.mark.parametrize("budget", [Budget(calls=2), Budget(usd=0.026), Budget(tokens=4000)])
async def test_ten_voters_with_money_for_two(comitia, model, budget):
    model.always("*", Reply('{"choice": "yes", "reason": "r"}', output_tokens=1000))
    voters = agents(" ".join(f"v{n}" for n in range(10)), max_tokens=1000)
    result, _ = await finish(comitia, squad(Vote(*voters), budget=budget))
    assert (result.ok, result.stop_reason, result.output) == (False, "budget_exceeded", None)
    assert 2 <= len(model.requests) <= 3
    used = {"usd": result.usage.usd, "tokens": result.usage.tokens, "calls": result.usage.calls}
    assert all(used[name] <= cap for name, cap in budget.caps.items())


async def test_reservations_wait_for_calls_in_flight_rather_than_stop(comitia, model):
    model.always("*", ballot("yes"))
    result, _ = await finish(comitia, squad(Vote(*agents("a b c d e")), budget=Budget(usd=0.1)))
    assert (result.output, result.usage.calls) == ("yes", 5)
    assert {request.body["max_tokens"] for request in model.requests} == {8192}


async def test_the_last_draft_is_the_best_result_and_not_the_verdict(comitia, model):
    model.script("writer", "Draft one")
    model.script("editor", NO)
    result, _ = await finish(comitia, squad(Review(*agents("writer editor")), budget=Budget(calls=2)))
    assert (result.stop_reason, result.output) == ("budget_exceeded", "Draft one")


async def test_a_reply_is_shortened_to_fit_and_one_cut_by_that_ends_the_run(comitia, model):
    model.script("a", "Short.")
    model.script("b", Reply("Long " * 100, output_tokens=5000))
    result, _ = await finish(comitia, squad(Pipeline(*agents("a b")), budget=Budget(usd=0.02)))
    assert all(512 <= request.body["max_tokens"] < 2000 for request in model.requests)
    assert (result.stop_reason, result.output) == ("budget_exceeded", "Short.")
    assert result.usage.usd <= 0.02


async def test_a_long_input_is_counted_before_the_budget_refuses_it(comitia, model):
    model.script("a", "Read.")
    result, _ = await finish(
        comitia, squad(*agents("a"), budget=Budget(tokens=40_000)), input="word " * 20_000
    )
    assert result.output == "Read."
    assert 25_000 <= result.usage.tokens <= 40_000


async def test_failed_attempts_cannot_pass_the_cap(comitia, model):
    model.always("a", StreamError("x" * 3000))
    result, report = await finish(comitia, squad(*agents("a", max_tokens=1000), budget=Budget(usd=0.025)))
    assert result.stop_reason == "budget_exceeded"
    assert 0.02 <= result.usage.usd <= 0.025
    assert (len(report.calls), result.usage.calls) == (2, 0)


async def test_an_agents_own_budget_ends_only_its_step(comitia, model):
    @tool
    def dig(depth: int) -> str:
        return "dirt"

    model.always("digger", lambda request: call("dig", depth=len(request.tool_results)))
    model.script("other", "Found.")
    digger = Agent("digger", "Dig.", tools=[dig], budget=Budget(calls=2))
    result, report = await finish(comitia, squad(Parallel(digger, *agents("other"), on_failure="continue")))
    assert (result.stop_reason, result.output) == ("partial", {"digger": None, "other": "Found."})
    assert result.usage.by_agent["digger"].calls == 2
    assert {step.name: step.stop_reason for step in report.steps}["digger"] == "budget_exceeded"


async def test_starved_branches_share_one_gate_and_a_person_adds_more(comitia, model):
    model.always("*", "Text")
    asking = squad(Parallel(*agents("a b c d")), budget=Budget(calls=1, on_exceeded="ask"))
    async with comitia.serve(asking) as client:
        run = await client.start(asking, "Go")
        (first,) = await gates(run)
        assert (first.kind, first.subject["spent"]["calls"]) == ("budget", 1)
        for wrong in (None, Budget(usd=1)):
            with pytest.raises(RefusedError, match="how much"):
                await run.approve(by="ana", budget=wrong)
        await run.approve(by="ana", budget=Budget(calls=2))
        (second,) = await gates(run)
        assert (second.id != first.id, len(model.requests)) == (True, 3)
        await run.reject(by="ana")
        result = await run.result()
        assert (await run.summary()).budget.calls == 3
    assert (result.stop_reason, result.usage.calls) == ("budget_exceeded", 3)


async def test_each_kind_of_token_is_priced_once_at_its_own_rate(comitia, model):
    usage = {
        "input_tokens": 100,
        "output_tokens": 50,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 500,
        "cache_creation": {"ephemeral_5m_input_tokens": 300, "ephemeral_1h_input_tokens": 200},
    }
    model.script("a", Reply("Text", usage=usage))
    result, _ = await finish(comitia, squad(*agents("a")))
    assert result.usage.usd == pytest.approx((100 * 2 + 50 * 10 + 1000 * 0.1 + 300 * 2.5 + 200 * 4) / 1e6)
    assert result.usage.tokens == 1650


@pytest.mark.parametrize("name", ["claude-haiku-5-5", "claude-fable-5-2", "claude-sonnet-5-5"])
@pytest.mark.parametrize("plain", [10, 150_000])
def test_prices_agree_with_genai_prices(name, plain):
    split = {"ephemeral_5m_input_tokens": 300, "ephemeral_1h_input_tokens": 200}
    reported = {"input_tokens": plain, "output_tokens": 70, "cache_read_input_tokens": 900}
    message = {
        "model": name,
        "usage": {**reported, "cache_creation_input_tokens": 500, "cache_creation": split},
    }
    theirs = extract_usage(message, provider_id="anthropic").calc_price().total_price
    ours = Usage(
        input_tokens=plain,
        output_tokens=70,
        cache_read_tokens=900,
        cache_write_tokens=300,
        cache_write_1h_tokens=200,
    )
    assert ours.priced(price_of(name, {})).usd == pytest.approx(float(theirs))


async def test_an_unknown_price_is_unknown_and_refuses_a_dollar_cap(comitia, model):
    model.always("*", Reply("Text", input_tokens=100, output_tokens=10))
    flow = Pipeline(*agents("known"), *agents("odd", model="odd-model"))
    result, _ = await finish(comitia, squad(flow))
    assert (result.usage.usd, result.usage.by_agent["odd"].usd) == (None, None)
    assert result.usage.by_agent["known"].usd > 0
    with pytest.raises(RunFailedError, match=r"UnknownPrice.*odd-model"):
        await finish(comitia, squad(flow, budget=Budget(usd=1)))
    assert len(model.requests) == 2
    priced, _ = await finish(
        comitia, squad(flow, budget=Budget(usd=1), prices={"odd-model": Price(input=1, output=3)})
    )
    assert priced.usage.by_agent["odd"].usd == pytest.approx(130 / 1e6)


async def test_only_a_run_with_no_cap_gets_the_defaults(comitia, model):
    model.always("*", "Text")
    _, bare = await finish(comitia, squad(*agents("a")))
    _, capped = await finish(comitia, squad(*agents("a"), budget=Budget(usd=1)), budget=Budget(calls=5))
    assert bare.run.budget.caps == {"calls": 200, "tokens": 2_000_000}
    assert capped.run.budget.caps == {"usd": 1, "calls": 5}
