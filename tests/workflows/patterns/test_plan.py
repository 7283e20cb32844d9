import random
import threading

import pytest

from comitia import Agent, Approval, Budget, Pipeline, Plan, Squad
from comitia.protocol.catalog import Task, signature_of
from comitia.protocol.failures import RunFailedError
from comitia.testing import HttpError, Reply
from comitia.workflows.patterns.task_graph import flaw_in, in_order
from tests.workflows.patterns.scripts import ACCEPT, details_of, does_its_task, framed, plan_of, reject, task

planner, worker, verifier, skeptic = (
    Agent(name, f"Be the {name}.", description=f"A fine {name}.")
    for name in ("planner", "worker", "verifier", "skeptic")
)


def planning(*executors, **options):
    return Squad(name="planned", flow=Plan(planner, *executors or [worker], **options))


def asked(model):
    return [framed(request, "task") for request in model.requests_of("worker")]


async def test_a_task_starts_when_its_own_needs_are_met_and_a_join_runs_once(comitia, model):
    slow = threading.Event()
    tasks = task("join", "slow", "c"), task("slow", "a"), task("a"), task("b", "a"), task("c", "b")
    model.script("planner", plan_of(*tasks))
    model.always("worker", lambda r: Reply(does_its_task(r), hold=slow if "Do slow" in r.text else None))
    async with comitia.serve(squad := planning()) as client:
        run = await client.start(squad, "The goal", input="The contract")
        await model.seen("worker", 4)
        assert sorted(asked(model)) == ["Do a.", "Do b.", "Do c.", "Do slow."]
        slow.set()
        result = await run.result()
    assert list(result.output.items()) == [(t["id"], f"Did {t['id']}.") for t in tasks]
    assert asked(model)[4:] == ["Do join."]
    join = model.requests[-1]
    assert framed(join, "input") == '{"slow":"Did slow.","c":"Did c."}'
    assert (framed(join, "goal"), framed(join, "source")) == ("The goal", "The contract")
    assert "A fine worker." in model.requests[0].system


@pytest.mark.parametrize(
    ("tasks", "flaw"),
    [
        ([], "no tasks"),
        ([task("a", "b"), task("b", "a")], "cycle"),
        ([task("a", "a")], "cycle"),
        ([task("a"), task("a")], "Two tasks"),
        ([task("draft"), task("b", "drafts")], "Did you mean 'draft'"),
        ([task("a", agent="nobody")], "unknown agent"),
        ([task(" ")], "blank"),
        ([task("a") | {"task": " "}], "blank task"),
        ([task(name) for name in "abcd"], "may have 3"),
        ([task("done")], "no new tasks"),
        ([task("done") | {"task": "Something else."}, task("a")], "finished task"),
    ],
)
def test_a_flaw_is_named(tasks, flaw):
    finished = {"done": Task(**task("done"))} if flaw in ("no new tasks", "finished task") else {}
    assert flaw in flaw_in([Task(**t) for t in tasks], Plan(planner, worker, max_tasks=3), finished)


def test_a_signature_ignores_ids_wording_and_order_but_not_who_does_what():
    chance = random.Random(5)
    for _ in range(200):
        ids = [f"t{n}" for n in range(chance.randint(1, 8))]
        tasks = [
            Task(
                id=id,
                agent=chance.choice("xyz"),
                task="Do.",
                needs=chance.sample(ids[:n], chance.randint(0, n)),
            )
            for n, id in enumerate(ids)
        ]
        twins = [
            Task(id=t.id.upper(), agent=t.agent, task="Other.", needs=[n.upper() for n in t.needs[::-1]])
            for t in chance.sample(tasks, len(tasks))
        ]
        assert signature_of(in_order(twins)) == signature_of(tasks)
        chance.choice(twins).agent = "other"
        assert signature_of(in_order(twins)) != signature_of(tasks)


async def test_bad_plans_run_nothing_and_replanning_is_bounded(comitia, model):
    cycle = plan_of(task("fine"), task("a", "b"), task("b", "a"))
    model.script("planner", cycle, plan_of(), plan_of(task("a"), task("a")), cycle, plan_of(task("a/b c")))
    model.always("worker", does_its_task)
    async with comitia.serve(squad := planning()) as client:
        with pytest.raises(RunFailedError, match=r"BadPlan.*3 tries.*Two tasks"):
            await client.run(squad, "The goal")
        assert model.counts == {"planner": 3}
        assert (await client.run(squad, "The goal")).output == {"a/b c": "Did a/b c."}
    assert "cycle" in framed(model.requests[1], "feedback")


async def test_both_judges_must_accept_and_a_replan_keeps_finished_work(comitia, model, any_history):
    model.script(
        "planner",
        plan_of(task("a"), task("b", "a"), task("c", "b")),
        plan_of(task("a"), task("d", "a")),
    )
    model.always("worker", does_its_task)
    model.script("verifier", ACCEPT, reject("Too thin."), ACCEPT, ACCEPT)
    model.script("skeptic", ACCEPT, reject("The sum is wrong."), ACCEPT)
    async with comitia.serve(squad := planning(verifier=verifier, skeptic=skeptic)) as client:
        run = await client.start(squad, "The goal")
        result = await run.result()
        details = await details_of(run, "plan")
    model.verify()
    assert (result.ok, result.output) == (True, {"a": "Did a.", "d": "Did d."})
    assert asked(model) == ["Do a.", "Do b.", "Do b.", "Do d."]
    assert framed(model.requests_of("worker")[2], "feedback") == "Too thin."
    replan = model.requests_of("planner")[1]
    assert framed(replan, "finished_tasks") == '{"a":"Did a."}'
    assert framed(replan, "failed_tasks") == '{"b":"The sum is wrong."}'
    assert [(shown["id"], shown["status"]) for shown in details["tasks"]] == [("a", "done"), ("d", "done")]


def test_a_wide_plan_with_large_results_survives_any_history(comitia, model, any_history):
    names = [f"t{n}" for n in range(6)]
    model.script(
        "planner", plan_of(*(task(n) | {"task": "Long. " * 200 + n} for n in names), task("z", *names))
    )
    model.always("worker", lambda request: framed(request, "task")[-2:] * 3000)
    result = comitia.run(planning(), "The goal")
    assert (result.output["t5"], result.usage.calls) == ("t5" * 3000, 8)
    assert all(name * 3000 in model.requests[-1].text for name in names)


def test_at_the_limits_it_ends_with_what_was_finished(comitia, model):
    model.script("planner", plan_of(task("good"), task("bad"), task("after", "bad")), plan_of(task("bad")))
    model.always("worker", lambda request: HttpError(400) if "Do bad" in request.text else "Fine.")
    result = comitia.run(planning(max_replans=1), "The goal")
    assert (result.ok, result.stop_reason, result.output) == (False, "partial", {"good": "Fine."})
    assert sorted(asked(model)) == ["Do bad."] * 4 + ["Do good."]


async def test_the_budget_leaves_the_finished_tasks_and_a_resume_pays_only_for_the_rest(comitia, model):
    model.script("planner", plan_of(task("a"), task("b", "a"), task("c", "b")))
    model.always("worker", does_its_task)
    async with comitia.serve(squad := planning()) as client:
        stopped = await client.run(squad, "The goal", budget=Budget(calls=3))
        resumed = await (await client.resume(stopped.run_id, budget=Budget(calls=4))).result()
    assert (stopped.stop_reason, stopped.output) == ("budget_exceeded", {"a": "Did a.", "b": "Did b."})
    assert (list(resumed.output), len(model.requests)) == (["a", "b", "c"], 4)


async def test_no_retry_or_new_plan_works_around_a_rejection(comitia, model):
    model.script("planner", plan_of(task("a", agent="gated"), task("b", "a", agent="gated")))
    model.always("worker", does_its_task)
    async with comitia.serve(squad := planning(Pipeline(worker, Approval(), id="gated"))) as client:
        run = await client.start(squad, "The goal")
        await run.wait()
        await run.reject(by="ana")
        result = await run.result()
    assert (result.stop_reason, result.output, result.usage.calls) == ("rejected", {}, 2)


def test_a_rehearsal_walks_every_executor_and_judge(comitia):
    squad = planning(worker, Agent("other", "Be other."), verifier=verifier, skeptic=skeptic)
    result = comitia.run(squad, "The goal", rehearse=True)
    assert list(result.output) == ["worker", "other"]
    assert set(result.usage.by_agent) == {"planner", "worker", "other", "verifier", "skeptic"}
