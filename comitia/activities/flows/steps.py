"""The steps that a flow asks for: how each is known again, and what its ending becomes in the flow's code."""

from collections import Counter
from typing import Any

from comitia.activities.flows.scheduler import GateTimeoutError, Pending, Scheduler
from comitia.activities.flows.values import Whole
from comitia.protocol.failures import Fault
from comitia.protocol.flows import StepReply, StepRequest
from comitia.protocol.payload import digest
from comitia.squad.flow_errors import RejectedError, StepError
from comitia.squad.limits import MAX_FLOW_STEPS
from comitia.squad.typed.adapter import explain


class StepList:
    """The steps that a flow waits for, by id.

    Attributes:
        started: Those that the workflow runs. The others are `unstarted`.
        dropped: Those that were started and have been abandoned in this turn, with whether that is excused.
        dropped_events: The identity, by id, of each wait for an event that was ever dropped.
        unknown: By what it asked, the error of each step that may have acted and never reported.
    """

    def __init__(self) -> None:
        self.unstarted: dict[str, AskedStep] = {}
        self.started: dict[str, AskedStep] = {}
        self.dropped: dict[str, bool] = {}
        self.dropped_events: dict[str, str] = {}
        self.unknown: dict[str, StepError] = {}
        self._counts: Counter[str] = Counter()

    def numbered(self, *asked: Any) -> str:
        """Name a request by what it asks, and by how many such requests came before it."""
        name = digest(*asked)
        self._counts[name] += 1
        return digest(name, self._counts[name])[:20]


class AskedStep(Pending):
    """One step.

    Attributes:
        identity: How every run of the lineage knows it: by its node, its input, its key and its count.
        id: How this run knows it on a later pass. That leaves out whatever may change without harm.
        output: The type that its output must have, and `likely` the one that it has if it fits.
        order: How many steps were asked for before it.
    """

    def __init__(self, scheduler: Scheduler, steps: StepList, request: StepRequest, input: Whole) -> None:
        super().__init__(scheduler)
        self.request, self.input = request, input
        self.output: Any = None
        self.likely: Any = None
        self.asks: list[Any] = []
        self.known_by: list[Any] | None = None
        self.identity = self.id = ""
        self.order = 0
        self._steps = steps

    @property
    def is_event(self) -> bool:
        """Whether it is a `run.event`."""
        return "event" in (self.request.node or {}).get("wait", ())

    @property
    def is_sleep(self) -> bool:
        """Whether it is a `run.sleep`."""
        return "wait" in (self.request.node or {}) and not self.is_event

    def _begin(self) -> None:
        scheduler, steps, owner = self.scheduler, self._steps, self.scheduler.owner
        if len(scheduler.asked) >= MAX_FLOW_STEPS:
            mistake = (
                f"has asked for {MAX_FLOW_STEPS:,} steps, which is the limit. Bound its loop, or use an each."
            )
            return owner.fail(mistake, self.place)
        if unknown := steps.unknown.get(digest(self.asks)):
            # Asking again could repeat an act. A resume asks a person first.
            return owner.uphold(unknown, self.place)
        scope = next((node.scope for node in self.line() if node.scope), None)
        self.identity = steps.numbered(scope, self.asks)
        self.id = steps.numbered(None, "known by", self.known_by) if self.known_by else self.identity
        self.order = len(scheduler.asked)
        scheduler.asked.append(self.identity)
        steps.unstarted[self.id] = self
        return None

    def _abandon(self, is_excused: bool) -> None:
        self._steps.unstarted.pop(self.id, None)
        if self._steps.started.pop(self.id, None):
            self._steps.dropped[self.id] = is_excused
            if self.is_event:
                self._steps.dropped_events[self.id] = self.identity

    def settle(self, reply: StepReply, output: Whole, declared: Any, *, is_placeholder: bool) -> None:
        """End with a reply's output, or with the error that it becomes.

        Args:
            declared: The model that the squad says the output matches, if any.
        """
        self.marker = digest(self.identity, reply.has_succeeded)
        if not reply.has_succeeded:
            error = self._error_for(reply, output.as_type(Any))
            if isinstance(error, StepError) and error.kind == Fault.OUTCOME_UNKNOWN:
                self._steps.unknown[digest(self.asks)] = error
            return self.end(error=error)
        if self.output is None:
            return self.end(output.as_type_if_it_fits(self.likely or declared, is_placeholder=is_placeholder))
        try:
            return self.end(output.as_type(self.output, is_placeholder=is_placeholder))
        except ValueError as problem:
            message = f"'{self.request.label}' did not give the output that was asked for: {explain(problem)}"
            if self.is_event:
                message += ". A resume takes the same event. To wait for another, name its step in --from."
            return self.end(
                error=StepError(message, kind=Fault.INVALID_OUTPUT.value, output=output.as_type(Any))
            )

    def _error_for(self, reply: StepReply, output: Any) -> Exception:
        label, outcome = self.request.label, reply.outcome
        if outcome is None:
            assert reply.error is not None
            return StepError(reply.error.message, kind=reply.error.kind)
        if self.is_event:
            return TimeoutError(
                f"The event '{(self.request.node or {})['wait']['event']}' did not come in time."
            )
        if outcome.refusal == "expired":
            return GateTimeoutError(f"'{label}' expired.")
        if outcome.refusal:
            by, comment = (
                (outcome.decision.by, outcome.decision.comment) if outcome.decision else (None, None)
            )
            message = f"{by or 'A person'} rejected '{label}'. {comment or ''}".strip()
            return RejectedError(message, by=by, comment=comment, output=output)
        message = f"'{label}' stopped short: {outcome.stop_reason}."
        return StepError(message, stop_reason=outcome.stop_reason, output=output)
