"""The run's part in waiting an outage out: it keeps the deadline, and says what it waits for.

The deadline is checkpointed with the step, so neither a worker's death nor a continue-as-new moves it.
"""

from datetime import datetime, timedelta
from typing import Self

from temporalio import workflow

from comitia.protocol.calls import ModelCall, OutageReport
from comitia.protocol.failures import Fault
from comitia.protocol.payload import Payload
from comitia.protocol.public import Outage
from comitia.workflows.engine.checkpoint import record
from comitia.workflows.engine.run import Run
from comitia.workflows.engine.stops import StepFailedError

_FALLBACK_AFTER_SECONDS = 15
# Well under the calls that a run may have in flight, which leaves room for other models and for tools.
_MOST_TRYING = 100


def longest_wait(run: Run, *, has_fallback: bool) -> float:
    """Return the seconds for which a call waits for its model."""
    return (
        min(run.manifest.outage_wait, _FALLBACK_AFTER_SECONDS) if has_fallback else run.manifest.outage_wait
    )


class OutageStart(Payload):
    """When a call first found its model unavailable."""

    model: str = ""
    at: datetime | None = None


class _Lines(dict[tuple[str, float], dict[str, None]]):
    """The ids of the waiting calls in the order that they came, by model and by how long they wait."""


class OutageWait:
    """One call's wait for its model. Use it in a `with` block."""

    def __init__(self, run: Run, call: ModelCall, start: OutageStart) -> None:
        self._run, self._call, self._start = run, call, start
        self._line = run.shared(_Lines).setdefault((call.model, call.outage_wait), {})
        if start.model != call.model:
            start.model, start.at = call.model, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._start.at or self._call.batch:
            show_outage(self._run, self._call.path, None)
        if self._line.pop(self._call.id, False) is None and len(self._line) >= _MOST_TRYING:
            self._run.notify(f"outage/{list(self._line)[_MOST_TRYING - 1]}")

    async def next_try(self) -> ModelCall:
        """Return the call to make now. During an outage, only the first in line keep trying."""
        run, call = self._run, self._call
        if self._start.at is None:
            return call
        self._line.setdefault(call.id)
        # One that was funded before a continue-as-new must go on, or its money would stay reserved.
        while call.id not in run.unclaimed_reservations and list(self._line).index(call.id) >= _MOST_TRYING:
            await run.wait_for_notice(f"outage/{call.id}", lambda: False)
        return call.model_copy(update={"waiting_since": self._start.at})

    async def pause(self, report: OutageReport) -> None:
        """Wait until it is time to try again, with nothing reserved.

        Raises:
            StepFailedError: The call has waited as long as it may.
        """
        run, call, now = self._run, self._call, workflow.now()
        self._start.at = self._start.at or now
        until = self._start.at + timedelta(seconds=call.outage_wait)
        if now >= until:
            raise StepFailedError(Fault.MODEL_UNAVAILABLE, report.gave_up(call.outage_wait))
        show_outage(run, call.path, Outage(model=call.model, reason=report.reason, until=until))
        await run.wait(lambda: False, min(timedelta(seconds=report.wait), until - now))
        # Lets a long wait continue as new, and only once time has really passed.
        run.progress += 1


def show_outage(run: Run, path: str, outage: Outage | None) -> None:
    """Note on a step which model it waits for, or that it waits no longer."""
    show_waiting(run, path, "waiting_for", outage and outage.model_dump(mode="json"))


def show_waiting(run: Run, path: str, detail: str, awaited: object) -> None:
    """Set one of a step's details to what it waits for, or with None remove it."""
    if (entry := run.checkpoint.open.get(path)) is None:
        return
    details = {name: value for name, value in entry.state.details.items() if name != detail}
    details |= {detail: awaited} if awaited else {}
    if details != entry.state.details:
        entry.state.details = details
        record(run.outbox, entry.state)
        # With only waiting calls in flight, no activity would carry the row soon.
        run.outbox.is_urgent |= awaited is not None
