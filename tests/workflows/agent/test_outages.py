import asyncio
import random
import time
from itertools import cycle, pairwise
from types import SimpleNamespace

import pytest
from rich.console import Console

from comitia import Agent, Budget, Each, Parallel, RunCancelledError, RunFailedError, UnavailableError
from comitia.activities.direct import DirectModel
from comitia.claude import backoff
from comitia.claude.errors import AttemptFailedError
from comitia.cli import views
from comitia.protocol.usage import Usage
from comitia.stack import free_port
from comitia.testing import HttpError, ScriptedModel, StreamError
from comitia.testing.batches import Batches
from comitia.testing.script import Script
from comitia.workflows.agent import outages
from tests.helpers import agents, finish, histories, squad
from tests.processes import eventually

(WRITER,) = agents("writer")
SONNET = "claude-sonnet-5-6"


class Outage:
    """Refuses the standard tier until it is over."""

    def __init__(self, *errors):
        self.errors, self.refused, self.is_over = cycle(errors), [], False

    def __call__(self, request):
        if self.is_over or request.body["model"] != SONNET:
            return "Done."
        self.refused.append(time.monotonic())
        return next(self.errors)


@pytest.fixture
def outage(comitia, model, monkeypatch):
    comitia.settings.outage_wait = 600
    monkeypatch.setattr(backoff, "_LONGEST_DELAY_SECONDS", 1)
    monkeypatch.setattr(backoff, "_LONGEST_GAP_SECONDS", 1)
    model.always("*", down := Outage(HttpError.overloaded(), HttpError.rate_limit(1), HttpError(500)))
    return down


async def waiting_for(run):
    async def recorded():
        return (await run.recorded_state()).waiting_for

    return (await eventually(recorded))[0]


async def test_free_attempts_use_up_neither_the_six_nor_history_nor_the_ledger(comitia, model, outage):
    async with comitia.serve(squad(WRITER)) as client:
        run = await client.start(squad(WRITER), "Go", budget=Budget(calls=1))
        shown = await waiting_for(run)
        await model.seen("writer", 3)
        (early,), state = await histories(client, run), await run.state()
        await model.seen("writer", 7)
        (late,) = await histories(client, run)
        outage.is_over = True
        result, report = await run.result(), await run.report()
        assert (await run.state()).waiting_for == []
    assert (shown.model, state.status, state.waiting_for) == (SONNET, "running", [shown])
    with (console := Console(width=200)).capture() as screen:
        console.print(views.overview(state))
    assert f"Waiting for {SONNET}" in screen.get()
    assert "Overloaded" in screen.get()
    assert len(late.events) == len(early.events)
    assert (result.output, [entry.state for entry in report.calls]) == ("Done.", ["failed", "replied"])
    assert "waiting_for" not in report.steps[0].details


async def test_calls_back_off_together_and_hold_nothing_else_up(comitia, model, outage, monkeypatch):
    monkeypatch.setattr(outages, "_MOST_TRYING", 3)
    comitia.settings.max_activities = 2
    wide, other = squad(Parallel(*agents("a b c d e f"))), squad(Agent("other", "Go.", tier="fast"))
    async with comitia.serve() as client:
        run, cancelled = await client.start(wide, "Go"), await client.start(wide, "Go too")
        await waiting_for(cancelled)
        assert (await client.run(other, "Go")).ok
        known = len(outage.refused) + 1
        await eventually(lambda: len(outage.refused) >= known + 3)
        await cancelled.cancel()
        with pytest.raises(RunCancelledError):
            await cancelled.result()
        outage.is_over = True
        assert (await run.result()).usage.calls == 6
    assert min(after - before for before, after in pairwise(outage.refused[known:])) > 0.5


async def test_the_deadline_outlives_workers_and_histories(comitia, outage):
    comitia.settings.outage_wait, comitia.settings.history_events = 5, 1
    async with comitia.serve() as client:
        run = await client.start(squad(WRITER), "Go")
        until = (await waiting_for(run)).until
    async with comitia.serve() as client:
        run = await client.handle(run.run_id)
        deadlines = {shown.until async for state in run.follow() for shown in state.waiting_for}
        with pytest.raises(RunFailedError, match=r"ModelUnavailable.*for 5 seconds.*COMITIA_OUTAGE_WAIT"):
            await run.result()
        assert len(await histories(client, run)) > 1
    assert deadlines == {until}


async def test_a_fallback_takes_over_early(comitia, outage, monkeypatch):
    monkeypatch.setattr(outages, "_FALLBACK_AFTER_SECONDS", 1)
    result, report = await finish(comitia, squad(Agent("writer", "Write.", fallback="fast")))
    assert (result.output, report.steps[0].details["fell_back_from"]) == ("Done.", SONNET)


async def test_a_spend_limit_is_final_and_a_paid_failure_is_reserved_again(comitia, model, outage):
    model.script("writer", HttpError(503), HttpError(503), StreamError("Half"), HttpError.spend_limit())
    with pytest.raises(RunFailedError, match="ModelRejected"):
        await finish(comitia, squad(WRITER))
    assert len(model.requests) == 4
    model.script("writer", HttpError(503), HttpError(503), StreamError("Half " * 400))
    result, _ = await finish(comitia, squad(WRITER), budget=Budget(tokens=2400))
    assert (result.stop_reason, len(model.requests)) == ("budget_exceeded", 7)


async def test_a_server_that_is_not_listening_is_waited_for(comitia, outage):
    port = free_port()
    async with comitia.serve(model_client={SONNET: f"http://127.0.0.1:{port}"}) as client:
        run = await client.start(squad(WRITER), "Go")
        assert str(port) in (await waiting_for(run)).reason
        with ScriptedModel(port=port) as late:
            late.script("writer", "Up.")
            assert (await run.result()).output == "Up."


async def test_a_count_is_waited_for_before_a_budget_stops_the_run(comitia, outage, monkeypatch):
    count, faults, outage.is_over = Script.count_tokens, [HttpError.overloaded()], True
    monkeypatch.setattr(Script, "count_tokens", lambda *given: faults.pop() if faults else count(*given))
    result, _ = await finish(comitia, squad(WRITER), "Long. " * 2000, budget=Budget(tokens=6000))
    assert (result.output, faults) == ("Done.", [])


async def test_batches_wait_too(comitia, model, outage, monkeypatch):
    create, faults = Batches.create, [HttpError.rate_limit(1)]
    monkeypatch.setattr(Batches, "create", lambda *given: faults.pop() if faults else create(*given))
    bulk = squad(Each(WRITER, batch=True))
    async with comitia.serve() as client:
        run = await client.start(bulk, "Go", input=["a", "b"])
        assert (await waiting_for(run)).model == SONNET
        await model.seen("writer", 2)
        outage.is_over = True
        result, report = await run.result(), await run.report()
        assert (result.ok, [entry.state for entry in report.calls]) == (True, ["replied"] * 2)
        comitia.settings.outage_wait, outage.is_over = 1, False
        with pytest.raises(RunFailedError, match=r"ModelUnavailable.*stayed unavailable"):
            await client.run(bulk, "Go", input=["c"])


async def test_extraction_waits_on_its_own_endpoint(model, tmp_path, monkeypatch):
    monkeypatch.setenv("COMITIA_HOME", str(tmp_path))
    monkeypatch.setenv("COMITIA_MODEL_CLIENT", f"claude-haiku-5-5={model.url}")
    monkeypatch.setattr(backoff.Backoff, "delay", lambda *_: 0.05)
    model.script("*", *[HttpError.overloaded()] * 7, "Found.")
    model.always("*", HttpError(503))

    def extract():
        with DirectModel("extraction") as ask:
            return ask("Go")

    assert await asyncio.to_thread(extract) == "Found."
    monkeypatch.setenv("COMITIA_OUTAGE_WAIT", "0.2")
    with pytest.raises(UnavailableError, match="stayed unavailable"):
        await asyncio.to_thread(extract)


@pytest.mark.parametrize("seed", range(20))
def test_an_outage_lets_one_request_a_second_through_and_obeys_retry_after(seed, monkeypatch):
    rng, shared, now, allowed = random.Random(seed), backoff.Backoff(), 1.0, 0
    monkeypatch.setattr(backoff, "time", SimpleNamespace(monotonic=lambda: now))
    old = shared.take_turn()
    for _ in range(3):
        now += 0.1
        shared.note_failure(shared.take_turn(), "one bad request", AttemptFailedError("500", Usage()))
    shared.note_failure(shared.take_turn(), "another", AttemptFailedError("500", Usage()))
    shared.note_answer(old)
    turns, allowed = 0, now + 1
    for number in range(500):
        now += rng.uniform(0, 0.5)
        if (sent := shared.take_turn()) is not None:
            assert now >= allowed
            wait = rng.choice([None, 0.01, 7])
            shared.note_failure(sent, str(number), AttemptFailedError("429", Usage(), wait=wait))
            turns, allowed = turns + 1, now + max(wait or 0, 1)
            assert now + shared.delay(rng.uniform(0, 3600)) >= allowed - 1e-9
    now += 7
    shared.note_answer(shared.take_turn())
    assert turns > 10
    assert all(shared.take_turn() for _ in range(100))
