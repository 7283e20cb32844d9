"""Limits that hold across runs, and what is used of them."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from comitia.errors import InputError
from comitia.protocol.payload import Payload, repaired
from comitia.protocol.periods import zone_named
from comitia.protocol.public import Strict
from comitia.protocol.usage import USD_DIGITS, Usage
from comitia.protocol.values import as_text
from comitia.squad.context_values import PREFIX, ContextName, value_at
from comitia.squad.models import TIER_MODELS

Per = Literal["hour", "day", "week", "month", "year"]
MEASURES = ("usd", "tokens", "calls")
# The share of a cap at which a notice goes out.
WARNING_SHARE = 0.8

_NAME = re.compile(r"\w([\w.@:+-]{0,98}\w)?")
_LARGEST = 10**15
_LONGEST_TEXT = 200


class CalendarPeriod(NamedTuple):
    """A stretch of the calendar, with a name such as `2027-01`. That of a limit with no `per` has neither."""

    name: str = ""
    ends_at: datetime | None = None


class LimitTerms(Strict):
    """What a limit allows, and to which calls it applies.

    Attributes:
        usd: Dollars in each period. `tokens` and `calls` count as in a budget.
        at_once: How many calls may be in flight.
        per: The period of the calendar after which spending starts again. Without one it never does.
        time_zone: The zone whose calendar that is, such as `Europe/Warsaw`.
        by: A value of the context, such as `context.tenant`. Each value that it takes has a pot of its own.
        where: Values that a run's context must all have.
        model: The id of the one model whose calls count.
        replaces: The limits that do not apply to a call that this one applies to.
    """

    usd: float | None = Field(None, ge=0, le=_LARGEST, strict=True, allow_inf_nan=False)
    tokens: int | None = Field(None, ge=0, le=_LARGEST, strict=True)
    calls: int | None = Field(None, ge=0, le=_LARGEST, strict=True)
    at_once: int | None = Field(None, ge=1, le=1_000_000, strict=True)
    per: Per | None = None
    time_zone: str = Field("UTC", max_length=100)
    by: ContextName | None = None
    where: dict[str, str] = Field(default_factory=dict, max_length=20)
    model: str | None = Field(None, pattern=r"\S", max_length=_LONGEST_TEXT)
    replaces: list[str] = Field(default_factory=list, max_length=20)

    @field_validator("where", mode="before")
    @classmethod
    def _as_texts(cls, where: Any) -> Any:
        if not isinstance(where, Mapping):
            return where
        texts = {str(key).removeprefix(PREFIX): as_text(value) for key, value in where.items()}
        if None in where.values() or not all(0 < len(t) <= _LONGEST_TEXT for t in (*texts, *texts.values())):
            raise ValueError(f"Give each key a value, both of 1 to {_LONGEST_TEXT} characters.")
        return repaired(texts)

    @field_validator("replaces", mode="before")
    @classmethod
    def _as_list(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

    @field_validator("time_zone")
    @classmethod
    def _is_known_zone(cls, name: str) -> str:
        try:
            return str(zone_named(name))
        except InputError as error:
            raise ValueError(str(error)) from None

    @field_validator("model")
    @classmethod
    def _is_no_tier(cls, model: str | None) -> str | None:
        for tier, default in TIER_MODELS.items():
            if model == tier:
                raise ValueError(f"'{tier}' is a tier. Give its model's id, such as {default}.")
        return model and model.strip()

    @property
    def caps(self) -> dict[str, float]:
        """The caps on spending that are set, by measure."""
        return {name: cap for name in MEASURES if (cap := getattr(self, name)) is not None}


class Limit(LimitTerms):
    """A cap on all the runs in a store together, or on each customer's."""

    name: str

    @field_validator("name")
    @classmethod
    def _is_plain(cls, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise ValueError("Use 1 to 100 letters, digits or inner '.@:+-', such as 'monthly'.")
        return name

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not self.caps and self.at_once is None:
            raise ValueError("A limit needs an amount. Give `usd`, `tokens`, `calls` or `at_once`.")
        if self.per and not self.caps:
            raise ValueError("Calls at once have no period. Leave `per` out, or cap spending too.")
        if self.time_zone != "UTC" and not self.per:
            raise ValueError("A time zone says when a period begins. Give `per` too, or leave it out.")
        return self

    def matches(self, context: Mapping[str, Any], model: str) -> bool:
        """Tell whether the limit covers a run's calls to a model."""
        return self.model in (None, model) and all(
            text_at(context, key) == value for key, value in self.where.items()
        )


def period_at(limit: Limit, moment: datetime) -> CalendarPeriod:
    """Return a limit's period in which a moment falls."""
    if limit.per is None:
        return CalendarPeriod()
    local = moment.astimezone(zone_named(limit.time_zone))
    if limit.per == "hour":
        # The offset tells apart the two hours that share a name when the clocks go back.
        hour = local.replace(minute=0, second=0, microsecond=0)
        return CalendarPeriod(hour.isoformat(timespec="minutes"), hour.astimezone(UTC) + timedelta(hours=1))
    day = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    pattern, following = {
        "day": ("%Y-%m-%d", day + timedelta(days=1)),
        "week": ("%G-W%V", day + timedelta(days=7 - day.weekday())),
        "month": ("%Y-%m", (day.replace(day=28) + timedelta(days=4)).replace(day=1)),
        "year": ("%Y", day.replace(year=day.year + 1, month=1, day=1)),
    }[limit.per]
    return CalendarPeriod(local.strftime(pattern), following.astimezone(UTC))


def text_at(context: Mapping[str, Any], name: str | None) -> str:
    """Spell a value of the context, so that 42 and "42" are one customer. A value that it lacks is empty."""
    value = value_at(context, name) if name else None
    return "" if value is None else as_text(value)


def applying(limits: Iterable[Limit], context: Mapping[str, Any], model: str) -> list[Limit]:
    """Return the limits that a call is charged to."""
    matching = [limit for limit in limits if limit.matches(context, model)]
    replaced = {name for limit in matching for name in limit.replaces}
    return [limit for limit in matching if limit.name not in replaced]


class Amounts(Payload):
    """Spending, in the three measures that a limit can cap."""

    usd: float = 0
    tokens: int = 0
    calls: int = 0

    @classmethod
    def of(cls, usage: Usage) -> Self:
        """Measure what an attempt used, or may use."""
        return cls(usd=usage.usd or 0, tokens=usage.tokens, calls=usage.calls)

    def plus(self, other: "Amounts", sign: int = 1) -> "Amounts":
        """Return the sum, or with a `sign` of -1 the difference."""
        return Amounts(
            # Adding zero turns a negative zero into a plain one.
            usd=round(self.usd + sign * other.usd, USD_DIGITS) + 0,
            tokens=self.tokens + sign * other.tokens,
            calls=self.calls + sign * other.calls,
        )

    def share_of(self, caps: Mapping[str, float]) -> float | None:
        """Return how full the fullest of some caps is, if there is any."""
        shares = (getattr(self, name) / cap if cap else 1 for name, cap in caps.items())
        return max((round(share, 8) for share in shares), default=None)


class Pot(Payload):
    """What one value of a limit's `by` has used in the current period.

    Attributes:
        value: None if the limit has no `by`, for the runs that lack the value, and once it `is_erased`.
        used: With the worst case of any attempt that never reported.
        reserved: The worst case of the calls that are in flight.
        share: How much of the fullest cap is used, from 0 to 1.
    """

    value: str | None = None
    is_erased: bool = False
    used: Amounts = Amounts()
    reserved: Amounts = Amounts()
    in_flight: int = 0
    share: float | None = None


class LimitReport(Limit):
    """A limit, with what is used of it in the current period.

    Attributes:
        used: By all its pots together.
        pots: The fullest first.
        more_pots: How many more there are than are listed.
    """

    period: str | None = None
    resets_at: datetime | None = None
    used: Amounts = Amounts()
    pots: list[Pot] = Field(default_factory=list)
    more_pots: int = 0
