"""How often activities tell Temporal that they are alive. The answer to a heartbeat brings a cancellation."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity

from comitia.settings import Settings

QUICKEST_INTERVAL = timedelta(seconds=0.5)
_EMBEDDED_TIMEOUT_SECONDS = 3
# Temporal Cloud bills each heartbeat.
_TIMEOUT_SECONDS = 30
_BEATS_IN_A_TIMEOUT = 6


@dataclass(frozen=True)
class Heartbeats:
    """Seconds between heartbeats, and of silence after which a call's worker is taken for dead."""

    interval: float
    timeout: float

    @classmethod
    def of(cls, settings: Settings, *, is_embedded: bool = False) -> "Heartbeats":
        """Take what the settings give, and for the rest what suits the server."""
        timeout = settings.heartbeat_timeout or (
            _EMBEDDED_TIMEOUT_SECONDS if is_embedded else _TIMEOUT_SECONDS
        )
        usual = max(QUICKEST_INTERVAL.total_seconds(), 0 if is_embedded else timeout / _BEATS_IN_A_TIMEOUT)
        return cls(settings.heartbeat_interval or usual, timeout)

    async def keep_beating(self) -> None:
        """Send the current activity's heartbeats, until this is cancelled."""
        # A run keeps the timeout that it opened with, which may be shorter than this worker's.
        own = activity.info().heartbeat_timeout or timedelta.max
        # Sleeping first spares a quick activity the request.
        while True:
            await asyncio.sleep(min(self.interval, own.total_seconds() / 3))
            activity.heartbeat()
