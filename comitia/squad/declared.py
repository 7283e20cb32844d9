"""What a squad declares of its input and its context, and the check of a run's own against that."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, Field, JsonValue, TypeAdapter, ValidationError

from comitia.errors import InputError
from comitia.formats.conforming import conformed
from comitia.squad.base import Location, Problem, problems_of
from comitia.squad.typed.adapter import typed_as

Models = Mapping[str, type[BaseModel]]
Declaration = str | dict[str, Any] | Sequence[str] | None

_MOST_PROBLEMS = 10


def _by_name(value: Any) -> Any:
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.__name__
    if isinstance(value, list | tuple) and len(value) == 1 and isinstance(item := _by_name(value[0]), str):
        return (item,)
    if value is not None and not isinstance(value, str | dict):
        raise ValueError("Give a JSON schema, a pydantic model, or a list of one model, as in [Ticket].")
    return value


Declared = Annotated[
    str | dict[str, JsonValue] | Annotated[tuple[str, ...], Field(min_length=1, max_length=1)] | None,
    BeforeValidator(_by_name),
]
DeclaredLike = (
    type[BaseModel] | type[list[Any]] | str | dict[str, Any] | Sequence[type[BaseModel] | str] | None
)


def as_written(declared: DeclaredLike) -> Any:
    """Return Python's `list[Ticket]` as a file writes it, `[Ticket]`."""
    return list(get_args(declared)) if get_origin(declared) is list else declared


def model_named(declared: Declaration) -> str | None:
    """Return the name of the pydantic model behind a declaration, if there is one."""
    if declared is None or isinstance(declared, dict):
        return None
    return declared if isinstance(declared, str) else declared[0]


def schema_of(declared: Declaration, models: Models) -> dict[str, Any] | None:
    """Return a declaration as a JSON schema, or None if it is absent or names a model that is not known."""
    if (model := models.get(model_named(declared) or "")) is None:
        return declared if isinstance(declared, dict) else None
    return TypeAdapter(model if isinstance(declared, str) else list[model]).json_schema()  # type: ignore[valid-type]


class MismatchError(InputError):
    """A run's input or context is not as its squad declares. `problems` count a list's items from 0."""

    def __init__(self, squad: str, problems: Sequence[Problem]) -> None:
        self.problems = list(problems)
        lines = [f"{_in_words(problem.location)}: {problem.message}" for problem in problems]
        super().__init__("\n".join([f"The squad '{squad}' cannot start on this.", *lines]))


def _in_words(location: Location) -> str:
    keys = [f"item {key + 1:,}" if isinstance(key, int) else f"'{key[:80]}'" for key in location[1:]]
    return ", ".join([f"The {location[0]}", *keys])


def read_input(declared: Declaration, models: Models, value: Any) -> tuple[Any, list[Problem]]:
    """Return an input with its declared types and defaults, and what is wrong with it."""
    if (schema := schema_of(declared, models)) is None:
        return value, []
    final = conformed(schema, {} if value is None and schema.get("type") == "object" else value)
    problems = _problems(declared, schema, models, final)
    if value is None and final is None and problems:
        problems = [Problem("This squad needs one. Give it, as with --input FILE.")]
    return final, [problem.under(("input",)) for problem in problems]


def read_context(
    declared: Declaration, models: Models, context: Mapping[str, Any]
) -> tuple[dict[str, Any], list[Problem]]:
    """Return a context with its declared types and defaults, and what is wrong with it."""
    if (schema := schema_of(declared, models)) is None:
        return dict(context), []
    final = conformed(schema, dict(context))
    problems = _problems(declared, schema, models, final)
    for name, given in context.items():
        # Tokens, limits and filters compare a context as text, so customer 007 must not become customer 7.
        if isinstance(given, str) and type(final.get(name)) is int and str(final[name]) != given:
            problems.append(Problem(f"'{given[:60]}' would be read as {final[name]}. Write it so.", (name,)))
    return final, [problem.under(("context",)) for problem in problems]


def _problems(declared: Declaration, schema: dict[str, Any], models: Models, value: Any) -> list[Problem]:
    # Imported here because most squads declare nothing, and the library is slow to load.
    from comitia.formats.schema_words import mistakes

    if found := mistakes(schema, value):
        return [Problem(mistake.message, mistake.location) for mistake in found[:_MOST_PROBLEMS]]
    if (name := model_named(declared)) is None:
        return []
    typed, problems = typed_as(models[name]), list[Problem]()
    items: list[tuple[Location, Any]] = (
        [((), value)] if isinstance(declared, str) else [((index,), item) for index, item in enumerate(value)]
    )
    for at, item in items:
        try:
            typed.validate(item)
        except ValidationError as error:
            problems += [problem.under(at) for problem in problems_of(error)]
        except ValueError as error:
            problems.append(Problem(str(error)[:1000], at))
        if len(problems) >= _MOST_PROBLEMS:
            break
    return problems[:_MOST_PROBLEMS]
