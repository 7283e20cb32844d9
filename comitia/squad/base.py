"""What every part of a squad shares: frozen data, names, durations and readable mistakes."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Annotated, Any, ClassVar, NoReturn

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PrivateAttr,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from comitia.errors import InputError, did_you_mean
from comitia.formats.text import normalized
from comitia.squad.limits import MAX_NAME_LENGTH, MAX_PROBLEMS

Location = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    """One mistake in a squad: the keys that lead to it and, for a file, where it is written."""

    message: str
    location: Location = ()
    file: str | None = None
    line: int | None = None

    def under(self, at: Location) -> "Problem":
        """Return the problem with these keys in front of its own."""
        return replace(self, location=(*at, *self.location))

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        return ": ".join(part for part in (place, ".".join(map(str, self.location)), self.message) if part)


class SquadError(InputError):
    """A squad has mistakes, listed in `problems`."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(map(str, self.problems)))


_REWORDED = {
    "model_type": "This should be a mapping of fields, as in {name: value}.",
    "dict_type": "This should be a mapping, as in {name: value}.",
    "tuple_type": "This should be a list, as in [a, b].",
    "string_pattern_mismatch": "This is blank. Write something.",
}


def problems_of(error: ValidationError) -> list[Problem]:
    """Reword pydantic's errors for a person."""
    problems = []
    for entry in error.errors(include_url=False)[:MAX_PROBLEMS]:
        message = _REWORDED.get(entry["type"], entry["msg"].removeprefix("Value error, "))
        if message.startswith("Input should"):
            found = entry["input"]
            shown = f", not {found!r:.60}" if isinstance(found, str | int | float) else ""
            message = f"This{message.removeprefix('Input').partition(', unable')[0]}{shown}."
        if entry["type"] == "missing":
            message = f"'{entry['loc'][-1]}' is required. Add it."
        elif entry["type"] == "literal_error":
            choices = re.findall(r"'([^']*)'", entry.get("ctx", {}).get("expected", ""))
            message = f"'{entry['input']}' is not allowed here. {did_you_mean(str(entry['input']), choices)}"
        problems.append(Problem(message, entry["loc"]))
    return problems


def raise_problems(problems: Sequence[Problem]) -> NoReturn:
    """Fail a validator so that pydantic keeps each problem's own location."""
    details = [
        InitErrorDetails(
            type=PydanticCustomError("squad", "{message}", {"message": problem.message}),
            loc=problem.location,
            input=None,
        )
        for problem in problems
    ]
    raise ValidationError.from_exception_data("squad", details)


class Member:
    """An agent, a team or a tool, which Python can pass itself where a file gives its name."""


NameLike = str | Member


def members_in(value: object) -> Iterator[Any]:
    """Yield the agents, teams, tools and output models found in a constructor's argument."""
    if isinstance(value, Member) or (isinstance(value, type) and issubclass(value, BaseModel)):
        yield value
    if isinstance(value, Definition):
        yield from value._members
    elif isinstance(value, Mapping | list | tuple):
        for item in [*value, *value.values()] if isinstance(value, Mapping) else value:
            yield from members_in(item)


class Definition(BaseModel):
    """Frozen data that reads the same from Python and from a file."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        serialize_by_alias=True,
        validate_by_name=True,
        use_attribute_docstrings=False,
        defer_build=True,
    )
    # Fields that Python may give by position; a leading * takes all the rest.
    positional: ClassVar[tuple[str, ...]] = ()
    _members: tuple[Any, ...] = PrivateAttr(())

    def __init__(self, /, *arguments: Any, **fields: Any) -> None:
        rest = list(arguments)
        for name in self.positional:
            if name.startswith("*") and rest:
                fields[name[1:]], rest = rest, []
            elif rest:
                fields[name] = rest.pop(0)
        try:
            if rest:
                raise_problems([Problem("Too many arguments. Give the last ones by name.")])
            super().__init__(**fields)
        except ValidationError as error:
            kind = type(self).__name__
            raise SquadError([problem.under((kind,)) for problem in problems_of(error)]) from None
        self._members = tuple({id(item): item for item in members_in(list(fields.values()))}.values())

    # Keeps pydantic from calling the constructor above for nested data.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.__dict__ == other.__dict__

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            if unknown := [str(key) for key in data if key not in known and key not in cls.model_fields]:
                raise_problems(
                    [
                        Problem(f"Unknown field '{key}'. {did_you_mean(key, known)}", (key,))
                        for key in unknown[:MAX_PROBLEMS]
                    ]
                )
        return data


def _checked_name(name: str) -> str:
    name = normalized("NFC", name)
    hidden = any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name)
    if not 0 < len(name) <= MAX_NAME_LENGTH or name != name.strip() or hidden or set(name) & set("/#~"):
        raise ValueError(
            f"{name[:80]!r} cannot be a name. Use 1 to {MAX_NAME_LENGTH} characters of any script, "
            "without / # ~, control characters or outer spaces."
        )
    return name


def name_of(value: Any) -> Any:
    """Return the name of a member, and any other value as it is."""
    return getattr(value, "name", value) if isinstance(value, Member) else value


Name = Annotated[str, BeforeValidator(name_of), AfterValidator(_checked_name)]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = r"\s*(\d+(?:\.\d+)?)\s*([smhdw])"
_LONGEST = timedelta(days=3650)


def parse_duration(value: object) -> timedelta:
    """Read seconds, a `timedelta`, or text such as `90s`, `3d` or `1h30m`."""
    seconds = 0.0
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    elif isinstance(value, str) and re.fullmatch(f"(?:{_DURATION_PART})+", value):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, value))
    if not 0.001 <= seconds <= _LONGEST.total_seconds():
        raise ValueError(
            f"{value!r:.80} is not a duration of up to ten years. Write it like 90s, 15m, 2h or 3d."
        )
    return timedelta(seconds=seconds)


DurationLike = float | str | timedelta
Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    PlainSerializer(lambda duration: duration.total_seconds(), return_type=float),
    WithJsonSchema({"type": ["string", "number"], "description": "Seconds, or text such as 90s, 2h or 3d."}),
]
