"""How quickly the HTTP API lists runs and approvals from a large store.

python -m benchmarks.web_lists --runs 10000
"""

import argparse
import statistics
import time
import uuid
from contextlib import closing
from datetime import timedelta

import httpx
from sqlalchemy import select

from benchmarks.rig import ROOT, rig
from comitia.settings import Settings
from comitia.stack import free_port
from comitia.store import tables
from comitia.store.access import tokens
from comitia.store.database import Store

TARGET_MS = 200
TENANTS = 10
COPIED = (
    tables.runs,
    tables.run_context,
    tables.steps,
    tables.approvals,
    tables.calls,
    tables.status_changes,
)


def real_run(http: httpx.Client, *, approve: bool) -> str:
    body = {"squad": "launch-post", "task": "Announce the API", "context": {"tenant": "0"}}
    run = http.post("/runs", json=body).raise_for_status().json()["run_id"]
    while True:
        state = http.get(f"/runs/{run}/state").json()
        if state["error"]:
            raise SystemExit(state["error"]["message"])
        if state["status"] == ("completed" if approve else "waiting_human"):
            return run
        for gate in state["pending_approvals"] if approve else ():
            http.post(f"/runs/{run}/approvals/{gate['id']}", json={"action": "approve"})
        time.sleep(0.2)


def copy(store: Store, run: str, times: int) -> None:
    """Store a real run's rows again under new ids, tenants and times."""
    ids = [str(uuid.uuid4()) for _ in range(times)]
    with store.writing() as db:
        for table in COPIED:
            for row in db.execute(select(table).where(table.c.run_id == run)).mappings().all():
                copies = [{**row, "run_id": run_id} for run_id in ids]
                for number, each in enumerate(copies):
                    tenant = str(number % TENANTS)
                    if table is tables.runs:
                        each["created_at"] -= timedelta(minutes=number)
                        each.update(lineage=each["run_id"], context={"tenant": tenant})
                    elif table is tables.run_context:
                        each["value"] = tenant
                db.execute(table.insert(), copies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000, help="a tenth of them wait for approval")
    parser.add_argument("--requests", type=int, default=30)
    options = parser.parse_args()
    with rig() as bench, closing(Store(Settings.load())) as store:
        bench.model.always("*", "A paragraph of the post. " * 60)
        bench.model.always("editor", {"approved": True, "reason": "Good."})
        with store.writing() as db:
            everyone = {"Authorization": f"Bearer {tokens.issue(db, 'all', 'operator')}"}
            pinned = {"Authorization": f"Bearer {tokens.issue(db, 'one', 'approver', {'tenant': '3'})}"}
        port, squad = free_port(), str(ROOT / "examples" / "launch-post.yaml")
        bench.line_from(bench.spawn("-m", "comitia", "serve", squad, f"--port={port}"))
        http = httpx.Client(base_url=f"http://127.0.0.1:{port}/api", headers=everyone, timeout=60)
        waiting = options.runs // 10
        copy(store, real_run(http, approve=True), options.runs - waiting - 1)
        copy(store, real_run(http, approve=False), waiting - 1)
        cases = {
            "Runs, first page": ("/runs", everyone),
            "Runs, last page": (f"/runs?offset={options.runs - 50}", everyone),
            "Runs that wait": ("/runs?status=waiting_human&squad=launch-post", everyone),
            "Runs, pinned token": ("/runs", pinned),
            "Inbox": ("/approvals", everyone),
            "Inbox, pinned token": ("/approvals", pinned),
        }
        print(f"{options.runs:,} runs; the target is {TARGET_MS} ms")
        print(f"{'Request':<22}{'Items':>6}{'Median ms':>11}{'Slowest ms':>12}")
        for name, (path, headers) in cases.items():
            responses = [http.get(path, headers=headers).raise_for_status() for _ in range(options.requests)]
            times = [response.elapsed.total_seconds() * 1000 for response in responses]
            items = len(responses[0].json()["items"])
            print(f"{name:<22}{items:>6}{statistics.median(times):>11.1f}{max(times):>12.1f}")


if __name__ == "__main__":
    main()
