"""All that a run learns from its worker, fixed when it opens so that no later edit disturbs it."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from comitia.protocol.events import EventsSoFar
from comitia.protocol.files import Attachment
from comitia.protocol.guards import GuardPlan
from comitia.protocol.modes import Mode
from comitia.protocol.payload import Payload, digest
from comitia.protocol.priority import temporal_priority
from comitia.protocol.public import Intervention, Purpose
from comitia.protocol.records import RunRef
from comitia.protocol.usage import RunUsage
from comitia.protocol.values import Value
from comitia.squad.budget import Budget
from comitia.squad.models import Price, Tier

if TYPE_CHECKING:
    from temporalio.common import Priority

Event = Literal["approval_requested", "approval_escalated", "run_ended", "run_failed", "limit_warning"]
# Begins the key of a shape that is a model in a flow's code, which no manifest could list beforehand.
FLOW_MODEL = "flow:"


class ToolSpec(Payload):
    """How a tool is run. Whether a call needs approval is asked of the worker every time.

    Attributes:
        version: A hash of each of its parts as the run opened, such as its `arguments` and its `code`.
    """

    name: str
    idempotent: bool = False
    attempts: int = 1
    timeout: float = 300
    max_result_tokens: int | None = None
    version: dict[str, str] = Field(default_factory=dict)


class Shape(Payload):
    """A JSON schema, and the pydantic model behind it if there is one."""

    json_schema: dict[str, Any]
    model: str | None = None


def shape_key(output: str | dict[str, Any]) -> str:
    """Name the shape that a node declares for its own output."""
    return f"node:{digest(output)[:16]}"


class Hook(Payload):
    """A workflow to start when something happens in a run. It is given a `RunEvent`.

    Attributes:
        wait: Hold the run's result back until the hook has finished.
    """

    workflow: str
    events: list[Event]
    wait: bool = False


class RunEvent(Payload):
    """What a hook is told. The store already holds the rest.

    Attributes:
        people: Those whom a gate was escalated to. A gate that anyone may decide does not list them.
    """

    run: RunRef
    event: Event
    approval_id: str | None = None
    people: list[str] = Field(default_factory=list)


class Manifest(Payload):
    """A run's fixed facts.

    Attributes:
        squad: The definition, in the form of a squad file.
        prompts: By agent, a `Prompt` as JSON.
        agent_tools: By agent, the name that a model calls each tool by, and the tool's own.
        shapes: Under `agent:NAME`, `tool:NAME` and `squad`, and a node's own under its `shape_key`.
        model: One model for every agent.
        salts: By path, what makes a step new although its content is not.
        usage: What the runs before this one spent.
        flows: By flow, a hash of its code, as `guard_versions` has for each guard.
        events: What the runs before this one were sent.
        history_events: How long history may grow before the run continues as new.
        heartbeat_timeout: Seconds of silence after which a model call's worker is taken for dead.
        outage_wait: Seconds that a call waits for a model that is unavailable. Version 0.1.0 did not wait.
        searchable: Whether the namespace has Comitia's search attributes.
        blocked: The reply of a guard that blocked the task, the input or a file.
        is_paced: The history bounds its work and hands over with calls in flight. One of 0.1.0 did neither.
        keeps_messages: Whether a conversation's messages are stored as such. Version 0.1.0 did not.
        cuts_results: Whether tools' long results are cut. Not in a lineage that version 0.1.0 began, whose
            conversations lack the tool for reading on.
        as_given: Hashes of the `input` and the `context` as they came, if the squad declares either.
        definition: A digest of the squad, its prompts, its tools and its models.
        replaced: By path, the outputs that resumes have set in place of steps' own.
        notes: What people told the agents of the runs before this one.
        fair_by: The value of the context that is the fairness key of the run's activities.
    """

    run: RunRef
    squad: dict[str, Any]
    task: Value
    input: Value = Value()
    files: list[Attachment] = Field(default_factory=list)
    context: dict[str, Any] = Field(default_factory=dict)
    budget: Budget
    usage: RunUsage = RunUsage()
    parent_run_id: str | None = None
    rehearse: bool = False
    purpose: Purpose = "work"
    prompts: dict[str, Value] = Field(default_factory=dict)
    agent_tools: dict[str, dict[str, str]] = Field(default_factory=dict)
    tools: dict[str, ToolSpec] = Field(default_factory=dict)
    shapes: dict[str, Shape] = Field(default_factory=dict)
    model: str | None = None
    tiers: dict[Tier, str]
    prices: dict[str, Price] = Field(default_factory=dict)
    salts: dict[str, str] = Field(default_factory=dict)
    hooks: list[Hook] = Field(default_factory=list)
    history_events: int = 2000
    heartbeat_timeout: float = 3
    searchable: bool = False
    is_paced: bool = False
    cuts_results: bool = False
    outage_wait: float = 0
    keeps_messages: bool = False
    as_given: dict[str, str] = Field(default_factory=dict)
    definition: str | None = None
    replaced: dict[str, Value] = Field(default_factory=dict)
    notes: list[Intervention] = Field(default_factory=list)
    guards: GuardPlan = Field(default_factory=GuardPlan)
    blocked: str | None = None
    priority: int | None = None
    fair_by: str | None = None
    events: EventsSoFar = Field(default_factory=EventsSoFar)
    flows: dict[str, str] = Field(default_factory=dict)
    guard_versions: dict[str, str] = Field(default_factory=dict)

    @property
    def temporal_priority(self) -> "Priority":
        """The priority and the fairness key of the run's activities."""
        return temporal_priority(self.priority, self.fair_by, self.context)

    def shape(self, key: str) -> Shape:
        """Return the shape that a value names."""
        return self.shapes.get(key) or Shape(json_schema={}, model=key.removeprefix(FLOW_MODEL))

    @property
    def mode(self) -> Mode:
        """What this run does differently, if it is a rehearsal or a comparison."""
        return Mode(self.rehearse, self.purpose)
