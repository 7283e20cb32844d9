"""Looks at the store for all who follow runs in this process, with one query however many they are."""

import asyncio
import contextvars
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from sqlalchemy import Connection

from comitia.store.calls import live_text
from comitia.store.calls.live_text import Piece
from comitia.store.database import Store
from comitia.store.records import events
from comitia.store.records.events import Fingerprint

_BUSY_SECONDS = 0.025
_IDLE_SECONDS = 0.15
# How long looks stay frequent after a change, and after one that leaves a model call under way.
_ALERT_SECONDS = 2
_ALERT_IN_CALL_SECONDS = 120
# Wide or long runs take longer to look at, and are then looked at less often.
_REST_PER_LOOK = 4
_LONGEST_REST_SECONDS = 1.5


def rest_for(seconds: float) -> float:
    """Return how long to wait after a look that took so long."""
    return min(_REST_PER_LOOK * seconds, _LONGEST_REST_SECONDS)


@dataclass(eq=False)
class Watch:
    """What was last seen of one run."""

    run_id: str
    fingerprint: Fingerprint | None = None
    pieces: list[Piece] = field(default_factory=list)
    error: Exception | None = None
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait(self, seconds: float) -> None:
        """Wait until something else has been seen, or for so long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.has_news.wait()
        self.has_news.clear()
        if self.error:
            raise self.error


class _Poller:
    def __init__(self, store: Store) -> None:
        self.watches: set[Watch] = set()
        self._store = store
        self._rows_due = self._text_due = 0.0
        # It serves every follower, so it must not inherit the context of the first.
        self.task = asyncio.create_task(self._keep_looking(), context=contextvars.Context())

    async def _keep_looking(self) -> None:
        alert_until = 0.0
        while True:
            watches = list(self.watches)
            try:
                has_changed = await self._look(watches)
            except Exception as error:
                for watch in watches:
                    watch.error = error
                    watch.has_news.set()
            else:
                if has_changed:
                    in_call = any(watch.fingerprint and watch.fingerprint.open_calls for watch in watches)
                    alert_until = time.monotonic() + (_ALERT_IN_CALL_SECONDS if in_call else _ALERT_SECONDS)
            await asyncio.sleep(_BUSY_SECONDS if time.monotonic() < alert_until else _IDLE_SECONDS)

    async def _look(self, watches: list[Watch]) -> bool:
        fingerprints, pieces = await self._store.read(self._read, list({watch.run_id for watch in watches}))
        has_changed = False
        for watch in watches:
            seen = (
                watch.fingerprint if fingerprints is None else fingerprints.get(watch.run_id),
                watch.pieces if pieces is None else pieces.get(watch.run_id, []),
            )
            if seen != (watch.fingerprint, watch.pieces):
                (watch.fingerprint, watch.pieces), has_changed = seen, True
                watch.has_news.set()
        return has_changed

    def _read(
        self, db: Connection, run_ids: list[str]
    ) -> tuple[dict[str, Fingerprint] | None, dict[str, list[Piece]] | None]:
        fingerprints = pieces = None
        if (began := time.monotonic()) >= self._rows_due:
            fingerprints = events.fingerprints(db, run_ids)
            self._rows_due = time.monotonic() + _BUSY_SECONDS + rest_for(time.monotonic() - began)
        if (began := time.monotonic()) >= self._text_due:
            pieces = live_text.of_runs(db, run_ids)
            self._text_due = began + rest_for(time.monotonic() - began) / 2
        return fingerprints, pieces


_pollers: dict[tuple[Store, asyncio.AbstractEventLoop], _Poller] = {}


@contextmanager
def watching(store: Store, run_id: str) -> Iterator[Watch]:
    """Have a run looked at until the block ends."""
    key, watch = (store, asyncio.get_running_loop()), Watch(run_id)
    poller = _pollers[key] = _pollers.get(key) or _Poller(store)
    poller.watches.add(watch)
    try:
        yield watch
    finally:
        poller.watches.remove(watch)
        if not poller.watches:
            _pollers.pop(key).task.cancel()
