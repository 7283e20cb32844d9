"""Limits across runs, judged by what the model double billed and by how many requests it had open."""

import asyncio
import threading
from datetime import timedelta

import pytest
from pydantic import SecretStr

from comitia import Agent, Budget, Each, Pipeline, Price, RunFailedError, Squad, load_squad
from comitia.activities.direct import DirectModel, LimitReachedError
from comitia.quality.cost import cost_report
from comitia.starter.quality import evaluate, experiment_of, start_comparison
from comitia.store.records import retention, runs
from comitia.testing import CutStream, HttpError, Reply
from tests.helpers import idle_client
from tests.leaks import files_holding
from tests.mail import MailServer
from tests.processes import WorkerProcess, eventually
from tests.quality.judges import grading

writer = Agent("writer", "Write.", max_tokens=1000)
ONE = Squad(name="one", flow=writer)
THREE = Squad(name="three", flow=Pipeline(writer, writer, writer))
ACME, BIRCH = {"tenant": "acme"}, {"tenant": "birch"}


def greedy(request):
    return Reply("Words.", output_tokens=request.body["max_tokens"])


def dollars(requests):
    rates = {"input_tokens": 2, "output_tokens": 10}
    return (
        sum(request.usage.get(kind, 0) * rate for request in requests for kind, rate in rates.items()) / 1e6
    )


async def pots(client, name):
    return {
        pot.value: pot for limit in await client.limits.list() if limit.name == name for pot in limit.pots
    }


class Turnstile:
    """Keeps every reply open until it is let through, and notes the most that were open together."""

    def __init__(self, model):
        self.open, self.most, self.order = [], 0, []
        model.always("writer", self._hold)

    def _hold(self, request):
        self.open.append(released := threading.Event())
        self.most = max(self.most, len(self.open))
        self.order.append(request.text)
        return Reply("Words.", hold=released)

    async def let_through(self, count):
        for _ in range(count):
            await eventually(lambda: self.open)
            self.open.pop(0).set()


@pytest.mark.usefixtures("either_store")
async def test_runs_at_once_on_two_workers_share_each_customers_pot(comitia, model):
    model.always("writer", greedy)
    async with comitia.serve(ONE) as client, comitia.serve(ONE):
        await client.limits.set("monthly", usd=0.037, per="month", by="context.tenant")
        await client.limits.set("birch", calls=1, where=BIRCH, replaces="monthly")
        contexts = [*[ACME] * 6, BIRCH, BIRCH, {}]
        # No budget in the input lifts a limit, and nobody is asked to.
        ample = Budget(usd=100, on_exceeded="ask")
        results = await asyncio.gather(*(client.run(ONE, str(c), context=c, budget=ample) for c in contexts))
        billed = dollars([request for request in model.requests if "acme" in request.text])
        assert 0.9 * 0.037 < billed <= 0.037
        assert 512 <= min(request.body["max_tokens"] for request in model.requests) < 1000
        assert sorted(str(result.limit) for result in results) == ["None"] * 6 + ["birch"] + ["monthly"] * 2
        assert {(r.ok, r.stop_reason) for r in results if r.limit} == {(False, "budget_exceeded")}
        monthly = await pots(client, "monthly")
        assert list(monthly) == ["acme", None]
        assert (monthly["acme"].used.usd, monthly["acme"].in_flight) == (pytest.approx(billed), 0)

        stopped = await client.handle(next(result.run_id for result in results if result.limit == "monthly"))
        assert (await stopped.recorded_state()).limit == (await stopped.summary()).limit == "monthly"
        assert (await (await client.resume(stopped.run_id)).result()).limit == "monthly"
        await client.limits.set("monthly", usd=1)
        assert (await (await client.resume(stopped.run_id)).result()).ok

        before = await client.limits.list()
        assert retention.prune(client.store, timedelta(0)).runs == 11
        assert await client.limits.list() == before


async def test_a_limit_reaches_an_open_run_and_a_resume_pays_for_nothing_twice(comitia, model, any_history):
    model.script("writer", Reply("First.", hold=(released := threading.Event())), HttpError(529), CutStream())
    model.always("writer", "Next.")
    async with comitia.serve(THREE) as client:
        run = await client.start(THREE, "Go.")
        await model.seen("writer")
        await client.limits.set("few", calls=1, tokens=100_000)
        await client.limits.set("other", calls=0, model="another-model")
        released.set()
        result = await run.result()
        assert (result.stop_reason, result.limit, result.output) == ("budget_exceeded", "few", "Next.")
        used = (await pots(client, "few"))[None].used
        assert (used.calls, used.tokens) == (1, sum(e.usage.tokens for e in (await run.report()).calls[1:]))
        assert (await client.run(THREE, "Go.", rehearse=True)).ok
        await client.limits.remove("few")
        assert (await (await client.resume(run.run_id)).result()).ok
    assert model.counts == {"writer": 5}


async def test_erasing_takes_a_customers_names_off_the_pots_and_refills_none(comitia, model):
    model.always("writer", "Words.")
    elm = {"tenant": "elm-corp", "user": "ana@elm-corp", "plan": "pro"}
    async with comitia.serve(ONE) as client:
        for key, calls in (("tenant", 1), ("user", 9), ("plan", 9)):
            await client.limits.set(key, calls=calls, by=f"context.{key}")
        for context in (elm, BIRCH | {"plan": "pro"}):
            await client.run(ONE, "Go.", context=context)
        await client.erase({"tenant": "elm-corp"})
        assert files_holding(comitia.settings.home, "elm-corp") == []
        assert [pot.is_erased for pot in (await pots(client, "tenant")).values()] == [True, False]
        assert list(await pots(client, "plan")) == ["pro"]
        report = await client.store.read(cost_report, by=["context.tenant"])
        assert {row.key: row.calls for row in report.by["context.tenant"]} == {"(erased)": 1, "birch": 1}
        assert (await client.run(ONE, "Go.", context=elm)).limit == "tenant"
        await client.limits.set("own", calls=9, where={"tenant": "elm-corp"})
        left = (await client.erase({"tenant": "elm-corp"})).unreached
        assert "The limit 'own', which names them" in [each.what for each in left]


async def test_a_limit_in_dollars_needs_a_price(comitia, model):
    model.always("writer", "Words.")
    async with comitia.serve(ONE) as client:
        await client.limits.set("daily", usd=1, per="day")
        with pytest.raises(RunFailedError, match=r"UnknownPrice.*'local' is unknown, so the limit 'daily'"):
            await client.run(ONE, "Go.", model="local")
        assert not model.requests
        free = Squad(name="free", flow=writer, prices={"local": Price(input=0, output=0)})
        assert (await client.run(free, "Go.", model="local")).ok


@pytest.mark.usefixtures("either_store")
async def test_places_are_shared_by_workers_and_a_newcomer_gets_the_next_turn(comitia, model):
    turnstile, bulk = Turnstile(model), Squad(name="bulk", flow=Each(writer, concurrency=20))
    async with comitia.serve(bulk, ONE) as client, comitia.serve(bulk, ONE):
        await client.limits.set("sonnet", at_once=2, model="claude-sonnet-5-6")
        wide = await client.start(bulk, "Bulk.", input=list(range(20)))

        async def waits():
            return any("waiting_for_limit" in step.details for step in (await wide.recorded_state()).steps)

        await eventually(waits)
        assert (await pots(client, "sonnet"))[None].in_flight == 2
        chat = await client.start(ONE, "Chat.")
        await eventually(lambda: parties_in_line(client) == 2)
        await turnstile.let_through(21)
        assert (await wide.result()).ok and (await chat.result()).ok
        assert not await waits()
    assert turnstile.most == 2
    assert next(place for place, text in enumerate(turnstile.order) if "Chat." in text) <= 5


def parties_in_line(client):
    with client.store.reading() as db:
        return db.exec_driver_sql("SELECT count(DISTINCT party) FROM tickets").scalar()


async def test_a_dead_workers_place_comes_back_and_its_call_stays_charged(comitia, model, tmp_path):
    (file := tmp_path / "one.yaml").write_text(
        "{name: one, agents: {writer: {instructions: Go.}}, flow: writer}"
    )
    model.script("writer", Reply("Lost.", hold=(never := threading.Event())))
    model.always("writer", "Words.")
    async with idle_client(comitia) as client:
        await client.limits.set("single", at_once=1, usd=1)
        async with WorkerProcess(comitia, file):
            run = await client.start("one", "Go.")
            await model.seen("writer")
            worst = (await pots(client, "single"))[None].reserved.usd
        async with comitia.serve(load_squad(file)):
            result = await run.result()
        pot = (await pots(client, "single"))[None]
    never.set()
    assert (result.output, pot.in_flight, pot.used.calls) == ("Words.", 0, 2)
    assert pot.used.usd == pytest.approx(result.usage.usd) and pot.used.usd > worst > 0.08


async def test_a_long_call_keeps_its_place(comitia, model, monkeypatch):
    monkeypatch.setattr("comitia.activities.services.Services.hold_seconds", 2)
    turnstile = Turnstile(model)

    def lease():
        with client.store.reading() as db:
            return db.exec_driver_sql("SELECT alive_until FROM holds").scalar()

    async with comitia.serve(ONE) as client:
        await client.limits.set("single", at_once=1)
        run = await client.start(ONE, "Go.")
        first = await eventually(lease)
        await eventually(lambda: lease() > first + 1)
        await run.cancel()
        await eventually(lambda: lease() is None)
        await turnstile.let_through(1)


async def test_a_batch_waits_for_what_it_has_reserved_and_takes_no_places(comitia, model):
    model.always("writer", Reply("Words.", output_tokens=600))
    bulk = Squad(name="bulk", flow=Each(writer, batch=True))
    async with comitia.serve(bulk) as client:
        await client.limits.set("daily", tokens=3000, at_once=1, per="day")
        result = await client.run(bulk, "Go.", input=list("abcde"))
        used = (await pots(client, "daily"))[None].used
    assert (result.stop_reason, result.limit) == ("budget_exceeded", "daily")
    assert [len(batch.requests) for batch in model.batches][:2] == [2, 1]
    assert used.tokens == model.billed.total() <= 3000


async def test_judges_comparisons_and_extraction_are_charged_and_stopped(comitia, model, monkeypatch):
    model.always("*", "Words.")
    model.always("judge", grading(lambda record: 5))
    async with comitia.serve(ONE) as client:
        await client.limits.set("each", calls=2, by="context.tenant")
        run_id = (await client.run(ONE, "Go.", context=ACME)).run_id
        assert (await evaluate(client, run_id)).overall == 1
        assert "met the limit 'each'" in (await evaluate(client, run_id)).error

        experiment = experiment_of(ONE, THREE, ["First", "Second"], concurrency=1)
        comparison = await (await start_comparison(client, experiment)).result()
        assert comparison.is_out_of_budget and "The limit 'each' ran out" in " ".join(comparison.notes)

        def extract():
            with DirectModel("extraction", BIRCH) as direct:
                for _ in range(3):
                    direct("Find the names.")

        monkeypatch.setenv("COMITIA_HOME", str(comitia.settings.home))
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "scripted")
        with pytest.raises(LimitReachedError, match="'each'"):
            await asyncio.to_thread(extract)
        (extraction,) = await client.store.read(runs.search, purpose=["memory"])
        assert (extraction.stop_reason, extraction.limit) == ("budget_exceeded", "each")
        assert [pot.used.calls for pot in (await pots(client, "each")).values()] == [2, 2, 2]
    assert model.counts.total() == 6


async def test_one_notice_goes_out_at_four_fifths_and_another_for_a_new_cap(comitia, model):
    model.always("writer", "Words.")

    def announced():
        with client.store.reading() as db:
            return db.exec_driver_sql("SELECT announced FROM pots").scalar()

    with MailServer() as mail:
        comitia.settings.notify = SecretStr(mail.address("team"))
        async with comitia.serve(ONE, THREE) as client:

            def notices():
                return [message for message in mail.to("team") if "monthly" in message.subject]

            await client.limits.set("monthly", calls=5, per="month", by="context.tenant")
            await client.run(THREE, "Go.", context=ACME)
            assert announced() is None
            assert (await client.run(THREE, "Go.", context=ACME)).limit == "monthly"
            assert "acme" in (await eventually(notices))[0].text
            await client.limits.set("monthly", calls=7)
            await client.run(ONE, "Go.", context=ACME)
            await eventually(lambda: len(notices()) == 2)
