"""Shows a reply as it is written, without passing it through Temporal's history."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from comitia.activities.services import Services
from comitia.protocol.calls import ModelCall


@asynccontextmanager
async def live_text(services: Services, call: ModelCall) -> AsyncIterator[Callable[[str], None] | None]:
    """Give a function that takes each piece of one attempt's text."""
    yield None
