"""The cap holds by the scripted model's own bill, however that model counts."""

import asyncio
import random
import threading
import unicodedata

import pytest

from comitia import (
    Agent,
    Approval,
    Budget,
    Each,
    Parallel,
    Pipeline,
    Price,
    RunCancelledError,
    RunFailedError,
    tool,
)
from comitia.activities.model import call as activities
from comitia.claude import api_call, requests, token_bounds
from comitia.formats import inspect_attachment
from comitia.formats.tokens import most_tokens
from comitia.testing import CutStream, Disconnect, HttpError, Reply, StreamError, ToolCall, call
from tests.helpers import agents, finish, gates, squad, workflow_of
from tests.processes import eventually

STANDARD, FAST = "claude-sonnet-5-6", "claude-haiku-5-5"
BUSY = HttpError(529, headers={"retry-after-ms": "1"})
# The standard dollars for a million of each, written out so that the bill shares nothing with the ledger.
KINDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
RATES = (2, 2.5, 0.1, 10)
TEXTS = ["9f3a", "word ", "\ufdfa", "㌀ ½", '"\\\n\x01', "<task>", "🙂é", "ǖ\u0323"]


def normalising(text):
    return len(unicodedata.normalize("NFKC", text).encode())


def bill(requests):
    tokens = usd = 0
    for request in requests:
        counts = [request.usage.get(kind, 0) for kind in KINDS]
        tokens += sum(counts)
        usd += sum(n * rate for n, rate in zip(counts, RATES, strict=True))
    return {"tokens": tokens, "usd": usd / 1e6}


def hashes(count):
    return [f"{random.Random(n).getrandbits(128):032x}" for n in range(count)]


def pick_from(choices):
    return {
        "type": "object",
        "properties": {"pick": {"type": "string", "enum": choices}},
        "required": ["pick"],
    }


@tool
def read(words: str, times: int) -> str:
    """Read a page."""
    return words * times


@pytest.mark.parametrize(("cap", "ending"), [(46_000, "budget_exceeded"), (55_000, "done")])
async def test_a_fallback_that_counts_more_is_reserved_for_by_its_own_count(comitia, model, cap, ending):
    model.tokenize(4 / 1.35, model=FAST)
    model.script("a", call("read", words="x", times=1), *[BUSY] * 6, "Done.")
    reader = Agent("a", "Read.", tools=[read], fallback="fast", max_tokens=600)
    result, _ = await finish(comitia, squad(reader, budget=Budget(tokens=cap)), input="word " * 16_000)
    assert bill(model.requests)["tokens"] <= cap
    assert result.stop_reason == ending


async def test_a_resume_does_not_take_a_fallbacks_count_for_the_first_models(comitia, model):
    model.tokenize(1, model=STANDARD)
    model.script("a", *[BUSY] * 6, call("read", words="x", times=1), "Done.")
    reading = squad(Agent("a", "Read.", tools=[read], fallback="fast", max_tokens=600))
    async with comitia.serve(reading) as client:
        first = await client.run(reading, "Go", input="word " * 8000, budget=Budget(calls=1))
        resumed = await client.resume(first.run_id, budget=Budget(calls=5, tokens=30_000))
        assert (await resumed.result()).stop_reason == "budget_exceeded"
    assert 10_000 < bill(model.requests)["tokens"] <= 30_000


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(("cap", "replies"), [(30_000, 0), (48_000, 1)])
async def test_a_dense_schema_is_reserved_for_both_times_that_it_is_sent(comitia, model, cap, replies, batch):
    model.tokenize(1)
    model.always("a", {"pick": hashes(1)[0]})
    flow = Each(Agent("a", "Pick.", output=pick_from(hashes(600)), max_tokens=600), batch=batch)
    await finish(comitia, squad(flow, budget=Budget(tokens=cap)), input=["one"])
    assert len(model.requests) == replies
    assert 40_000 * replies <= bill(model.requests)["tokens"] <= cap


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("words", ["\ufdfa", "<task>"])
async def test_text_that_grows_on_its_way_to_the_model_is_reserved_as_it_arrives(
    comitia, model, words, batch
):
    model.tokenize(normalising)
    model.always("a", "Read.")
    flow = squad(Each(*agents("a", max_tokens=600), batch=batch))
    given = [words * (12_000 // len(words.encode()))]
    refused, _ = await finish(comitia, flow, input=given, budget=Budget(tokens=15_000))
    assert (refused.stop_reason, model.requests) == ("budget_exceeded", [])
    allowed, report = await finish(comitia, flow, input=given, budget=Budget(tokens=200_000))
    assert (allowed.stop_reason, len(report.calls)) == ("done", 1)
    assert bill(model.requests)["tokens"] > 15_000


async def test_a_part_that_nobody_told_the_bound_about_is_reserved_for(comitia, model, monkeypatch):
    def with_more(*arguments, draft=requests.draft_request):
        return draft(*arguments) | {"stop_sequences": ["x" * 3000]}

    for module in (api_call, token_bounds):
        monkeypatch.setattr(module, "draft_request", with_more)
    result, _ = await finish(comitia, squad(*agents("a", max_tokens=600), budget=Budget(tokens=3000)))
    assert (result.stop_reason, model.requests) == ("budget_exceeded", [])


async def test_ordinary_calls_fit_the_workflows_guess_and_take_one_activity_each(comitia, model):
    model.script("a", Reply(thinking="Hm.", calls=[ToolCall("read", {"words": "é ", "times": 900})]))
    model.always("*", {"pick": hashes(1)[0]})
    output = pick_from(hashes(100))
    flow = Pipeline(
        Agent("a", "Read.", tools=[read], output=output),
        Parallel(Agent("b", "Pick.", output=output), *agents("c d")),
    )
    async with comitia.serve(squad(flow)) as client:
        run = await client.start(squad(flow), "word " * 2000)
        await run.result()
        history = await (await workflow_of(client, run)).fetch_history()
    started = [event.activity_task_scheduled_event_attributes.activity_type.name for event in history.events]
    assert started.count("comitia.call_model") == len(model.requests) == 5


async def test_a_person_is_asked_for_what_the_real_request_needs(comitia, model):
    model.tokenize(normalising)
    model.always("a", "Read.")
    asking = squad(*agents("a", max_tokens=600), budget=Budget(tokens=10_000, on_exceeded="ask"))
    async with comitia.serve(asking) as client:
        run = await client.start(asking, "\ufdfa" * 1000)
        (gate,) = await gates(run)
        needed = gate.subject["next_call"]["tokens"]
        await run.approve(by="ana", budget=Budget(tokens=needed - 10_000))
        assert (await run.result()).output == "Read."
    assert 33_000 < bill(model.requests)["tokens"] <= needed


@pytest.mark.parametrize("fault", [StreamError, CutStream, Disconnect])
async def test_broken_streams_of_dense_text_cannot_pass_the_cap(comitia, model, fault):
    model.tokenize(1)
    model.always("a", fault("9f3a" * 240))
    result, _ = await finish(comitia, squad(*agents("a", max_tokens=1000), budget=Budget(tokens=3000)))
    assert result.stop_reason == "budget_exceeded"
    assert 1900 < bill(model.requests)["tokens"] <= result.usage.tokens <= 3000


@pytest.mark.parametrize("begun", [{"text": "So"}, {"thinking": ""}, {"calls": [ToolCall("read")]}])
async def test_a_cancelled_call_is_charged_for_what_it_may_have_written_unheard(comitia, model, begun):
    model.script("a", Reply(**begun, output_tokens=5000, hold=threading.Event()))
    reading = squad(*agents("a", tools=[read]))
    async with comitia.serve(reading) as client:
        run = await client.start(reading, "Go")
        (request,) = await model.seen("a")
        await eventually(lambda: request.usage)
        await asyncio.sleep(0.2)
        await run.cancel()
        with pytest.raises(RunCancelledError):
            await run.result()
        assert (await run.report()).run.usage.tokens >= bill(model.requests)["tokens"] > 5000


async def test_usage_that_a_server_leaves_out_is_not_free(comitia, model):
    model.script("a", Reply("x" * 500, usage={"input_tokens": 0, "output_tokens": 0}))
    result, report = await finish(comitia, squad(*agents("a")), "y" * 700)
    assert (result.usage.output_tokens, report.calls[0].estimated) == (500, True)
    assert result.usage.prompt_tokens > 700


async def terminated(client, run):
    await (await workflow_of(client, run)).terminate()
    with pytest.raises((RunFailedError, RunCancelledError)):
        await run.result()


@pytest.mark.usefixtures("either_store")
async def test_replies_that_an_earlier_runs_batch_owes_count_against_the_calls_cap(comitia, model):
    model.always("a", "Done.")
    model.hold_batches()
    bulk = squad(Each(*agents("a"), batch=True), budget=Budget(calls=2))
    async with comitia.serve(bulk) as client:
        run = await client.start(bulk, "Go", input=list("wxyz"))
        await eventually(lambda: model.batches)
        await terminated(client, run)
        resumed = await client.resume(run.run_id)
        opened = await anext(state async for state in resumed.follow() if state.steps)
        model.release_batches()
        result = await resumed.result()
    assert opened.usage.tokens > 2 * 8192
    assert (result.stop_reason, result.usage.calls, len(model.requests)) == ("budget_exceeded", 2, 2)
    assert [row["output"] for row in result.output] == ["Done."] * 2


async def test_a_batch_that_fails_a_resume_is_sent_again_only_under_a_reservation(comitia, model):
    model.always("a", "Done.")
    model.hold_batches()
    bulk = squad(Each(*agents("a"), batch=True), budget=Budget(tokens=12_000))
    async with comitia.serve(bulk) as client:
        run = await client.start(bulk, "Go", input=["w"])
        await eventually(lambda: model.batches)
        await terminated(client, run)
        resumed = await client.resume(run.run_id)
        await asyncio.sleep(1.5)
        model.release_batches(expire=True)
        assert (await resumed.result()).stop_reason == "done"
    (request,) = model.requests
    assert 512 <= request.body["max_tokens"] < 12_000 - 8192


async def test_a_reply_recorded_after_its_run_was_resumed_counts_as_a_call(comitia, model, monkeypatch):
    paid, may_record, recorded = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def slowly(*arguments, record=activities.record_completion):
        paid.set()
        await may_record.wait()
        spend = await record(*arguments)
        recorded.set()
        return spend

    monkeypatch.setattr(activities, "record_completion", slowly)
    model.always("*", "Done.")
    stages = [Pipeline(*agents("a b"), input={"from": "task"})]
    before, gated = (squad(Pipeline(*gate, *stages)) for gate in ([], [Approval()]))
    async with comitia.serve() as client:
        run = await client.start(before, "Go", budget=Budget(calls=1))
        await paid.wait()
        await terminated(client, run)
        resumed = await client.resume(run.run_id, squad=gated)
        await gates(resumed)
        may_record.set()
        await recorded.wait()
        await resumed.approve(by="ana")
        result = await resumed.result()
    assert (result.stop_reason, result.output, len(model.requests)) == ("budget_exceeded", "Done.", 1)


async def test_an_agents_cap_in_dollars_refuses_a_summariser_with_no_price(comitia, model):
    model.always("a", lambda request: call("read", words="word ", times=2000 + len(request.tool_results)))
    reader = Agent("a", "Read.", tools=[read], compact_at=2000, budget=Budget(usd=1))
    with pytest.raises(RunFailedError, match=r"UnknownPrice.*odd-model"):
        await finish(comitia, squad(reader, models={"fast": "odd-model"}))
    assert not model.counts["summariser"]


def test_no_text_counts_more_than_its_bound():
    rng = random.Random(1)
    letters = [chr(code) for code in range(0x1FFFF) if unicodedata.decomposition(chr(code))]
    marks = [chr(code) for code in range(0x300, 0x1000) if unicodedata.combining(chr(code))]
    for letter in letters:
        text = letter + "".join(rng.choices(marks, k=rng.randrange(3)))
        assert most_tokens(text) >= max(len(text.encode()), normalising(text)), ascii(text)
    assert inspect_attachment("a.txt", "\ufdfa".encode() * 100).max_input_tokens >= 3300


@pytest.mark.parametrize("seed", range(12))
async def test_no_bill_passes_a_random_cap_or_the_ledger(comitia, model, seed):
    rng = random.Random(seed)
    for name in (STANDARD, FAST):
        model.tokenize(rng.choice([1, 4, normalising]), model=name)
    words, choices = rng.choice(TEXTS), hashes(rng.choice([1, 150]))
    fails_after = rng.randrange(4)

    def answer(request):
        draw = random.Random(f"{seed} {request.agent} {model.counts[request.agent]}")
        turn, said = len(request.tool_results), draw.choice(TEXTS) * draw.randrange(1, 12)
        if request.body["model"] == STANDARD and turn >= fails_after:
            return BUSY
        if draw.random() < 0.15:
            return draw.choice([StreamError, CutStream, Disconnect])(said * 4)
        if request.tools and turn < 3:
            page = ToolCall("read", {"words": draw.choice(TEXTS), "times": draw.randrange(400)})
            return Reply(said, [page], thinking=draw.choice([None, said]))
        return {"pick": choices[0]} if request.schema else said

    model.always("*", answer)
    common = {"tools": [read], "fallback": "fast", "max_tokens": 1500, "max_turns": 6}
    flow = Parallel(
        Agent("typed", words * 50, output=pick_from(choices), cache=rng.random() < 0.5, **common),
        Agent("plain", "Read.", compact_at=rng.choice([None, 3000]), **common),
        on_failure="continue",
    )
    name, cap = rng.choice([("tokens", rng.randrange(8000, 60_000)), ("usd", rng.uniform(0.03, 0.1))])
    # The fallback costs as much as the first model, or a cap in dollars would never be near.
    prices = {FAST: Price(input=2, output=10, cache_read=0.1)}
    result, _ = await finish(
        comitia, squad(flow, budget=Budget(**{name: cap}), prices=prices), words * rng.randrange(1, 150)
    )
    billed = bill(model.requests)
    assert 0 < billed[name] <= getattr(result.usage, name) + 1e-9 <= cap + 1e-9
