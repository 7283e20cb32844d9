import asyncio
import threading

import pytest
from sqlalchemy import select
from temporalio.service import RPCError

from comitia import (
    Agent,
    Approval,
    From,
    InputError,
    NotFoundError,
    Pipeline,
    RefusedError,
    RunFailedError,
    Schedules,
    ToolContext,
    UnavailableError,
    evaluate,
    tool,
)
from comitia.memory import Document
from comitia.protocol.catalog import CatalogFlow, EntryEvent, LearnRequest
from comitia.protocol.records import RunRef
from comitia.quality.cost import cost_report
from comitia.quality.scope import Scope
from comitia.starter.erasure import memories
from comitia.store.files.artifacts import Artifacts
from comitia.store.learning import catalog, catalog_writing
from comitia.store.records import retention
from comitia.testing import Reply, call
from tests.helpers import gates, histories, idle_client, squad
from tests.leaks import files_holding
from tests.workflows.conftest import memory  # noqa: F401

ACME, BETA = {"tenant": "acme-corp"}, {"tenant": "beta"}


@tool
def fetch(ctx: ToolContext) -> str:
    """Fetch."""
    ctx.save("statement.txt", f"Statement of {ctx.context['tenant']}")
    return f"Record of {ctx.context['tenant']}. " * 200


def clerk_reply(request):
    return call("fetch") if not request.tool_results else f"Answer to: {request.last[:30]}"


def whole_store(client):
    with client.store.reading() as db:
        return str([db.execute(select(table)).all() for table in retention.all_tables()])


async def spending(client, **scope):
    report = await client.store.read(cost_report, Scope(**scope), ("agent", "model", "day"))
    return report.total, report.apart, report.by


async def is_in_temporal(client, history):
    temporal = await client.connection.get()
    try:
        return bool(await temporal.get_workflow_handle(history.workflow_id, run_id=history.run_id).describe())
    except RPCError:
        return False


@pytest.mark.usefixtures("either_store")
async def test_a_customer_is_erased_and_the_others_are_whole(comitia, model):
    comitia.settings.history_events = 15
    model.always("clerk", clerk_reply)
    model.always("*", "No verdict")
    desk = squad(Pipeline(Agent("clerk", "Help.", tools=[fetch]), Approval("Send?")))
    common = ("terms.txt", b"The same for all")
    async with comitia.serve(desk) as client:

        async def start(context, **options):
            name = context["tenant"]
            files = [common, ("own.txt", f"Upload of {name}".encode())]
            given = {"input": f"Input of {name} " * 5000, "files": files, "context": context}
            run = await client.start(
                desk, f"Task of {name}", id=f"it's \\ {name}-{comitia.task_queue}", **given
            )
            await gates(run)
            return run

        first, other = await start(ACME | {"user": 7}), await start(BETA)
        await first.reject(by="ana", comment="Not for acme-corp")
        await first.result()
        await evaluate(client, first.run_id)
        second = await client.resume(first.run_id)
        await gates(second)
        refused = await client.start(
            "missing", "Task of acme-corp", context=ACME, files=[("x", b"acme-corp")]
        )
        with pytest.raises(RunFailedError):
            await refused.result()
        theirs = [history for run in (first, second, refused) for history in await histories(client, run)]
        schedule = await Schedules(client).create(
            desk, "Daily", every="1d", id=comitia.task_queue, context=ACME
        )
        before, stored = await spending(client), whole_store(client)

        planned = await client.erase(ACME, dry_run=True)
        with pytest.raises(RefusedError, match=f"still open: {second.run_id}"):
            await client.erase(ACME)
        assert whole_store(client) == stored
        erased = await client.erase(ACME, cancel=True)

        for done in (planned, erased):
            assert (done.runs, done.open_runs, done.shared_files) == (3, [second.run_id], 1)
        assert (erased.is_complete, erased.files) == (True, planned.files)
        assert f"The schedule '{schedule.id}'" in [left.what for left in erased.unreached]
        assert "acme-corp" not in whole_store(client)
        assert first.run_id not in whole_store(client)
        assert files_holding(comitia.settings.home, "acme-corp") == []
        assert len(theirs) > 3
        assert not any([await is_in_temporal(client, history) for history in theirs])
        assert await spending(client) == before
        assert (await client.store.read(cost_report)).tasks.ended == 1
        assert (await spending(client, context=ACME))[0].calls == 0
        with pytest.raises(NotFoundError):
            await client.handle(first.run_id)
        assert (await client.erase(ACME)).runs == 0

        await other.approve(by="ana")
        assert (await other.result()).ok
        assert await other.read_file("statement.txt") == b"Statement of beta"
        assert len(files_holding(comitia.settings.home / "artifacts", "The same for all")) == 1
        await Schedules(client).delete(schedule.id)


async def test_memory_and_the_catalog_lose_only_what_is_the_customers(comitia, model, memory, monkeypatch):  # noqa: F811
    def remember(request):
        if request.tool_results:
            return "Deliverable"
        return call("remember", text=request.last.partition("NOTE ")[2].partition("|")[0])

    model.always("*", remember)
    private = Agent(
        "private", "Note.", memory=[From("context.tenant"), "handbook"], remember=From("context.tenant")
    )
    desk = squad(private, archive="work")
    public = squad(Agent("public", "Note.", memory="notes", remember=True)).model_copy(
        update={"name": "public"}
    )
    memory.add(Document(id="rules", text="Be kind to zebras."), "handbook")
    memory.add(Document(id="contract", text="The contract of acme-corp."), "acme-corp")
    async with comitia.serve(desk, public) as client:
        lineages = []
        for context in (BETA, {"tenant": "handbook"}, ACME | {"user": "ada"}):
            note = f"NOTE A fact on {context['tenant']}.|"
            lineages.append((await client.run(public, note, context=context)).run_id)
            await client.run(public, "NOTE All agree on this.|", context=context)
        for context in (ACME | {"user": "ada"}, ACME | {"user": "bo"}, BETA):
            await client.run(desk, f"NOTE Private to {' '.join(context.values())}.|", context=context)
        with client.store.writing() as db:
            for name, scope in [("own", ""), ("popular", ""), ("scoped", "acme-corp")]:
                flow = CatalogFlow(name=name, description="A plan.", signature=name)
                lesson = LearnRequest(run=RunRef(run_id=lineages[-1]), path=name, flow=flow, seen=0)
                catalog_writing.learn(db, "test", scope, lesson)
            [popular] = [entry for entry in catalog.list_entries(db) if entry.name == "popular"]
            use = {"id": popular.id, "version": 1, "event": "succeeded", "path": "p"}
            catalog_writing.record_news(db, EntryEvent(run=RunRef(run_id=lineages[1]), **use))

        def texts(namespace):
            return sorted(
                memory.read(document.id, namespace).text for document in memory.documents(namespace)
            )

        one_user = await client.erase(ACME | {"user": "ada"})
        assert (one_user.namespaces, one_user.documents, one_user.catalog_entries) == ([], 3, 2)
        assert texts("acme-corp") == ["Private to acme-corp bo.", "The contract of acme-corp."]
        assert "The catalog's entry 'popular', which a run of theirs taught" in [
            u.what for u in one_user.unreached
        ]
        assert [entry.name for entry in await client.store.read(catalog.list_entries)] == ["popular"]

        # Cut short after its rows are gone, an erasure is finished by its repeat.
        def fail(*_, **__):
            raise UnavailableError("It is down")

        with monkeypatch.context() as broken:
            broken.setattr(memories, "forget", fail)
            broken.setattr(Artifacts, "listing", fail)
            cut_short = await client.erase(ACME)
        assert (cut_short.runs, cut_short.is_complete) == (1, False)
        repeat = await client.erase(ACME)
        assert (repeat.runs, repeat.namespaces, repeat.documents, repeat.is_complete) == (
            0,
            ["acme-corp"],
            3,
            True,
        )
        assert (await client.erase({"tenant": "handbook"}, dry_run=True)).namespaces == []
    assert files_holding(comitia.settings.home, "acme-corp") == []
    assert texts("notes") == ["A fact on beta.", "A fact on handbook.", "All agree on this."]
    assert (texts("beta"), len(texts("work"))) == (["Private to beta."], 1)
    for leg in ("lexical", "dense"):
        assert memory.search("kind zebras", "handbook", legs=[leg]).hits[0].document == "rules"


async def test_a_run_that_waits_for_a_worker_and_a_late_reply_leave_nothing(comitia, model):
    held = threading.Event()
    model.script("clerk", Reply("Late words for acme-corp", hold=held))
    desk = squad(Agent("clerk", "Help."))
    comitia.settings.drain_timeout, comitia.settings.heartbeat_timeout = 60, 60
    comitia.settings.heartbeat_interval = 50
    async with comitia.serve(desk) as client, idle_client(comitia) as idle:
        run = await client.start(desk, "Task of acme-corp", context=ACME)
        while not model.requests:
            await asyncio.sleep(0.05)
        await run.cancel(force=True)
        files = [("x.txt", b"Upload of acme-corp")]
        queued = await idle.start(desk, "Task", context=ACME, files=files, task_queue="unserved")
        while queued.run_id not in (await client.erase(ACME, dry_run=True)).open_runs:
            await asyncio.sleep(0.1)
        erased = await client.erase(ACME, cancel=True)
        assert (erased.runs, erased.files, erased.histories) == (1, 1, 2)
        held.set()
    assert files_holding(comitia.settings.home, "acme-corp") == []


async def test_a_name_as_limits_write_it_is_refused_and_a_shared_pot_keeps_its_name(comitia, model):
    model.always("clerk", "Done")
    async with comitia.serve(clerk := squad(Agent("clerk", "Help."))) as client:
        await client.limits.set("each", calls=9, by="context.org.id")
        for user in ("ada", "bo"):
            await client.run(clerk, "Go", context={"org": {"id": 7}, "user": user})
        with pytest.raises(InputError, match="cannot look inside 'org'"):
            await client.erase({"org.id": "7"})
        with pytest.raises(InputError, match="as in user=VALUE"):
            await client.erase({"context.user": "ada"})

        for context, label in [({"user": "ada"}, "7"), ({"org": {"id": 7}}, None)]:
            assert (await client.erase(context)).runs == 1
            assert [pot.value for pot in (await client.limits.list())[0].pots] == [label]


@pytest.mark.parametrize("context", [{}, {"tenant": ""}, {"tenant": None}])
async def test_nobody_in_particular_cannot_be_erased(comitia, context):
    async with idle_client(comitia) as client:
        with pytest.raises(InputError, match="tenant=acme"):
            await client.erase(context)
