"""The steps that need no model: a person's approval or answer, and a call of a tool."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, Unpack

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from comitia.squad.agent import Output, OutputLike
from comitia.squad.base import Duration, DurationLike, NameLike, Problem, raise_problems
from comitia.squad.limits import MAX_FAN_OUT
from comitia.squad.node import (
    Ancestors,
    NamedNode,
    Node,
    NodeOptions,
    Shapes,
    Template,
)
from comitia.squad.people import People, PeopleLike, Prompt, listed, references_among
from comitia.squad.references import From, as_template, is_reference
from comitia.squad.shapes import Choice, StaticShape

OnTimeout = Literal["expire", "approve"]


class Approval(Node):
    """Waits for a person to approve, edit, reject or send back its input.

    Attributes:
        approvers: The only people who may decide; by default anyone.
        required: How many different people must approve. One rejection is enough.
        escalate_after: When to notify again, and let `escalate_to` decide too.
    """

    kind = "approval"
    is_gate = True
    shorthand = "prompt"
    positional = ("prompt",)
    prompt: Prompt = "Approve?"
    timeout: Duration | None = None
    on_timeout: OnTimeout = "expire"
    approvers: People = ()
    required: int = Field(1, gt=0, le=MAX_FAN_OUT)
    escalate_after: Duration | None = None
    escalate_to: People = ()

    if TYPE_CHECKING:

        def __init__(
            self,
            prompt: str | From = ...,
            *,
            timeout: DurationLike | None = ...,
            on_timeout: OnTimeout = ...,
            approvers: PeopleLike = ...,
            required: int = ...,
            escalate_after: DurationLike | None = ...,
            escalate_to: PeopleLike = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        everyone = [*listed(self.approvers), *listed(self.escalate_to)]
        mistakes = {
            "required": self.approvers
            and not references_among(everyone)
            and self.required > len(set(everyone))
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

    def templates(self) -> dict[str, Any]:
        return _references(self, "approvers", "escalate_to")

    def output_shape(self, input: StaticShape, found: Shapes) -> StaticShape:
        return input

    def placement_problems(self, ancestors: Ancestors) -> Iterator[Problem]:
        for kind in {parent.kind: None for parent, role in ancestors if not role.may_hold_gates}:
            yield Problem(
                f"Another route of the {kind} would skip this approval. Put it around or after the {kind}."
            )


class Question(Node):
    """Shows a person its input, asks them something, and gives their answer.

    Attributes:
        output: A JSON schema, or the name of a pydantic model, that the answer must match.
        choices: The answers to pick from.
        people: The only people who may answer; by default anyone.
        timeout: How long to wait before the step ends `expired`.
    """

    kind = "question"
    shorthand = "prompt"
    positional = ("prompt",)
    prompt: Prompt
    output: Output = None
    choices: tuple[Choice, ...] = Field((), max_length=MAX_FAN_OUT)
    people: People = ()
    timeout: Duration | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            prompt: str | From,
            *,
            output: OutputLike = ...,
            choices: Sequence[str | int | bool] = ...,
            people: PeopleLike = ...,
            timeout: DurationLike | None = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        if isinstance(self.prompt, str) and not self.prompt.strip():
            raise_problems([Problem("This is blank. Write the question.", ("prompt",))])
        if self.choices and self.output is not None:
            raise_problems([Problem("Give 'choices' or 'output', not both.", ("choices",))])
        return self

    def templates(self) -> dict[str, Any]:
        return _references(self, "people")

    def declared_output(self) -> str | dict[str, Any] | None:
        return {"type": "string", "enum": list(self.choices)} if self.choices else self.output


def _references(node: Approval | Question, *naming_people: str) -> dict[str, Any]:
    prompt = {"prompt": node.prompt} if isinstance(node.prompt, From) else {}
    return prompt | {field: references_among(getattr(node, field)) for field in naming_people}


def _one_reference(arguments: Any) -> Any:
    return as_template(arguments) if isinstance(arguments, From) or is_reference(arguments) else arguments


class ToolStep(NamedNode):
    """Calls a tool with no model. Without `arguments`, the input is its first argument.

    Attributes:
        arguments: Values or references by name, or one reference to a mapping of them all.
    """

    kind = "tool"
    may_name = ("a tool",)
    name_keys = ("tool", "name")
    positional = ("name", "arguments")
    arguments: Annotated[dict[str, Template] | None, BeforeValidator(_one_reference)] = None

    if TYPE_CHECKING:

        def __init__(
            self,
            name: NameLike,
            arguments: Mapping[str, Any] | From | None = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

    def templates(self) -> dict[str, Any]:
        return {"arguments": self.arguments}

    def tool_arguments(self) -> dict[str, Any] | None:
        return self.arguments
