"""Records a history of each pattern, and the database that those runs leave."""

import asyncio
import gzip
import json
import random
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from comitia import RefusedError, Settings, tool
from comitia.squad.loading.files import read_squad
from comitia.stack import DevServer
from comitia.testing import ScriptedModel
from comitia.testing.harness import Harness
from tests.compatibility.recordings import write_history
from tests.helpers import histories
from tests.scenarios.double import RandomModel
from tests.scenarios.lives import Temper
from tests.scenarios.nodes import squad_data
from tests.scenarios.trees import KINDS, Mix, TreeDrawer

MIX = Mix(tools=("look", "pay"))
FLOWS = {
    "agent": "ada",
    "gates": {"pipeline": ["ada", {"approval": {"prompt": "Go on?", "timeout": "1h"}}, "pay"]},
}


@tool
def look(what: Any, place: str = "", answer: Any = None):
    return answer or "Acted."


@tool(approval=True)
def pay(what: Any, place: str = "", answer: Any = None):
    return answer or "Acted."


def squad_for(name, rng):
    if name in FLOWS:
        return {"name": name, "agents": {"ada": {"instructions": "Be ada."}}, "flow": FLOWS[name]}
    return squad_data(name, TreeDrawer(rng, MIX).tree(name if name in KINDS else "each"), {"calls": 40})


async def drive(run, rng):
    """Decide every gate at random, until the run ends."""
    async for gate in run.approvals():
        people = (gate.approvers or ["ana"])[: gate.required]
        action = rng.choice(["approve"] * 3 + ["reject"] + ["revise"] * gate.revisable)
        # A sibling's failure or the budget may withdraw a gate first.
        with suppress(RefusedError):
            for person in people:
                await run.decide(action, gate.id, by=person, comment="Again.")
    await run.closed()
    return await run.report()


async def run_patterns(folder: Path, harness: Harness) -> None:
    expected = {}
    async with harness.serve(tools=[look, pay]) as client:
        for seed, name in enumerate([*KINDS, *FLOWS, "continued"]):
            rng = random.Random(seed)
            data = squad_for(name, rng)
            harness.settings.history_events = 40 if name == "continued" else 2000
            run = await client.start(read_squad(data), "The task", id=name)
            report = await drive(run, rng)
            for number, history in enumerate((await histories(client, run))[:3], 1):
                write_history(folder / f"{name}.{number}.json.gz", history)
            expected[run.run_id] = report.model_dump(mode="json")
    (folder / "reports.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))


def record(target, release):
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel() as model:
        model.always("*", RandomModel(0, Temper(faults=0.15), rejects=False))
        with DevServer(Path(scratch, "temporal.db")) as server:
            settings = Settings(home=Path(scratch, "home"), heartbeat_timeout=30)
            asyncio.run(run_patterns(target, Harness(model, server.address, settings)))
        with closing(sqlite3.connect(settings.home / "comitia.db")) as db:
            db.execute("VACUUM INTO ?", [f"{scratch}/copy.db"])
        (target / "comitia.db.gz").write_bytes(gzip.compress(Path(scratch, "copy.db").read_bytes(), mtime=0))
