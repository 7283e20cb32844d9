"""A tool's arguments: validated, shown at its gate, edited there, and bound again once approved."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from pydantic import BaseModel, ConfigDict, Field, create_model

from comitia.squad.typed.adapter import Typed, Valid
from comitia.squad.typed.dumps import MASK, SECRETS, everything_in, plain
from comitia.squad.typed.edits import edited
from comitia.squad.typed.origins import Origin
from comitia.squad.typed.snapshots import UnrestorableError, is_whole, take


@dataclass(frozen=True)
class Bound:
    """The arguments of one call.

    Attributes:
        shown: Their final values as JSON, with secrets masked.
        values: What the function gets, by parameter.
    """

    shown: dict[str, Any]
    values: dict[str, Any]
    valid: Valid | None = None


class Binder(Protocol):
    """Binds a tool's arguments. Each method raises `ValueError` if they do not fit."""

    def bind(self, given: Any, origin: Origin | None = None, *, from_model: bool = False) -> Bound:
        """Validate arguments that a model wrote, or that a step made from earlier outputs."""

    def origin_of(self, bound: Bound) -> Origin | None:
        """Return what must be kept beside `shown` to bind the same values after approval."""

    def shows_all(self, bound: Bound) -> bool:
        """Tell whether arguments that are shown alike are the same."""

    def as_shown(self, fresh: Bound, shown: dict[str, Any], origin: Origin | None) -> Bound:
        """Return the arguments that a person saw, given the same input validated again."""

    def edit(self, bound: Bound, shown: dict[str, Any], wanted: dict[str, Any]) -> Bound:
        """Return the arguments that a person wrote in place of those shown."""


class Parameters:
    """Binds arguments to a function's typed parameters."""

    def __init__(self, title: str, parameters: Mapping[str, tuple[Any, Any]]) -> None:
        # Aliases let a parameter be called `json` or `schema`, which a model's field cannot.
        fields: dict[str, Any] = {
            f"argument_{index}": (Annotated[hint, Field(alias=name)], default)
            for index, (name, (hint, default)) in enumerate(parameters.items())
        }
        self.names = list(parameters)
        config = ConfigDict(extra="forbid", allow_inf_nan=False)
        model: type[BaseModel] = create_model(title, __config__=config, **fields)
        self.json_schema = model.model_json_schema()
        self._typed = Typed(model)

    def bind(self, given: Any, origin: Origin | None = None, *, from_model: bool = False) -> Bound:
        """Validate arguments that a model wrote, or that a step made from earlier outputs."""
        return self._bound(self._typed.read(given) if from_model else self._typed.load(given, origin))

    def origin_of(self, bound: Bound) -> Origin | None:
        """Return the input, and a snapshot of the values that it gave."""
        valid = _valid(bound)
        return {"given": valid.given, "snapshot": take(valid.value, excluded=False)}

    def shows_all(self, bound: Bound) -> bool:
        """Tell whether the dump alone gives the values again."""
        return self._typed.loads_back(_valid(bound).value, bound.shown)

    def as_shown(self, fresh: Bound, shown: dict[str, Any], origin: Origin | None) -> Bound:
        """Put back whatever came out differently this time, such as a random id or today's date."""
        if origin is None:
            return self.edit(fresh, fresh.shown, shown)
        valid = _valid(fresh)
        with suppress(UnrestorableError):
            value = self._typed.restorer.restore(origin["snapshot"], valid.value)
            fresh = self._bound(Valid(value, valid.given))
            if is_whole(origin["snapshot"]):
                return fresh
        if fresh.shown != shown:
            raise ValueError("they no longer come out as they were shown. Ask for approval again.")
        return fresh

    def edit(self, bound: Bound, shown: dict[str, Any], wanted: dict[str, Any]) -> Bound:
        """Change what the person changed, and keep the rest as it was given."""
        return self._bound(edited(self._typed, _valid(bound), shown, wanted, exactly=True))

    def _bound(self, valid: Valid) -> Bound:
        values = {name: getattr(valid.value, f"argument_{index}") for index, name in enumerate(self.names)}
        for name, value in values.items():
            if any(isinstance(p, SECRETS) and plain(p, reveal=True) == MASK for p in everything_in(value)):
                raise ValueError(f"{name}: {MASK} is the mask of a secret. Give the secret itself.")
        return Bound(self._typed.show(valid.value), values, valid)


def _valid(bound: Bound) -> Valid:
    assert bound.valid is not None
    return bound.valid
