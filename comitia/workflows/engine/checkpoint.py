"""What a run knows of its steps. It is all that a checkpoint holds.

A pattern is plain code that can be run again from its top: finished children answer from `finished`,
and loops keep their place in `kept`. That is how a run picks up after continuing as new.
"""

from functools import cached_property
from typing import Any

from pydantic import Field
from temporalio import workflow

from comitia.protocol.payload import Payload
from comitia.protocol.public import Failure, StepState, StepStatus
from comitia.protocol.records import Outcome, StepRecord
from comitia.protocol.usage import Usage
from comitia.protocol.values import Value
from comitia.workflows.engine.outbox import Outbox
from comitia.workflows.engine.place import Place
from comitia.workflows.engine.waiting import OpenGate

RECENT_STEPS = 200


class StepEnding(Payload):
    """How a child ended."""

    outcome: Outcome | None = None
    error: Failure | None = None
    skipped: bool = False


class OpenStep(Payload):
    """A step under way, with the endings of its children by path."""

    state: StepState
    finished: dict[str, StepEnding] = Field(default_factory=dict)
    kept: dict[str, Any] = Field(default_factory=dict)


class Checkpoint(Payload):
    """The open steps, the last finished ones, and the best result so far."""

    open: dict[str, OpenStep] = Field(default_factory=dict)
    recent: list[StepState] = Field(default_factory=list)
    best: Value = Value()
    # A comparison has passed an approval that nobody gave, so no tool may act any more.
    skipped_approval: bool = False
    # Only on the way to the next history, and only if they are too large for its input.
    gates: dict[str, OpenGate] = Field(default_factory=dict)

    @cached_property
    def _children(self) -> dict[str | None, dict[str, None]]:
        """The paths of the open steps, by their parent's."""
        children: dict[str | None, dict[str, None]] = {}
        for path, step in self.open.items():
            children.setdefault(step.state.parent, {})[path] = None
        return children

    def begin(self, outbox: Outbox, place: Place, parent: str | None, kind: str, name: str) -> OpenStep:
        """Open a step, or find it open from before a continue-as-new."""
        path = place.path
        if path not in self.open:
            state = StepState(path=path, parent=parent, kind=kind, name=name, started_at=workflow.now())
            state.keyed_as = place.identity if place.identity != path else None
            self.open[path] = OpenStep(state=state)
            self._children.setdefault(parent, {})[path] = None
            record(outbox, state)
        return self.open[path]

    def end(
        self, outbox: Outbox, path: str, status: StepStatus, ending: StepEnding, key: str | None = None
    ) -> None:
        """Close a step. With a `key`, its outcome enters the journal."""
        # Children restored from a checkpoint are never re-entered if the run stops first.
        for child in list(self._children.get(path, ())):
            self.end(outbox, child, "cancelled", StepEnding())
        state = self.open.pop(path).state
        self._children.pop(path, None)
        self._children.get(state.parent, {}).pop(path, None)
        state.status, state.ended_at, state.error = status, workflow.now(), ending.error
        state.stop_reason = ending.outcome.stop_reason if ending.outcome else state.stop_reason
        self.recent = [*self.recent[1 - RECENT_STEPS :], state]
        record(outbox, state, ending.outcome, key)

    def open_below(self, path: str) -> list[str]:
        """Return the paths of a step's open children."""
        return list(self._children.get(path, ()))

    def charge(self, path: str | None, usage: Usage) -> None:
        """Add spending to a step and those above it."""
        while path in self.open:
            state = self.open[path].state
            state.usage, path = state.usage.plus(usage), state.parent

    def states(self) -> list[StepState]:
        """Return the open and the recent steps, in the order they began."""
        states = [*(step.state for step in self.open.values()), *self.recent]
        return sorted(states, key=lambda state: (state.started_at, state.path.count("/"), state.path))


def record(outbox: Outbox, state: StepState, outcome: Outcome | None = None, key: str | None = None) -> None:
    """Queue a step's row. Its usage is left out, because the store sums that from the ledger."""
    row = state.model_copy(update={"usage": Usage()})
    outbox.put_step(StepRecord(seq=outbox.next_seq(), state=row, outcome=outcome, key=key))
