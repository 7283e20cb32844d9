"""How a squad's work is judged, and what it is worth."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from comitia.squad.base import Definition, Name, NameLike
from comitia.squad.budget import Budget
from comitia.squad.models import Tier

MAX_CRITERIA = 20


class Criterion(Definition):
    """One question that the judge answers from 1 to 5.

    Attributes:
        weight: Its part in the overall score, where each check weighs 1.
    """

    positional = ("question",)
    question: str = Field(pattern=r"\S", max_length=2000)
    weight: float = Field(default=1, gt=0, le=1000)

    if TYPE_CHECKING:

        def __init__(self, question: str, *, weight: float = ...) -> None: ...


def _question_alone(value: Any) -> Any:
    return {"question": value} if isinstance(value, str) else value


class Rubric(Definition):
    """What a run's output is scored on.

    Attributes:
        criteria: Questions by name, all scored in one call.
        checks: The names of tools that take the output and return a boolean or a number from 0 to 1.
        guidance: What the judge must know, such as the brand's voice.
        memory: Also measure the faithfulness and context precision of steps that recalled passages.
    """

    name: Name = "custom"
    criteria: dict[
        Name, Annotated[Criterion, BeforeValidator(_question_alone, json_schema_input_type=str | Criterion)]
    ] = Field(default_factory=dict, max_length=MAX_CRITERIA)
    checks: tuple[Name, ...] = Field(default=(), max_length=MAX_CRITERIA)
    guidance: str | None = Field(default=None, max_length=20_000)
    memory: bool = True

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            name: str = ...,
            criteria: Mapping[str, str | Criterion] = ...,
            checks: Sequence[NameLike] = ...,
            guidance: str | None = ...,
            memory: bool = ...,
        ) -> None: ...

    @model_validator(mode="after")
    def _scores_something(self) -> Self:
        names = [*self.criteria, *self.checks]
        if not names:
            raise ValueError("This rubric scores nothing. Give it 'criteria' or 'checks'.")
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"'{twice[0]}' is scored twice. Rename or remove one.")
        return self


class Judging(Definition):
    """How a squad's runs are judged.

    Attributes:
        share: The part of its finished runs, from 0 to 1, that is judged without being asked.
        rubric: By default relevance, completeness, brand voice, actionability and accuracy.
        tier: The judge's.
        model: The judge's, which overrides `tier`.
        budget: What judging one run may spend. It is no part of that run's budget.
    """

    share: float = Field(default=0, ge=0, le=1)
    rubric: Rubric | None = None
    tier: Tier = "standard"
    model: str | None = Field(default=None, min_length=1)
    budget: Budget = Budget()

    @field_validator("budget")
    @classmethod
    def _never_asks(cls, budget: Budget) -> Budget:
        if budget.on_exceeded == "ask":
            raise ValueError("Judging never waits for a person. Remove on_exceeded.")
        return budget


class ManualWork(Definition):
    """The work by hand that one completed run replaces, as its owner declares it.

    Attributes:
        hours: For one task.
        usd_per_hour: What those hours cost.
    """

    hours: float = Field(gt=0, le=100_000, strict=True)
    usd_per_hour: float = Field(ge=0, le=100_000, strict=True)
