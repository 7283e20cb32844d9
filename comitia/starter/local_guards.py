"""The guards whose code a client has."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from comitia.protocol.guards import GuardPlan
from comitia.squad.guards.chain import GuardChain
from comitia.squad.guards.guard import Guard, GuardContext, GuardPoint
from comitia.squad.squad import Squad

log = logging.getLogger("comitia")


@dataclass(eq=False)
class ServedCode:
    """What a worker in this process serves, and how to get, by a guard's name, the deps that it has open."""

    squads: Mapping[str, Squad]
    guards: Mapping[str, Guard]
    deps_for: Callable[[str], Any]


class LocalGuards:
    """Guards from the squads that a client was given, and from the workers that run beside it."""

    def __init__(self) -> None:
        self._squads: dict[str, Squad] = {}
        self._workers: list[ServedCode] = []

    def __bool__(self) -> bool:
        return any(w.guards for w in self._workers) or any(s.code.guards for s in self._squads.values())

    def add(self, *squads: Squad) -> None:
        """Learn some squads' guards."""
        self._squads |= {squad.name: squad for squad in squads if squad.code.guards}

    @contextmanager
    def beside(self, worker: ServedCode) -> Iterator[None]:
        """Use a worker's guards for as long as it runs."""
        self._workers.append(worker)
        try:
            yield
        finally:
            self._workers.remove(worker)

    def plan(self, squad: Squad | str) -> GuardPlan:
        """Plan those guards of a squad that are at hand."""
        if isinstance(squad, Squad):
            return GuardPlan.of(squad, self._guards(squad.name))
        known = [
            squads[squad] for squads in (*(w.squads for w in self._workers), self._squads) if squad in squads
        ]
        return self.plan(known[0]) if known else GuardPlan()

    def _guards(self, squad: str) -> dict[str, Guard]:
        served = {name: guard for worker in self._workers for name, guard in worker.guards.items()}
        return served | (self._squads[squad].code.guards if squad in self._squads else {})

    @asynccontextmanager
    async def chain(
        self,
        squad: str,
        names: Sequence[str],
        *points: GuardPoint,
        context: Mapping[str, Any],
        run_id: str = "",
    ) -> AsyncIterator[GuardChain]:
        """Chain those of some guards that are at hand. Deps that no worker has open are opened meanwhile."""
        known, links = self._guards(squad), []
        async with AsyncExitStack() as held:
            opened: list[Any] = []
            for guard in (known[name] for name in names if name in known):
                worker = next((w for w in self._workers if w.guards.get(guard.name) is guard), None)
                if not (worker or opened) and guard.uses_context:
                    opened.append(await self._open_deps(squad, held))
                deps = worker.deps_for(guard.name) if worker else next(iter(opened), None)
                point = next((point for point in points if point in guard.on), points[0])
                links.append((guard, GuardContext(context, "", deps, run_id, point=point)))
            yield GuardChain(links)

    async def _open_deps(self, squad: str, held: AsyncExitStack) -> Any:
        deps = self._squads[squad].code.deps
        try:
            return deps and await held.enter_async_context(deps.open())
        except Exception as error:
            # A client may lack the workers' credentials, and most guards use no deps.
            log.warning("This client's guards run without deps, which raised %s", type(error).__name__)
            return None
