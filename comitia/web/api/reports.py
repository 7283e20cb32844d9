"""Cost, impact and scores."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from comitia.protocol.scores import Evaluation
from comitia.quality.cost import CostReport, Dimension, cost_report
from comitia.quality.impact import ImpactReport, impact_report
from comitia.quality.scope import Scope
from comitia.quality.spend import Tiers
from comitia.squad.context_values import ContextName
from comitia.store.quality import scores
from comitia.web.api.access import ContextFilter, Here, Limit, Run
from comitia.web.api.periods import During, TimeZone

router = APIRouter(tags=["Reports"])


async def _scope(
    context: ContextFilter,
    period: During,
    time_zone: TimeZone = "UTC",
    squad: Annotated[str | None, Query(max_length=200)] = None,
    definition: Annotated[str | None, Query(max_length=64)] = None,
) -> Scope:
    return Scope(**period._asdict(), squad=squad, context=context, time_zone=time_zone, definition=definition)


Covered = Annotated[Scope, Depends(_scope)]


@router.get("/cost")
async def get_cost(
    site: Here,
    scope: Covered,
    by: Annotated[list[Dimension | ContextName] | None, Query(max_length=10)] = None,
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
