"""Keeps a cancellation from losing a reply that is paid for, or the result of a tool that has acted."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")

# A cancelled activity waits this long for a tool or a recording, so that a resume knows what was done.
GRACE_SECONDS = 5


async def shielded(recording: Awaitable[T]) -> T:
    """Await a recording that goes on if the activity is cancelled, and that the cancellation waits for.

    Without the wait, a stopping worker would close the threads and deps that guards are still using, and
    the activity's retry would find nothing recorded.
    """
    task = asyncio.ensure_future(recording)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=GRACE_SECONDS)
        raise
