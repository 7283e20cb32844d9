"""What a workflow tells the store. It rides on whichever activity starts next."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from comitia.protocol.payload import Payload
from comitia.protocol.public import (
    DecisionRecord,
    Gate,
    Intervention,
    Refusal,
    Status,
    StepState,
    StopReason,
    StoredFile,
    trace_id_of,
)
from comitia.protocol.values import Value
from comitia.squad.budget import Budget

# The two forms of a person's no.
RefusalReason = Literal["rejected", "expired"]


class RunRef(Payload):
    """Names a run to an activity.

    Attributes:
        root_id: The first run in a chain of resumes, if this is not it.
        store: The id of the store that holds the run.
        history_id: Of the Temporal history that asks. An activity fills it in, and it never travels.
        forked_from: In a dry run, the real lineage of which its own began as a copy.
    """

    run_id: str
    root_id: str | None = None
    store: str = ""
    history_id: str | None = Field(None, exclude=True)
    forked_from: str | None = None

    @property
    def lineage(self) -> str:
        """What a run and its resumes share: stored values, recorded calls and idempotency keys."""
        return self.root_id or self.run_id

    @property
    def key_lineage(self) -> str:
        """What keys are made from. A dry run takes the real lineage's, and so finds what that recorded."""
        return self.forked_from or self.lineage

    @property
    def key_suffix(self) -> str:
        """Ends the keys of a dry run's calls, so that no real run can find one."""
        return f"-{self.lineage[-12:]}" if self.forked_from else ""

    def shared_key(self, key: str) -> str:
        """Return a call's key as the real lineage has it."""
        return key.removesuffix(self.key_suffix)

    @property
    def trace_id(self) -> str:
        """The id on the run's rows and log lines."""
        return trace_id_of(self.run_id)


class Outcome(Payload):
    """What a node gives.

    Attributes:
        tolerated: Not `ok`, but the squad says to go on.
        named: The outputs of branches that have an id, for later stages to refer to.
        revision: A person's comment, on its way up to the pipeline that will redo a stage.
        refused: A person's no is behind this stop, although `stop_reason` names a limit or a partial list.
        sent_back: This verdict is against the work because a person asked for changes.
        approvers: Whom an approval's references named, which the squad alone does not tell.
        limit: On a run's own outcome, the limit across runs that stopped it.
        decision: The rejection that stopped this work.
    """

    output: Value = Value()
    ok: bool = True
    stop_reason: StopReason = "done"
    unverified: bool = False
    tolerated: bool = False
    named: dict[str, Value] = Field(default_factory=dict)
    revision: str | None = None
    refused: RefusalReason | None = None
    sent_back: bool = False
    approvers: tuple[str, ...] = ()
    limit: str | None = None
    decision: DecisionRecord | None = None

    @property
    def refusal(self) -> RefusalReason | None:
        """How a person refused this work or a part of it, if one did. Sending it back is not final."""
        if self.revision is None and (self.stop_reason == "rejected" or self.stop_reason == "expired"):
            return self.stop_reason
        return self.refused

    @property
    def is_withheld(self) -> bool:
        """Whether the output is work that a person refused. A partial list has left that out already."""
        return self.refusal is not None and self.stop_reason != "partial"

    @classmethod
    def stopped(cls, reason: StopReason, output: Value | None = None) -> "Outcome":
        """Make the outcome of a step that a limit or a person ended."""
        return cls(output=output or Value(), ok=False, stop_reason=reason)

    @classmethod
    def refused_at(cls, gate: Gate, output: Value) -> "Outcome":
        """Make the outcome of a step whose gate was rejected or has expired."""
        if gate.status == "expired":
            return cls.stopped("expired", output)
        return cls(output=output, ok=False, stop_reason="rejected", decision=gate.decisions[-1])


class StepRecord(Payload):
    """A step's row. With a `key`, it is also an entry in the journal."""

    seq: int
    state: StepState
    outcome: Outcome | None = None
    key: str | None = None


class GateRecord(Payload):
    """A gate's row.

    Attributes:
        key: A hash of its place and subject, under which a resume finds the decision.
        edit: What a person put in place of the subject.
        act: The key of the one tool call that an approval here allows.
        answer: What a person answered, at a question.
    """

    seq: int = 0
    gate: Gate
    key: str
    subject: Value
    edit: Value | None = None
    act: str | None = None
    answer: Value | None = None


class StatusRecord(Payload):
    """A change of the run's status or budget."""

    seq: int
    status: Status
    at: datetime
    budget: Budget | None = None


class LostTool(Payload):
    """A tool call that never reported, and what its agent was told."""

    key: str
    told: str


class EventRecord(Payload):
    """An event from outside, numbered through its lineage.

    Attributes:
        mark: A hash of its name and its id, if it has an id.
        taken_by: The key of the wait that took it.
    """

    number: int
    name: str
    data: Value = Value()
    at: datetime
    mark: str | None = None
    taken_by: str | None = None


class Records(Payload):
    """Rows to write. Writing them twice or out of order is harmless, since the highest `seq` wins.

    Attributes:
        discarded: Calls whose replies failed their step, and which a resume must make again.
    """

    steps: list[StepRecord] = Field(default_factory=list)
    gates: list[GateRecord] = Field(default_factory=list)
    statuses: list[StatusRecord] = Field(default_factory=list)
    refusals: dict[int, Refusal] = Field(default_factory=dict)
    files: list[StoredFile] = Field(default_factory=list)
    lost_tools: list[LostTool] = Field(default_factory=list)
    discarded: list[str] = Field(default_factory=list)
    interventions: dict[int, Intervention] = Field(default_factory=dict)
    events: list[EventRecord] = Field(default_factory=list)


class RunRequest(Payload):
    """The base of every request that a run makes of an activity."""

    run: RunRef = RunRef(run_id="")
    records: Records | None = None

    @property
    def call_key(self) -> str | None:
        """Names work that must not be begun twice, and so is attached to after a continue-as-new."""
        return None


class SpilledRequest(Payload):
    """Stands for a request that is too large for Temporal. Its JSON is in the store, in these pieces."""

    pieces: list[str]
    run: RunRef


class Nothing(Payload):
    """The answer of an activity that has none."""
