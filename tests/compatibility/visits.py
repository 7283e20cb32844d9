"""What a user does with a home after an upgrade. Each visit returns what it saw, as JSON.

The recorder makes every visit with the released code, and the tests make them again with today's.
"""

import asyncio
from functools import partial

import httpx2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from comitia import Budget, evaluate, experiment_of, ingest, start_comparison
from comitia.memory import Document, Entity, Facts, Relation
from comitia.web import Site, create_app
from tests.compatibility import squads
from tests.compatibility.home import SERVED
from tests.compatibility.internals import is_sampled, list_input

DOCUMENTS = [
    Document(
        id="lamp", text="# Aurora\n\nThe Aurora lamp is made by Borealis in Łódź.", metadata={"year": 1}
    ),
    Document(id="voice", text="Write plainly, and promise no savings."),
]
FACTS = Facts(
    entities=[Entity(name="Aurora", type="product"), Entity(name="Borealis", type="company")],
    relations=[Relation(source="Aurora", type="made by", target="Borealis")],
)
NOTE = "Customers like warm light."
# A value this long is indexed by its hash.
CONTEXT = {"tenant": "acme", "account": "0123456789" * 60}
API_START = {
    "json": {"squad": SERVED.name, "task": "Over HTTP", "input": {"b": 1, "a": 2}},
    "headers": {"Idempotency-Key": "order-17"},
}


async def approve_all(run, by="bo"):
    """Approve every gate until the run ends, and return the kinds of those that were asked."""
    asked = []
    async for gate in run.approvals():
        asked.append(gate.tool or gate.kind)
        await run.approve(gate.id, by=by, budget=Budget(calls=10) if gate.kind == "budget" else None)
    return sorted(asked)


async def ending(run):
    # A run's record closes before its hooks have finished.
    await run.closed()
    result = await run.result()
    return {"ok": result.ok, "output": result.output, "calls_in_all": result.usage.calls}


async def finish(name, home, client, facts):
    """Approve a waiting run to its end."""
    run = await client.handle(name)
    squads.PATIENT_RUNS.add(run.run_id)
    gates = sorted((await run.recorded_state()).pending_approvals, key=lambda gate: gate.id)
    seen = {"gates": [gate.model_dump(mode="json") for gate in gates]}
    with home.logs() as logs:
        await approve_all(run)
        seen |= await ending(run)
    if name in ("approval", "agent-tool", "tool-step"):
        seen["idempotency_key"] = squads.ACTS[-1]["key"]
    return seen | logs


async def finish_announced(home, client, facts):
    """See the ids by which receivers of webhooks and traces know a repeat."""
    with home.announcing() as receiver:
        seen = await finish("announced", home, client, facts)
    seen["webhook_ids"] = [post.headers["webhook-id"] for post in receiver.posts if post.path == "/webhook"]
    traces = [ExportTraceServiceRequest.FromString(p.body) for p in receiver.posts if p.path != "/webhook"]
    scopes = [scope for trace in traces for each in trace.resource_spans for scope in each.scope_spans]
    seen["spans"] = {span.span_id.hex(): span.trace_id.hex() for scope in scopes for span in scope.spans}
    return seen


async def talk(name, home, client, facts):
    """Go on with an open chat, and end it."""
    run = await client.handle(name)
    with home.logs() as logs:
        await run.say("And its price?")
        remembered = [text in home.model.requests[-1].text for text in (squads.TASK, "In which colours?")]
        await run.say(end=True)
        seen = await ending(run)
    return seen | logs | {"remembered": remembered}


async def resume(name, home, client, facts):
    with home.logs() as logs:
        run = await client.resume(name, budget=Budget(calls=100))
        seen = {"asked": await approve_all(run)} | await ending(run)
    return seen | logs


async def resume_without_journal(name, home, client, facts):
    """Run every step again, so that each call, act, gate and lookup must be found under its own key."""
    earlier = (await client.handle(name)).run_id
    home.sql("UPDATE steps SET journal_key = NULL WHERE run_id = ?", earlier)
    seen = await resume(name, home, client, facts)
    run = await client.handle(name)
    keys = "SELECT path, journal_key FROM steps WHERE run_id = ? AND journal_key NOT NULL ORDER BY path"
    shapes = "SELECT key FROM run_details, json_each(manifest, '$.shapes') WHERE run_id = ? ORDER BY key"
    lookups = {key for (key,) in home.sql("SELECT key FROM lookups WHERE lineage = ?", earlier)}
    # Each run notes its own lists in that table, for the dashboard.
    lists = home.sql("SELECT run_id, path FROM steps WHERE run_id = ? AND kind = 'each'", run.run_id)
    return seen | {
        "journal_keys": dict(home.sql(keys, run.run_id)),
        "shapes": {key: True for (key,) in home.sql(shapes, run.run_id)},
        "lookups": sorted(lookups - {list_input(*row) for row in lists}),
        "files": {
            file.name: [file.sha256, len(await (await client.handle(earlier)).read_file(file.name))]
            for file in (await run.result()).files
        },
    }


async def search_memory(home, client, facts):
    def look():
        memory = home.memory
        found = {
            leg: [hit.document for hit in memory.search("Who makes Aurora?", "facts", legs=[leg]).hits]
            for leg in ("lexical", "dense", "graph")
        }
        added = memory.add(DOCUMENTS, "facts")
        memory.remember(NOTE, "facts")
        return {
            "found": found,
            "added_again": added.model_dump(mode="json"),
            "documents": sorted(document.id for document in memory.documents("facts")),
            "text": memory.get("lamp", "facts").text,
            "graph": memory.graph("facts").model_dump(mode="json"),
            "archived": [hit.document for hit in memory.search("Words", "archive").hits][:1] != [],
        }

    return await asyncio.to_thread(look)


def api(home, client, token):
    app = create_app(Site(client, home.settings, [SERVED], has_worker=True, memory=home.memory))
    return httpx2.AsyncClient(
        transport=httpx2.ASGITransport(app),
        base_url="http://localhost/api",
        headers={"Authorization": f"Bearer {token}"},
    )


async def use_tokens(home, client, facts):
    """Use a token that is pinned to a tenant, and repeat a request under its idempotency key."""
    async with api(home, client, facts["token"]) as http, api(home, client, facts["revoked"]) as revoked:
        again = await http.post("/runs", **API_START)
        return {
            "runs": [run["run_id"] for run in (await http.get("/runs")).json()["items"]],
            "started_again": [again.status_code, again.json()["run_id"]],
            "revoked": (await revoked.get("/runs")).status_code,
        }


async def use_catalog(home, client, facts):
    """Follow the learned pipeline, and learn the same plan for another squad."""
    learning = squads.FINISHED["learning"]
    home.model.script("router", {"route": "PIPELINE", "choice": "lamp", "reason": "It is known."})
    with home.logs() as logs:
        seen = await ending(await client.start(learning, "Another lamp", id="following"))
    await client.run(learning.model_copy(update={"name": "other", "archive": None}), squads.TASK)
    entries = home.sql("SELECT DISTINCT squad, name, id, signature FROM catalog_entries ORDER BY squad")
    return seen | logs | {"entries": [list(entry) for entry in entries]}


async def start_jobs(home, client, facts):
    """See the ids by which a repeated job joins the one under way, and the version of a rubric."""
    (source := home.settings.home.parent / "colours.md").write_text("Aurora comes in amber.")
    ingestion = await ingest(client, source, "uploads", root=source.parent)
    await ingestion.result()
    a, b = squads.squad("a", "writer"), squads.squad("b", "editor")
    comparison = await start_comparison(client, experiment_of(a, b, ["One task"]))
    await comparison.result()
    temporal = await client.connection.get()
    while not (names := [each.id async for each in temporal.list_workflows(f"RunId = '{comparison.id}'")]):
        await asyncio.sleep(0.1)
    return {
        "task_queue": client.task_queue,
        "ingestion": ingestion.handle.id,
        "comparison": names[0],
        "rubric_version": (await evaluate(client, facts["runs"]["recall"]["run_id"])).rubric_version,
        "sampled": [number for number in range(40) if is_sampled(f"run-{number}", 0.25)],
    }


VISITS = {
    **{name: partial(finish, name) for name in squads.WAITING},
    "announced": finish_announced,
    **{name: partial(talk, name) for name in squads.CHATS},
    **{name: partial(resume, name) for name in squads.UNFINISHED},
    **{name: partial(resume_without_journal, name) for name in squads.FINISHED},
    "memory": search_memory,
    "tokens": use_tokens,
    "catalog": use_catalog,
    "jobs": start_jobs,
}
