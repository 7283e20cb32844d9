"""Sets, lists and removes the limits that hold across runs."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from comitia.protocol.limits import LimitReport, Per
from comitia.store.database import Store
from comitia.store.limits import definitions, reports


class LimitOptions(TypedDict, total=False):
    """What a limit allows, and to which calls it applies.

    Attributes:
        usd: Dollars in each period. `tokens` and `calls` count as in a budget.
        at_once: How many calls may be in flight.
        per: The period of the calendar after which spending starts again. Without one it never does.
        time_zone: The zone whose calendar that is. By default it is UTC.
        by: A value of the context, such as `context.tenant`. Each value that it takes has a pot of its own.
        where: Values that a run's context must all have.
        model: The id of the one model whose calls count.
        replaces: The limits that do not apply to a call that this one applies to.
    """

    usd: float | None
    tokens: int | None
    calls: int | None
    at_once: int | None
    per: Per | None
    time_zone: str
    by: str | None
    where: Mapping[str, Any]
    model: str | None
    replaces: str | Sequence[str]


class Limits:
    """The limits of a store, which `client.limits` gives. They need no worker and no Temporal server."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def set(self, name: str, **terms: Unpack[LimitOptions]) -> LimitReport:
        """Make a limit or change one. It holds from the next call on, for open runs too.

        Given only amounts, a limit keeps its other terms. Given anything more, it has just those terms.
        """
        return await self._store.write(reports.put, name, terms)

    async def list(self) -> Sequence[LimitReport]:
        """List the limits by name, with what is used of each in its current period."""
        return await self._store.read(reports.listed)

    async def remove(self, name: str) -> None:
        """Remove a limit, and with it the count of what was used."""
        await self._store.write(definitions.remove, name)
