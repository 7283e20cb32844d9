"""What the witnesses write down: the double, the tools, the people and the operator."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

# An answer that matches no question's choices or schema.
UNFIT = "neither"
# What a life's guard removes, with the space before it.
SECRET = r"secret-\w*"


@dataclass(kw_only=True, eq=False)
class Event:
    """Something that happened in a run, which is known by its id without hyphens."""

    run: str
    at: float = field(default_factory=time.time)


@dataclass(kw_only=True, eq=False)
class Start(Event):
    """The operator started a run. `redo` is the path given to `--from`."""

    chapter: int = 0
    redo: str | None = None


@dataclass(kw_only=True, eq=False)
class Call(Event):
    """The double got a request.

    Attributes:
        asked: A hash of the prompt, without people's notes.
        notes: The people's notes that the prompt holds, each as often as it does.
        heard: The double's own earlier words that the prompt holds.
        word: What marks its reply, so that later witnesses can tell where a text came from.
        is_answered: The client read a whole reply.
        is_usable: That reply was not cut short.
        beside: How many other requests were open as it was sent.
        messages: The person's messages that the prompt holds, in order.
    """

    path: str
    model: str
    asked: str
    heard: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    word: str = ""
    usage: dict = field(default_factory=dict)
    is_answered: bool = True
    is_usable: bool = True
    fault: str | None = None
    secrets: frozenset[str] = frozenset()
    beside: int = 0
    messages: tuple[str, ...] = ()


@dataclass(kw_only=True, eq=False)
class NeighboursCall(Event):
    """The double got a request of another run, which shares the life's limit."""

    model: str
    usage: dict = field(default_factory=dict)
    is_answered: bool = True
    beside: int = 0


@dataclass(kw_only=True, eq=False)
class Act(Event):
    """A tool was called. Its arguments hold the `place`, which is a node's id, and `what` it acts on."""

    tool: str
    key: str
    arguments: dict
    misconduct: str | None = None

    @property
    def has_acted(self):
        return self.misconduct != "refuses"


@dataclass(kw_only=True, eq=False)
class Ask(Event):
    """A gate was shown to people."""

    gate: str
    path: str
    kind: str = "approval"
    prompt: str = ""
    subject: Any = None
    tool: str | None = None


@dataclass(kw_only=True, eq=False)
class Decision(Event):
    """A person sent a decision, or with `expire` let a gate run out.

    Attributes:
        reply: `accepted`, `refused`, or `unknown` if no answer came.
    """

    ask: Ask
    action: str
    by: str = ""
    edit: Any = None
    answer: Any = None
    adds: dict = field(default_factory=dict)
    reply: str = "accepted"


@dataclass(kw_only=True, eq=False)
class Note(Event):
    """A person sent the agents a note, or those under the node `step`.

    Attributes:
        reply: As for a decision.
        replied_at: When the sender knew.
    """

    text: str
    step: str | None = None
    reply: str = "accepted"
    replied_at: float = math.inf


@dataclass(kw_only=True, eq=False)
class Hold(Event):
    """A run said that it was paused. `until` is when someone first asked it to go on."""

    until: float = math.inf


@dataclass(kw_only=True, eq=False)
class Sent(Event):
    """Someone sent a run an event."""

    name: str


@dataclass(kw_only=True, eq=False)
class Said(Event):
    """A person sent a message to a chat, under its text as its id. It has a number if it was taken."""

    text: str
    number: int | None = None


@dataclass(kw_only=True, eq=False)
class Streamed(Event):
    """The pieces of a chat's reply added up to this, for someone who followed the run."""

    text: str


@dataclass(kw_only=True, eq=False)
class History(Event):
    """The person read the conversation after a run: their messages and the agent's replies, by number."""

    said: dict
    replies: dict


@dataclass(kw_only=True, eq=False)
class Notice(Event):
    """The team's channel got a message."""

    title: str
    text: str = ""

    @property
    def is_of_failure(self):
        return self.title.startswith("A run")


@dataclass(kw_only=True, eq=False)
class Blow(Event):
    """A mishap struck."""

    kind: str


@dataclass(kw_only=True, eq=False)
class End(Event):
    """The operator saw a run end.

    Attributes:
        status: As the record has it, which may be an open one.
        opened: The run was not refused at its start.
        stalled: It did nothing for so long that the operator had to close it.
        stuck_at: What Temporal showed of it then.
        recorded_decisions: The gate, person and action of each decision in its record.
        recorded_acts: The idempotency keys in the records of the lineage.
    """

    status: str = "completed"
    ok: bool = False
    stop_reason: str | None = None
    error: str | None = None
    message: str = ""
    opened: bool = True
    stalled: bool = False
    stuck_at: str = ""
    limit: str | None = None
    recorded_decisions: frozenset = frozenset()
    recorded_acts: frozenset = frozenset()


@dataclass(kw_only=True, eq=False)
class DryStart(Event):
    """The operator resumed the last run of a chapter dry."""

    chapter: int = 0
    redo: str | None = None


@dataclass(kw_only=True, eq=False)
class DryEnd(Event):
    """The operator saw a dry run end, or gave up on it. `errors` are its own and its steps', by kind."""

    status: str = "completed"
    is_labelled: bool = True
    errors: dict = field(default_factory=dict)


@dataclass(kw_only=True, eq=False)
class Stop(Event):
    """The guard blocked a text, or failed on it. `words` are those of a reply that it blocked."""

    has_failed: bool = False
    words: frozenset[str] = frozenset()


@dataclass(kw_only=True, eq=False)
class Found(Event):
    """The operator found a secret where a run is kept."""

    place: str
    secret: str


@dataclass(frozen=True)
class Breach:
    """A check that failed, and why."""

    check: str
    why: str


def run_key(run_id):
    return run_id.replace("-", "")
