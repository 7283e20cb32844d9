import asyncio
import json
import threading

import pytest
from temporalio.client import Client as TemporalClient

from comitia import Agent, Approval, Budget, Orchestrator, Pipeline, Review, SquadError, Team, connect, tool
from comitia.squad.estimate import call_range
from comitia.testing import HttpError, Reply, ToolCall, call
from tests.processes import WorkerProcess
from tests.workflows.patterns.helpers import (
    agents,
    assert_estimated,
    delegate,
    finish,
    impose,
    in_every_condition,
    results,
    squad,
)

lead, law, tax, checker = agents("lead law tax checker")
FLAT = squad(Orchestrator(lead, law, tax))


@in_every_condition
async def test_identical_delegations_are_paid_once_in_a_turn_and_across_turns(comitia, model, condition):
    impose(comitia, condition)
    long_task = "Read this clause. " * 400
    model.script(
        "lead",
        delegate(("law", "Clause 1"), ("tax", "Clause 1"), ("law", "Clause 1 "), thinking="Split it."),
        delegate(("law", "Clause 1"), ("law", long_task), ("law", long_task)),
        "The synthesis",
    )
    model.script("law", "Lawful", "Long but lawful")
    model.script("tax", "Taxable")
    result, steps = await finish(comitia, FLAT)
    _, second, third = model.requests_of("lead")
    assert [text for text, _ in results(second)] == ["Lawful", "Taxable", "Lawful"]
    assert [text for text, _ in results(third)] == ["Lawful", "Long but lawful", "Long but lawful"]
    assert long_task in model.requests_of("law")[1].text
    assert (result.ok, result.output, result.usage.calls) == (True, "The synthesis", 6)
    below = {path.removeprefix("orchestrator/") for path in steps}
    assert below == {"orchestrator", "lead", "1.1/law", "1.2/tax", "2.2/law"}
    assert steps["orchestrator"].details["delegations"] == 3
    assert_estimated(FLAT, result)


async def test_workers_run_at_once_and_see_only_their_task(comitia, model, tmp_path):
    (file := tmp_path / "notes.txt").write_text("FILE-TEXT")
    released = threading.Event()
    model.script("lead", delegate(("law", "For law"), ("tax", "For tax")), "Done")
    model.script("law", Reply("A", hold=released))
    model.script("tax", Reply("B", hold=released))
    running = asyncio.create_task(finish(comitia, FLAT, "RUN-TASK", input="RUN-INPUT", files=[file]))
    await model.seen("law")
    await model.seen("tax")
    released.set()
    await running
    first = model.requests_of("lead")[0]
    assert first.tools == ["law", "tax"]
    assert all(secret in first.text for secret in ("RUN-TASK", "RUN-INPUT", "FILE-TEXT"))
    assert model.requests_of("law")[0].text == "Be law.\n<task>\nFor law\n</task>"


async def test_the_cap_refuses_the_last_calls_and_a_bad_call_does_not_count(comitia, model):
    capped = squad(Orchestrator(lead, law, tax, max_delegations=2))
    calls = [("law", " "), ("law", 7), ("law", "One"), ("tax", "Two"), ("tax", "Three"), ("law", "One")]
    model.script("lead", delegate(*calls), "Done")
    model.script("law", "1")
    model.script("tax", "2")
    result, _ = await finish(comitia, capped)
    told = results(model.requests_of("lead")[1])
    assert [is_error for _, is_error in told] == [True, True, False, False, True, False]
    assert "all 2 delegations are used" in told[4][0]
    assert result.ok


async def test_a_delegate_that_spends_and_fails_is_a_result_and_is_in_the_total(comitia, model):
    @tool
    def look() -> str:
        """Look."""
        return "Seen"

    team = squad(Orchestrator(lead, Agent("law", "Be law.", tools=[look]), tax))
    model.script("lead", delegate(("law", "Try")), delegate(("law", "Try"), ("tax", "Try")), "Without law")
    model.script("law", call("look"), HttpError(400))
    model.script("tax", "Fine")
    result, steps = await finish(comitia, team)
    (failure, is_error), fine = results(model.requests_of("lead")[2])
    assert is_error
    assert "law failed with ModelRejected" in failure
    assert fine == ("Fine", False)
    assert steps["orchestrator/1.1/law"].status == "failed"
    assert (result.ok, result.usage.by_agent["law"].calls) == (True, 1)
    assert result.usage.output_tokens == model.billed["output_tokens"]
    assert result.usage.input_tokens == model.billed["input_tokens"]


async def test_a_worker_that_meets_a_limit_gives_its_best_and_says_so(comitia, model):
    strict = Review(law, checker, max_rounds=1, id="strict")
    lenient = Review(tax, checker, max_rounds=1, on_limit="continue", id="lenient")
    model.script("lead", delegate(("strict", "Draft"), ("lenient", "Draft")), "Done")
    model.script("law", "Law draft")
    model.script("tax", "Tax draft")
    model.always("checker", {"approved": False, "reason": "No."})
    result, _ = await finish(comitia, squad(Orchestrator(lead, strict, lenient)))
    told = [(json.loads(text), is_error) for text, is_error in results(model.requests_of("lead")[1])]
    limit = {"stop_reason": "max_rounds", "unverified": True}
    assert told == [
        ({"ok": False, **limit, "output": "Law draft"}, True),
        ({"ok": True, **limit, "output": "Tax draft"}, False),
    ]
    assert result.unverified


async def test_work_that_a_person_rejected_is_kept_from_the_lead(comitia, model):
    gated = squad(Orchestrator(lead, Team("legal", Pipeline(law, Approval("Send?")))))
    model.script("lead", delegate(("legal", "Draft")), "Nothing was sent")
    model.script("law", "REFUSED-DRAFT")
    async with comitia.serve(gated) as client:
        run = await client.start(gated, "Go")
        await run.wait()
        await run.reject(by="ana")
        assert (await run.result()).ok
    request = model.requests_of("lead")[1]
    assert "ended rejected" in request.last
    assert "REFUSED-DRAFT" not in request.text


async def test_a_lead_that_keeps_asking_the_same_ends_as_a_loop(comitia, model):
    model.always("lead", delegate(("law", "Again")))
    model.script("law", "Same")
    result, _ = await finish(comitia, FLAT)
    assert (result.ok, result.stop_reason, result.usage.calls) == (False, "loop_detected", 6)


async def test_a_budget_stop_below_ends_the_run_and_a_resume_pays_for_nothing_twice(comitia, model):
    model.script("lead", delegate(("law", "One")), delegate(("tax", "Two")), "Done")
    model.script("law", "1")
    model.script("tax", "2")
    async with comitia.serve(FLAT) as client:
        stopped = await client.run(FLAT, "Go", budget=Budget(calls=3))
        resumed = await (await client.resume(stopped.run_id, budget=Budget(calls=5))).result()
    model.verify()
    assert (stopped.stop_reason, stopped.output) == ("budget_exceeded", "1")
    assert (resumed.output, resumed.usage.calls) == ("Done", 5)


async def test_a_rehearsal_walks_every_worker_at_every_level(comitia, model):
    team = Team("legal", Orchestrator(checker, law, tax, max_delegations=1))
    result, steps = await finish(comitia, squad(Orchestrator(lead, team, *agents("مالية"))), rehearse=True)
    walked = {step.name for step in steps.values() if step.kind == "agent" and step.status == "done"}
    assert result.ok
    assert walked == {"lead", "checker", "law", "tax", "مالية"}
    assert not model.requests


async def test_the_estimate_is_reached_at_both_ends(comitia, model):
    small = squad(
        Orchestrator(*agents("lead", max_turns=3), *agents("law", max_turns=1), max_delegations=2),
    )
    model.script("lead", "Alone", delegate(("law", "One")), delegate(("law", "Two")), "Done")
    model.always("law", "Fine")
    async with comitia.serve(small) as client:
        least, most = await client.run(small, "Go"), await client.run(small, "Go")
    assert (least.usage.calls, most.usage.calls) == call_range(small) == (1, 5)


def test_workers_whose_names_collide_as_tools_are_refused():
    with pytest.raises(SquadError, match="would see both"):
        squad(Orchestrator(lead, *agents("café cafe")))


HIERARCHY = """
name: company
agents:
  chief: {instructions: Lead the company.}
  director: {instructions: Lead finance.}
  manager: {instructions: Lead payments.}
  clerk: {instructions: Pay., tier: fast, tools: [pay]}
teams:
  finance: {flow: {orchestrator: {lead: director, workers: [payments]}}}
  payments: {flow: {orchestrator: {lead: manager, workers: [clerk]}}}
flow: {orchestrator: {lead: chief, workers: [finance]}}
"""
PAYING = '''
import pathlib
from comitia import tool

@tool(approval=True)
def pay(amount: int) -> str:
    """Pay."""
    with pathlib.Path(__file__).with_name("paid.log").open("a") as log:
        print(amount, file=log)
    return "Paid"
'''


async def test_a_gate_three_levels_down_is_answered_at_the_root_after_a_kill(comitia, model, tmp_path):
    (file := tmp_path / "company.yaml").write_text(HIERARCHY)
    (tmp_path / "tools.py").write_text(PAYING)
    for boss, worker in (("chief", "finance"), ("director", "payments"), ("manager", "clerk")):
        model.script(boss, delegate((worker, "Pay the invoice")), f"{boss} is done")
    model.script("clerk", Reply(calls=[ToolCall("pay", {"amount": 70})], thinking="Pay."), "Paid 70")

    async def temporal(*arguments):
        where = ("--address", comitia.address, "-w", comitia.task_queue, "-o", "json")
        process = await asyncio.create_subprocess_exec(
            "temporal", "workflow", *arguments, *where, stdout=asyncio.subprocess.PIPE
        )
        printed, _ = await process.communicate()
        assert process.returncode == 0
        return json.loads(printed or "null") if arguments[0] != "signal" else None

    server = await TemporalClient.connect(comitia.address)
    async with WorkerProcess(comitia, file) as worker:
        request = json.dumps({"squad": "company", "task": "Settle the invoice"})
        await temporal(
            "start", "--task-queue", comitia.task_queue, "--type", "Orchestrator", "--input", request
        )
        await model.seen("clerk")
        async with connect(settings=comitia.settings, temporal=server) as client:
            await (await client.handle(comitia.task_queue)).wait()
        (state,) = (await temporal("query", "--name", "state"))["queryResult"]
        worker.kill()
    (gate,) = state["pending_approvals"]
    assert gate["path"].startswith(
        "orchestrator/1.1/finance/orchestrator/1.1/payments/orchestrator/1.1/clerk/pay"
    )
    assert gate["subject"] == {"amount": 70}
    await temporal("signal", "--name", "approve", "--input", json.dumps({"id": gate["id"], "by": "ana"}))
    assert not (tmp_path / "paid.log").exists()
    async with WorkerProcess(comitia, file):
        result = (await temporal("result"))["result"]
    model.verify()
    assert (result["ok"], result["output"], result["usage"]["calls"]) == (True, "chief is done", 8)
    assert (tmp_path / "paid.log").read_text() == "70\n"
