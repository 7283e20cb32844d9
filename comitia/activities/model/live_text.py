"""Shows a reply as it is written, without passing it through Temporal's history.

A call only appends to a list. One task for the whole worker writes every call's new text in one
transaction, so a call never waits for the store, and one that ends within the interval costs no write.
"""

import asyncio
import contextvars
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from comitia.activities.services import Services, log
from comitia.protocol.calls import ModelCall
from comitia.protocol.payload import repaired
from comitia.store.calls import live_text as stored
from comitia.store.database import Store

INTERVAL_SECONDS = 0.3


@dataclass(eq=False)
class _Stream:
    call: ModelCall
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    began: float = field(default_factory=time.monotonic)
    unwritten: list[str] = field(default_factory=list)
    written: int = 0
    has_ended: bool = False

    def piece(self) -> stored.Piece:
        call, text = self.call, repaired("".join(self.unwritten))
        return stored.Piece(call.run.run_id, self.id, self.written, call.id, call.path, call.agent, text)


class _Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._streams: set[_Stream] = set()
        self._task: asyncio.Task[None] | None = None

    def add(self, stream: _Stream) -> None:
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
            await asyncio.sleep(INTERVAL_SECONDS)
            await self._write()

    async def _write(self) -> None:
        ended = {stream for stream in self._streams if stream.has_ended}
        self._streams -= ended
        slow = time.monotonic() - INTERVAL_SECONDS
        due = [(s, s.piece(), len(s.unwritten)) for s in self._streams if s.unwritten and s.began <= slow]
        shown = [(stream.call.run.run_id, stream.id) for stream in ended if stream.written]
        if not due and not shown:
            return
        try:
            await self._store.write(stored.write, [piece for _, piece, _ in due], shown)
        except Exception as error:  # A preview is never worth a paid call.
            log.debug("Live text was not stored: %s", type(error).__name__)
            return
        for stream, piece, count in due:
            stream.written += len(piece.text)
            del stream.unwritten[:count]


_writers: WeakKeyDictionary[Services, _Writer] = WeakKeyDictionary()


@asynccontextmanager
async def live_text(services: Services, call: ModelCall) -> AsyncIterator[Callable[[str], None]]:
    """Give a function that takes each piece of one attempt's text. It is dropped when the block ends."""
    if services not in _writers:
        _writers[services] = _Writer(services.store)
        services.cleanup.push_async_callback(_writers[services].stop)
    stream = _Stream(call)
    _writers[services].add(stream)
    try:
        yield stream.unwritten.append
    finally:
        stream.has_ended = True
