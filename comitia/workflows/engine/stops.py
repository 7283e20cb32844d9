"""The ways in which a step ends without an outcome."""

from temporalio.exceptions import ApplicationError

from comitia.protocol.failures import Fault
from comitia.protocol.operations import MISROUTED
from comitia.protocol.public import Failure


class StepFailedError(Exception):
    """A fault. It fails the run unless a pattern above has a policy for it."""

    def __init__(self, kind: str, message: str, path: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message[:2000]
        self.path = path

    @classmethod
    def caused_by(cls, cause: BaseException | None, otherwise: Fault) -> "StepFailedError":
        """Keep an activity's own fault, and give any other failure the kind `otherwise`."""
        if isinstance(cause, ApplicationError) and cause.type in list(Fault):
            return cls(str(cause.type), cause.message)
        if isinstance(cause, ApplicationError) and cause.type == MISROUTED:
            return cls(Fault.WRONG_STORE, cause.message)
        return cls(otherwise, str(cause))

    @property
    def failure(self) -> Failure:
        """The fault, naming the step where it began."""
        return Failure(kind=self.kind, message=f"{self.path}: {self.message}" if self.path else self.message)


class OverBudgetError(Exception):
    """The run's budget has stopped a step, and so stops them all."""


class OverOwnBudgetError(Exception):
    """An agent's own budget has stopped its step."""


class AbandonedError(Exception):
    """The run was cancelled, or a sibling's failure made this work pointless."""
