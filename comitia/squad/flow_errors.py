"""What a step raises inside a flow."""

from typing import Any

from comitia.errors import ComitiaError


class StepError(ComitiaError):
    """A step of a flow failed, or stopped at a limit of its own. A flow may raise one to end the same way.

    Attributes:
        kind: The fault, such as `ToolFailed`. It is None if a limit stopped the step.
        stop_reason: The limit, such as `max_rounds`. It is None after a fault.
        output: The best that the step had when it stopped.
    """

    def __init__(
        self,
        message: str = "",
        *,
        kind: str | None = None,
        stop_reason: str | None = None,
        output: Any = None,
    ) -> None:
        super().__init__(message or stop_reason or kind or "")
        self.kind = kind
        self.stop_reason = stop_reason
        self.output = output


class RejectedError(ComitiaError):
    """A person said no. A flow goes on past this only in an `except` that names it.

    Attributes:
        by: Who refused, and `comment` is what they said, where one person did so at one gate.
        output: The work that was refused.
    """

    def __init__(
        self, message: str = "", *, by: str | None = None, comment: str | None = None, output: Any = None
    ) -> None:
        super().__init__(message)
        self.by = by
        self.comment = comment
        self.output = output
