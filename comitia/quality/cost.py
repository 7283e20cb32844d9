"""Where the money went."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Literal, get_args

from sqlalchemy import Connection, Select, Text, cast, select

from comitia.errors import InputError, did_you_mean
from comitia.protocol.limits import text_at
from comitia.protocol.payload import Payload
from comitia.protocol.public import Purpose
from comitia.quality.scope import NO_DEFINITION, Scope, Tally, TaskRuns, ended_tasks
from comitia.quality.spend import Cost, Sums, Tiers, added, summed
from comitia.quality.waste import Waste, find_waste
from comitia.squad.context_values import is_name
from comitia.store.records.anonymous_totals import of_erased
from comitia.store.tables import calls, runs
from comitia.store.tables.quality_tables import evaluations

Dimension = Literal["run", "agent", "model", "squad", "day", "month", "definition"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
# Stands for any value of the context of the runs that were erased.
ERASED = "(erased)"


class CostRow(Cost):
    """The spending of one run, agent, model, squad, definition, day, month or context value, for one purpose.

    Attributes:
        key: For a context value, it is empty for the runs that lack it.
        squad: Given for a run, as are `workflow_id` and `status`.
    """

    key: str
    purpose: Purpose = "work"
    squad: str | None = None
    workflow_id: str | None = None
    status: str | None = None


class CostReport(Payload):
    """Spending in a scope.

    Attributes:
        rehearsal: The scope is one run, and it was a rehearsal.
        total: Of real work alone.
        apart: What judging, comparisons and memory cost, by purpose.
        by: Rows for each dimension asked for: the newest runs, dates in order, and otherwise dearest first.
        more_runs: There are older runs than those in `by`.
        overall: All that was spent, which is `total` and `apart` together.
    """

    scope: Scope
    rehearsal: bool = False
    total: Cost
    apart: dict[Purpose, Cost]
    tasks: Tally
    by: dict[str, list[CostRow]]
    more_runs: bool = False
    waste: list[Waste]
    overall: Cost = Cost()


def cost_report(
    db: Connection,
    scope: Scope | None = None,
    by: Sequence[str] = ("agent", "run"),
    *,
    limit: int | None = 100,
    tiers: Tiers | None = None,
) -> CostReport:
    """Report spending.

    Args:
        by: Any of `DIMENSIONS`, and values of the context such as `context.tenant`.
        limit: The most runs to list. Totals always cover them all.
    """
    for name in by:
        if name not in DIMENSIONS and not is_name(name):
            hint = did_you_mean(name[:60], DIMENSIONS)
            raise InputError(
                f"Cost cannot be split by '{name[:60]}'. {hint} For a context value, write context.KEY."
            )
    scope, tiers = scope or Scope(), tiers or Tiers()
    tasks = ended_tasks(db, scope, with_erased=True)
    keys = [runs.c.purpose, runs.c.squad, calls.c.agent, calls.c.model]
    day = [scope.day_of(db, calls.c.started_at).label("day")] if {"day", "month"} & {*by} else []
    definition = [runs.c.definition] if "definition" in by else []
    # One pass over the ledger serves every figure but the list of runs.
    spending = summed(scope, tiers, *keys, *day, *definition)
    cells = _cells(db, spending) + _cells(db, of_erased(spending))
    cells = [
        {**cell, "month": str(cell.get("day"))[:7], "definition": cell.get("definition") or NO_DEFINITION}
        for cell in cells
    ]
    by_purpose = _grouped(cells, "purpose")
    work = by_purpose.pop(("work",), [])
    apart = {purpose: Cost.of(parts) for (purpose,), parts in by_purpose.items()}
    if judging := _judging_of(db, scope, tiers) if scope.lineage else []:
        apart["judging"] = Cost.of(judging)
    listed, more_runs = _run_rows(db, scope, tiers, limit) if "run" in by else ([], False)
    rows = {"run": listed, **_context_rows(db, scope, tiers, list(filter(is_name, by)), tasks)}
    tally = Tally.of(tasks)
    is_rehearsal = scope.lineage and db.scalar(select(runs.c.rehearsal).where(runs.c.run_id == scope.lineage))
    return CostReport(
        scope=scope,
        rehearsal=bool(is_rehearsal),
        total=Cost.of(work, tally.completed),
        apart=apart,
        tasks=tally,
        by={name: rows[name] if name in rows else _rows(cells, name, tasks) for name in by},
        more_runs=more_runs,
        waste=find_waste(db, scope, tiers, _without_days(work) if day or definition else work),
        overall=Cost.of([*cells, *judging]),
    )


def _cells(db: Connection, query: Select[Any]) -> list[Sums]:
    result = db.execute(query)
    names = list(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result.all()]


def _grouped(cells: Sequence[Sums], *keys: str) -> dict[tuple[str, ...], list[Sums]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(str(cell[key]) for key in keys)].append(cell)
    return groups


def _without_days(cells: Sequence[Sums]) -> list[Sums]:
    return [{**parts[0], **added(parts)} for parts in _grouped(cells, "squad", "agent", "model").values()]


def _rows(cells: Sequence[Sums], dimension: str, tasks: list[TaskRuns]) -> list[CostRow]:
    # An agent or a model is set against the tasks of the squads that it worked in.
    unit = dimension if dimension in ("day", "month", "definition") else "squad"
    completed = Counter(getattr(task, unit) for task in tasks if task.completed)
    rows = [
        CostRow.of(
            parts,
            sum(completed[name] for name in {str(part[unit]) for part in parts}) if purpose == "work" else 0,
            key=key,
            purpose=purpose,
        )
        for (key, purpose), parts in _grouped(cells, dimension, "purpose").items()
    ]
    if dimension in ("day", "month"):
        return sorted(rows, key=lambda row: (row.key, row.purpose != "work", row.purpose))
    return _dearest_first(rows)


def _dearest_first(rows: list[CostRow]) -> list[CostRow]:
    return sorted(rows, key=lambda row: (row.purpose != "work", -row.known_usd, row.key))


def _context_rows(
    db: Connection, scope: Scope, tiers: Tiers, names: list[str], tasks: list[TaskRuns]
) -> dict[str, list[CostRow]]:
    if not names:
        return {}
    # Grouped by the whole context's text, because the two databases spell a part of it differently.
    whole = cast(runs.c.context, Text).label("whole")
    spending = summed(scope, tiers, runs.c.purpose, whole)
    erased = _cells(db, of_erased(summed(scope, tiers, runs.c.purpose)))
    cells = _cells(db, spending)
    succeeded = {task.lineage for task in tasks if task.completed}
    lineages = db.execute(select(runs.c.lineage, whole).where(*scope.of_runs(), runs.c.ok).distinct())
    completed = [json.loads(context) for lineage, context in lineages if lineage in succeeded]
    rows = {}
    for name in names:
        counts = Counter(text_at(context, name) for context in completed)
        valued = [{**cell, "value": text_at(json.loads(cell["whole"]), name)} for cell in cells]
        valued += [{**cell, "value": ERASED} for cell in erased]
        rows[name] = _dearest_first(
            [
                CostRow.of(parts, counts[key] if purpose == "work" else 0, key=key, purpose=purpose)
                for (key, purpose), parts in _grouped(valued, "value", "purpose").items()
            ]
        )
    return rows


def _run_rows(db: Connection, scope: Scope, tiers: Tiers, limit: int | None) -> tuple[list[CostRow], bool]:
    query = summed(scope, tiers, runs.c.run_id)
    if limit is not None:
        spent = select(calls.c.run_id).where(
            calls.c.run_id == runs.c.run_id, *scope.during(calls.c.started_at)
        )
        newest = select(runs.c.run_id).where(*scope.of_runs(), spent.exists())
        newest = newest.order_by(runs.c.created_at.desc(), runs.c.run_id).limit(limit + 1)
        query = query.where(runs.c.run_id.in_(db.scalars(newest).all()))
    facts = ("purpose", "squad", "workflow_id", "status")
    query = query.add_columns(*(runs.c[name] for name in facts))
    found = _cells(db, query.order_by(runs.c.created_at.desc(), runs.c.run_id))
    rows = [
        CostRow.of([cell], key=cell["run_id"], **{name: cell[name] for name in facts})
        for cell in found[:limit]
    ]
    return rows, len(found) > len(rows)


def _judging_of(db: Connection, scope: Scope, tiers: Tiers) -> list[Sums]:
    judged = select(runs.c.run_id).where(*scope.of_runs())
    judges = select(evaluations.c.judging_run_id).where(evaluations.c.run_id.in_(db.scalars(judged).all()))
    query = summed(Scope(since=scope.since, until=scope.until), tiers, runs.c.purpose)
    return [row._asdict() for row in db.execute(query.where(runs.c.run_id.in_(judges)))]
