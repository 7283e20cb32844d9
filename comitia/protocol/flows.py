"""What a workflow and a flow's function say to each other.

The function runs in an activity. In each *turn* the workflow tells it how some steps ended, and it answers
with the steps that it now waits for. The turns are stored, so any worker can bring the function up to date.
"""

from datetime import datetime
from typing import Any

from pydantic import Field

from comitia.protocol.manifest import Shape
from comitia.protocol.payload import Payload
from comitia.protocol.public import Failure
from comitia.protocol.records import Outcome, RunRequest
from comitia.protocol.values import Value
from comitia.protocol.wire import Activity


class StepReply(Payload):
    """How a step of a flow ended.

    Attributes:
        model: The name of the pydantic model that its output matches, if the squad declares one.
        key: If it ended badly, its key in the journal, by which a resume knows whether it is the same step.
    """

    id: str
    outcome: Outcome | None = None
    error: Failure | None = None
    model: str | None = None
    key: str | None = None

    @property
    def has_succeeded(self) -> bool:
        """Whether the function is given an output, and not an error."""
        outcome = self.outcome
        return outcome is not None and not outcome.refusal and (outcome.ok or outcome.tolerated)


class StepRequest(Payload):
    """A step that a flow waits for: one of its `uses` by label, or else a `node` that it made.

    Attributes:
        number: Goes into the step's path. A resume gives the same step the same number.
        has_named_arguments: The step is a tool, and the input maps its parameters to their values.
        earlier: An earlier run's bad ending of this step, which the function went on from.
    """

    id: str
    number: int = 0
    label: str
    node: dict[str, Any] | None = None
    input: Value = Value()
    output: Shape | None = None
    has_named_arguments: bool = False
    earlier: StepReply | None = None


class FlowOpening(Payload):
    """What a flow starts from.

    Attributes:
        is_on_task: Nothing came before the flow, so the task stands in for its input.
        uses: The labels of the nodes that the run has for it.
        place: What the flow's keys are made from, and `key` is a hash of that with any salts.
    """

    task: Value
    input: Value = Value()
    is_on_task: bool = False
    context: dict[str, Any] = Field(default_factory=dict)
    uses: list[str] = Field(default_factory=list)
    is_rehearsal: bool = False
    place: str
    key: str


class Turn(Payload):
    """What happened since the function last answered.

    Attributes:
        started: By id, the number and the label of each step that its last answer started.
        dropped: The steps that its last answer abandoned.
    """

    number: int
    at: datetime
    opening: FlowOpening | None = None
    started: dict[str, tuple[int, str]] = Field(default_factory=dict)
    dropped: list[str] = Field(default_factory=list)
    replies: list[StepReply] = Field(default_factory=list)


class FlowRequest(RunRequest):
    """Asks the flow at `path` to take a turn. The `guards` see what it returns."""

    flow: str
    path: str
    turn: Turn
    guards: list[str] = Field(default_factory=list)


class FlowAnswer(Payload):
    """What the function wants next, or how it ended.

    Attributes:
        taken: The steps whose replies it was given. It never sees the turn's other replies.
        drop: The steps that it no longer waits for.
        excused: Those of them that it dropped over a person's no, which then covers any no of their own.
        has_more: It waits for more steps than one answer can carry.
        remark: Why a person's no ended the flow, although its code caught the error.
    """

    start: list[StepRequest] = Field(default_factory=list)
    taken: list[str] = Field(default_factory=list)
    drop: list[str] = Field(default_factory=list)
    excused: list[str] = Field(default_factory=list)
    has_more: bool = False
    outcome: Outcome | None = None
    error: Failure | None = None
    remark: str | None = None


ADVANCE_FLOW = Activity("comitia.advance_flow", FlowRequest, FlowAnswer)
