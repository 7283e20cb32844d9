"""Erasing a customer."""

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field

from comitia.protocol.erasure import Erased
from comitia.web.api.access import Here, Operator, with_pins
from comitia.web.api.bodies import Body

router = APIRouter(tags=["runs"])


class Erasure(Body):
    """Whose data to erase: that of the runs whose context has all these values."""

    context: dict[Annotated[str, Field(max_length=200)], Any] = Field(min_length=1, max_length=20)
    dry_run: bool = Field(False, strict=True)
    cancel: bool = Field(False, strict=True)


@router.post("/erasures")
async def erase(site: Here, caller: Operator, body: Erasure) -> Erased:
    """Delete all that is stored of one customer, for good. It is refused while they have open runs."""
    context = with_pins(caller, body.context)
    return await site.client.erase(context, dry_run=body.dry_run, cancel=body.cancel)
