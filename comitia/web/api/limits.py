"""Limits across runs."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Query
from pydantic import ConfigDict

from comitia.protocol.limits import LimitReport, LimitTerms
from comitia.store.limits import definitions, reports
from comitia.web.api.access import Here, Operator, Viewer
from comitia.web.api.bodies import Body

router = APIRouter(prefix="/limits", tags=["Limits"])

Name = Annotated[str, Path(max_length=100)]
MostPots = Annotated[int, Query(ge=0, le=100_000, description="The most pots to list for each limit.")]


class NewLimit(Body, LimitTerms):
    """What a limit allows, and to which calls it applies."""

    model_config = ConfigDict(defer_build=False)


async def _require_unpinned(caller: Operator) -> None:
    if caller.context:
        raise HTTPException(403, "A token that is pinned to some runs cannot change limits. Ask an operator.")


_OPERATOR_OF_ALL = [Depends(_require_unpinned)]


@router.get("")
async def list_limits(site: Here, caller: Viewer, pots: MostPots = 200) -> list[LimitReport]:
    """List the limits with what is used of each. A pinned token sees only the pots that are its own."""
    return await site.store.read(reports.listed, pins=caller.context, most_pots=pots)


@router.put("/{name}", dependencies=_OPERATOR_OF_ALL)
async def set_limit(site: Here, name: Name, terms: NewLimit) -> LimitReport:
    """Make a limit or change one. Amounts alone change only those, and any more replaces all its terms."""
    return await site.store.write(reports.put, name, terms.model_dump(exclude_unset=True))


@router.delete("/{name}", status_code=204, dependencies=_OPERATOR_OF_ALL)
async def remove_limit(site: Here, name: Name) -> None:
    """Remove a limit, and with it the count of what was used."""
    await site.store.write(definitions.remove, name)
