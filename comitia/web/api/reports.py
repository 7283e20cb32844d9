"""Cost, impact and scores."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import AfterValidator

from comitia.protocol.scores import Evaluation
from comitia.quality.cost import CostReport, Dimension, cost_report
from comitia.quality.impact import ImpactReport, impact_report
from comitia.quality.scope import Scope
from comitia.quality.spend import Tiers
from comitia.store.quality import scores
from comitia.web.api.access import ContextFilter, Here, Limit, Run

router = APIRouter(tags=["Reports"])


def _in_range(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("Give a year from 1970 to 9998")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_range)]


async def _scope(
    context: ContextFilter,
    since: Annotated[Moment | None, Query(description="The first moment included; UTC by default.")] = None,
    until: Annotated[Moment | None, Query(description="The first moment left out.")] = None,
    squad: Annotated[str | None, Query(max_length=200)] = None,
) -> Scope:
    return Scope(since=since, until=until, squad=squad, context=context)


Covered = Annotated[Scope, Depends(_scope)]


@router.get("/cost")
async def get_cost(
    site: Here,
    scope: Covered,
    by: Annotated[list[Dimension] | None, Query(max_length=5)] = None,
    limit: Limit = 50,
) -> CostReport:
    """Report spending, by default by day and squad. `limit` is the most runs to list."""
    tiers = Tiers(site.settings.tiers, site.settings.prices)
    return await site.store.read(cost_report, scope, by or ("day", "squad"), limit=limit, tiers=tiers)


@router.get("/impact")
async def get_impact(site: Here, scope: Covered) -> ImpactReport:
    """Set each squad's measured cost against the manual work that it declares."""
    return await site.store.read(impact_report, scope)


@router.get("/runs/{run}/scores")
async def get_scores(site: Here, run: Run) -> list[Evaluation]:
    """Return a run's evaluations, newest first."""
    return await site.store.read(scores.evaluations_of, run.handle.run_id)
