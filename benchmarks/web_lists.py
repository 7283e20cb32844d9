"""How quickly the HTTP API lists runs and approvals from a large store.

python -m benchmarks.web_lists --runs 100000
"""

import argparse
import random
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
from comitia.store.records.words import words_of

TARGET_MS = 200
TENANTS = 10
AT_ONCE = 10_000
VOCABULARY = [f"{start}{end}" for start in ("order", "refund", "parcel", "invoice") for end in range(500)]
COPIED = (
    tables.runs,
    tables.run_context,
    tables.approvals,
    tables.calls,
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
    """Store a real run's rows again under new ids, tasks of 40 words, tenants and times."""
    for start in range(0, times, AT_ONCE):
        copy_some(store, run, range(start, min(start + AT_ONCE, times)))


def copy_some(store: Store, run: str, numbers: range) -> None:
    ids, chance = [str(uuid.uuid4()) for _ in numbers], random.Random(numbers.start)
    with store.writing() as db:
        for table in COPIED:
            for row in db.execute(select(table).where(table.c.run_id == run)).mappings().all():
                copies = [{**row, "run_id": run_id} for run_id in ids]
                for number, each in zip(numbers, copies, strict=True):
                    tenant = str(number % TENANTS)
                    if table is tables.runs:
                        each["created_at"] -= timedelta(minutes=number)
                        each.update(lineage=each["run_id"], context={"tenant": tenant})
                        each["task"] = " ".join(chance.choices(VOCABULARY, k=40))
                        each["words"] = words_of(each["task"], each["squad"], "", each["context"])
                    elif table is tables.run_context:
                        each["value"] = tenant
                db.execute(table.insert(), copies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000, help="a tenth of them wait for approval")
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
        with store.reading() as db:
            oldest = db.execute(select(tables.runs).order_by(tables.runs.c.created_at).limit(1)).one()
        month, day = f"{oldest.created_at:%Y-%m}", f"{oldest.created_at + timedelta(days=1):%Y-%m-%d}"
        cases = {
            "Runs, first page": ("/runs", everyone),
            "Runs, last page": (f"/runs?offset={options.runs - 50}", everyone),
            "Runs that wait": ("/runs?status=waiting_human&squad=launch-post", everyone),
            "Runs, pinned token": ("/runs", pinned),
            "A common word": ("/runs?q=refund", everyone),
            "Two rare words": ("/runs?q=order499+parcel498", everyone),
            "A word in no run": ("/runs?q=refunded", everyone),
            "A short id": (f"/runs?q={oldest.run_id[-12:]}", everyone),
            "One customer": ("/runs?context=tenant=3", everyone),
            "The oldest month": (f"/runs?month={month}&time_zone=Asia/Tokyo", everyone),
            "Words, customer, date": (f"/runs?q=order499+parcel498&context=tenant=3&since={day}", everyone),
            "No word, pinned token": ("/runs?q=refunded", pinned),
            "Runs that are not ok": ("/runs?ok=false", everyone),
            "An unknown definition": ("/runs?definition=none", everyone),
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
