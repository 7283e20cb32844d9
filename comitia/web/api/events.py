"""A run's changes and its text as it is written, as Server-Sent Events."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from comitia.starter import events
from comitia.starter.streaming import Feed
from comitia.web.api.access import Here, Run
from comitia.web.guard import require_identity
from comitia.web.site import Site

router = APIRouter(tags=["Runs"])

CHECK_SECONDS = 5.0
_LARGEST = 2**31 - 1


class EventStream(StreamingResponse):
    """Events that are already encoded."""

    media_type = "text/event-stream"


@router.get("/runs/{run}/events", response_class=EventStream)
async def follow_run(
    site: Here,
    run: Run,
    request: Request,
    last_event_id: Annotated[int | None, Header(ge=0, le=_LARGEST)] = None,
    after: Annotated[int, Query(ge=0, le=_LARGEST, description="In place of Last-Event-ID.")] = 0,
    past_text: Annotated[bool, Query(description="Also the text of replies that have ended.")] = False,
) -> EventStream:
    """Follow a run from its beginning, or from the last event seen, to its end.

    `status`, `step`, `approval`, `message`, `call`, `intervention` and `refusal` events are numbered, and
    each comes exactly once. `text` and `text_end` have no number: each connection gets the replies under way
    from their start, and all later ones. `end` comes last.
    """
    cursor = after if last_event_id is None else last_event_id
    feed = Feed(site.store, run.handle.run_id, run.handle.check, cursor, "all" if past_text else "new")
    return EventStream(_stream(site, feed, request), headers={"X-Accel-Buffering": "no"})


async def _stream(site: Site, feed: Feed, request: Request) -> AsyncIterator[bytes]:
    yield format_sse_event(retry=1000)
    checked = time.monotonic()
    async with aclosing(feed.batches()) as batches:
        async for batch in batches:
            if batch:
                yield b"".join(map(_encoded, batch))
            if site.stopping.is_set():
                return
            if time.monotonic() - checked >= CHECK_SECONDS:
                checked = time.monotonic()
                try:
                    await require_identity(site, request)
                except HTTPException:
                    return
                yield KEEPALIVE_COMMENT


def _encoded(event: events.StreamEvent) -> bytes:
    kind = "approval" if isinstance(event, events.GateEvent) else event.kind
    number = str(event.number) if event.number else None
    return format_sse_event(data_str=to_json(_data(event)).decode(), event=kind, id=number)


def _data(event: events.StreamEvent) -> Any:
    match event:
        case events.StepEvent():
            return event.step.model_dump(mode="json", exclude={"usage"})
        case events.GateEvent():
            return event.gate.model_dump(mode="json", exclude={"subject", "answer"})
        case events.MessageEvent():
            return event.message
        case events.CallEvent():
            return event.call
        case events.InterventionEvent():
            return event.intervention
        case events.RefusalEvent():
            return event.refusal.compact()
        case events.StatusEvent():
            return {"status": event.status, "at": event.at.isoformat()}
        case events.EndEvent():
            return {"status": event.status}
        case events.TextEndEvent():
            return event.compact()
        case _:
            return event.model_dump(exclude={"kind", "number"})
