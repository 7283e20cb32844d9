"""Requests for a model's reply or a tool's result."""

from datetime import datetime
from typing import Any, Literal, cast

from pydantic import Field

from comitia.protocol.files import Attachment, StoredFile
from comitia.protocol.manifest import Shape
from comitia.protocol.modes import Pretence
from comitia.protocol.payload import Payload
from comitia.protocol.public import DecisionRecord
from comitia.protocol.records import RunRequest
from comitia.protocol.rejections import Feature
from comitia.protocol.usage import Usage
from comitia.protocol.values import Value
from comitia.protocol.wire import Activity
from comitia.squad.budget import Budget
from comitia.squad.models import Price
from comitia.squad.references import From
from comitia.squad.web_search import LEAST_SEARCH_TOKENS, readings, search_allowance

MODEL_ATTEMPTS = 6
READ_RESULT_TOOL = "comitia_read_result"
# How long Temporal retries a waiting call before the workflow hears of it again.
OUTAGE_REPORT_SECONDS = 60


class Prompt(Payload):
    """An agent's own instructions, tools (as the Messages API takes them) and output."""

    instructions: str
    tools: list[dict[str, Any]] = Field(default_factory=list)
    shape: Shape | None = None


class Setup(Payload):
    """The start of a conversation. It never changes, because thinking blocks are bound to it.

    Attributes:
        prompt: A `Prompt` as JSON.
        guidance: What the pattern adds to the instructions.
        tools: What the pattern adds to the tools.
        shape: What the agent's role asks for, if the agent has no output of its own.
        shares_input: Put the instructions after the input, so that different agents share its cache entry.
        speaks_freely: Replies are text although the agent has an output, which it gives through a tool.
    """

    prompt: Value
    guidance: str = ""
    tools: list[dict[str, Any]] = Field(default_factory=list)
    shape: Shape | None = None
    shares_input: bool = False
    # Which of `tools` a rehearsal calls, so that it walks what lies behind them.
    rehearsed_tools: list[str] = Field(default_factory=list)
    speaks_freely: bool = False


class Part(Payload):
    """One block of a user turn.

    Attributes:
        label: The tag that wraps the value, which `source` attributes. Without one it is plain text.
        answers: The id of the tool call whose result this is.
        stable: Other requests start with everything up to here, so it is worth caching.
        is_aside: It is no part of the call's id, so a reply that was recorded without it still serves.
        note: The number of the person's note that this is.
    """

    value: Value = Value()
    label: str | None = None
    source: str | None = None
    answers: str | None = None
    is_error: bool = False
    file: Attachment | None = None
    stable: bool = False
    is_aside: bool = False
    note: int = 0

    @property
    def files(self) -> list[Attachment]:
        """The files that the part shows or names."""
        return [self.file] if self.file else self.value.all_files


class InputCount(Payload):
    """The most tokens that one model counts in a conversation, up to and including the message `head`."""

    model: str
    head: str
    tokens: int


class ModelCall(RunRequest):
    """One reply to a conversation: its `head` in the store, or a `setup`, and what is new.

    Attributes:
        id: The same whenever the same step asks the same thing, in this run or a resume.
        input_bound: The input tokens that are reserved.
        attempts: How many the ledger held when the workflow reserved for this one.
        checks_bound: Send nothing if the request can count more than `input_bound`, and report its `bound`.
            A workflow of version 0.1.0 leaves this off, and would not understand that answer.
        counted: What is known of the conversation's size already.
        options: The agent's `request_options`.
        attach: An earlier history may have this call in flight. Wait for that first.
        sources: References to the web pages behind the conversation so far.
        omits: What the API has refused in this conversation, and the request does without.
        rereads: Reserve for the API's reading the conversation again after each search, as 0.1.0 did not.
        outage_wait: Seconds to wait for a model that is unavailable. With 0, every failure uses an attempt.
        waiting_since: When the call first found it so.
        heard: The number of the last note that the conversation is known to hold, if it takes people's notes.
        guards: Those that see the reply before it is recorded.
        limited_since: When it first had to wait for room under a limit across runs.
    """

    id: str
    path: str
    agent: str
    model: str
    price: Price | None = None
    head: str | None = None
    setup: Setup | None = None
    parts: list[Part] = Field(default_factory=list)
    max_tokens: int = 0
    input_bound: int = 0
    effort: str | None = None
    web_search: int = 0
    cache: bool | Literal["1h"] = True
    attempts: int = 0
    attempt_limit: int = MODEL_ATTEMPTS
    rehearse: bool = False
    batch: bool = False
    checks_bound: bool = False
    counted: InputCount | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    attach: bool = False
    sources: list[str] = Field(default_factory=list)
    omits: list[Feature] = Field(default_factory=list)
    rereads: bool = False
    outage_wait: float = 0
    waiting_since: datetime | None = None
    heard: int | None = None
    guards: list[str] = Field(default_factory=list)
    limited_since: datetime | None = None

    @property
    def call_key(self) -> str:
        return self.id

    @property
    def search_growth(self) -> tuple[int, int]:
        """How often the input may be billed, and the tokens that are allowed for searches besides."""
        if self.rereads:
            return readings(self.web_search), search_allowance(self.web_search)
        return 1, self.web_search * LEAST_SEARCH_TOKENS

    @property
    def request_settings(self) -> dict[str, Any]:
        """The fields that the agent adds to each request."""
        return cast(dict[str, Any], self.options.get("request", {}))

    def served_in(self, geo: str | None) -> "ModelCall":
        """Return the call at the rates of the region that the API names, or else that was asked for."""
        geo = geo or self.request_settings.get("inference_geo")
        return self.model_copy(update={"price": self.price.in_region(geo)}) if self.price and geo else self

    def worst_case(self) -> Usage:
        """Return the most that one attempt can use."""
        times, allowance = self.search_growth
        bound = times * self.input_bound + allowance
        kind, price = "input_tokens", self.price
        # A workspace may choose `us` unasked. The prices of a run from version 0.1.0 have no factor.
        if price and price.us_factor:
            price = price.in_region(self.request_settings.get("inference_geo", "us"))
        if self.cache and price:
            rates = {
                kind: price.cost(input=1),
                "cache_write_tokens": price.cost(write=1),
                "cache_read_tokens": price.cost(read=1),
                "cache_write_1h_tokens": price.cost(write_1h=1) if self.cache == "1h" else 0,
            }
            kind = max(rates, key=rates.__getitem__)
        counts = Usage(calls=1, output_tokens=self.max_tokens, web_searches=self.web_search, **{kind: bound})
        return counts.priced(price, batch=self.batch)


class ToolUse(Payload):
    """A model's request for a tool."""

    id: str
    name: str
    arguments: Value


class ModelReply(Payload):
    """What a workflow needs of a model's reply.

    Attributes:
        head: The conversation with this reply at its end.
        output: The text, or the validated JSON when the conversation has a shape.
        invalid: Why the text does not match the shape.
        max_tokens: The limit that the reply was written under.
        context_tokens: About the size of the conversation so far.
        reused: The usage of a reply that an earlier run paid for.
        counted: A bound on the conversation so far, for the model that wrote the reply.
        is_late: An earlier run asked for it, and it came after this run took over the count of calls.
        sources: References to the web pages behind the conversation, with this reply's.
        refusal: Why the model refused, if the API says.
        heard: The number of the last note in the conversation, if the call carried any. A recorded reply may
            have been written without them.
    """

    head: str
    stop_reason: str
    output: Value = Value()
    invalid: str | None = None
    tool_uses: list[ToolUse] = Field(default_factory=list)
    max_tokens: int = 0
    context_tokens: int = 0
    reused: Usage | None = None
    counted: InputCount | None = None
    is_late: bool = False
    sources: list[str] = Field(default_factory=list)
    refusal: str | None = None
    heard: int = 0


class OutageReport(Payload):
    """Why a model cannot be called now, and the seconds to `wait` before trying again."""

    model: str
    reason: str
    wait: float

    def gave_up(self, seconds: float) -> str:
        """Say that a wait of this length has ended with no answer."""
        return (
            f"{self.model} stayed unavailable for {seconds:,.0f} seconds, last with: {self.reason} "
            "Try again when it is back, or set COMITIA_OUTAGE_WAIT to wait longer."
        )


class LimitMet(Payload):
    """Why limits across runs kept a call from being sent.

    Attributes:
        crowded: A limit that may have room once calls in flight have settled. Ask again after `wait` seconds.
        left: Otherwise, by name, the limits that are too short for the call, and what each has left.
    """

    crowded: str | None = None
    wait: float = 0
    left: dict[str, Budget] = Field(default_factory=dict)


class Spend(Payload):
    """What the ledger holds for one call of this run, and the reply if there is one.

    With no reply, the workflow must reserve again. Either a failed attempt has used part of the reservation,
    or nothing was sent because the request's `bound` is above it, or there is an `outage` or a `limit`.
    """

    usage: Usage = Usage()
    attempts: int = 0
    reply: ModelReply | None = None
    bound: InputCount | None = None
    outage: OutageReport | None = None
    limit: LimitMet | None = None


class SpendQuery(RunRequest):
    """Asks what a call has cost. With `may_reply`, an attempt that is still under way counts as a call."""

    id: str
    may_reply: bool = False


class Estimate(Payload):
    """What is known of a call without paying for it: its input as the API counts it, or its reply.

    Attributes:
        is_in_batch: An earlier run's batch holds the call, and that run was charged for it.
    """

    input_tokens: int | None = None
    reply: ModelReply | None = None
    bound: InputCount | None = None
    is_in_batch: bool = False
    outage: OutageReport | None = None


class ToolRequest(RunRequest):
    """One call of a tool.

    Attributes:
        key: Names the call. It is also the idempotency key, unless a resume finds the same act elsewhere.
        place: The path that the step's keys are made from.
        site: A hash of that path without its positions in lists. With the tool and the arguments, it says
            which act this is.
        layout: A hash of the lists that the step stands in.
        positional: `arguments` is the first argument, not a map of them.
        approved: `arguments` are what a person approved, and perhaps `edited`.
        given: For an approved call, `arguments` as they were first given, and whether as `positional`.
        repeat: A person has allowed a call of unknown outcome to run again.
        for_agent: A failure is a result to show the model, and is recorded as one.
        pretend: Give a placeholder and run nothing: `always`, or only if the call is `gated`.
        attach: An earlier history may have this call in flight. Wait for that first.
        max_result_tokens: How much of the result's text an agent is shown at once.
        occurrence: How many such calls the step has made, this one included.
        guards: Those that see the result before it is recorded.
    """

    key: str
    path: str
    tool: str
    arguments: Value
    positional: bool = False
    approved: bool = False
    edited: bool = False
    repeat: bool = False
    for_agent: bool = False
    pretend: Pretence | None = None
    # What a placeholder must look like, when the tool plays a role.
    shape: Shape | None = None
    given: Value | None = None
    given_positional: bool = False
    place: str = ""
    site: str = ""
    layout: str = ""
    attach: bool = False
    max_result_tokens: int | None = None
    occurrence: int = 1
    guards: list[str] = Field(default_factory=list)

    @property
    def call_key(self) -> str:
        return self.key

    def gate_path(self, step_path: str) -> str:
        """Return where this call's gate stands. An agent's step may have many."""
        return f"{step_path}/{self.tool}/{self.key[:8]}" if self.for_agent else step_path


class ReadRequest(RunRequest):
    """Asks for more of a result that was cut, with the arguments that a model gave."""

    arguments: Value


# What came of an earlier execution: it raised a `ToolError`, or nobody knows whether it acted.
EarlierExecution = Literal["declined", "unknown"]
StandIn = Literal["recorded", "placeholder"]


class ToolResult(Payload):
    """A tool's result or error; or, for `needs_approval`, its final arguments and its gate's rules.

    Attributes:
        did_nothing: The error is one that says that nothing happened.
        is_new: An unknown outcome is of this run's own execution, and not of an earlier run's.
        ran_before: With `needs_approval`, an earlier execution has used up its approval.
        shown: What an agent is shown, if the result has files or was cut.
        decisions: The approvals under which the call ran, for its agent to read their comments.
        stand_in: In a dry run, what was given in place of running the tool.
        withheld: A guard blocked what the tool gave, or failed on it. The value says why.
    """

    status: Literal["done", "error", "unknown", "needs_approval"] = "done"
    value: Value = Value()
    files: list[StoredFile] = Field(default_factory=list)
    approvers: list[str | From] = Field(default_factory=list)
    required: int = 1
    timeout: float | None = None
    did_nothing: bool = False
    is_new: bool = False
    ran_before: EarlierExecution | None = None
    shown: Value | None = None
    decisions: list[DecisionRecord] = Field(default_factory=list)
    stand_in: StandIn | None = None
    withheld: Literal["blocked", "failed"] | None = None


def outcome_unknown(tool: str, raised: str | None = None) -> str:
    """Say that a tool was started, and then never reported or raised something other than a `ToolError`."""
    if raised:
        return (
            f"Outcome unknown: '{tool}' may or may not have acted before it raised "
            f"{raised[:600].rstrip('.')}. It is not declared idempotent and was not run again. "
            "Only a ToolError says that nothing happened."
        )
    return (
        f"Outcome unknown: '{tool}' was started but never reported, so it may or may not have acted. "
        "It is not declared idempotent and was not run again."
    )


CALL_MODEL = Activity("comitia.call_model", ModelCall, Spend)
ESTIMATE_CALL = Activity("comitia.estimate_call", ModelCall, Estimate)
READ_SPEND = Activity("comitia.read_spend", SpendQuery, Spend)
CALL_TOOL = Activity("comitia.call_tool", ToolRequest, ToolResult)
READ_RESULT = Activity("comitia.read_result", ReadRequest, ToolResult)
