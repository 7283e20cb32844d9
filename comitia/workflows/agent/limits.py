"""The run's part in limits across runs: it waits for room, with nothing reserved and on no worker.

Calls that meet a crowded limit form a line, of which only the first asks again after a time. Each call of
the run that ends lets two more go: one for the place that it has left, and one in case there is more room.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice
from typing import NoReturn, Self

from temporalio import workflow

from comitia.protocol.calls import LimitMet, ModelCall
from comitia.protocol.usage import Usage
from comitia.squad.budget import Budget
from comitia.workflows.agent.outages import show_waiting
from comitia.workflows.engine.budget import affordable_tokens
from comitia.workflows.engine.run import Run
from comitia.workflows.engine.stops import OverBudgetError, OverOwnBudgetError

_LET_GO_AT_ONCE = 2
_DETAIL = "waiting_for_limit"


@dataclass
class _Line:
    """The ids of the calls that wait, in the order that they came, and what the last was told."""

    crowded: str = ""
    wait: float = 0
    calls: dict[str, None] = field(default_factory=dict)

    @property
    def first(self) -> str | None:
        return next(iter(self.calls), None)


class _Lines(dict[tuple[str, bool], _Line]):
    """By model and by whether they are batched, which within a run is all that limits tell calls apart by."""


class LimitWait:
    """One call's dealings with the limits. Use it in a `with` block.

    Args:
        is_optional: The run can do without the call, so a limit ends only its step.
    """

    def __init__(self, run: Run, call: ModelCall, is_optional: bool) -> None:
        self._run, self._call, self._is_optional = run, call, is_optional
        self._line = run.shared(_Lines).setdefault((call.model, call.batch), _Line())
        self._since: datetime | None = None
        self._left: dict[str, Budget] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        line = self._line
        if self._since:
            show_waiting(self._run, self._call.path, _DETAIL, None)
        line.calls.pop(self._call.id, None)
        for waiting in list(islice(line.calls, _LET_GO_AT_ONCE)):
            del line.calls[waiting]
            self._run.notify(f"limit/{waiting}")
        self._run.notify(f"limit/{line.first}")

    def dated(self, call: ModelCall) -> ModelCall:
        """Return the call, saying since when it has waited."""
        return call.model_copy(update={"limited_since": self._since}) if self._since else call

    def affordable_tokens(self, call: ModelCall) -> int:
        """Return how long a reply fits in the limits that were too short for the last try."""
        rooms = (affordable_tokens(left, Usage(), call) for left in self._left.values())
        return min(rooms, default=call.max_tokens)

    def stop(self, call: ModelCall) -> NoReturn:
        """Stop the run at its tightest limit. Nobody is asked, because no decision at a gate can lift one."""
        if self._is_optional:
            raise OverOwnBudgetError
        self._run.stop_over_budget(
            min(self._left, key=lambda n: affordable_tokens(self._left[n], Usage(), call))
        )
        raise OverBudgetError

    async def join_any_line(self) -> None:
        """Wait behind the run's calls that are waiting already."""
        # One that was funded before a continue-as-new may be in flight, and must be attached to.
        if self._line.calls and self._call.id not in self._run.unclaimed_reservations:
            await self._wait_in_line()

    async def meet(self, met: LimitMet) -> None:
        """Return when it is time to try again."""
        self._left = met.left
        if met.crowded is None:
            return
        self._line.crowded, self._line.wait = met.crowded, met.wait or self._line.wait
        if met.wait:
            await self._wait_in_line()
        else:
            self._show_waiting()
        # Lets a long wait continue as new, and only once time has really passed.
        self._run.progress += 1

    def _show_waiting(self) -> None:
        self._since = self._since or workflow.now()
        show_waiting(self._run, self._call.path, _DETAIL, self._line.crowded)

    async def _wait_in_line(self) -> None:
        run, line, own = self._run, self._line, self._call.id
        self._since, line.calls[own] = self._since or workflow.now(), None
        while own in line.calls and line.first != own:
            await run.wait_for_notice(f"limit/{own}", lambda: own not in line.calls or line.first == own)
        if own in line.calls:
            # Only the first says so, because each note is a row to write.
            self._show_waiting()
            pause = timedelta(seconds=line.wait)
            await run.wait_for_notice(f"limit/{own}", lambda: own not in line.calls, pause)
        line.calls.pop(own, None)
        run.notify(f"limit/{line.first}")
