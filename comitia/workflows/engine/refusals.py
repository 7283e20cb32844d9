"""A person's no is final: no pattern goes on past one, unless it says that it handles them one by one."""

import asyncio
from typing import Any

from temporalio import workflow

from comitia.protocol.records import Outcome


class PastRefusalError(Exception):
    """A pattern tried to start more work after a person had refused one of its children."""


def refusals_are_final() -> bool:
    """Return False only while replaying a history of 0.1.0, in which a pattern could go on past a no."""
    return workflow.patched("refusals-are-final")


class RefusalGuard:
    """Notes the refusals among one step's children, and holds the step to them.

    Nothing here is checkpointed. A step that is run again meets its finished children again.
    """

    def __init__(self) -> None:
        self.refused: Outcome | None = None
        # Jobs that run beside a refused one may finish, as a plan's independent tasks do.
        self._stopped_jobs: set[asyncio.Task[Any] | None] = set()

    def note(self, outcome: Outcome) -> None:
        """Stop the calling job if a person refused this child."""
        if outcome.refusal:
            self.refused = max(self.refused or outcome, outcome, key=_directness)
            self.stop_job()

    def stop_job(self) -> None:
        """Let the calling job start nothing more, if any child was refused."""
        if self.refused:
            self._stopped_jobs.add(asyncio.current_task())

    def require_none(self) -> None:
        """Raise `PastRefusalError` if the calling job has met a refusal."""
        if asyncio.current_task() in self._stopped_jobs and refusals_are_final():
            raise PastRefusalError

    def overruling(self, own: Outcome | None) -> Outcome | None:
        """Return the outcome that replaces the one a pattern gave, or its fault, if that hides a refusal."""
        refused = self.refused
        if refused is None or (own and own.refusal and _directness(own) >= _directness(refused)):
            return None
        if not refusals_are_final():
            return None
        is_stopped = own is not None and not own.ok and not own.output.is_null
        assert refused.refusal is not None
        return Outcome.stopped(refused.refusal, own.output if own and is_stopped else refused.output)


def _directness(outcome: Outcome) -> tuple[bool, bool]:
    """Rank refusals, so that the one that a step reports does not depend on which came first."""
    return outcome.is_withheld, outcome.refusal == "rejected"
