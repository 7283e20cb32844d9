"""The patterns in which some agents judge: a review, a vote and a debate."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self, Unpack

from pydantic import Field, model_validator

from comitia.errors import did_you_mean
from comitia.squad.base import Problem, raise_problems
from comitia.squad.call_range import CallRange, total
from comitia.squad.child_role import ChildRole
from comitia.squad.limits import MAX_FAN_OUT, MAX_ROUNDS
from comitia.squad.node import CallsOf, Child, Children, Node, NodeLike, NodeOptions, Shapes
from comitia.squad.shapes import Choice, StaticShape

# When a vote stands as a reviewer, these choices accept the work.
APPROVING_CHOICES = frozenset({"yes", "approve", "approved", "accept", "pass"})
OnLimit = Literal["stop", "continue"]
Rule = Literal["majority", "unanimous", "any"]
_PRODUCER = ChildRole("producer", gets_input=True, gives_output=True, is_checked=True, reads_first=True)
_VOTER = ChildRole("voter", gets_input=True, at_once=True, must_give="choice", is_labelled=False)


class Review(Node):
    """Has a producer redraft until the reviewer, and the skeptic if there is one, accept."""

    kind = "review"
    positional = ("producer", "reviewer")
    producer: Annotated[Child, _PRODUCER]
    reviewer: Annotated[Child, ChildRole("reviewer", must_give="approved")]
    skeptic: Annotated[Child | None, ChildRole("skeptic", must_give="approved")] = None
    max_rounds: int = Field(5, gt=0, le=MAX_ROUNDS)
    on_limit: OnLimit = "stop"

    if TYPE_CHECKING:

        def __init__(
            self,
            producer: NodeLike,
            reviewer: NodeLike,
            *,
            skeptic: NodeLike | None = ...,
            max_rounds: int = ...,
            on_limit: OnLimit = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

    def call_range(self, of: CallsOf) -> CallRange:
        return super().call_range(of).times(1, self.max_rounds)


class Vote(Node):
    """Asks voters, blind to each other, to choose.

    Attributes:
        flag: Under `any`, the choice that wins with a single vote.
        quorum: How many must vote; by default over half.
    """

    kind = "vote"
    shorthand = "voters"
    positional = ("*voters",)
    voters: Annotated[Children, _VOTER]
    choices: tuple[Choice, ...] = Field(("yes", "no"), min_length=2, max_length=MAX_FAN_OUT)
    rule: Rule = "majority"
    flag: Choice | None = None
    quorum: int | None = Field(None, gt=0)

    if TYPE_CHECKING:

        def __init__(
            self,
            *voters: NodeLike,
            choices: Sequence[str | float] = ...,
            rule: Rule = ...,
            flag: str | float | None = ...,
            quorum: int | None = ...,
            **shared: Unpack[NodeOptions],
        ) -> None: ...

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

    def output_shape(self, input: StaticShape, found: Shapes) -> StaticShape:
        return StaticShape("string", values=self.choices)

    def unfit_for(self, role: ChildRole) -> str | None:
        if role.must_give == "approved" and APPROVING_CHOICES.isdisjoint(self.choices):
            choices = ", ".join(sorted(APPROVING_CHOICES))
            return f"As a {role.name}, this vote could never accept. Give it one of these choices: {choices}."
        return None

    def warnings(self) -> Iterator[Problem]:
        if self.rule == "majority" and len(self.voters) % 2 == 0:
            yield Problem(f"{len(self.voters)} voters can tie. Use an odd number.", (self.kind, "voters"))


class Debate(Node):
    """Collects independent answers and rebuttals, for a judge who sees them unnamed and shuffled.

    Attributes:
        rounds: 1 is the opening answers alone; each further round is a rebuttal.
    """

    kind = "debate"
    positional = ("*debaters",)
    debaters: Annotated[Children, ChildRole(gets_input=True, at_once=True)]
    judge: Annotated[Child, ChildRole("judge", gives_output=True)]
    rounds: int = Field(1, gt=0, le=MAX_ROUNDS)

    if TYPE_CHECKING:

        def __init__(
            self, *debaters: NodeLike, judge: NodeLike, rounds: int = ..., **shared: Unpack[NodeOptions]
        ) -> None: ...

    def call_range(self, of: CallsOf) -> CallRange:
        return total(map(of, self.debaters)).times(self.rounds, self.rounds) + of(self.judge)
