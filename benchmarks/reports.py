"""How long cost and impact reports take over a large ledger."""

import argparse
import random
import tempfile
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median

from sqlalchemy import Connection

from comitia.protocol.usage import COUNTS
from comitia.quality.cost import DIMENSIONS, cost_report
from comitia.quality.impact import impact_report
from comitia.quality.scope import Scope
from comitia.settings import Settings
from comitia.squad.models import TIER_MODELS
from comitia.store import tables
from comitia.store.database import Store

CALLS_A_RUN = 10


def fill(db: Connection, calls: int) -> None:
    dice, models = random.Random(1), list(TIER_MODELS.values())
    rows = {name: [] for name in ("runs", "run_context", "calls", "steps", "approvals", "status_changes")}
    for number in range(calls // CALLS_A_RUN):
        run_id = str(uuid.UUID(int=dice.getrandbits(128)))
        at = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(days=90 * number * CALLS_A_RUN / calls)
        ids, times = {"run_id": run_id, "trace_id": run_id}, {"started_at": at, "ended_at": at}
        run = {"lineage": run_id, "workflow_id": run_id, "task_queue": "q", "squad": f"squad{number % 5}"}
        run |= {"task": "t" * 200, "purpose": "work", "rehearsal": False, "seq": 3, "status": "completed"}
        run |= {"ok": dice.random() < 0.9, "budget": {}, "context": {}, "created_at": at, "ended_at": at}
        rows["runs"].append(ids | run)
        rows["run_context"].append(ids | {"name": "customer", "value": str(number % 20)})
        for place in range(CALLS_A_RUN):
            call = {"call_id": f"{dice.getrandbits(128):x}", "attempt": 1, "agent": f"agent{place % 6}"}
            call |= {"path": f"p/{place}", "model": models[place % 3], "state": "replied", "head": "h" * 32}
            call |= {"estimated": False, "batch": False, "usd": 0.01, "context_usd": 0.006}
            call |= {"uncached_context_usd": 0.008, **{name: dice.randrange(2000) for name in COUNTS}}
            rows["calls"].append(ids | times | call | {"calls": 1})
            step = {"path": f"p/{place}", "seq": 1, "kind": "agent" if place else "review", "name": "step"}
            step |= {"status": "done", "stop_reason": "done", "state": {"path": "p" * 200}}
            rows["steps"].append(ids | times | step)
        waits = number % 4 == 0
        for seq, status in enumerate(
            ["pending", "running", *["waiting_human", "running"] * waits, "completed"]
        ):
            rows["status_changes"].append(ids | {"seq": seq, "status": status, "at": at})
        gate = {"id": "g", "seq": 1, "journal_key": run_id, "kind": "approval", "status": "approved"}
        gate |= {"requested_at": at, "record": {"gate": {"decisions": [{"by": "ana"}]}}}
        rows["approvals"] += [ids | gate] * waits
    for name, written in rows.items():
        db.execute(getattr(tables, name).insert(), written)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    reports = {
        "Cost by agent and run": cost_report,
        **{f"Cost by {name}": partial(cost_report, by=[name]) for name in ("model", "squad", "day")},
        "Cost by all five": partial(cost_report, by=DIMENSIONS),
        "Cost of every run, to export": partial(cost_report, by=["run"], limit=None),
        "Cost of one customer": partial(cost_report, scope=Scope(context={"customer": "7"})),
        "Impact": impact_report,
    }
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Store(Settings.model_construct(home=Path(home)))) as store,
    ):
        with store.writing() as db:
            fill(db, options.calls)
        print(f"| Report over {options.calls:,} ledger rows | Seconds | CPU seconds |\n|---|---|---|")
        for title, report in reports.items():
            taken = []
            for _ in range(options.repeats):
                began = time.perf_counter(), time.process_time()
                with store.reading() as db:
                    report(db)
                taken.append((time.perf_counter() - began[0], time.process_time() - began[1]))
            print("| {} | {:.2f} | {:.2f} |".format(title, *map(median, zip(*taken, strict=True))))


if __name__ == "__main__":
    main()
