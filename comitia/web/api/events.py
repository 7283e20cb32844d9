"""A run's changes and its text as it is written, as Server-Sent Events."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from pydantic_core import to_json
from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError
from starlette.exceptions import HTTPException

from comitia.starter import RunHandle
from comitia.store.calls import live_text
from comitia.store.calls.live_text import Piece
from comitia.store.records import events, runs
from comitia.web.api.access import Here, Run
from comitia.web.guard import require_identity
from comitia.web.site import Site

router = APIRouter(tags=["Runs"])

POLL_SECONDS = 0.25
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
) -> EventStream:
    """Follow a run from its beginning, or from the last event seen, to its end.

    `status`, `step`, `approval`, `call` and `refusal` events are numbered, and each comes exactly once.
    `text` and `text_end` are a preview with no number: each connection gets the replies under way from
    their start. `end` comes last.
    """
    stream = _stream(site, run.handle, request, after if last_event_id is None else last_event_id)
    return EventStream(stream, headers={"X-Accel-Buffering": "no"})


def _event(kind: str, data: Any, number: int | None = None) -> bytes:
    return format_sse_event(data_str=to_json(data).decode(), event=kind, id=str(number) if number else None)


def _look(db: Connection, run_id: str) -> tuple[runs.RunSummary | None, Any, list[Piece]]:
    return runs.get(db, run_id), events.fingerprint(db, run_id), live_text.of_run(db, run_id)


async def _stream(site: Site, run: RunHandle[Any], request: Request, cursor: int) -> AsyncIterator[bytes]:
    yield format_sse_event(retry=1000)
    seen, shown, checked = None, dict[str, int](), 0.0
    while not site.stopping.is_set():
        if time.monotonic() - checked >= CHECK_SECONDS:
            checked = time.monotonic()
            try:
                await require_identity(site, request)
            except HTTPException:
                return
            state = await run.recorded_state(reconcile=True)
            if state.error and not state.squad:
                yield _event("end", {"status": state.status})
                return
            yield KEEPALIVE_COMMENT
        row, fingerprint, pieces = await site.store.read(_look, run.run_id)
        if fingerprint != seen:
            with suppress(IntegrityError):
                await site.store.write(events.catch_up, run.run_id)
                seen = fingerprint
            for event in await site.store.read(events.after, run.run_id, cursor):
                cursor = event.number
                yield _event(event.kind, event.data, cursor)
        for chunk in _text_events(pieces if row and row.is_open else [], shown):
            yield chunk
        if row and not row.is_open and fingerprint == seen:
            yield _event("end", {"status": row.status})
            return
        await asyncio.sleep(POLL_SECONDS)


def _text_events(pieces: list[Piece], shown: dict[str, int]) -> Iterator[bytes]:
    """Yield what this connection has not seen. `shown` holds how much of each stream it has."""
    for stream in shown.keys() - {piece.stream for piece in pieces}:
        del shown[stream]
        yield _event("text_end", {"stream": stream})
    for stream, group in groupby(pieces, lambda piece: piece.stream):
        start = shown.get(stream, 0)
        if new := [piece for piece in group if piece.start >= start]:
            text = "".join(piece.text for piece in new)
            shown[stream] = start + len(text)
            where = {"stream": stream, "path": new[0].path, "agent": new[0].agent}
            yield _event("text", {**where, "start": start, "text": text})
