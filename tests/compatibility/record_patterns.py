"""Records a history of each pattern, and the database that those runs leave."""

import asyncio
import gzip
import json
import random
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from comitia import Settings, tool
from comitia.squad.loader import read_squad
from comitia.stack import DevServer
from comitia.testing import ScriptedModel
from comitia.testing.harness import Harness
from tests.compatibility.recordings import write_history
from tests.runs.helpers import histories
from tests.runs.random_squads import KINDS, RandomModel, random_squad
from tests.runs.test_random_trees import drive

PLAN = {"plan": {"planner": "ada", "executors": ["bo", "cy"]}}
FLOWS = {
    "agent": "ada",
    "gates": {"pipeline": ["ada", {"approval": {"prompt": "Go on?", "timeout": "1h"}}, "gated_act"]},
    "triage": {"triage": {"router": "ada", "adapter": "bo", "ad_hoc": PLAN}},
}


@tool
def plain_act(subject: Any) -> str:
    return "Acted."


@tool(approval=True)
def gated_act(subject: Any) -> str:
    return "Acted."


async def run_patterns(folder: Path, harness: Harness) -> None:
    expected = {}
    async with harness.serve(tools=[plain_act, gated_act]) as client:
        for seed, name in enumerate([*KINDS, *FLOWS, "continued"]):
            rng = random.Random(seed)
            data = random_squad(rng, name if name in KINDS else "each") | {"budget": {"calls": 40}}
            data["flow"] = FLOWS.get(name, data["flow"])
            harness.settings.history_events = 40 if name == "continued" else 2000
            run = await client.start(read_squad(data), "The task", id=name)
            report = await drive(run, rng)
            await run.closed()
            for number, history in enumerate((await histories(client, run))[:3], 1):
                write_history(folder / f"{name}.{number}.json.gz", history)
            expected[run.run_id] = report.model_dump(mode="json")
    (folder / "reports.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))


def record(target, release):
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel() as model:
        model.always("*", RandomModel(0, rejects=False))
        with DevServer(Path(scratch, "temporal.db")) as server:
            settings = Settings(home=Path(scratch, "home"), heartbeat_timeout=30)
            asyncio.run(run_patterns(target, Harness(model, server.address, settings)))
        with closing(sqlite3.connect(settings.home / "comitia.db")) as db:
            db.execute("VACUUM INTO ?", [f"{scratch}/copy.db"])
        (target / "comitia.db.gz").write_bytes(gzip.compress(Path(scratch, "copy.db").read_bytes(), mtime=0))
