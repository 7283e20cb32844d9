"""Writes runs straight into a store, for reports whose right answers can be worked out by hand."""

import itertools
import uuid
from datetime import UTC, datetime, timedelta

from comitia.protocol.calls import ModelCall
from comitia.protocol.records import RunRef
from comitia.protocol.usage import Usage
from comitia.squad.models import TIER_MODELS, TIER_PRICES
from comitia.store import tables
from comitia.store.calls import ledger
from comitia.store.records.recording import indexed_text

DAY = datetime(2027, 1, 10, 12, tzinfo=UTC)
FAST, STANDARD, PREMIUM = TIER_MODELS.values()
_numbers = itertools.count()


def add_run(db, squad="post", *, ok=True, at=DAY, resumes=None, context=None, **columns):
    run_id = str(uuid.uuid4())
    ids = {"run_id": run_id, "trace_id": run_id}
    row = {
        "lineage": resumes or run_id,
        "workflow_id": f"{squad}-{next(_numbers)}",
        "task_queue": "q",
        "squad": squad,
        "task": "t",
        "purpose": "work",
        "rehearsal": False,
        "seq": 1,
        "status": {True: "completed", False: "failed", None: "running"}[ok],
        "ok": ok,
        "budget": {},
        "context": context or {},
        "created_at": at + timedelta(microseconds=next(_numbers)),
        "ended_at": None if ok is None else at + timedelta(minutes=1),
    }
    db.execute(tables.runs.insert(), {**ids, **row, **columns})
    for name, value in (context or {}).items():
        db.execute(tables.run_context.insert(), {**ids, "name": name, "value": indexed_text(value)})
    return run_id


def add_call(
    db,
    run_id,
    agent="writer",
    model=STANDARD,
    *,
    at=DAY,
    batch=False,
    unreported=0,
    is_replied=True,
    **tokens,
):
    """`unreported` attempts come first, each at a worst case of a million tokens written to the cache."""
    price = TIER_PRICES.get(model)
    call = ModelCall.model_construct(
        run=RunRef(run_id=run_id), id=str(next(_numbers)), path=agent, agent=agent, model=model
    ).model_copy(update={"price": price, "batch": batch})
    usage = Usage(calls=1, **{f"{name}_tokens": n for name, n in tokens.items()}).priced(price, batch=batch)
    for number in range(1, unreported + 1):
        ledger.begin_attempt(db, call, number, Usage(cache_write_tokens=1_000_000).priced(price))
    if is_replied:
        ledger.begin_attempt(db, call, unreported + 1, usage)
        reply = ledger.RecordedReply(
            run_id=run_id, head="h", stop_reason="end_turn", max_tokens=1, usage=usage
        )
        ledger.record_reply(db, call, unreported + 1, reply)
    db.execute(tables.calls.update().where(tables.calls.c.call_id == call.id).values(started_at=at))


def add_review(db, run_id, stop_reason):
    row = {
        "run_id": run_id,
        "trace_id": run_id,
        "path": "review",
        "seq": 1,
        "kind": "review",
        "name": "review",
    }
    times = {"started_at": DAY, "ended_at": DAY}
    db.execute(
        tables.steps.insert(), {**row, **times, "status": "done", "stop_reason": stop_reason, "state": {}}
    )
