"""One model for each pydantic feature, with an input for it. `n` is there to be edited."""

import dataclasses
import enum
import itertools
import uuid
from collections import deque
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    Json,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    SecretBytes,
    SecretStr,
    computed_field,
    model_serializer,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic.dataclasses import dataclass
from typing_extensions import TypedDict

T = TypeVar("T")
Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]
tickets = itertools.count()


class Base(BaseModel):
    n: int = 1


class Aliases(Base):
    total: int | None = Field(None, serialization_alias="totalCents")
    sender: str = Field(alias="from")
    into: str = Field(validation_alias="to", serialization_alias="recipient")
    city: str = Field(validation_alias=AliasPath("address", "lines", 1))
    code: str = Field(validation_alias=AliasChoices("zip", "postcode"))


class Swapped(Base):
    a: int = Field(serialization_alias="b")
    b: int = Field(serialization_alias="a")


class Camel(Base):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)
    unit_price: int

    @computed_field
    def line_total(self) -> int:
        return self.unit_price * 2


class Scaled(Base):
    cents: Cents
    each: list[Cents]
    fee: int = 0
    _doubled: int = PrivateAttr(0)

    @model_validator(mode="after")
    def add_fee(self):
        self.fee += 7
        return self


class Serialized(Base):
    price: Annotated[int, PlainSerializer(lambda cents: f"${cents / 100:.2f}")]
    card: Annotated[str, PlainSerializer(lambda number: "****" + number[-4:])]
    words: Annotated[list[str], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)]


class Money(BaseModel):
    amount: int

    @model_serializer
    def as_text(self) -> str:
        return f"{self.amount} EUR"


class Reshaped(Base):
    money: Money


class Excluded(Base):
    reasoning: str = Field(exclude=True)
    route: str = Field("default", exclude=True)


class Login(BaseModel):
    user: str
    password: SecretStr


class Secrets(Base):
    logins: list[Login]
    key: SecretBytes


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Point(NamedTuple):
    x: int
    y: Cents


class Scalars(Base):
    raw: bytes
    encoded: Base64Bytes
    amount: Decimal
    at: datetime
    wait: timedelta
    colour: Colour
    url: HttpUrl
    path: Path
    ratio: float
    note: str = None


class Collections(Base):
    tags: set[str]
    frozen: frozenset[tuple[int, str]]
    pair: tuple[int, date]
    point: Point
    queue: deque[int]
    by_day: dict[date, Decimal]
    anything: Any


class Embedded(Base):
    numbers: Json[list[int]]
    word: Json[str]


class Strict(Base):
    model_config = ConfigDict(strict=True, ser_json_bytes="base64")
    on: date
    pair: tuple[int, int]
    colour: Colour
    raw: bytes


class Prices(RootModel[list[Cents]]):
    pass


@dataclasses.dataclass(frozen=True, slots=True)
class Plain:
    cents: Cents


@dataclass
class Checked:
    total: int = Field(0, serialization_alias="totalCents")


class Keyed(TypedDict):
    total: Annotated[int, Field(serialization_alias="totalCents")]


class Box(BaseModel, Generic[T]):
    item: T


class Containers(Base):
    prices: Prices
    plain: Plain
    checked: Checked
    keyed: Keyed
    box: Box[Cents]


class Cat(BaseModel):
    kind: Literal["cat"] = Field(serialization_alias="type")
    lives: int = Field(9, serialization_alias="livesLeft")


class Dog(BaseModel):
    kind: Literal["dog"] = Field(serialization_alias="type")
    tricks: int = Field(0, serialization_alias="tricksKnown")


class Unions(Base):
    tagged: Annotated[Cat | Dog, Field(discriminator="kind")]
    smart: list[Cat | Dog | str]
    parent: "Unions | None" = None


class Open(Base):
    model_config = ConfigDict(extra="allow")
    total: int = Field(serialization_alias="totalCents")


class Chance(Base):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    label: Annotated[str, AfterValidator(lambda text: f"{text}-{next(tickets)}")]
    stamp: Annotated[datetime, PlainSerializer(lambda at: at.strftime("%S.%f s"))] = Field(
        default_factory=datetime.now
    )


DOG = {"kind": "dog", "tricks": 3}
GIVEN = {
    Aliases: {"total": 4200, "from": "a", "to": "b", "address": {"lines": ["x", "Oslo"]}, "postcode": "1"},
    Swapped: {"a": 1, "b": 2},
    Camel: {"unitPrice": 4},
    Scaled: {"cents": 5, "each": [1, 2]},
    Serialized: {"price": 700, "card": "4111111111111234", "words": "a,b"},
    Reshaped: {"money": {"amount": 3}},
    Excluded: {"reasoning": "hush", "route": "hush too"},
    Secrets: {
        "logins": [{"user": "a", "password": "hush1"}, {"user": "b", "password": "hush2"}],
        "key": "hush",
    },
    Scalars: {
        "raw": "é",
        "encoded": "/wA=",
        "amount": "1.10",
        "at": "2026-01-02T03:04:05+02:00",
        "wait": "PT90S",
        "colour": "red",
        "url": "https://example.com",
        "path": "a/b",
        "ratio": "NaN",
    },
    Collections: {
        "tags": ["q", "b", "z", "a", "b"],
        "frozen": [[2, "b"], [1, "a"]],
        "pair": [1, "2026-01-02"],
        "point": [1, 2],
        "queue": [1],
        "by_day": {"2026-01-02": "1.5"},
        "anything": {"type": "x"},
    },
    Embedded: {"numbers": "[1, 2]", "word": '"7"'},
    Strict: {"on": "2026-01-02", "pair": [1, 2], "colour": "blue", "raw": "abc"},
    Containers: {
        "prices": [1],
        "plain": {"cents": 2},
        "checked": {"total": 3},
        "keyed": {"total": 4},
        "box": {"item": 5},
    },
    Unions: {
        "tagged": DOG,
        "smart": [DOG, "x"],
        "parent": {"tagged": {"kind": "cat", "lives": 2}, "smart": []},
    },
    Open: {"total": 1, "more": {"x": [1]}},
    Chance: {"label": "x"},
}


def contents(value):
    """All that a value holds, with its types and its secrets, in a form that can be compared."""
    if isinstance(value, SecretStr | SecretBytes):
        return type(value), value.get_secret_value()
    if isinstance(value, BaseModel):
        return type(value), contents(dict(value))
    if isinstance(value, dict):
        return {key: contents(item) for key, item in value.items()}
    if isinstance(value, list):
        return [contents(item) for item in value]
    return "NaN" if value != value else (type(value), value)
