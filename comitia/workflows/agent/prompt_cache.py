"""Has one call write a long prefix to the prompt cache before the others that start with it are sent.

Sent together, each would pay to write the entry and none would read it.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from temporalio import workflow

from comitia.protocol.calls import ModelCall, Part
from comitia.protocol.payload import digest
from comitia.workflows.engine.run import Run

# About 2,000 tokens. Much less cannot be cached, and saves too little to wait for.
_LONG_BYTES = 8000
# An entry is readable once the reply has begun. A workflow sees only its end, so it waits this long at most.
_LONGEST_WAIT = timedelta(seconds=15)
# A minute short of the cache's own.
_LIFETIMES = {True: timedelta(minutes=4), "1h": timedelta(minutes=59)}


@dataclass
class _CacheEntry:
    used_at: datetime
    readable_at: datetime


class _CacheEntries(dict[str, _CacheEntry]):
    """The prefixes that this run has had cached, by their hash."""


def is_long(parts: Sequence[Part], more_bytes: int = 0) -> bool:
    """Tell whether a prefix is worth arranging calls for."""
    return more_bytes + sum(p.file.tokens if p.file else p.value.size for p in parts) >= _LONG_BYTES


def _prefix(call: ModelCall) -> str | None:
    """Name the long prefix that a conversation's first call marks for caching, if there is one."""
    setup = call.setup
    if setup is None or call.batch or call.rehearse or not call.cache:
        return None
    marked = max((number for number, part in enumerate(call.parts, 1) if part.stable), default=0)
    parts = call.parts[:marked]
    if not is_long(parts, 0 if setup.shares_input else setup.prompt.size):
        return None
    instructions = None if setup.shares_input else [setup.prompt.fingerprint, setup.guidance]
    content = [[p.value.fingerprint, p.label, p.source, p.file and p.file.sha256] for p in parts]
    return digest(call.model, call.effort, setup.tools, instructions, content, *call.options.items())


@asynccontextmanager
async def after_cache_write(run: Run, call: ModelCall) -> AsyncIterator[None]:
    """Hold a call back while another is writing its prefix."""
    prefix = _prefix(call)
    if prefix is None:
        yield
        return
    entries = run.shared(_CacheEntries)
    now, known = workflow.now(), entries.get(prefix)
    is_first = known is None or now - known.used_at > _LIFETIMES[call.cache]
    if is_first:
        entries[prefix] = _CacheEntry(now, now + _LONGEST_WAIT)
    entry = entries[prefix]
    entry.used_at = now
    if not is_first and entry.readable_at > now:
        await run.wait(lambda: entry.readable_at <= workflow.now(), entry.readable_at - now)
    try:
        yield
    finally:
        # No clock is read here, because this also runs when a worker drops the workflow.
        entry.readable_at = min(entry.readable_at, now) if is_first else entry.readable_at
