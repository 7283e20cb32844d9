"""Mixed runs on three workers and PostgreSQL, while workers are killed and both servers restart.

python -m benchmarks.chaos [--runs 200] [--kills 50] [--seed 1]

A fifth of the model's attempts fail. The model double and a file that the tools append to are the
witnesses, so the checks do not rest on Comitia's own records alone.
"""

import argparse
import asyncio
import json
import os
import random
import time
from collections import Counter, defaultdict
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from benchmarks.rig import rig
from comitia import ComitiaError, Usage, connect
from comitia.squad.loading.files import read_squad
from tests.scenarios.double import RandomModel
from tests.scenarios.lives import Temper, draw_budget
from tests.scenarios.nodes import squad_data
from tests.scenarios.oracle.money import bill_of
from tests.scenarios.trees import KINDS, Mix, TreeDrawer
from tests.servers import Postgres

TOOLS = """
import json, pathlib
from typing import Any
from comitia import ToolContext, tool

def act(name, subject, ctx):
    with pathlib.Path(__file__).with_name("acts.jsonl").open("a") as file:
        file.write(json.dumps([ctx.run_id, name, ctx.idempotency_key, subject]) + "\\n")
    return subject["answer"] or "Acted."

@tool(idempotent=True, attempts=5)
def look(place: str, what: Any, ctx: ToolContext, answer: Any = None):
    return act("look", {"place": place, "what": what, "answer": answer}, ctx)

@tool(approval=True, timeout=20)
def pay(place: str, what: Any, ctx: ToolContext, answer: Any = None):
    return act("pay", {"place": place, "what": what, "answer": answer}, ctx)
"""
SERVES_TOOLS = "{name: tools, agents: {holder: {instructions: Act., tools: [look, pay]}}, flow: holder}"
# Faults that the design says end a run: six failed attempts, and a tool that may have acted.
RIGHTFUL_FAULTS = ("ModelUnavailable", "OutcomeUnknown")


async def insist(action):
    """Do as a real caller would while a server is down: try again."""
    for _ in range(300):
        with suppress(ComitiaError, DBAPIError):
            return await action()
        await asyncio.sleep(1)
    return await action()


async def drive(client, rng, number, given):
    tree = TreeDrawer(rng, Mix((8, 2, 1), tools=("look", "pay"))).tree(KINDS[number % len(KINDS)])
    budget = {name: cap * 3 for name, cap in draw_budget(rng).items() if name != "on_exceeded"}
    data = squad_data(f"chaos-{number}", tree, budget)
    run = await insist(
        lambda: client.start(read_squad(data), "The task", id=f"chaos-{number}", only_once=True)
    )
    while (state := await insist(run.recorded_state)).is_open:
        for gate in state.pending_approvals:
            given[run.run_id].append(gate.subject)
            for person in (gate.approvers or ["chaos"])[: gate.required]:
                with suppress(ComitiaError, DBAPIError):
                    await run.approve(gate.id, by=person)
        await asyncio.sleep(1)
    return await insist(run.report)


async def havoc(bench, database, workers, files, rng, kills):
    for number in range(kills):
        await asyncio.sleep(rng.uniform(0, 1))
        victim = rng.randrange(len(workers))
        workers[victim].kill()
        if number == kills // 3:
            await asyncio.to_thread(bench.server.restart)
        if number == 2 * kills // 3:
            await asyncio.to_thread(database.restart)
        workers[victim] = await asyncio.to_thread(bench.worker, files)
        yield number


def is_repeated(reply, entries, arrivals):
    """Tell whether a call was sent after its reply was recorded, or billed more often than it was charged.

    Requests cannot simply be counted, because failures that cost nothing share a row of the ledger.
    """
    earlier = [
        entry for entry in entries if entry.call_id == reply.call_id and entry.attempt <= reply.attempt
    ]
    billed = sum(bool(request.usage) for _, request in arrivals)
    is_late = any(at > reply.ended_at.timestamp() for at, _ in arrivals)
    return is_late or billed > sum(bool(entry.usage.tokens) for entry in earlier)


def audit(reports, arrivals, calls, acts, given):
    requests = defaultdict(list)
    for at, request in arrivals:
        requests[request.headers["x-comitia-trace"], request.call_id].append((at, request))
    found = Counter()
    for report in reports:
        run = report.run
        found["runs that ended wrongly"] += bool(run.error and run.error.kind not in RIGHTFUL_FAULTS)
        ledger = Usage()
        for entry in report.calls:
            ledger = ledger.plus(entry.usage)
        # A reply that reached a dying worker is billed in tokens and dollars, and is not a call.
        outside = bill_of([call for call in calls if call.run == run.trace_id]) | {"calls": ledger.calls}
        caps = run.budget.caps.items()
        found["caps passed"] += any(max(getattr(ledger, name), outside[name]) > cap for name, cap in caps)
        found["runs billed more than their ledger"] += outside["tokens"] > ledger.tokens
        found["recorded calls repeated"] += sum(
            is_repeated(entry, report.calls, requests[run.trace_id, entry.call_id])
            for entry in report.calls
            if entry.state == "replied"
        )
    gated = [act for act in acts if act[1] == "pay"]
    found["gates skipped"] = sum(subject not in given[run_id] for run_id, _, _, subject in gated)
    found["gated tools that acted twice"] = len(gated) - len({key for _, _, key, _ in gated})
    return found


async def main(runs: int, kills: int, seed: int) -> None:
    rng, given, began = random.Random(seed), defaultdict(list), time.monotonic()
    with Postgres() as database, rig(record=True) as bench:
        os.environ["COMITIA_DATABASE_URL"] = database.url
        answers = RandomModel(seed, Temper(faults=0.2), rejects=False, delay=0.3)
        arrivals = []

        def answer(request):
            arrivals.append((time.time(), request))
            return answers(request)

        bench.model.always("*", answer)
        bench.write("tools.py", TOOLS)
        bench.write("acts.jsonl", "")
        files = bench.write("tools.yaml", SERVES_TOOLS)
        workers, tasks = [bench.worker(files) for _ in range(3)], []
        async with connect() as client:

            def start(until: int) -> None:
                for number in range(len(tasks), until):
                    tasks.append(
                        asyncio.create_task(drive(client, random.Random(f"{seed}/{number}"), number, given))
                    )

            # Runs start between the kills, so that every kill finds work in flight.
            start(runs // (kills + 1))
            async for number in havoc(bench, database, workers, files, rng, kills):
                start(runs * (number + 2) // (kills + 1))
            reports = await asyncio.wait_for(asyncio.gather(*tasks), 600)
        acts = [json.loads(line) for line in (bench.folder / "acts.jsonl").read_text().splitlines()]
        found = audit(reports, arrivals, answers.calls(), acts, given)
    attempts = Counter(entry.state for report in reports for entry in report.calls)
    endings = Counter(r.run.error.kind if r.run.error else r.run.stop_reason for r in reports)
    print(f"{len(reports)} runs, {kills} kills, {time.monotonic() - began:.0f} s. Endings: {dict(endings)}")
    print(f"Attempts: {dict(attempts)} (`sent` never reported), in {len(arrivals)} requests.")
    print(f"Tools acted {len(acts)} times.")
    for name, count in found.items():
        print(f"{count:4} {name}")
    for report in reports:
        if report.run.error and report.run.error.kind not in RIGHTFUL_FAULTS:
            print(report.run.workflow_id, report.run.error)
    raise SystemExit(any(found.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    asyncio.run(main(**vars(parser.parse_args())))
