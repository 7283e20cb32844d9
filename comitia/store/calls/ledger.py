"""The ledger of model calls, and the replies that they bought."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import Connection, Row, and_, bindparam, case, exists, func, select, update

from comitia.protocol import keys
from comitia.protocol.calls import ModelCall, Spend
from comitia.protocol.limits import Amounts
from comitia.protocol.notices import LimitEvent
from comitia.protocol.payload import Payload
from comitia.protocol.records import RunRef
from comitia.protocol.usage import COUNTS, USD_DIGITS, RunUsage, Usage
from comitia.store.database import insert_or_replace
from comitia.store.limits import pots
from comitia.store.tables import calls, replies, runs

AttemptState = Literal["sent", "replied", "failed"]


class RecordedReply(Payload):
    """A reply that has been paid for. `head` is the reply's own message."""

    run_id: str
    head: str
    stop_reason: str
    max_tokens: int
    usage: Usage


class LedgerEntry(Payload):
    """One attempt at a model call. One that is still `sent` is charged its worst case."""

    run_id: str
    trace_id: str
    call_id: str
    attempt: int
    path: str
    agent: str
    model: str
    state: AttemptState
    estimated: bool
    batch: bool
    usage: Usage
    error: str | None
    head: str | None
    started_at: datetime
    ended_at: datetime | None


# Built once, because they run on every call.
_OF_CALL = (calls.c.run_id == bindparam("run"), calls.c.call_id == bindparam("call"))
_ATTEMPTS = select(calls).where(*_OF_CALL).order_by(calls.c.attempt)
_LOCK = select(pots.IS_HELD, calls.c.attempt).where(*_OF_CALL).order_by(calls.c.attempt).with_for_update()
_SETTLE = update(calls).where(*_OF_CALL, calls.c.attempt == bindparam("number"))
_REPLY = select(replies).where(replies.c.call_id == bindparam("call"))
_INSERT = calls.insert()

# One unpriced call makes the total unknown, where SUM would count it as zero.
TOTALS = (
    case((func.count() == func.count(calls.c.usd), func.coalesce(func.sum(calls.c.usd), 0.0))).label("usd"),
    *(func.coalesce(func.sum(calls.c[name]), 0).label(name) for name in COUNTS),
)

_OWN_RUN, _RETRY = runs.alias("own_run"), calls.alias("retry")
# An attempt in flight stands at its worst case, which is a reservation. If it never reports, that becomes
# spending once the call is tried again or the run ends.
IS_RESERVED = and_(
    calls.c.state == "sent",
    exists().where(_OWN_RUN.c.run_id == calls.c.run_id, _OWN_RUN.c.ended_at.is_(None)),
    ~exists().where(
        _RETRY.c.run_id == calls.c.run_id,
        _RETRY.c.call_id == calls.c.call_id,
        _RETRY.c.attempt > calls.c.attempt,
    ),
)


def usage_of(row: Row[Any]) -> Usage:
    """Read the usage columns of a ledger row, or of `TOTALS`."""
    usd = None if row.usd is None else round(row.usd, USD_DIGITS)
    return Usage(usd=usd, **{name: int(getattr(row, name)) for name in COUNTS})


def attempts_of(db: Connection, run_id: str, call_id: str) -> list[Usage]:
    """Return what each attempt at a call has been charged, in order."""
    return [usage_of(row) for row in db.execute(_ATTEMPTS, {"run": run_id, "call": call_id})]


def is_under_way(db: Connection, run_id: str, call_id: str) -> bool:
    """Tell whether an attempt at a call has yet to report."""
    return any(row.state == "sent" for row in db.execute(_ATTEMPTS, {"run": run_id, "call": call_id}))


def spend_of(attempts: list[Usage]) -> Spend:
    """Sum a call's attempts."""
    total = Usage()
    for usage in attempts:
        total = total.plus(usage)
    return Spend(usage=total, attempts=len(attempts))


def _columns(call: ModelCall, usage: Usage) -> dict[str, Any]:
    """Also price the input alone, as billed and as if uncached, while the rates are at hand."""
    inputs = {
        "context_usd": usage.model_copy(update={"output_tokens": 0, "web_searches": 0}),
        "uncached_context_usd": Usage(input_tokens=usage.prompt_tokens),
    }
    costs = {
        name: usage.usd and part.priced(call.price, batch=call.batch).usd for name, part in inputs.items()
    }
    return {**usage.model_dump(), **costs}


def begin_attempt(db: Connection, call: ModelCall, number: int, charge: Usage) -> None:
    """Charge an attempt before it is sent, so that one that never reports is still counted."""
    row = {
        **_columns(call, charge),
        "calls": 0,
        "run_id": call.run.run_id,
        "call_id": call.id,
        "attempt": number,
        "trace_id": call.run.trace_id,
        "path": call.path,
        "agent": call.agent,
        "model": call.model,
        "state": "sent",
        "estimated": True,
        "batch": call.batch,
        "started_at": datetime.now(UTC),
    }
    db.execute(_INSERT, row)


def drop_attempt(db: Connection, call: ModelCall, number: int) -> None:
    """Remove an attempt that failed and cost nothing, so that the next can take its row."""
    query = calls.delete().where(*_OF_CALL, calls.c.attempt == number, calls.c.state == "failed")
    db.execute(query, {"run": call.run.run_id, "call": call.id})


def began_at(db: Connection, call: ModelCall, number: int) -> datetime:
    """Return when an attempt was entered."""
    query = select(calls.c.started_at).where(*_OF_CALL, calls.c.attempt == number)
    began: datetime = db.execute(query, {"run": call.run.run_id, "call": call.id}).scalar_one()
    return began


def fail_attempt(
    db: Connection, call: ModelCall, number: int, usage: Usage, error: str, *, estimated: bool
) -> None:
    """Replace an attempt's worst case with what it is known to have used."""
    _settle(db, call, number, usage, state="failed", estimated=estimated, error=error)
    pots.settle(db, keys.attempt_id(call.run.run_id, call.id, number), Amounts.of(usage))


def record_reply(
    db: Connection,
    call: ModelCall,
    number: int,
    reply: RecordedReply,
    *,
    estimated: bool = False,
    on_notices: Callable[[list[LimitEvent]], None] = lambda _: None,
) -> RecordedReply:
    """Settle an attempt with its reply, and return the reply that counts.

    An attempt that was taken for dead may still finish. The first reply stands, and both are charged.

    Args:
        on_notices: Given the notices that are due, if the attempt was charged to limits across runs.
    """
    attempt_id = keys.attempt_id(call.run.run_id, call.id, number)
    locked = db.execute(_LOCK, {"run": call.run.run_id, "call": call.id, "attempt_key": attempt_id}).all()
    standing = find_reply(db, call.run, call.id)
    if standing is None:
        shared = {"lineage": call.run.lineage, "trace_id": call.run.trace_id, "discarded": False}
        insert_or_replace(db, replies, {**reply.model_dump(), **shared, "call_id": call.id})
    attempts = attempts_of(db, call.run.run_id, call.id) if standing else []
    counted = any(usage.calls for other, usage in enumerate(attempts, 1) if other != number)
    usage = reply.usage.model_copy(update={"calls": 0 if counted else 1})
    _settle(db, call, number, usage, state="replied", estimated=estimated, head=reply.head)
    if locked and locked[0][0]:
        on_notices(pots.settle(db, attempt_id, Amounts.of(reply.usage)))
    return standing or reply


def _settle(db: Connection, call: ModelCall, number: int, usage: Usage, **columns: Any) -> None:
    which = {"run": call.run.run_id, "call": call.id, "number": number}
    db.execute(_SETTLE, {**which, **_columns(call, usage), **columns, "ended_at": datetime.now(UTC)})


def find_reply(db: Connection, run: RunRef, call_id: str) -> RecordedReply | None:
    """Return the call's recorded reply, unless it failed an earlier run's step."""
    row = db.execute(_REPLY, {"call": call_id}).first()
    if row is None or (row.discarded and row.run_id != run.run_id):
        return None
    return RecordedReply.model_validate(row._asdict())


def replace_reply(db: Connection, call_id: str, old: RecordedReply, new: RecordedReply) -> None:
    """Put a reply as its guards left it in the place of the note that they had failed."""
    changed = {"head": new.head, "stop_reason": new.stop_reason}
    db.execute(update(replies).where(replies.c.call_id == call_id).values(changed))
    paid = (calls.c.run_id == old.run_id, calls.c.call_id == call_id, calls.c.head == old.head)
    db.execute(update(calls).where(*paid).values(head=new.head))


def discard_reply(db: Connection, call_id: str) -> None:
    """Have the next run that makes this call ask the model afresh."""
    db.execute(update(replies).where(replies.c.call_id == call_id).values(discarded=True))


def origin_of(db: Connection, run: RunRef, call_id: str, reply: RecordedReply) -> tuple[str, bool] | None:
    """Return the model that wrote a recorded reply, and whether `run` started without counting it."""
    started = select(runs.c.created_at).where(runs.c.run_id == run.run_id).scalar_subquery()
    is_late = (calls.c.ended_at > started) & ~calls.c.batch
    query = select(calls.c.model, is_late).where(*_OF_CALL, calls.c.head == reply.head)
    # Two models can write the very same reply, and the first to be recorded stands.
    query = query.order_by(calls.c.ended_at)
    row = db.execute(query, {"run": reply.run_id, "call": call_id}).first()
    if row is None and run.forked_from:
        row = db.execute(query, {"run": reply.run_id, "call": run.shared_key(call_id)}).first()
    return (row[0], bool(row[1])) if row else None


def entries(db: Connection, run_id: str, path: str | None = None) -> list[LedgerEntry]:
    """Return a run's own attempts, or one step's, oldest first."""
    query = select(calls).where(calls.c.run_id == run_id).order_by(calls.c.started_at)
    rows = db.execute(query if path is None else query.where(calls.c.path == path))
    return [LedgerEntry(**row._asdict(), usage=usage_of(row)) for row in rows]


_LINEAGE_USAGE = (
    select(calls.c.agent, *TOTALS)
    .join_from(runs, calls, calls.c.run_id == runs.c.run_id)
    .where(runs.c.lineage == bindparam("lineage"), runs.c.created_at <= bindparam("until"))
    .group_by(calls.c.agent)
    .order_by(calls.c.agent)
)
_LINEAGE_SPENDING = _LINEAGE_USAGE.where(~IS_RESERVED)


def lineage_usage(db: Connection, lineage: str, until: datetime | None, *, reserved: bool = True) -> RunUsage:
    """Sum the ledger over a lineage's runs: all, or those started by `until`.

    Args:
        reserved: Count the attempts in flight too, at their worst case.
    """
    total, query = RunUsage(), _LINEAGE_USAGE if reserved else _LINEAGE_SPENDING
    for row in db.execute(query, {"lineage": lineage, "until": until or datetime(9999, 1, 1, tzinfo=UTC)}):
        total = total.charged(row.agent, usage_of(row))
    return total


def reserved_usage(db: Connection, run_id: str) -> Usage:
    """Sum the worst cases of a run's attempts in flight."""
    return usage_of(db.execute(select(*TOTALS).where(calls.c.run_id == run_id, IS_RESERVED)).one())


def estimated_usd(db: Connection, lineage: str, until: datetime) -> float:
    """Sum the part of a lineage's spending that is the worst case of attempts that never reported."""
    query = _LINEAGE_SPENDING.where(calls.c.estimated)
    return round(
        sum(row.usd or 0 for row in db.execute(query, {"lineage": lineage, "until": until})), USD_DIGITS
    )


def inherited_usage(db: Connection, lineage: str) -> RunUsage:
    """Return what a resume starts from: the ledger's sum, and each reply that a batch still owes."""
    query = (
        select(calls.c.agent, func.count())
        .join_from(runs, calls, calls.c.run_id == runs.c.run_id)
        .where(runs.c.lineage == lineage, calls.c.batch, calls.c.state == "sent")
        .group_by(calls.c.agent)
    )
    # Read first, so that a reply that arrives in between is counted twice and not missed.
    owed = db.execute(query).all()
    total = lineage_usage(db, lineage, None)
    for agent, count in owed:
        total = total.charged(agent, Usage(calls=count))
    return total


def usage_by_run(db: Connection, run_ids: list[str]) -> dict[str, Usage]:
    """Sum each run's own spending."""
    query = select(calls.c.run_id, *TOTALS).where(calls.c.run_id.in_(run_ids), ~IS_RESERVED)
    return {row.run_id: usage_of(row) for row in db.execute(query.group_by(calls.c.run_id))}


def usage_below(db: Connection, run_id: str, paths: Collection[str]) -> dict[str, Usage]:
    """Sum a run's spending for each of these steps, with all the steps below it."""
    query = select(calls.c.path, *TOTALS).where(calls.c.run_id == run_id, ~IS_RESERVED).group_by(calls.c.path)
    # Plain rows, since a long list has thousands and whoever watches it asks often.
    below: dict[str, list[Row[Any]]] = {}
    for row in db.execute(query):
        path = row.path
        while path:
            if path in paths:
                below.setdefault(path, []).append(row)
            path = path.rpartition("/")[0]
    return {path: _summed(rows) for path, rows in below.items()}


def _summed(rows: list[Row[Any]]) -> Usage:
    _, dollars, *counts = zip(*rows, strict=True)
    usd = None if None in dollars else round(sum(dollars), USD_DIGITS)
    return Usage(usd=usd, **{name: int(sum(column)) for name, column in zip(COUNTS, counts, strict=True)})


def open_attempt(db: Connection, run: RunRef, call_id: str) -> str | None:
    """Name a call's latest attempt, if it was sent and has not been settled."""
    attempts = select(calls.c.attempt, calls.c.state).where(
        calls.c.run_id == run.run_id, calls.c.call_id == call_id
    )
    latest = db.execute(attempts.order_by(calls.c.attempt.desc()).limit(1)).first()
    return f"{call_id}/{latest.attempt}" if latest and latest.state == "sent" else None
