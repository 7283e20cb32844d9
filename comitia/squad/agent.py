"""An agent: instructions, a model, tools and limits."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypedDict, Unpack

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    JsonValue,
    TypeAdapter,
    field_validator,
    model_validator,
)

from comitia.squad.base import Definition, Member, Name, NameLike
from comitia.squad.budget import Budget
from comitia.squad.guards.guard import GuardName
from comitia.squad.limits import MAX_FAN_OUT, MAX_OUTPUT_TOKENS, MAX_TURNS
from comitia.squad.models import Tier
from comitia.squad.people import Asking, CanAsk
from comitia.squad.references import From
from comitia.squad.web_search import Domain


def _model_name(value: Any) -> Any:
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.__name__
    if value is not None and not isinstance(value, str | dict):
        raise ValueError("An output is a JSON schema, a pydantic model, or the name of one in tools.py.")
    return value


# A JSON schema, or the name of a pydantic model that the worker serves.
Output = Annotated[str | dict[str, JsonValue] | None, BeforeValidator(_model_name)]
OutputLike = type[BaseModel] | str | dict[str, Any] | None
Effort = Literal["low", "medium", "high", "xhigh", "max"]


def _text_or_reference(value: Any) -> Any:
    # Read here so that a bad expression is reported once, not once for each member of the union.
    return From.model_validate(value) if isinstance(value, dict) else value


Namespace = Annotated[Annotated[str, Field(pattern=r"\S")] | From | None, BeforeValidator(_text_or_reference)]
_OneNamespace = Annotated[Annotated[str, Field(pattern=r"\S")] | From, BeforeValidator(_text_or_reference)]
_Several = Annotated[tuple[_OneNamespace, ...], Field(min_length=1, max_length=16)]


def _one_or_several(value: Any) -> Any:
    # Each form is checked alone, for the same reason.
    is_list = isinstance(value, list | tuple)
    return _adapter(is_list).validate_python(value)


@cache
def _adapter(is_list: bool) -> TypeAdapter[Any]:
    return TypeAdapter(_Several if is_list else Namespace)


def _cache_lifetime(value: Any) -> Any:
    try:
        return value if value == "1h" else value == "5m" or TypeAdapter(bool).validate_python(value)
    except ValueError:
        raise ValueError("Write true for five minutes, 1h for an hour, or false.") from None


class Recall(Definition):
    """How an agent's memory is searched.

    Attributes:
        tokens: The most that one recall may add to the conversation.
        rewrite: Have the fast tier rewrite the query first, for one more call.
    """

    tokens: int = Field(default=1500, ge=100, le=50_000)
    rewrite: bool = False


class RequestSettings(Definition):
    """Settings of the Messages API that go with each of an agent's requests.

    Attributes:
        inference_geo: Where the model runs; by default, wherever the workspace says. `us` costs a tenth more.
        service_tier: With `standard_only`, priority capacity is never used.
    """

    inference_geo: Literal["global", "us"] | None = None
    service_tier: Literal["auto", "standard_only"] | None = None


# Marks a field that changes no request, as in `Annotated[int, NOT_SENT]`, so that a resume can reuse calls
# that were made with another value.
NOT_SENT = object()
# These enter the stored hashes of version 0.1.0, each in its own way. A new field never goes here.
_FIRST_FIELDS = frozenset(
    {"name", "instructions", "description", "tier", "model", "fallback", "effort", "tools", "output"}
    | {"memory", "recall", "remember", "files", "web_search", "cache", "max_tokens", "max_turns"}
    | {"compact_at", "budget"}
)


class AgentSettings(TypedDict, total=False):
    """The keywords of `Agent`, besides its name, its instructions and its output."""

    description: str | None
    tier: Tier | Literal["auto"]
    model: str | None
    fallback: str | None
    effort: Effort | None
    tools: Sequence[NameLike]
    memory: str | From | Sequence[str | From] | None
    recall: Recall
    remember: bool | str | From
    files: bool | None
    web_search: int
    cache: bool | Literal["1h"]
    request: RequestSettings
    max_tokens: int | None
    max_turns: int
    compact_at: int | None
    budget: Budget | None
    allowed_domains: Sequence[str]
    blocked_domains: Sequence[str]
    can_ask: bool | Asking | Mapping[str, Any]
    guards: Sequence[NameLike]


class AgentOptions(AgentSettings, total=False):
    """The keywords of `Agent`, besides its name and its instructions."""

    output: OutputLike


# To an editor, `Agent[Verdict]` gives a `Verdict`. Pydantic must not take it for a generic model.
if TYPE_CHECKING:
    from typing import Generic, overload

    from typing_extensions import TypeVar

    _Output = TypeVar("_Output", covariant=True, default=Any)
    _Model = TypeVar("_Model", bound=BaseModel)

    class _Gives(Generic[_Output]): ...
else:
    _Output = None

    class _Gives:
        def __class_getitem__(cls, output):
            return cls


class Agent(_Gives[_Output], Definition, Member):
    """A model with instructions, and optionally tools, memory and a typed output.

    Attributes:
        instructions: The system prompt. Braces in it stay text.
        description: What the agent is good for, shown to leads, planners and peers.
        tier: How strong a model to use; `auto` chooses by the task.
        model: A model id, which overrides `tier`.
        fallback: The model or tier to turn to when the first stays overloaded.
        effort: How hard the model thinks.
        tools: The tools and tool sets that it may call.
        output: A JSON schema, or the name of a pydantic model, that its reply must match.
        memory: The namespace to recall from, or a list of them.
        remember: Let the agent write to its memory. If it reads several namespaces, name the one.
        files: Whether the agent is shown the run's files. By default it is, except inside an `each`
            and as a delegate.
        web_search: How many of Claude's own web searches one call may make.
        cache: Use prompt caching, for five minutes or with `1h` for an hour.
        max_tokens: The most that one reply may hold, thinking included. By default it follows `effort`.
        max_turns: The most calls that one step may make.
        compact_at: The size in tokens at which the conversation is summarised; by default 80% of the
            model's window.
        budget: Caps on each step of this agent, inside the run's budget.
        allowed_domains: The only sites that its web searches may find, with their subdomains.
        blocked_domains: Sites that its web searches never find.
        request: Settings for the API, such as `inference_geo`.
        can_ask: Give it the tool `ask_person`, with which it waits for a person's answer.
        guards: Those that see what this agent reads and writes, after the squad's.
    """

    positional = ("name", "instructions")
    name: Name = Field(exclude=True)
    instructions: str = Field(pattern=r"\S")
    description: str | None = None
    tier: Literal["fast", "standard", "premium", "auto"] = "standard"
    model: str | None = Field(None, min_length=1)
    fallback: str | None = Field(None, min_length=1)
    effort: Effort | None = None
    tools: tuple[Name, ...] = Field((), max_length=MAX_FAN_OUT)
    output: Output = None
    memory: Annotated[Namespace | _Several, BeforeValidator(_one_or_several)] = None
    recall: Recall = Recall()
    remember: Annotated[
        bool | Annotated[str, Field(pattern=r"\S")] | From,
        Field(union_mode="left_to_right"),
        BeforeValidator(_text_or_reference),
    ] = False
    files: bool | None = None
    web_search: int = Field(0, ge=0, le=50, strict=True)
    cache: Annotated[bool | Literal["1h"], BeforeValidator(_cache_lifetime)] = True
    max_tokens: int | None = Field(None, gt=0, le=MAX_OUTPUT_TOKENS)
    max_turns: int = Field(25, gt=0, le=MAX_TURNS)
    compact_at: int | None = Field(None, ge=500)
    budget: Budget | None = None
    allowed_domains: tuple[Domain, ...] = Field((), max_length=MAX_FAN_OUT)
    blocked_domains: tuple[Domain, ...] = Field((), max_length=MAX_FAN_OUT)
    request: RequestSettings = RequestSettings()
    # The tool that this adds is in a call's id already, and who may answer changes no request.
    can_ask: Annotated[CanAsk, NOT_SENT] = False
    guards: Annotated[tuple[GuardName, ...], NOT_SENT] = Field((), max_length=MAX_FAN_OUT)

    if TYPE_CHECKING:

        @overload
        def __init__(
            self: "Agent[str]", name: str, instructions: str, **options: Unpack[AgentSettings]
        ) -> None: ...
        @overload
        def __init__(
            self: "Agent[_Model]",
            name: str,
            instructions: str,
            *,
            output: type[_Model],
            **options: Unpack[AgentSettings],
        ) -> None: ...
        @overload
        def __init__(
            self: "Agent[Any]", name: str, instructions: str, **options: Unpack[AgentOptions]
        ) -> None: ...
        def __init__(self, name: str, instructions: str, **options: Any) -> None: ...

    @property
    def namespaces(self) -> tuple[str | From, ...]:
        """The namespaces that it recalls from."""
        return self.memory if isinstance(self.memory, tuple) else (self.memory,) if self.memory else ()

    @property
    def asking(self) -> Asking | None:
        """The rule for its questions, if it may ask any."""
        return Asking() if self.can_ask is True else self.can_ask or None

    @property
    def request_options(self) -> dict[str, JsonValue]:
        """The newer fields that are set and may change a request. Every hash of a call takes these in."""
        fields = type(self).model_fields
        sent = {name for name in fields.keys() - _FIRST_FIELDS if NOT_SENT not in fields[name].metadata}
        return self.model_dump(mode="json", include=sent, exclude_defaults=True)

    @model_validator(mode="before")
    @classmethod
    def _points_to_chat(cls, data: Any) -> Any:
        if isinstance(data, dict) and "interactive" in data:
            raise ValueError("To hold a conversation, put the agent in a chat node, as in {chat: NAME}.")
        return data

    @model_validator(mode="after")
    def _domains_can_apply(self) -> Self:
        if self.allowed_domains and self.blocked_domains:
            raise ValueError("A search takes 'allowed_domains' or 'blocked_domains', not both. Remove one.")
        if (self.allowed_domains or self.blocked_domains) and not self.web_search:
            raise ValueError("Domains apply only to web search. Add web_search: 3, or remove them.")
        return self

    @field_validator("budget")
    @classmethod
    def _only_the_run_asks(cls, budget: Budget | None) -> Budget | None:
        if budget and budget.on_exceeded == "ask":
            raise ValueError(
                "An agent's budget only ends its step. Put on_exceeded: ask on the squad's budget."
            )
        return budget
