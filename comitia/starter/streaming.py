"""Follows a run as events, for `RunHandle.stream` and for the HTTP API alike."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from comitia.protocol.chat import ChatMessage
from comitia.protocol.public import Intervention, Refusal, RunState, StepState
from comitia.starter.events import (
    CallEvent,
    EndEvent,
    GateEvent,
    InterventionEvent,
    MessageEvent,
    NumberedEvent,
    RefusalEvent,
    StatusEvent,
    StepEvent,
    StreamEvent,
)
from comitia.starter.text_streams import TextStreams
from comitia.starter.watching import rest_for, watching
from comitia.store.calls import live_text
from comitia.store.calls.ledger import LedgerEntry
from comitia.store.calls.live_text import RecordedText
from comitia.store.database import Store
from comitia.store.records import events, runs
from comitia.store.records.events import Fingerprint
from comitia.store.records.runs import RunSummary

# Whose text a follower wants: that of every reply after its cursor, of those yet to end, or of none.
TextWanted = Literal["all", "new", "none"]

_PAGE = 200
_WAKE_SECONDS = 0.25
_CHECK_SECONDS = 5.0
_CHECK_UNOPENED_SECONDS = 0.5


async def catch_up(store: Store, run_id: str) -> tuple[RunSummary | None, int]:
    """Number a run's changes. Return its row as they leave it, and the last number."""

    def read(db: Connection) -> tuple[RunSummary | None, int, list[events.Change]]:
        return runs.get(db, run_id), events.last_number(db, run_id), events.unnumbered(db, run_id)

    while True:
        row, last, changes = await store.read(read)
        # Another follower may have numbered them meanwhile.
        with suppress(IntegrityError):
            if changes:
                await store.write(events.number, run_id, last, changes)
            return row, last + len(changes)


@dataclass
class Feed:
    """One follower's place in a run.

    Attributes:
        check: Corrects the run against Temporal. It gives the state of a run that has no row.
        cursor: The number of the last event that the follower has.
    """

    store: Store
    run_id: str
    check: Callable[[], Awaitable[RunState | None]]
    cursor: int = 0
    text: TextWanted = "all"
    _texts: TextStreams = field(default_factory=TextStreams)
    _row: RunSummary | None = None
    _silent_until: int | None = None

    async def batches(self) -> AsyncGenerator[list[StreamEvent]]:
        """Yield what is new, which several times a second may be nothing, until the run has ended."""
        seen: Fingerprint | Literal["nothing"] | None = "nothing"
        due, checked = 0.0, time.monotonic()
        with watching(self.store, self.run_id) as watch:
            while True:
                if watch.fingerprint != seen and (began := time.monotonic()) >= due:
                    seen = watch.fingerprint
                    self._row, last = await catch_up(self.store, self.run_id)
                    due = began + rest_for(time.monotonic() - began) / 2
                    async for page in self._pages(last):
                        yield page
                    if self._row and not self._row.is_open:
                        yield self._ending(self._row)
                        return
                yield [*self._texts.preview(watch.pieces if self.text != "none" else [])]
                if time.monotonic() - checked >= (_CHECK_SECONDS if self._row else _CHECK_UNOPENED_SECONDS):
                    state, checked = await self.check(), time.monotonic()
                    if state and not state.is_open and not state.squad:
                        yield self._ending(state)
                        return
                is_behind = watch.fingerprint != seen
                await watch.wait(min(due - time.monotonic(), _WAKE_SECONDS) if is_behind else _WAKE_SECONDS)

    def _ending(self, run: RunSummary | RunState) -> list[StreamEvent]:
        end = EndEvent(status=run.status, ok=run.ok, stop_reason=run.stop_reason, error=run.error)
        return [*self._texts.withdraw_all(), end]

    async def _pages(self, last: int) -> AsyncGenerator[list[StreamEvent]]:
        if self._silent_until is None:
            self._silent_until = last if self.text == "new" else 0
        ended: set[str] = set()
        while self._row and self.cursor < last:
            found, texts = await self.store.read(self._read_page, self._row)
            page: list[StreamEvent] = []
            for event in found:
                if isinstance(event, CallEvent):
                    page += self._texts.settle(event.call, texts.get(event.number))
                elif isinstance(event, StepEvent) and event.step.ended_at:
                    ended.add(event.step.path)
                page.append(event)
            # There are none if the run has just been erased.
            self.cursor = found[-1].number if found else last
            yield page
        if withdrawn := self._texts.withdraw_at(ended):
            yield [*withdrawn]

    def _read_page(
        self, db: Connection, run: RunSummary
    ) -> tuple[list[NumberedEvent], dict[int, RecordedText]]:
        found = [_typed(db, run, event) for event in events.after(db, run.run_id, self.cursor, _PAGE)]
        texts = {
            event.number: live_text.recorded(db, run.lineage, event.call)
            for event in found
            if isinstance(event, CallEvent) and event.call.state == "replied"
            if self.text != "none" and event.number > (self._silent_until or 0)
        }
        return found, texts


def _typed(db: Connection, run: RunSummary, event: events.Event) -> NumberedEvent:
    number, data = event.number, event.data
    match event.kind:
        case "status":
            return StatusEvent(number=number, **data)
        case "step":
            return StepEvent(number=number, step=StepState(**data))
        case "approval":
            return GateEvent(number=number, gate=events.whole_gate(db, run, data))
        case "message":
            return MessageEvent(number=number, message=ChatMessage(**data))
        case "intervention":
            return InterventionEvent(number=number, intervention=Intervention(**data))
        case "call":
            return CallEvent(number=number, call=LedgerEntry(**data))
        case _:
            return RefusalEvent(number=number, refusal=Refusal(**data))
