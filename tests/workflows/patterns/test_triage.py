import asyncio
import json
import threading

import pytest
from ruamel.yaml import YAML

from comitia import Agent, Approval, Budget, Pipeline, Plan, Squad, Team, Triage
from comitia.cli import invoke
from comitia.protocol.catalog import CatalogFlow, LearnRequest, Task
from comitia.protocol.records import RunRef
from comitia.squad.base import SquadError
from comitia.squad.loading.files import load_squad, read_squad
from comitia.store.learning import catalog, catalog_writing
from comitia.testing import HttpError, Reply
from tests.conftest import ROOT
from tests.workflows.patterns.scripts import (
    ACCEPT,
    BRIEF,
    details_of,
    framed,
    offered,
    plan_of,
    recipe,
    route,
    task,
)

router, adapter, planner, worker, writer, verifier = (
    Agent(name, f"Be the {name}.")
    for name in ("router", "adapter", "planner", "worker", "writer", "verifier")
)
TWO_STEPS = plan_of(task("study-acme"), task("write-acme", "study-acme", agent="writer"))


def desk(*after, archive="archive", **options):
    triage = Triage(
        router=router, adapter=adapter, ad_hoc=Plan(planner, worker, writer, verifier=verifier), **options
    )
    return Squad(name="desk", flow=Pipeline(triage, *after) if after else triage, archive=archive)


@pytest.fixture(autouse=True)
def usual_replies(model):
    model.always("planner", TWO_STEPS)
    model.always("worker", "Findings.")
    model.always("writer", "Acme saved a third.")
    model.always("verifier", ACCEPT)
    model.always("adapter", "Adapted.")
    model.always("generaliser", recipe("Case Study"))


def entries(client, **options):
    with client.store.reading() as db:
        return catalog.list_entries(db, **options)


async def briefed(client, squad, briefing, decide="approve", **options):
    run = await client.start(squad, briefing, **options)
    async for gate in run.approvals():
        await getattr(run, decide)(gate.id, by="ana")
    return await run.result(), await details_of(run, "triage")


async def test_three_briefings_take_ever_cheaper_routes(comitia, model, memory, any_history):
    model.script("router", route("PIPELINE", "case-study"), route("DIRECT", "deliverable 1"))
    async with comitia.serve(squad := desk()) as client:
        seen = [
            await briefed(client, squad, f"A case study of {name}") for name in ("Acme", "Birch", "Acme Two")
        ]
        [entry] = entries(client)
    model.verify()
    assert [(details["route"], result.usage.calls) for result, details in seen] == [
        ("AD_HOC", 6),
        ("PIPELINE", 5),
        ("DIRECT", 2),
    ]
    (first, learning), (second, following), (third, adapting) = seen
    assert learning["learned"] == {"name": "case-study", "version": 1, "is_new": True}
    assert (following["reason"], following["choice"]) == ("It suits PIPELINE.", "case-study")
    assert (list(second.output), third.output) == (["step1", "step2"], "Adapted.")
    followed = model.requests_of("writer")[1]
    assert (framed(followed, "task"), framed(followed, "goal")) == (
        "General writer work.",
        "A case study of Birch",
    )
    assert adapting["choice"] == f"runs/{first.run_id}"
    assert "Acme saved a third." in framed(model.requests_of("adapter")[0], "archived")
    assert (entry.origin, entry.origin_run, entry.uses, entry.success_rate) == ("learned", first.run_id, 1, 1)
    assert entry.mean_usd == pytest.approx(second.usage.usd)
    assert "acme" not in entry.model_dump_json().lower()


@pytest.mark.usefixtures("either_store")
async def test_two_runs_that_learn_one_flow_at_once_leave_one_entry(comitia, model, memory):
    both_have_looked = threading.Event()

    def worded(name):
        return lambda request: Reply(json.dumps(recipe(name, name)(request)), hold=both_have_looked)

    model.script("planner", TWO_STEPS, plan_of(task("y", "x", agent="writer"), task("x")))
    model.script("generaliser", worded("case-study"), worded("success-story"))
    async with comitia.serve(squad := desk()) as client:
        runs = asyncio.gather(*(briefed(client, squad, f"A case study of {name}") for name in "AB"))
        await model.seen("generaliser", 2)
        both_have_looked.set()
        lessons = [details["learned"] for _, details in await runs]
        [entry] = entries(client)
    assert sorted((lesson["name"], lesson["is_new"]) for lesson in lessons) == [
        (entry.name, False),
        (entry.name, True),
    ]


async def test_another_job_is_a_new_entry_and_another_way_is_a_new_version(comitia, model, memory):
    model.always("router", route("AD_HOC"))
    model.script("planner", TWO_STEPS, TWO_STEPS, TWO_STEPS, plan_of(task("alone", agent="writer")))
    again = recipe("story", same_as="case-study")
    model.script("generaliser", recipe("case-study"), recipe("cold-email"), again, again)
    async with comitia.serve(squad := desk(archive=None)) as client:
        lessons = [(await briefed(client, squad, "A briefing"))[1]["learned"] for _ in range(4)]
        with client.store.writing() as db:
            assert len(catalog.get(db, "case-study").tasks) == 1
            catalog.retire(db, "case-study", version=2)
            assert len(catalog.get(db, "case-study").tasks) == 2
    assert [tuple(lesson.values()) for lesson in lessons] == [
        ("case-study", 1, True),
        ("cold-email", 1, True),
        ("case-study", 1, False),
        ("case-study", 2, True),
    ]


async def test_the_routers_prompt_stays_small_with_200_entries(comitia, model, memory):
    def seed(db, numbers):
        for n in numbers:
            steps = [Task(id="step1", agent="worker", task="Work.")]
            about = "Webinar invitations." if n == 137 else f"Reports of kind number {n}."
            flow = CatalogFlow(name=f"flow-{n}", description=about, signature=str(n), tasks=steps)
            catalog_writing.learn(
                db, "desk", "", LearnRequest(run=RunRef(run_id="r"), path=str(n), flow=flow, seen=0)
            )

    model.always("router", lambda request: route("PIPELINE", offered(request)[0]))
    async with comitia.serve(squad := desk(archive=None)) as client:
        await client.store.write(seed, range(5))
        await briefed(client, squad, "Write webinar invitations")
        await client.store.write(seed, range(5, 200))
        assert len(entries(client)) == 200
        _, details = await briefed(client, squad, "Write webinar invitations")
        await client.store.write(catalog.retire, "flow-137")
        await briefed(client, squad, "Write webinar invitations")
    few, many, later = model.requests_of("router")
    assert (details["choice"], len(offered(many))) == ("flow-137", 5)
    assert len(many.text) < 1.1 * len(few.text)
    assert len({*offered(later)} - {"flow-137"}) == 5


async def test_tenants_share_neither_deliverables_nor_entries(comitia, model, memory):
    model.always("router", route("AD_HOC"))
    email = Team("email", writer, description="An email.")
    async with comitia.serve(squad := desk(archive={"from": "context.tenant"}, pipelines=[email])) as client:
        for tenant in ("tenant-a", "tenant-b", "tenant-a"):
            await briefed(client, squad, "A case study", context={"tenant": tenant})
        assert [(entry.name, entry.scope) for entry in entries(client)] == [
            ("email", ""),
            ("case-study", "tenant-a"),
            ("case-study", "tenant-b"),
        ]
    assert [offered(request) for request in model.requests_of("router")] == [
        ["email"],
        ["email"],
        ["case-study", "email", "deliverable 1"],
    ]
    assert framed(model.requests_of("generaliser")[1], "catalog") == "{}"
    assert not any("tenant-" in str(request.body) for request in model.requests)


async def test_rehearsals_comparisons_and_rejected_work_teach_nothing(comitia, model, memory):
    model.always("router", route("AD_HOC"))
    async with comitia.serve(squad := desk(Approval(), pipelines=[Team("email", writer)])) as client:
        for options in ({"rehearse": True}, {"purpose": "comparison"}):
            result, details = await briefed(client, squad, "A case study", **options)
            assert (result.ok, details["route"], entries(client)) == (True, "AD_HOC", [])
        assert not model.requests_of("generaliser")
        result, details = await briefed(client, squad, "A case study", "reject")
        assert (result.stop_reason, details["learned"]["is_new"]) == ("rejected", True)
        assert [entry.name for entry in entries(client)] == ["email"]
    assert memory.namespaces() == []


async def test_learning_never_spoils_a_finished_run(comitia, model, memory):
    model.script("generaliser", HttpError(400))
    async with comitia.serve(squad := desk(archive=None)) as client:
        for budget in (Budget(calls=5), None):
            result, details = await briefed(client, squad, "A case study", budget=budget)
            assert (result.ok, "not_learned" in details, entries(client)) == (True, True, [])
    model.verify()


async def test_an_entry_can_need_approval_once_and_a_rejection_retires_it(
    comitia, model, memory, any_history
):
    model.script("generaliser", recipe("doubtful"), recipe("sound"))
    model.script("router", route("PIPELINE", "doubtful"), *[route("PIPELINE", "sound")] * 2)
    async with comitia.serve(squad := desk(archive=None, approve_entries=True)) as client:
        await briefed(client, squad, "One")
        assert entries(client)[0].status == "pending"
        _, refused = await briefed(client, squad, "Two", "reject")
        _, approved = await briefed(client, squad, "Three")
        unasked, _ = await briefed(client, squad, "Four", "reject")
        found = [(e.name, e.status, e.approved_by, e.uses) for e in entries(client, retired=True)]
    assert (refused["route"], approved["route"], unasked.ok) == ("AD_HOC", "PIPELINE", True)
    assert found == [("doubtful", "retired", None, 0), ("sound", "active", "ana", 2)]


async def test_a_resume_keeps_its_route_though_the_catalog_has_changed(comitia, model, memory):
    model.script("router", route("PIPELINE", "case-study"))
    async with comitia.serve(squad := desk()) as client:
        await briefed(client, squad, "A case study of Acme")
        stopped, _ = await briefed(client, squad, "A case study of Birch", budget=Budget(calls=3))
        await client.store.write(catalog.retire, "case-study")
        resumed = await client.resume(stopped.run_id, budget=Budget(calls=5))
        result = await resumed.result()
        assert (result.ok, (await details_of(resumed, "triage"))["route"]) == (True, "PIPELINE")
        assert entries(client, retired=True)[0].mean_usd == pytest.approx(result.usage.usd)
    assert len(model.requests) == 6 + 5


@pytest.mark.usefixtures("either_store")
async def test_a_declared_pipeline_has_a_record_and_a_mismatched_choice_is_planned(comitia, model, memory):
    model.script("router", *[route("PIPELINE", "email")] * 2, route("DIRECT", "email"))
    async with comitia.serve(
        squad := desk(Approval(), pipelines=[Team("email", writer, description="An email.")])
    ) as client:
        result, _ = await briefed(client, squad, "An email")
        await briefed(client, squad, "Another email", "reject")
        _, mismatched = await briefed(client, squad, "A poem")
        email = entries(client)[0]
    assert (result.output, result.usage.calls) == ("Acme saved a third.", 2)
    assert (email.origin, email.uses, email.success_rate) == ("declared", 2, 0.5)
    assert mismatched["route"] == "AD_HOC"


def test_a_gate_that_one_route_would_skip_is_refused():
    with pytest.raises(SquadError, match="would skip this approval"):
        desk(pipelines=[Team("email", Pipeline(writer, Approval()))])


def test_the_commands_list_show_export_and_retire(comitia, model, memory, capsys):
    def printed(*words, code=0):
        assert invoke(["catalog", *words]) == code
        return "".join(capsys.readouterr())

    model.always("planner", plan_of(task("a"), task("b"), task("c", "a", "b", agent="writer")))
    model.always("generaliser", recipe("case-study", "Studies: \x1b[31m[bold]{from: x}."))
    comitia.run(squad := desk(archive=None), "A case study")
    capsys.readouterr()
    assert all(word in printed() for word in ("case-study", "learned", "active"))
    shown = printed("show", "case-study")
    assert "General writer work." in shown
    exported = printed("export", "case-study")
    assert "\x1b" not in shown + exported
    adopted = read_squad(squad.to_data() | YAML(typ="safe").load(exported) | {"flow": "case-study"})
    assert comitia.run(adopted, "A case study of Birch").output == "Acme saved a third."
    assert json.loads(framed(model.requests_of("writer")[-1], "input")) == {
        "your_part": "General writer work.",
        "step1": "Findings.",
        "step2": "Findings.",
    }
    assert "Did you mean 'case-study'" in printed("retire", "case-stud", code=2)
    printed("retire", "case-study")
    assert json.loads(printed("list", "--json")) == []
    printed("approve", "case-study", "--by", "ana")
    assert json.loads(printed("show", "case-study", "--json"))["approved_by"] == "ana"


async def test_the_marketing_example_asks_a_person_on_every_route(comitia, model, memory):
    memory.add(ROOT / "examples/b2b-marketing/playbook", "playbook")
    squad = load_squad(ROOT / "examples/b2b-marketing/squad.yaml")
    model.always(
        "strategist", plan_of(task("facts", agent="analyst"), task("copy", "facts", agent="copywriter"))
    )
    model.always("claims-checker", ACCEPT)
    model.always("intake", BRIEF)
    model.always("*", "# Late deliveries fell")
    model.script(
        "dispatcher", route("AD_HOC"), route("PIPELINE", "case-study"), route("DIRECT", "deliverable 1")
    )
    async with comitia.serve(squad) as client:
        for customer, expected in (("Oster", "AD_HOC"), ("Brandt", "PIPELINE"), ("Oster North", "DIRECT")):
            run = await client.start(squad, f"A case study of {customer}")
            [gate] = (await run.wait()).pending_approvals
            await run.approve(gate.id, by="ana")
            result = await run.result()
            assert ((await details_of(run, "triage"))["route"], result.files[0].name) == (expected, "copy.md")
    assert "Open with the customer's result" in model.requests_of("copywriter")[0].text
