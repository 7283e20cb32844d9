import json
import threading

import pytest
from anthropic import AsyncAnthropic, AsyncAnthropicVertex
from temporalio.client import Client

from comitia import Agent, Budget, Each, RunCancelledError, RunFailedError, Squad, connect, tool
from comitia.activities.model import batches as activities
from comitia.testing import HttpError, call
from comitia.testing.batches import Batches
from tests.processes import WorkerProcess, eventually

crier = Agent("crier", "Shout.")


def squad_of(agent=crier, **options):
    return Squad(name="bulk", flow=Each(agent, **{"batch": True, **options}))


SQUAD, ITEMS = squad_of(), list("abc")


@pytest.fixture(autouse=True)
def shouting(model):
    model.always("crier", lambda request: request.last.split()[-2].upper())


def outputs(result):
    return "".join(row["output"] or "-" for row in result.output)


def sizes(model):
    return [len(batch.requests) for batch in model.batches]


def before_answering_a_submission(monkeypatch, *faults):
    """Let each fault in turn stand between a submission and the API, which it is given as a function."""
    create, waiting = Batches.create, list(faults)

    def through_a_fault(*arguments):
        return waiting.pop(0)(lambda: create(*arguments)) if waiting else create(*arguments)

    monkeypatch.setattr(Batches, "create", through_a_fault)


async def test_calls_are_pooled_at_half_price(comitia, model):
    comitia.settings.cached_runs = 0
    async with comitia.serve(SQUAD) as client:
        run = await client.start(SQUAD, "Go.", input=ITEMS)
        batched, report = await run.result(), await run.report()
        direct = await client.run(squad_of(batch=False), "Go.", input=ITEMS)
    model.verify()
    assert (outputs(batched), sizes(model)) == ("ABC", [3])
    assert batched.usage.usd == pytest.approx(direct.usage.usd / 2)
    assert [(entry.batch, entry.state) for entry in report.calls] == [(True, "replied")] * 3


async def test_a_conversation_takes_a_batch_a_turn_within_the_size_limit(comitia, model, monkeypatch):
    @tool
    def look() -> str:
        return "Found."

    monkeypatch.setattr(activities, "MAX_BATCH_BYTES", 25_000)
    model.always("user", lambda request: "Y" if request.tool_results else call("look"))
    squad = squad_of(Agent("user", "Look.", tools=[look]))
    async with comitia.serve(squad) as client:
        result = await client.run(squad, "Go.", input=[letter * 10_000 for letter in ITEMS])
    model.verify()
    assert (outputs(result), sizes(model)) == ("YYY", [2, 1, 2, 1])


async def test_a_wait_continues_as_new_with_its_reservations(comitia, model):
    comitia.settings.history_events = 1
    model.hold_batches()
    async with comitia.serve(SQUAD) as client:
        run = await client.start(SQUAD, "Go.", input=ITEMS, budget=Budget(calls=2))
        workflow, histories = (await client.connection.get()).get_workflow_handle(run.workflow_id), set()

        async def has_moved_on():
            histories.add((await workflow.describe()).run_id)
            return len(histories) > 1

        await eventually(lambda: model.batches)
        await eventually(has_moved_on)
        model.release_batches()
        result = await run.result()
    assert (result.stop_reason, len(result.output), result.usage.calls) == ("budget_exceeded", 2, 2)
    assert sum(sizes(model)) == 2


async def test_expired_and_errored_requests_are_retried_but_rejected_ones_are_not(comitia, model):
    model.hold_batches()
    model.script("crier", HttpError.overloaded(), HttpError(400, message="Too odd."))
    async with comitia.serve() as client:
        run = await client.start(squad_of(on_failure="continue"), "Go.", input=ITEMS)
        await eventually(lambda: model.batches)
        model.release_batches(expire=True)
        result = await run.result()
    assert (sizes(model), result.usage.calls) == ([3, 3, 1], 2)
    assert ["Too odd." in row["error"] for row in result.output if not row["ok"]] == [True]


async def test_attempts_are_limited(comitia, model):
    model.always("crier", HttpError.overloaded())
    async with comitia.serve(SQUAD) as client:
        with pytest.raises(RunFailedError, match=r"ModelUnavailable.*failed 6 times"):
            await client.run(SQUAD, "Go.", input=["a"])
    assert sizes(model) == [1] * 6


async def test_cancelling_cancels_the_batch_and_charges_nothing(comitia, model):
    model.hold_batches()
    async with comitia.serve(SQUAD) as client:
        run = await client.start(SQUAD, "Go.", input=ITEMS)
        await eventually(lambda: model.batches)
        await run.cancel()
        with pytest.raises(RunCancelledError):
            await run.result()
        assert model.batches[0].cancelled_at
        assert (await run.state()).usage.usd == 0
        model.release_batches()
        assert outputs(await (await client.resume(run.run_id)).result()) == "ABC"
    assert len(model.requests) == 3


async def test_a_resume_takes_over_the_batch_of_a_terminated_run(comitia, model):
    model.hold_batches()
    async with comitia.serve(SQUAD) as client:
        run = await client.start(SQUAD, "Go.", input=ITEMS)
        await eventually(lambda: model.batches)
        await (await client.connection.get()).get_workflow_handle(run.workflow_id).terminate()
        resumed = await client.resume(run.run_id)
        model.release_batches()
        result = await resumed.result()
    assert (outputs(result), sizes(model), result.usage.calls) == ("ABC", [3], 3)
    assert result.usage.output_tokens == model.billed["output_tokens"]


async def test_a_worker_killed_as_it_submits_never_submits_twice(comitia, model, monkeypatch, tmp_path):
    killed = threading.Event()
    before_answering_a_submission(monkeypatch, lambda create: (create(), killed.wait(90))[0])
    (file := tmp_path / "squad.json").write_text(json.dumps(SQUAD.to_data()))
    temporal = await Client.connect(comitia.address)
    async with (
        WorkerProcess(comitia, file) as worker,
        connect(task_queue=comitia.task_queue, settings=comitia.settings, temporal=temporal) as client,
    ):
        run = await client.start(SQUAD, "Go.", input=ITEMS)
        await eventually(lambda: model.batches)
        worker.kill()
        killed.set()
    model.always("other", "Not ours.")
    async with AsyncAnthropic(base_url=model.url, api_key="scripted") as another_program:
        message = {"role": "user", "content": "Hi"}
        params = {"model": "m", "max_tokens": 9, "messages": [message], "metadata": {"user_id": "other"}}
        await another_program.messages.batches.create(
            requests=[{"custom_id": item, "params": params} for item in ITEMS]
        )
    async with comitia.serve(SQUAD) as client:
        result = await (await client.handle(run.run_id)).result()
    assert (outputs(result), model.counts["crier"], result.usage.calls) == ("ABC", 3, 3)


async def test_a_submission_that_the_list_does_not_show_is_made_again(comitia, model, monkeypatch):
    monkeypatch.setattr(activities, "LISTED_WITHIN_SECONDS", 1)
    before_answering_a_submission(monkeypatch, lambda _: HttpError.rate_limit(1), lambda _: HttpError(500))
    async with comitia.serve(SQUAD) as client:
        run = await client.start(SQUAD, "Go.", input=["a"])
        result, report = await run.result(), await run.report()
    assert (outputs(result), sizes(model)) == ("A", [1])
    assert [entry.state for entry in report.calls] == ["failed", "failed", "replied"]
    assert "never reached the API" in report.calls[1].error


async def test_an_outcome_that_cannot_be_learned_fails_at_its_worst_case(comitia, model, monkeypatch):
    before_answering_a_submission(monkeypatch, lambda create: create() and HttpError(504))
    monkeypatch.setattr(Batches, "page", lambda *_: HttpError(403))
    async with comitia.serve(SQUAD) as client:
        run = await client.start(SQUAD, "Go.", input=["a"])
        with pytest.raises(RunFailedError, match="charged its worst case"):
            await run.result()
        [entry] = (await run.report()).calls
    assert (sizes(model), entry.estimated, entry.usage.output_tokens) == ([1], True, 8192)


async def test_a_client_without_batches_says_so(comitia, model):
    vertex = AsyncAnthropicVertex(region="r", project_id="p", access_token="scripted", base_url=model.url)
    async with vertex, comitia.serve(SQUAD, model_client=vertex) as client:
        run = await client.start(SQUAD, "Go.", input=ITEMS)
        with pytest.raises(RunFailedError, match="Remove 'batch: true'"):
            await run.result()
        assert (await run.state()).usage.usd == 0
