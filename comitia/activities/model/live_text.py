"""Shows a reply as it is written, without passing it through Temporal's history.

A call only appends to a list. One task for the whole worker writes every call's new text in one
transaction, so a call never waits for the store, and text that comes all at once costs no write.
"""

import asyncio
import contextvars
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from comitia.activities.services import Services, log
from comitia.protocol.calls import ModelCall
from comitia.protocol.payload import repaired
from comitia.store.calls import live_text as stored
from comitia.store.database import Store

INTERVAL_SECONDS = 0.04
# With many replies under way, each is written less often, so that previews never crowd out paid work.
_SECONDS_PER_STREAM = 0.001
_LONGEST_INTERVAL_SECONDS = 0.5
# A row grows to about this length and then another begins, so that followers have few rows to read.
_ROW_CHARACTERS = 2000


@dataclass(eq=False)
class LiveText:
    """One attempt's text so far."""

    call: ModelCall
    attempt: int
    parts: list[str] = field(default_factory=list)
    began: float = 0
    has_ended: bool = False
    written_parts: int = 0
    row_start: int = 0
    row_text: str = ""

    def add(self, text: str) -> None:
        """Take the next piece from the model."""
        self.began = self.began or time.monotonic()
        self.parts.append(text)

    @property
    def whole(self) -> str:
        """All that has been added."""
        return str(repaired("".join(self.parts)))

    def piece(self) -> stored.Piece:
        """Return the last row, with what has come since it was written."""
        call, text = self.call, self.row_text + repaired("".join(self.parts[self.written_parts :]))
        stream = stored.stream_of(call.id, self.attempt)
        return stored.Piece(call.run.run_id, stream, self.row_start, call.id, call.path, call.agent, text)

    def note_written(self, piece: stored.Piece, parts: int) -> None:
        """Note that a row holds the first so many parts."""
        self.written_parts, self.row_text = parts, piece.text
        if len(piece.text) >= _ROW_CHARACTERS:
            self.row_start, self.row_text = piece.start + len(piece.text), ""


class _Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._streams: set[LiveText] = set()
        self._task: asyncio.Task[None] | None = None

    def add(self, stream: LiveText) -> None:
        self._streams.add(stream)
        if self._task is None or self._task.done():
            # It outlives the activity that starts it, so it must not inherit that one's context.
            self._task = asyncio.create_task(self._keep_writing(), context=contextvars.Context())

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await self._write()

    async def _keep_writing(self) -> None:
        while self._streams:
            busy = _SECONDS_PER_STREAM * sum(bool(stream.parts) for stream in self._streams)
            await asyncio.sleep(min(max(INTERVAL_SECONDS, busy), _LONGEST_INTERVAL_SECONDS))
            await self._write()

    async def _write(self) -> None:
        ended = {stream for stream in self._streams if stream.has_ended}
        self._streams -= ended
        slow = time.monotonic() - INTERVAL_SECONDS
        due = {
            stream: (stream.piece(), len(stream.parts))
            for stream in self._streams
            if len(stream.parts) > stream.written_parts and stream.began <= slow
        }
        shown = [stream.piece() for stream in ended if stream.written_parts]
        if not due and not shown:
            return
        retried = [piece for s, (piece, _) in due.items() if s.attempt > 1 and not s.written_parts]
        try:
            await self._store.write(stored.write, [piece for piece, _ in due.values()], retried, shown)
        except Exception as error:  # A preview is never worth a paid call.
            log.debug("Live text was not stored: %s", type(error).__name__)
            return
        for stream, (piece, parts) in due.items():
            stream.note_written(piece, parts)


_writers: WeakKeyDictionary[Services, _Writer] = WeakKeyDictionary()


@contextmanager
def live_text(services: Services, call: ModelCall, attempt: int) -> Iterator[LiveText]:
    """Show the text that is added to an attempt's, until the block ends."""
    if services not in _writers:
        _writers[services] = _Writer(services.store)
        services.cleanup.push_async_callback(_writers[services].stop)
    stream = LiveText(call, attempt)
    _writers[services].add(stream)
    try:
        yield stream
    finally:
        stream.has_ended = True
