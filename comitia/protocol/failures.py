"""The typed ways in which a run fails."""

from enum import StrEnum

from temporalio.exceptions import ApplicationError

from comitia.errors import ComitiaError

# The error types with which an update is turned down: for good, and for a moment.
REFUSED = "Refused"
BUSY = "Busy"


class Fault(StrEnum):
    """The `type` of the error that fails a run."""

    BAD_INPUT = "BadInput"
    BROKEN_REFERENCE = "BrokenReference"
    UNKNOWN_PRICE = "UnknownPrice"
    WRONG_STORE = "WrongStore"
    MODEL_UNAVAILABLE = "ModelUnavailable"
    MODEL_REJECTED = "ModelRejected"
    REFUSAL = "Refusal"
    EMPTY_REPLY = "EmptyReply"
    TRUNCATED = "Truncated"
    CONTEXT_EXCEEDED = "ContextExceeded"
    INVALID_OUTPUT = "InvalidOutput"
    TOOL_FAILED = "ToolFailed"
    OUTCOME_UNKNOWN = "OutcomeUnknown"
    MEMORY_UNAVAILABLE = "MemoryUnavailable"
    NO_ROUTE = "NoRoute"
    BAD_PLAN = "BadPlan"
    FLOW_FAILED = "FlowFailed"
    FLOW_CHANGED = "FlowChanged"
    TERMINATED = "Terminated"
    GUARD_FAILED = "GuardFailed"
    STUCK = "Stuck"
    INTERNAL = "InternalError"


def fault(kind: Fault, message: str) -> ApplicationError:
    """Make an error that another attempt would not mend."""
    return ApplicationError(message[:4000], type=kind.value, non_retryable=True)


class RunFailedError(ComitiaError):
    """A run ended with a fault. `kind` is one of `Fault`."""

    def __init__(self, run_id: str, kind: str, message: str) -> None:
        super().__init__(f"{kind}: {message}")
        self.run_id = run_id
        self.kind = kind
        self.message = message


class RunCancelledError(ComitiaError):
    """A run was cancelled before it had a result."""


class RefusedError(ComitiaError):
    """A decision or a message could not apply, and changed nothing."""
