"""Keeps what erased runs spent, so that a company's bill still adds up."""

import secrets
from collections import defaultdict
from datetime import datetime
from typing import Any

from sqlalchemy import Column, Connection, Select, Table, null, select
from sqlalchemy.sql.visitors import replacement_traverse

from comitia.protocol.usage import COUNTS
from comitia.store.database import insert_new
from comitia.store.tables import calls, runs
from comitia.store.tables.erasure_tables import erased_spending, erased_tasks

_KINDS = ("agent", "model", "state", "estimated", "batch")
_AMOUNTS = ("usd", "context_usd", "uncached_context_usd", *COUNTS)
_STAND_INS = {runs: erased_tasks, calls: erased_spending}


def keep(db: Connection, lineages: list[str]) -> None:
    """Copy the sums of some ended lineages, with no id, text, context or exact time."""
    theirs = (runs.c.lineage.in_(lineages), runs.c.rehearsal.is_(False))
    tasks: dict[str, dict[str, Any]] = {}
    for run in db.execute(select(runs).where(*theirs).order_by(runs.c.created_at)):
        task = tasks.setdefault(run.lineage, {"task": secrets.token_hex(16), "ok": False})
        task |= {"squad": run.squad, "purpose": run.purpose, "definition": run.definition}
        task |= {"ok": task["ok"] or bool(run.ok), "ended_at": _blurred(run.ended_at)}
    groups = defaultdict(list)
    ledger = select(runs.c.lineage, calls).join_from(runs, calls, calls.c.run_id == runs.c.run_id)
    for call in db.execute(ledger.where(*theirs)).mappings():
        kinds = tuple(call[name] for name in _KINDS)
        groups[call["lineage"], _blurred(call["started_at"]), kinds, call["usd"] is None].append(call)
    rows = [
        {"task": tasks[lineage]["task"], "number": number, "started_at": at}
        | dict(zip(_KINDS, kinds, strict=True))
        | {name: _total([call[name] for call in group]) for name in _AMOUNTS}
        for number, ((lineage, at, kinds, _), group) in enumerate(groups.items())
    ]
    insert_new(db, erased_tasks, list(tasks.values()))
    insert_new(db, erased_spending, rows)


def _blurred(moment: datetime) -> datetime:
    # Every time zone's days begin on a quarter of an hour.
    return moment.replace(minute=moment.minute // 15 * 15, second=0, microsecond=0)


def _total(amounts: list[float | None]) -> float | None:
    return None if None in amounts else sum(amount or 0 for amount in amounts)


def of_erased(query: Select[Any]) -> Select[Any]:
    """Turn a query of runs and their ledger into the same query of erased ones. What they lack is null."""

    def stand_in(part: Any, **_: Any) -> Any:
        if isinstance(part, Table):
            return _STAND_INS.get(part)
        if not isinstance(part, Column) or (table := _STAND_INS.get(part.table)) is None:
            return None
        if part.name in ("run_id", "lineage"):
            return table.c.task
        if part.name == "rehearsal":
            return table.c.task.is_(None).self_group()
        return table.c[part.name] if part.name in table.c else null().cast(part.type).label(part.name)

    erased: Select[Any] = replacement_traverse(query, {}, stand_in)  # type: ignore[call-overload]
    return erased
