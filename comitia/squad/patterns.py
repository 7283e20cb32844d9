"""The patterns whose order of work is fixed by the squad."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from comitia.errors import did_you_mean
from comitia.squad.base import Carried, Duration, Name, Problem, raise_problems
from comitia.squad.limits import MAX_FAN_OUT, MAX_ROUNDS
from comitia.squad.node import Child, Children, Node, NodeLike, Template, read_node, write_node
from comitia.squad.references import From, as_template, is_reference

OnFailure = Literal["fail", "continue"]

# When a vote stands as a reviewer, these choices accept the work.
APPROVING_CHOICES = frozenset({"yes", "approve", "approved", "accept", "pass"})


def as_choice(value: Any) -> Any:
    """Spell a number or a truth value as JSON does, so that it can be a choice or a case."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, int | float) else value


Choice = Annotated[str, BeforeValidator(as_choice)]


class Pipeline(Node):
    """Runs stages in order, each on the output of the one before."""

    kind = "pipeline"
    shorthand = "stages"
    positional = ("*stages",)
    stages: Children

    if TYPE_CHECKING:

        def __init__(self, *stages: NodeLike, **options: Any) -> None: ...


class Parallel(Node):
    """Runs branches at once on one input, and gives a map of their outputs or what `merge` makes of it."""

    kind = "parallel"
    shorthand = "branches"
    positional = ("*branches",)
    branches: Children
    merge: Child | None = None
    on_failure: OnFailure = "fail"

    if TYPE_CHECKING:

        def __init__(self, *branches: NodeLike, **options: Any) -> None: ...


class Review(Node):
    """Has a producer redraft until the reviewer, and the skeptic if there is one, accept."""

    kind = "review"
    positional = ("producer", "reviewer")
    producer: Child
    reviewer: Child
    skeptic: Child | None = None
    max_rounds: int = Field(5, gt=0, le=MAX_ROUNDS)
    on_limit: Literal["stop", "continue"] = "stop"

    if TYPE_CHECKING:

        def __init__(self, producer: NodeLike, reviewer: NodeLike, **options: Any) -> None: ...


class Vote(Node):
    """Asks voters, blind to each other, to choose.

    Attributes:
        flag: Under `any`, the choice that wins with a single vote.
        quorum: How many must vote; by default over half.
    """

    kind = "vote"
    shorthand = "voters"
    positional = ("*voters",)
    voters: Children
    choices: tuple[Choice, ...] = Field(("yes", "no"), min_length=2, max_length=MAX_FAN_OUT)
    rule: Literal["majority", "unanimous", "any"] = "majority"
    flag: Choice | None = None
    quorum: int | None = Field(None, gt=0)

    if TYPE_CHECKING:

        def __init__(self, *voters: NodeLike, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _can_be_won(self) -> Self:
        problems = []
        if len(set(self.choices)) < len(self.choices):
            problems.append(Problem("A choice is listed twice. Remove one.", ("choices",)))
        if (self.rule == "any") != (self.flag is not None):
            message = (
                "'rule: any' and 'flag', the choice that one vote is enough for, go together. Give both."
            )
            problems.append(Problem(message, ("rule" if self.flag is None else "flag",)))
        elif self.flag is not None and self.flag not in self.choices:
            message = f"'{self.flag}' is not a choice. {did_you_mean(self.flag, self.choices)}"
            problems.append(Problem(message, ("flag",)))
        if self.quorum and self.quorum > len(self.voters):
            problems.append(Problem(f"There are only {len(self.voters)} voters. Lower it.", ("quorum",)))
        if problems:
            raise_problems(problems)
        return self


class Each(Node):
    """Runs a node on every item of its input.

    Attributes:
        concurrency: How many items are open at once; 8 by default, or 100 with `batch`.
        batch: Pool model calls into the Message Batches API, at half price and up to a day's wait.
    """

    kind = "each"
    shorthand = "node"
    positional = ("node",)
    node: Child
    concurrency: int | None = Field(None, gt=0, le=MAX_FAN_OUT)
    on_failure: OnFailure = "fail"
    batch: bool = False

    if TYPE_CHECKING:

        def __init__(self, node: NodeLike, **options: Any) -> None: ...


def read_chooser(value: Any) -> Node | From:
    """Read a route's `by`."""
    return From.model_validate(value) if isinstance(value, From) or is_reference(value) else read_node(value)


Chooser = Annotated[
    Node | From,
    PlainValidator(read_chooser),
    PlainSerializer(lambda by: by.model_dump() if isinstance(by, From) else write_node(by)),
]


class Route(Node):
    """Passes its input to the case that `by`, a node or a reference, names."""

    kind = "route"
    positional = ("by", "cases")
    by: Chooser
    cases: dict[Choice, Child] = Field(min_length=1, max_length=MAX_FAN_OUT)
    default: Child | None = None

    if TYPE_CHECKING:

        def __init__(self, by: NodeLike | From, cases: Mapping[Any, NodeLike], **options: Any) -> None: ...


class Approval(Node):
    """Waits for a person to approve, edit, reject or send back its input.

    Attributes:
        approvers: The only people who may decide; by default anyone.
        required: How many different people must approve. One rejection is enough.
        escalate_after: When to notify again, and let `escalate_to` decide too.
    """

    kind = "approval"
    shorthand = "prompt"
    positional = ("prompt",)
    prompt: str = Field("Approve?", max_length=2000)
    timeout: Duration | None = None
    on_timeout: Literal["expire", "approve"] = "expire"
    approvers: tuple[str, ...] = Field((), max_length=MAX_FAN_OUT)
    required: int = Field(1, gt=0, le=MAX_FAN_OUT)
    escalate_after: Duration | None = None
    escalate_to: tuple[str, ...] = Field((), max_length=MAX_FAN_OUT)

    if TYPE_CHECKING:

        def __init__(self, prompt: str = ..., **options: Any) -> None: ...

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        mistakes = {
            "required": self.approvers
            and self.required > len({*self.approvers, *self.escalate_to})
            and "More approvals are required than there are approvers. Lower it, or name more.",
            "on_timeout": self.on_timeout == "approve"
            and not self.timeout
            and "There is no timeout to approve on. Add one.",
            "escalate_to": self.escalate_to and not self.escalate_after and "Say when, with escalate_after.",
            "escalate_after": self.escalate_after
            and self.timeout
            and self.escalate_after >= self.timeout
            and "The gate would time out first. Make it shorter than the timeout.",
        }
        if problems := [Problem(str(message), (name,)) for name, message in mistakes.items() if message]:
            raise_problems(problems)
        return self


def _one_reference(arguments: Any) -> Any:
    return as_template(arguments) if isinstance(arguments, From) or is_reference(arguments) else arguments


class ToolStep(Node):
    """Calls a tool with no model. Without `arguments`, the input is its first argument.

    Attributes:
        arguments: Values or references by name, or one reference to a mapping of them all.
    """

    kind = "tool"
    shorthand = "name"
    positional = ("name", "arguments")
    name: Name
    arguments: Annotated[dict[str, Template] | None, BeforeValidator(_one_reference)] = None

    if TYPE_CHECKING:

        def __init__(
            self, name: str | Carried, arguments: Mapping[str, Any] | From | None = None, **options: Any
        ) -> None: ...
