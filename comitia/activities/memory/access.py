"""A worker's one `Memory`, used off the event loop, and the record of what runs got from it."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

from temporalio.exceptions import ApplicationError

from comitia.activities.services import Services, log
from comitia.errors import ComitiaError, InputError
from comitia.protocol.failures import Fault, fault
from comitia.protocol.payload import Payload
from comitia.protocol.records import RunRef
from comitia.squad.checks.soundness import needed_extras
from comitia.store.reuse import lookups

if TYPE_CHECKING:
    from comitia.memory import Memory

T = TypeVar("T")
Answer = TypeVar("Answer", bound=Payload)

# The models take one caller at a time, so more threads would only queue.
_THREADS = 4


class _Access:
    def __init__(self, services: Services) -> None:
        self._home = services.settings.home
        self._memory: Memory | None = None
        self._opening = threading.Lock()
        self.threads = ThreadPoolExecutor(_THREADS, "comitia-memory")

    def use(self, work: Callable[["Memory"], T]) -> T:
        """Open the memory if need be, and use it. This runs in a thread, since even its import is slow."""
        with self._opening:
            from comitia.memory import Memory

            self._memory = self._memory or Memory(self._home)
        return work(self._memory)

    def close(self) -> None:
        self.threads.shutdown(cancel_futures=True)
        if self._memory:
            self._memory.close()


_OPEN: WeakKeyDictionary[Services, _Access] = WeakKeyDictionary()


def _submit(services: Services, work: Callable[["Memory"], T]) -> Future[T]:
    if services not in _OPEN:
        _OPEN[services] = _Access(services)
        services.cleanup.push_async_callback(lambda: asyncio.to_thread(_OPEN.pop(services).close))
    return _OPEN[services].threads.submit(_OPEN[services].use, work)


def warm_memory(services: Services) -> None:
    """Begin to load memory's models if a served squad needs them. Other runs do not wait for that."""

    def report(loading: Future[None]) -> None:
        if not loading.cancelled() and (error := loading.exception()):
            log.warning("Memory's models did not load: %s", error)

    if services not in _OPEN and any("memory" in needed_extras(squad) for squad in services.squads.values()):
        log.info("Loading memory's models")
        _submit(services, lambda memory: memory.warm_up()).add_done_callback(report)


async def with_memory(services: Services, work: Callable[["Memory"], T], *, is_private: bool = False) -> T:
    """Use memory from an activity.

    Args:
        is_private: Keep the cause of a failure to the log. It may name tenants, and leads and planners are
            told why a step failed.
    """
    try:
        return await asyncio.wrap_future(_submit(services, work))
    except ComitiaError as error:
        log.warning("Memory failed: %s", error)
        message = "This tenant's memory failed. The worker's log has the cause." if is_private else str(error)
        if isinstance(error, InputError):
            raise fault(Fault.BAD_INPUT, message) from None
        raise ApplicationError(message, type=Fault.MEMORY_UNAVAILABLE.value) from None


async def recorded(
    services: Services, run: RunRef, key: str, kind: type[Answer], ask: Callable[[], Awaitable[Answer]]
) -> Answer:
    """Return the answer that this run or one before it got under a key, asking only if there is none."""
    answer = await services.store.read(lookups.find, key)
    if answer is None:
        answer = await services.write_patiently(lookups.record, run, key, (await ask()).compact())
    return kind.model_validate(answer)
