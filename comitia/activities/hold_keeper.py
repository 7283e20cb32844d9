"""Renews what a worker's calls hold under limits, so that a dead worker's places come back."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

_RENEWALS_IN_A_LEASE = 4


class HoldKeeper:
    """Renews the holds of all calls in flight with one write, and with none while no call lasts long.

    Args:
        renew: Given the attempts' ids and the seconds for which to renew them.
    """

    def __init__(self, renew: Callable[[list[str], float], Awaitable[None]]) -> None:
        self._renew = renew
        self._attempts: set[str] = set()
        self._renewing: asyncio.Task[None] | None = None

    @contextmanager
    def keeping(self, attempt_id: str, lease: float) -> Iterator[None]:
        """Keep an attempt's holds alive until the block ends."""
        self._attempts.add(attempt_id)
        if self._renewing is None or self._renewing.done():
            self._renewing = asyncio.create_task(self._keep_renewing(lease))
        try:
            yield
        finally:
            self._attempts.discard(attempt_id)
            if not self._attempts and self._renewing:
                self._renewing.cancel()
                self._renewing = None

    async def _keep_renewing(self, lease: float) -> None:
        while True:
            await asyncio.sleep(lease / _RENEWALS_IN_A_LEASE)
            await self._renew(list(self._attempts), lease)
