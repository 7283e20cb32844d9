"""Bounds on how much a run does at once, so that no width of tree can pass one of Temporal's limits."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial

from temporalio import workflow

# Starting a step or an activity is one unit. This many take a fraction of the two seconds after which the
# SDK takes a workflow task for deadlocked, and their payloads stay under its limit of 4 MB.
_UNITS_PER_TASK = 150
BYTES_PER_UNIT = 4 * 1024
# Temporal allows a workflow 2,000 pending activities.
MAX_CALLS_IN_FLIGHT = 500
MAX_OPEN_STEPS = 2500


class TaskPacer:
    """Spreads a burst of work over several workflow tasks, first come first served."""

    def __init__(self) -> None:
        self.queue: deque[asyncio.Future[None]] = deque()
        self._used = 0
        self._task = 0
        self._releasing: asyncio.Task[None] | None = None

    def charge(self, units: int) -> None:
        """Count work that is being done now."""
        # History grows only between workflow tasks.
        task = workflow.info().get_current_history_length()
        self._task, self._used = task, units + (self._used if task == self._task else 0)

    async def take_turn(self) -> None:
        """Return once this workflow task, or a later one, has room for one more unit."""
        self.charge(1)
        if self._used > _UNITS_PER_TASK:
            turn: asyncio.Future[None] = asyncio.Future()
            self.queue.append(turn)
            if self._releasing is None or self._releasing.done():
                self._releasing = asyncio.create_task(self._release())
            await turn
            self.charge(1)

    async def _release(self) -> None:
        while self.queue:
            await workflow.sleep(0.001)
            self.charge(0)
            while self.queue and self._used < _UNITS_PER_TASK:
                self.queue.popleft().set_result(None)
                # What it does is charged before the next one is let in.
                await asyncio.sleep(0)


class StepPermits:
    """Bounds a run's open steps, and so its checkpoint.

    Each step may always run one child, and needs a permit only for each further child at the same time.
    So nested patterns cannot deadlock: at worst they run their children one after another.
    """

    def __init__(self, capacity: float) -> None:
        self._free = capacity
        self._busy_parents: dict[str, deque[asyncio.Future[bool]]] = {}
        self._queue: deque[tuple[asyncio.Future[bool], int]] = deque()

    def is_busy(self, parent: str) -> bool:
        """Tell whether a step's next child would need a permit."""
        return parent in self._busy_parents

    async def take_place(self, parent: str, weight: int, *, is_open: bool) -> Callable[[], None]:
        """Wait for a place for a child, and return the function that gives it back.

        A child that `is_open` from before a continue-as-new never waits.
        """
        has_permit = self.is_busy(parent)
        if not has_permit:
            self._busy_parents[parent] = deque()
        elif is_open or (self._free > 0 and not self._queue):
            self._free -= weight
        else:
            granted: asyncio.Future[bool] = asyncio.Future()
            self._busy_parents[parent].append(granted)
            self._queue.append((granted, weight))
            has_permit = await granted
        return partial(self._return_permit, weight) if has_permit else partial(self._pass_own_place, parent)

    def _return_permit(self, weight: int) -> None:
        self._free += weight
        while self._queue and self._free > 0:
            granted, wanted = self._queue.popleft()
            if not granted.done():
                self._free -= wanted
                granted.set_result(True)

    def _pass_own_place(self, parent: str) -> None:
        siblings = self._busy_parents[parent]
        while siblings:
            if not (granted := siblings.popleft()).done():
                return granted.set_result(False)
        del self._busy_parents[parent]
        return None
