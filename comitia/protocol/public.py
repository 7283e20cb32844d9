"""What callers send to a run and get from it, in any language."""

from datetime import datetime
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import ConfigDict, Field, model_validator

from comitia.errors import did_you_mean
from comitia.protocol.files import StoredFile as StoredFile
from comitia.protocol.payload import Payload
from comitia.protocol.usage import RunUsage, Usage
from comitia.squad.budget import Budget, Priority
from comitia.squad.context_values import ContextName

DEFAULT_TASK_QUEUE = "comitia"
MAX_CONTEXT_BYTES = 64 * 1024
MAX_NOTE_CHARACTERS = 20_000
MAX_FILES = 100
MAX_UPLOAD_BYTES = 100_000_000
MAX_UPLOADS_BYTES = 500_000_000
# The `by` of an approval that `on_timeout: approve` gave.
BY_TIMEOUT = "timeout"
# What Temporal gives a run that asks for no priority.
USUAL_PRIORITY = 3

_PATTERNS = "agent pipeline parallel review vote each route debate orchestrator swarm chat plan triage"
# By kind of root. The type `Squad` takes any.
WORKFLOW_TYPES = {kind: kind.title() for kind in _PATTERNS.split()}

Status = Literal["pending", "running", "waiting_human", "completed", "failed", "cancelled"]
OPEN_STATUSES = ("pending", "running", "waiting_human")
StopReason = Literal[
    "done",
    "budget_exceeded",
    "max_rounds",
    "max_turns",
    "max_handoffs",
    "loop_detected",
    "rejected",
    "expired",
    "tie",
    "no_quorum",
    "partial",
    "blocked",
]
StepStatus = Literal["running", "waiting", "done", "stopped", "skipped", "failed", "cancelled"]
Action = Literal["approve", "reject", "revise"]
GateKind = Literal["approval", "tool", "budget", "question"]
GateStatus = Literal[
    "pending", "approved", "rejected", "revised", "expired", "skipped", "withdrawn", "answered"
]
DECIDED_STATUSES = ("approved", "rejected", "revised", "answered")
Purpose = Literal["work", "comparison", "judging", "memory", "what_if"]

T = TypeVar("T")


class Strict(Payload):
    """What a person may have typed, where an unknown field is a mistake."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"Unknown field '{key[:60]}'. {did_you_mean(key[:60], cls.model_fields)}")
        return data


class GuardVerdict(Payload):
    """What some guards made of a text. Comitia's client adds it, so that a worker need not run them again.

    Attributes:
        by: Their names.
        blocked: The reply of the one that blocked it, and `failure` what went wrong with one that failed.
        seal: Signs all this with the store's key. Without a good one the verdict counts for nothing.
    """

    by: list[str] = Field(default_factory=list, max_length=1000)
    blocked: str | None = None
    failure: str | None = None
    seal: str = ""

    @property
    def stops(self) -> bool:
        """Whether the text may not go on."""
        return self.blocked is not None or self.failure is not None


class Guarded(Strict):
    """What someone sends to a run, of which the guards on `message` see the `guarded_fields`."""

    guarded_fields: ClassVar[tuple[str, ...]] = ()

    @property
    def words(self) -> dict[str, Any]:
        """Those of the guarded fields that hold anything."""
        return {name: data for name in self.guarded_fields if (data := getattr(self, name)) is not None}


class Source(Payload):
    """A web page that an answer cites, with up to three passages from it. All of it is outside text."""

    url: str
    title: str = ""
    quotes: list[str] = Field(default_factory=list)

    @classmethod
    def of(cls, url: str, title: str | None, quote: str | None = None) -> Self:
        """Make a source whose fields are each one line of bounded length."""
        url, title, quote = (" ".join((text or "").split()) for text in (url, title, quote))
        return cls(url=url[:2000], title=title[:200], quotes=[quote[:300]] if quote else [])

    def __str__(self) -> str:
        return f"{self.title} - {self.url}" if self.title else self.url


class RunInput(Strict):
    """Starts a run.

    Attributes:
        squad: A name that the worker serves, or a whole definition.
        input_file: An uploaded JSON file, in place of an `input` too large for Temporal.
        context: Trusted values that no model sees or chooses.
        budget: Overrides the squad's, cap by cap.
        model: One model for every agent.
        rehearse: Use placeholder replies and run no tool.
        purpose: Only `work` is archived or learned from. A `comparison` skips approvals, so in one no
            gated tool acts, nor any tool after a skipped approval.
        resume: The run to continue. Its task, input, files and context are kept.
        from_step: With `resume`, a step to do afresh.
        outputs: With `resume`, by a step's path or its end, the output to take in place of that step's own.
        outputs_file: An uploaded JSON file, in place of `outputs` too large for Temporal.
        dry: With `resume`, let no tool act. The run has the purpose `what_if`, and so have its resumes.
        store: The id of the store that the caller uses, which the worker must share.
        message_id: In a conversation, the id of the task as its first message.
        priority: From 1, which goes first, to 5. It overrides the squad's, as `fair_by` does.
        fair_by: The value of the context that is the run's fairness key, such as `context.tenant`.
    """

    squad: str | dict[str, Any] | None = None
    task: str | None = None
    input: Any = None
    input_file: StoredFile | None = None
    files: list[StoredFile] = Field(default_factory=list, max_length=MAX_FILES)
    context: dict[str, Any] = Field(default_factory=dict)
    budget: Budget | None = None
    model: str | None = None
    rehearse: bool = False
    purpose: Purpose = "work"
    resume: str | None = None
    from_step: str | None = None
    store: str | None = None
    message_id: str | None = Field(None, min_length=1, max_length=200)
    outputs: dict[str, Any] = Field(default_factory=dict)
    outputs_file: StoredFile | None = None
    dry: bool = Field(False, strict=True)
    guarded: GuardVerdict | None = None
    priority: Priority | None = None
    fair_by: ContextName | None = None

    @model_validator(mode="after")
    def _says_what_to_do(self) -> Self:
        if not self.resume and (
            missing := [name for name in ("squad", "task") if getattr(self, name) is None]
        ):
            raise ValueError(f"'{missing[0]}' is required, as in " + '{"squad": "NAME", "task": "TEXT"}.')
        if not self.resume and (self.dry or self.outputs or self.outputs_file):
            raise ValueError("'dry' and 'outputs' change a resume. Add 'resume', or use 'rehearse'.")
        return self


class Decision(Guarded):
    """A person's answer at a gate.

    Attributes:
        edit: With `approve`, replaces the subject. At a tool's gate it may give only some arguments.
        budget: At a budget gate, how much to add.
    """

    id: str = Field(max_length=200)
    action: Action
    by: str = Field(pattern=r"\S", max_length=200)
    comment: str | None = Field(None, max_length=20_000)
    edit: Any = None
    budget: Budget | None = None
    guarded: GuardVerdict | None = None
    guarded_fields = ("comment", "edit")


class PersonsAnswer(Guarded):
    """A person's answer to a question."""

    id: str = Field(max_length=200)
    by: str = Field(pattern=r"\S", max_length=200)
    answer: Any
    guarded: GuardVerdict | None = None
    guarded_fields = ("answer",)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.answer is None or (isinstance(self.answer, str) and not self.answer.strip()):
            raise ValueError("The 'answer' is empty. Give one, or reject the question to decline it.")
        return self


class Pause(Strict):
    """Who pauses a run, or lets it go on."""

    by: str = Field(pattern=r"\S", max_length=200)


class Steer(Guarded):
    """A person's note to a run's agents.

    Attributes:
        step: The path or the name of a step, if the note is only for the agents under it.
    """

    text: str = Field(pattern=r"\S", max_length=MAX_NOTE_CHARACTERS)
    by: str = Field(pattern=r"\S", max_length=200)
    step: str | None = Field(None, pattern=r"[^\s/]", max_length=1000)
    guarded: GuardVerdict | None = None
    guarded_fields = ("text",)


class Intervention(Payload):
    """A note that a person sent to a run, a pause, or the end of one.

    Attributes:
        number: Of a note, counted through the run and those that it resumes.
    """

    action: Literal["steer", "pause", "unpause"]
    by: str
    at: datetime
    text: str | None = None
    step: str | None = None
    number: int = 0


class Message(Guarded):
    """A message to a run that holds a conversation.

    Attributes:
        end: End the conversation, after the reply to `text` if there is any.
        id: The sender's name for the message. Sent again with it, the message gets its first reply.
        by: Who sends it, for the record.
    """

    text: str | None = Field(None, pattern=r"\S", max_length=100_000)
    end: bool = Field(False, strict=True)
    id: str | None = Field(None, min_length=1, max_length=200)
    by: str | None = Field(None, max_length=200)
    guarded: GuardVerdict | None = None
    guarded_fields = ("text",)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.text is None and not self.end:
            raise ValueError("'text' is required, as in " + '{"text": "Hello"}.')
        return self


class DecisionRecord(Payload):
    """Who decided what, when and why."""

    action: Action | Literal["answer"]
    by: str
    at: datetime
    comment: str | None = None
    edited: bool = False
    budget: Budget | None = None


class Gate(Payload):
    """A request for a person's decision or answer, and what came of it.

    Attributes:
        subject: What is being approved: a stage's output, a tool's final arguments, or the budget.
        revisable: Whether there is an earlier stage to send the work back to.
        unverified: The subject comes from a review that ran out of rounds.
        choices: At a question, the answers to pick from, if there are any.
        answer_schema: The JSON schema that the answer must match, if there is one.
        on_timeout: What happens at the `deadline`. A gate that version 0.1.0 opened does not say.
    """

    id: str
    path: str
    kind: GateKind = "approval"
    prompt: str
    subject: Any = None
    tool: str | None = None
    status: GateStatus = "pending"
    requested_at: datetime
    deadline: datetime | None = None
    closed_at: datetime | None = None
    approvers: list[str] = Field(default_factory=list)
    required: int = 1
    escalated: bool = False
    editable: bool = False
    revisable: bool = False
    unverified: bool = False
    decisions: list[DecisionRecord] = Field(default_factory=list)
    choices: list[str] = Field(default_factory=list)
    answer_schema: dict[str, Any] | None = None
    answer: Any = None
    on_timeout: Literal["expire", "approve"] | None = None


class Refusal(Payload):
    """A signal that changed nothing, and why."""

    signal: str
    reason: str
    at: datetime
    id: str | None = None


class Failure(Payload):
    """Why a step or a run failed."""

    kind: str
    message: str


class Answer(Payload):
    """A conversation's reply to one message. If a limit or a fault cut it short, `text` says so.

    Attributes:
        number: That of the message in the conversation, where the task is 1.
        ended: The conversation ended with this reply.
    """

    text: str
    agent: str | None = None
    ok: bool = True
    stop_reason: StopReason | None = "done"
    error: Failure | None = None
    number: int | None = None
    ended: bool = False


class StepState(Payload):
    """One step, at a place in the tree such as `pipeline/review/2/writer`.

    Attributes:
        details: What the pattern notes: a tally, progress, a chosen tier, what was recalled.
        usage: Of the step and all below it.
        keyed_as: The path that the step's keys are made from, if a resume has moved its item in a list.
    """

    path: str
    parent: str | None = None
    kind: str
    name: str
    status: StepStatus = "running"
    started_at: datetime
    ended_at: datetime | None = None
    stop_reason: StopReason | None = None
    error: Failure | None = None
    reused: bool = False
    details: dict[str, Any] = Field(default_factory=dict)
    usage: Usage = Usage()
    keyed_as: str | None = None


class Outage(Payload):
    """A model that is unavailable. A step that still waits for it at `until` falls back or fails."""

    model: str
    reason: str
    until: datetime | None = None


class AwaitedEvent(Payload):
    """An event that the step at `path` waits for, until a time if it has a timeout."""

    name: str
    path: str
    until: datetime | None = None


class RunState(Payload):
    """A run as it stands: its open steps and the last 200, its gates and its spending.

    Attributes:
        listening: A conversation is waiting for the next message.
        unlisted_approvals: How many more are pending than Temporal's `state` query has room to list.
        waiting_for: The models that its steps wait for, each of which says so in its `details`.
        reserved: The worst case of the attempts in flight, which is not in `usage`. Only the recorded
            state has it.
        dry: It is a what-if, in which no tool acts.
        paused: Nothing starts until someone unpauses it. Its `status` stays as it is.
        notes: What people have told its agents, in this run and those that it resumes.
        limit: The limit across runs that stopped it, if one did.
        awaited_events: The events that its steps wait for.
    """

    run_id: str
    trace_id: str
    workflow_id: str = ""
    parent_run_id: str | None = None
    squad: str = ""
    status: Status = "pending"
    rehearsal: bool = False
    listening: bool = False
    ok: bool | None = None
    stop_reason: StopReason | None = None
    error: Failure | None = None
    steps: list[StepState] = Field(default_factory=list)
    pending_approvals: list[Gate] = Field(default_factory=list)
    refused: list[Refusal] = Field(default_factory=list)
    budget: Budget = Budget()
    usage: RunUsage = RunUsage()
    unlisted_approvals: int = 0
    waiting_for: list[Outage] = Field(default_factory=list)
    reserved: Usage = Usage()
    dry: bool = False
    paused: bool = False
    paused_by: str | None = None
    notes: list[Intervention] = Field(default_factory=list)
    limit: str | None = None
    awaited_events: list[AwaitedEvent] = Field(default_factory=list)

    @model_validator(mode="after")
    def _gather_awaited_events(self) -> Self:
        self.awaited_events = [
            AwaitedEvent(name=step.details["event"], path=step.path, until=step.details.get("until"))
            for step in self.steps
            if self.is_open and step.status == "waiting" and "event" in step.details
        ]
        return self

    @model_validator(mode="after")
    def _gather_outages(self) -> Self:
        noted = [step.details.get("waiting_for") for step in reversed(self.steps) if not step.ended_at]
        by_model = {outage["model"]: outage for outage in noted if outage and self.is_open}
        self.waiting_for = [Outage.model_validate(outage) for outage in by_model.values()]
        return self

    @property
    def is_open(self) -> bool:
        """Whether the run has yet to end."""
        return self.status in OPEN_STATUSES


class Result(Payload, Generic[T]):
    """How a run ended. A limit gives `ok: false` with the best output so far.

    Attributes:
        sources: The web pages that were cited in the output, or in the work that it was made from.
        dry: It was a what-if, in which no tool acted.
        limit: With `budget_exceeded`, the limit across runs that stopped it, if its own budget did not.
    """

    run_id: str
    ok: bool
    stop_reason: StopReason
    output: T
    files: list[StoredFile] = Field(default_factory=list)
    usage: RunUsage = RunUsage()
    unverified: bool = False
    rehearsal: bool = False
    trace_id: str = ""
    sources: list[Source] = Field(default_factory=list)
    dry: bool = False
    limit: str | None = None


def trace_id_of(run_id: str) -> str:
    """Return the run's trace id, which has the form that OpenTelemetry wants."""
    return run_id.replace("-", "")
