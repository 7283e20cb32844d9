"""Sets what squads cost against the manual work that they say they replace."""

from collections import defaultdict
from datetime import UTC, datetime
from statistics import fmean, median

from sqlalchemy import Connection, case, func, or_, select

from comitia.protocol.payload import Payload
from comitia.quality.scope import Scope, TaskRuns, ended_tasks
from comitia.quality.spend import Cost, Tiers, summed
from comitia.squad.assessment import ManualWork
from comitia.store.tables import approvals, run_details, runs, status_changes


class Measured(Payload):
    """What the store recorded. Rates are shares of the tasks that ended.

    Attributes:
        usd: Of all work, failed runs included. None if any price is unknown.
        decision_rate: Tasks in which a person decided anything, a plain approval included.
        intervention_rate: Tasks in which a person rejected, revised or edited, or raised the budget.
        waiting_seconds: All the time that those tasks spent waiting for people.
        median_wait_seconds: Among the tasks that waited.
    """

    tasks: int
    completed: int
    success_rate: float | None
    usd: float | None
    usd_per_completed_task: float | None
    decision_rate: float | None
    intervention_rate: float | None
    waiting_seconds: float
    median_wait_seconds: float | None


class Declared(Payload):
    """Figures worked out from the `replaces` of a squad's latest run. Nobody measured these.

    Attributes:
        hours: Replaced by the completed tasks.
        net_usd: `manual_usd` less the measured cost.
    """

    hours_per_task: float
    usd_per_hour: float
    hours: float
    manual_usd: float
    net_usd: float | None


class SquadImpact(Payload):
    """One squad's figures. `declared` is None if it has no `replaces`."""

    squad: str
    measured: Measured
    declared: Declared | None


class ImpactReport(Payload):
    """Each squad's real work in a scope. Judging, comparisons and rehearsals are left out."""

    scope: Scope
    squads: list[SquadImpact]


def impact_report(db: Connection, scope: Scope | None = None) -> ImpactReport:
    """Report each squad's cost, success and need of people."""
    scope = scope or Scope()
    tasks: dict[str, list[TaskRuns]] = defaultdict(list)
    for task in ended_tasks(db, scope):
        tasks[task.squad].append(task)
    query = summed(scope, Tiers(), runs.c.squad).where(runs.c.purpose == "work")
    spend = {row.squad: [row._asdict()] for row in db.execute(query)}
    changed, waits = _decisions(db, scope), _waits(db, scope)
    squads = []
    for squad in sorted(tasks.keys() | spend.keys()):
        ended = tasks[squad]
        completed = sum(task.completed for task in ended)
        cost = Cost.of(spend.get(squad, []), completed)
        waited = [waits[task.lineage] for task in ended if task.lineage in waits]
        measured = Measured(
            tasks=len(ended),
            completed=completed,
            success_rate=_rate([task.completed for task in ended]),
            usd=cost.usd,
            usd_per_completed_task=cost.usd_per_completed_task,
            decision_rate=_rate([task.lineage in changed for task in ended]),
            intervention_rate=_rate([changed.get(task.lineage, False) for task in ended]),
            waiting_seconds=round(sum(waited), 3),
            median_wait_seconds=round(median(waited), 3) if waited else None,
        )
        squads.append(
            SquadImpact(squad=squad, measured=measured, declared=_declared(db, scope, squad, measured))
        )
    return ImpactReport(scope=scope, squads=squads)


def _rate(verdicts: list[bool]) -> float | None:
    return round(fmean(verdicts), 4) if verdicts else None


def _decisions(db: Connection, scope: Scope) -> dict[str, bool]:
    """Tell, for each lineage in which a person decided, whether they changed its course."""
    record = approvals.c.record
    changed = or_(
        approvals.c.status.in_(("rejected", "revised")),
        approvals.c.kind == "budget",
        record["edit"].as_string().is_not(None),
    )
    query = (
        select(runs.c.lineage, func.max(case((changed, 1), else_=0)))
        .join_from(approvals, runs, approvals.c.run_id == runs.c.run_id)
        # A gate that a timeout approved has no decision.
        .where(record["gate", "decisions"].as_string().is_not(None), *scope.of_runs())
        .group_by(runs.c.lineage)
    )
    return {lineage: bool(was_changed) for lineage, was_changed in db.execute(query)}


def _waits(db: Connection, scope: Scope) -> dict[str, float]:
    wait, later = status_changes.alias(), status_changes.alias()
    end = select(func.min(later.c.at)).where(later.c.run_id == wait.c.run_id, later.c.seq > wait.c.seq)
    query = (
        select(runs.c.lineage, wait.c.at, end.scalar_subquery())
        .join_from(wait, runs, wait.c.run_id == runs.c.run_id)
        .where(wait.c.status == "waiting_human", *scope.of_runs())
    )
    seconds: dict[str, float] = defaultdict(float)
    for lineage, began, ended in db.execute(query):
        seconds[lineage] += ((ended or datetime.now(UTC)) - began).total_seconds()
    return seconds


def _declared(db: Connection, scope: Scope, squad: str, measured: Measured) -> Declared | None:
    latest = select(runs.c.run_id).where(runs.c.squad == squad, runs.c.purpose == "work", *scope.of_runs())
    latest = latest.where(*Scope(until=scope.until).during(runs.c.created_at))
    latest = latest.order_by(runs.c.created_at.desc()).limit(1)
    manifest = db.scalar(
        select(run_details.c.manifest).where(run_details.c.run_id == latest.scalar_subquery())
    )
    if not manifest or "replaces" not in manifest["squad"]:
        return None
    work = ManualWork.model_validate(manifest["squad"]["replaces"])
    hours = work.hours * measured.completed
    return Declared(
        hours_per_task=work.hours,
        usd_per_hour=work.usd_per_hour,
        hours=round(hours, 4),
        manual_usd=round(hours * work.usd_per_hour, 4),
        net_usd=None if measured.usd is None else round(hours * work.usd_per_hour - measured.usd, 4),
    )
