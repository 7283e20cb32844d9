"""The worker's part in limits across runs. See `workflows/agent/limits.py` for the run's."""

import asyncio
import random
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from sqlalchemy import Connection
from temporalio import activity
from temporalio.common import Priority

from comitia.activities.notices.announcing import announce_limit
from comitia.activities.services import Services
from comitia.claude.api_call import ApiCall
from comitia.protocol import keys
from comitia.protocol.calls import LimitMet, ModelCall
from comitia.protocol.failures import Fault, fault
from comitia.protocol.limits import Amounts
from comitia.protocol.notices import LimitEvent
from comitia.protocol.payload import digest
from comitia.protocol.public import USUAL_PRIORITY
from comitia.store.limits import admission, line, pots
from comitia.store.limits.admission import Crowding, Shortfall
from comitia.store.limits.line import Waiter
from comitia.store.limits.pots import Charge, PotName

# Each round of a run's batches renews their holds, and rounds come at least twice in this time.
BATCH_HOLD_SECONDS = 660
# A call at the front goes back to its workflow this often, where it hears of a pause or a stop.
_STAY_SECONDS = 10
_LOOK_SECONDS = 0.05
_RENEW_SECONDS = line.TICKET_SECONDS / 3
# The shortest and the longest wait in a workflow: for calls, and for batches.
_PAUSES = {False: (1, 15), True: (5, 120)}


@dataclass
class Applicant:
    """A call that asks the limits for room.

    Attributes:
        since: When it was first turned away.
        names: The pots that it was last to be charged to.
    """

    services: Services
    call: ModelCall
    since: float | None
    priority: Priority
    names: dict[str, PotName]
    leaves_at: float

    @classmethod
    def of(cls, services: Services, call: ModelCall) -> "Applicant":
        """Take a call's priority and fairness key from Temporal."""
        priority = activity.info().priority if activity.in_activity() else Priority.default
        since = call.limited_since.timestamp() if call.limited_since else None
        return cls(services, call, since, priority, {}, time.monotonic() + _STAY_SECONDS)

    @property
    def _waiter(self) -> Waiter:
        run, staying, slots = (
            self.call.run,
            self.services.calls_at_front,
            self.services.settings.max_activities,
        )
        # Waiting may take a quarter of a worker's slots, and another quarter for each party's first call.
        most_tickets = line.FRONT_LENGTH if staying < slots // 4 else int(staying < slots // 2)
        return Waiter(
            ticket_id=digest(run.run_id, self.call.id),
            priority=self.priority.priority_key or USUAL_PRIORITY,
            party=digest(self.priority.fairness_key or run.lineage),
            since=self.since,
            most_tickets=0 if self.call.batch else most_tickets,
        )

    def require_open(self, db: Connection) -> None:
        """Keep the run open until this transaction ends, and learn which limits apply."""
        try:
            self.names = admission.require_open(db, self.call)
        except admission.UnpricedError as error:
            raise fault(Fault.UNKNOWN_PRICE, str(error)) from None

    def admit(self, db: Connection, api: ApiCall, number: int) -> Shortfall | Crowding | None:
        """Charge an attempt to every limit that applies, or else to none and say why."""
        if not self.names:
            return None
        call = self.call
        charge = Charge(
            keys.attempt_id(call.run.run_id, call.id, number),
            Amounts.of(api.worst_case()),
            BATCH_HOLD_SECONDS if call.batch else self.services.hold_seconds,
            call.run.lineage if call.batch else None,
        )
        return admission.admit(db, self.names, charge, self._waiter)

    def keeping_holds(self, number: int) -> AbstractContextManager[None]:
        """Keep an attempt counted as in flight until the block ends."""
        if not self.names:
            return nullcontext()
        attempt_id = keys.attempt_id(self.call.run.run_id, self.call.id, number)
        return self.services.holds.keeping(attempt_id, self.services.hold_seconds)

    async def stay(self, api: ApiCall, crowding: Crowding) -> bool:
        """Wait at the front of a line until it is time to ask again. Tell whether the call could stay."""
        is_stopping = activity.in_activity() and activity.is_worker_shutdown()
        if not crowding.position.is_at_front or is_stopping or time.monotonic() > self.leaves_at:
            return False
        self.since = self.since or time.time()
        waiter, worst = replace(self._waiter, most_tickets=0), Amounts.of(api.worst_case())
        renew_at, seen = time.monotonic() + _RENEW_SECONDS, crowding
        self.services.calls_at_front += 1
        try:
            while seen.position.is_at_front and seen.pot == crowding.pot and time.monotonic() < renew_at:
                await asyncio.sleep(_LOOK_SECONDS * (1 + seen.position.ahead))
                if (
                    still := await self.services.read_patiently(admission.look, self.names, worst, waiter)
                ) is None:
                    break
                seen = still
        finally:
            self.services.calls_at_front -= 1
        return True


async def report_of(services: Services, call: ModelCall, obstacle: Shortfall | Crowding) -> LimitMet:
    """Tell the run what a limit has left, or how long to wait for it."""
    if isinstance(obstacle, Shortfall):
        await announce(services, obstacle.notices)
        return LimitMet(left=obstacle.left)
    if obstacle.position.is_at_front:
        return LimitMet(crowded=obstacle.pot.limit.name)
    waited = time.time() - call.limited_since.timestamp() if call.limited_since else 0
    shortest, longest = _PAUSES[obstacle.is_batched or call.batch]
    pause = min(max(waited / 4, shortest), longest) * random.uniform(0.75, 1.25)
    return LimitMet(crowded=obstacle.pot.limit.name, wait=round(pause, 2))


async def announce(services: Services, notices: Iterable[LimitEvent]) -> None:
    """Send the notices that are due. One that cannot be sent is due again when the next call settles."""
    for notice in notices:
        if await announce_limit(services, notice):
            await services.write_patiently(pots.note_announced, notice)
