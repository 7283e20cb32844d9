"""Records a home, the histories of its runs and jobs, and what the release does on each visit to it."""

import asyncio
import io
import shutil
import socket
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import chdir, closing, suppress
from pathlib import Path

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client as TemporalClient
from temporalio.service import RPCError

from comitia import Budget, RefusedError
from comitia.protocol.public import WORKFLOW_TYPES
from comitia.stack import DevServer
from comitia.store.access import tokens
from comitia.testing import HttpError
from tests.compatibility import squads, visits
from tests.compatibility.home import opened, unpacked
from tests.compatibility.recordings import write_history, write_json


async def decide(name, run, gate):
    if name.startswith("rejected"):
        await run.reject(gate.id, by="ana", comment="No.")
    elif name == "revised" and "~" not in gate.path:
        await run.revise(gate.id, by="ana", comment="Shorter.")
    elif name == "cancelled":
        await run.cancel()
    elif name == "edited":
        await run.approve(gate.id, by="ana", edit={"subject": "Less"} if gate.tool else "Edited.")
    elif name != "expired":
        await run.approve(gate.id, by="ana")


async def to_its_end(name, run):
    async for gate in run.approvals():
        # A sibling's rejection may withdraw a gate first.
        with suppress(RefusedError):
            await decide(name, run, gate)
    await run.closed()
    state = await run.state()
    print(name, state.status, state.stop_reason, state.error or "", flush=True)
    return run


async def gates(run, count):
    async for state in run.follow():
        if len(state.pending_approvals) == count:
            return sorted(state.pending_approvals, key=lambda gate: gate.path)
    raise AssertionError(f"{run.workflow_id} ended {state.status}: {state.error}")


async def make_ended_runs(home, client, facts):
    for namespace in ("brand", "facts"):
        home.memory.add(visits.DOCUMENTS, namespace)
        home.memory.add_facts(visits.FACTS, namespace)
        home.memory.remember(visits.NOTE, namespace)
    home.model.script("unlucky", HttpError(400))
    for name, squad in (squads.UNFINISHED | squads.FINISHED).items():
        options = {"files": [("brief.txt", b"Keep it short.")]} if name == "fixed-patterns" else {}
        with home.logs() as logs:
            run = await to_its_end(name, await client.start(squad, squads.TASK, id=name, **options))
        facts["runs"][name] = logs | {"run_id": run.run_id}
    with client.store.writing() as db:
        facts["token"] = tokens.issue(db, "ana", "operator", visits.CONTEXT)
        facts["revoked"] = tokens.issue(db, "eve", "operator")
        tokens.revoke(db, "eve")
    async with visits.api(home, client, facts["token"]) as http:
        started = await http.post("/runs", **visits.API_START)
    await to_its_end("api", await client.handle(started.json()["workflow_id"]))


async def make_histories(home, client, facts):
    """Take the paths that the home's own runs do not."""

    async def run(name):
        await to_its_end(name, await client.start(squads.REPLAYED[name], squads.TASK, id=name))

    await asyncio.gather(*map(run, squads.REPLAYED))
    with home.announcing():
        await to_its_end("announced", await client.start(squads.WAITING["announced"], "Tell", id="hooks"))
    for name in ("stopped", "failed"):
        await to_its_end(name, await client.resume(name, budget=Budget(calls=100)))
    await to_its_end("items", await client.resume("items", from_step="2/pipeline/cashier"))
    await visits.use_catalog(home, client, facts)
    await visits.start_jobs(home, client, facts)


async def leave_waiting(name, home, client):
    home.settings.history_events = 1 if name.startswith("checkpointed") else 2000
    run = await client.start((squads.WAITING | squads.CHATS)[name], squads.TASK, id=name)
    if name in squads.CHATS:
        await run.wait()
        await run.say("In which colours?")
        return run
    if name == "repeat":
        await to_its_end(name, run)
        run = await client.resume(name)
    first, *_ = await gates(run, {"in-each": 3, "checkpointed": 6}.get(name, 1))
    if name == "two-approvers":
        await run.approve(first.id, by="ana")
    elif name == "in-each":
        # The first item passes its agent's gate, and waits at the next.
        await run.approve(first.id, by="ana")
        while not any(gate.kind == "approval" for gate in await gates(run, 3)):
            await asyncio.sleep(0.1)
    return run


async def make_waiting_runs(home, client, facts):
    for name in squads.WAITING | squads.CHATS:
        with home.logs() as logs:
            if name == "announced":
                with home.announcing() as receiver:
                    run = await leave_waiting(name, home, client)
                    while not receiver.posts:
                        await asyncio.sleep(0.1)
            else:
                run = await leave_waiting(name, home, client)
        print(name, "waits", flush=True)
        facts["runs"][name] = logs | {"run_id": run.run_id}
    # Retention would delete the closed ones within days, so the home is made as it will be for years.
    temporal = await client.connection.get()
    while closed := [each async for each in temporal.list_workflows("ExecutionStatus != 'Running'")]:
        for each in closed:
            execution = WorkflowExecution(workflow_id=each.id, run_id=each.run_id)
            request = DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=execution)
            with suppress(RPCError):
                await temporal.workflow_service.delete_workflow_execution(request)
        await asyncio.sleep(3)


async def write_histories(client, target):
    """Keep the histories of each run that has a name of its own, and the first of each kind of job."""
    temporal, found = await client.connection.get(), {}
    await asyncio.sleep(3)
    named = squads.WAITING | squads.CHATS | squads.UNFINISHED | squads.FINISHED | squads.REPLAYED
    for each in sorted([each async for each in temporal.list_workflows()], key=lambda each: each.start_time):
        if each.id in (*named, "hooks", "following"):
            found.setdefault(f"run-{each.id}", []).append(each)
        elif each.workflow_type not in ("Squad", *WORKFLOW_TYPES.values()):
            found.setdefault(f"job-{each.workflow_type}", [each])
    for name, executions in found.items():
        for number, each in enumerate(executions[:2], 1):
            history = await temporal.get_workflow_handle(each.id, run_id=each.run_id).fetch_history()
            write_history(target / f"{name}.{number}.json.gz", history)


async def on_server(home, address, *works):
    # The default identity names this machine.
    async with home.serve(temporal=await TemporalClient.connect(address, identity="worker")) as client:
        for work in works:
            await work(client)


def _forget_the_host(db):
    db.execute("DELETE FROM cluster_membership")
    # The server signs its own housekeeping workflows. In protobuf, the stand-in must be as long.
    host = socket.gethostname().encode()
    for row, data in db.execute("SELECT rowid, data FROM history_node").fetchall():
        anonymous = data.replace(b"@%b@" % host, b"@%b@" % (b"x" * len(host)))
        db.execute("UPDATE history_node SET data = ? WHERE rowid = ?", [anonymous, row])


def pack(folder, archive):
    """Archive a home without its locks and logs, and without anything that tells of this machine."""
    traces = {
        str(folder.parent),
        sys.prefix,
        str(Path.cwd()),
        f"@{socket.gethostname()}",
        str(Path.home()) + "/",
    }
    for database in folder.rglob("*.db"):
        with closing(sqlite3.connect(database, isolation_level=None)) as db:
            if database.name == "temporal.db":
                _forget_the_host(db)
            db.execute("VACUUM")
    with tarfile.open(archive, "w:xz") as files:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and path.suffix not in (".lock", ".log") and path.parent.name != "owner":
                data = path.read_bytes()
                assert not [trace for trace in traces if trace.encode() in data], f"{path} names this machine"
                entry = tarfile.TarInfo(str(path.relative_to(folder)))
                entry.size = len(data)
                files.addfile(entry, io.BytesIO(data))


async def visit_all(home, facts):
    async with home.serve() as client:
        for name, visit in visits.VISITS.items():
            facts["visits"][name] = await asyncio.wait_for(visit(home, client, facts), 120)
            print("visited", name, flush=True)


def record(target, release):
    facts = {"runs": {}, "visits": {}}
    with tempfile.TemporaryDirectory() as temporary:
        folder, copy, visited = (Path(temporary, name) for name in ("home", "copy", "visited"))
        with DevServer(Path(temporary, "ended.db")) as server:
            with opened(folder) as home:
                asyncio.run(on_server(home, server.address, lambda c: make_ended_runs(home, c, facts)))
            shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("owner"))
            with opened(copy) as home:
                works = (lambda c: make_histories(home, c, facts), lambda c: write_histories(c, target))
                asyncio.run(on_server(home, server.address, *works))
        # The server keeps its database's path, so that one is relative.
        with chdir(folder), DevServer(Path("temporal", "temporal.db")) as server, opened(folder) as home:
            asyncio.run(on_server(home, server.address, lambda c: make_waiting_runs(home, c, facts)))
        pack(folder, target / "home.tar.xz")
        with unpacked(target / "home.tar.xz", visited) as home:
            asyncio.run(visit_all(home, facts))
    write_json(target / "home.json", facts)
