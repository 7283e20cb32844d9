"""Records a history of each pattern, and the database that those runs leave.

    python -m tests.compatibility.record VERSION

Run it once for each release, and never record a released version again: these files are what users have.
"""

import asyncio
import gzip
import json
import logging
import random
import re
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from comitia import Settings, tool
from comitia.squad.loader import read_squad
from comitia.stack import DevServer
from comitia.testing import ScriptedModel
from comitia.testing.harness import Harness
from tests.runs.helpers import histories
from tests.runs.random_squads import KINDS, RandomModel, random_squad
from tests.runs.test_random_trees import drive

RECORDED = Path(__file__).with_name("recorded")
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


async def record(folder: Path, harness: Harness) -> None:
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
                # Identities and stack traces tell of the machine that recorded them.
                text = re.sub(r"\d+@[\w.-]+", "worker", json.dumps(history.to_json_dict()))
                text = re.sub(r'"stackTrace": "(\\.|[^"\\])*"', '"stackTrace": ""', text)
                (folder / f"{name}.{number}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
            expected[run.run_id] = report.model_dump(mode="json")
    (folder / "reports.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    (target := RECORDED / sys.argv[1]).mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel() as model:
        model.always("*", RandomModel(0, rejects=False))
        with DevServer(Path(scratch, "temporal.db")) as server:
            settings = Settings(home=Path(scratch, "home"), heartbeat_timeout=30)
            asyncio.run(record(target, Harness(model, server.address, settings)))
        with closing(sqlite3.connect(settings.home / "comitia.db")) as db:
            db.execute("VACUUM INTO ?", [f"{scratch}/copy.db"])
        (target / "comitia.db.gz").write_bytes(gzip.compress(Path(scratch, "copy.db").read_bytes(), mtime=0))
