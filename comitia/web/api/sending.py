"""Sending a run an event."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from comitia.protocol.events import EventReceipt
from comitia.web.api.access import Here, Operator, Run
from comitia.web.api.bodies import Body

router = APIRouter(tags=["Runs"])


class NewEvent(Body):
    """An event for a flow or a `wait` node. A second one with the same name and id changes nothing."""

    name: str = Field(min_length=1, max_length=64)
    data: Any = None
    id: str | None = Field(None, min_length=1, max_length=200, coerce_numbers_to_str=True)


@router.post("/runs/{run}/events")
async def send_event(site: Here, _: Operator, run: Run, body: NewEvent) -> EventReceipt:
    """Send a run an event. One that comes before anything waits for it is kept."""
    if not (await run.handle.recorded_state(reconcile=True)).is_open:
        return await run.handle.send(body.name, body.data, id=body.id)
    async with site.workers.serving(run.opened(), "maybe models"):
        return await run.handle.send(body.name, body.data, id=body.id)
