"""How a squad names people and what it asks them, in so many words or by reference."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter

from comitia.squad.base import Definition, Duration, DurationLike
from comitia.squad.limits import MAX_FAN_OUT
from comitia.squad.references import From

ASK_PERSON_TOOL = "ask_person"


def _or_reference(written: Any) -> Any:
    """Allow a reference in a type's place. Each form is checked alone, so a mistake is reported once."""
    adapter = cache(lambda: TypeAdapter(written))

    def read(value: Any) -> Any:
        is_reference = isinstance(value, From | Mapping)
        return From.model_validate(value) if is_reference else adapter().validate_python(value)

    return BeforeValidator(read)


_Words = Annotated[str, Field(max_length=2000)]
_Names = Annotated[tuple[Annotated[str | From, _or_reference(str)], ...], Field(max_length=MAX_FAN_OUT)]

Prompt = Annotated[_Words | From, _or_reference(_Words)]
People = Annotated[_Names | From, _or_reference(_Names)]
PeopleLike = Sequence[str | From] | From


def listed(people: PeopleLike) -> Sequence[str | From]:
    """Return people as a list, in which each reference stands for one name or several."""
    return (people,) if isinstance(people, From) else people


def references_among(people: PeopleLike) -> list[From]:
    """Return the references by which people are named."""
    return [person for person in listed(people) if isinstance(person, From)]


class Asking(Definition):
    """Whom an agent may ask, and for how long it waits.

    Attributes:
        people: The only people who may answer; by default anyone.
        timeout: How long a question waits. The agent is then told that nobody answered.
        max_questions: The most that it may ask in one step.
    """

    people: People = ()
    timeout: Duration | None = None
    max_questions: int = Field(10, gt=0, le=MAX_FAN_OUT, strict=True)

    if TYPE_CHECKING:

        def __init__(
            self, *, people: PeopleLike = ..., timeout: DurationLike | None = ..., max_questions: int = ...
        ) -> None: ...


def _switch_or_settings(value: Any) -> Any:
    if not isinstance(value, bool | Mapping | Asking):
        raise ValueError("Write true, or say whom to ask, as in {people: [ana], timeout: 1d}.")
    return value if isinstance(value, bool) else Asking.model_validate(value)


CanAsk = Annotated[bool | Asking, BeforeValidator(_switch_or_settings)]
