"""Validates JSON as a user's type, shows the value as JSON, and gets the same value back from that."""

import json
import traceback
from collections.abc import Iterator, Mapping
from collections.abc import Set as AbstractSet
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from comitia.squad.typed.dumps import SECRETS, attributes_of, everything_in, fields_of, plain, stable_dump
from comitia.squad.typed.inputs import Naming, Rewriter, schemas_in
from comitia.squad.typed.origins import Origin, of_parts
from comitia.squad.typed.snapshots import NOTHING, Restorer, UnrestorableError, put_attributes, take

_MOST_PROBLEMS = 5


@dataclass(frozen=True)
class Valid:
    """A value, and the input that it was validated from."""

    value: Any
    given: Any


class Typed:
    """A user's type. Its methods raise only `ValueError`, whatever the type's own code raises."""

    def __init__(self, annotation: Any) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self._adapter.rebuild()
        self._schema = dict(self._adapter.core_schema)
        parts = list(schemas_in(self._schema))
        self._definitions = {part["ref"]: part for part in parts if "ref" in part}
        self.restorer = Restorer(part["cls"] for part in parts if isinstance(part.get("cls"), type))

    def validate(self, given: Any, *, strict: bool | None = None) -> Valid:
        """Validate JSON as it is."""
        with _user_code():
            return Valid(_with_lists(self._adapter.validate_json(json.dumps(given), strict=strict)), given)

    def read(self, given: Any) -> Valid:
        """Validate what a model wrote, which may hold a list or an object as JSON text."""
        try:
            return self.validate(given)
        except ValueError:
            mended = self.as_input(given, "input", lenient=True)
            if mended == given:
                raise
        return self.validate(mended)

    def load(self, data: Any, origin: Origin | None = None, *, strict: bool | None = None) -> Valid:
        """Validate JSON that may be a dump. An object whose origin is known comes back as it was."""
        if origin and (revived := self._revived(data, origin)):
            return revived
        try:
            return self.validate(self.as_input(data, "input"), strict=strict)
        except ValueError:
            for other in (self.as_input(data, "input", lenient=True), data):
                with suppress(ValueError):
                    return self.validate(other, strict=strict)
            raise

    def show(self, value: Any) -> Any:
        """Return a value's dump, which is the same in every process."""
        with _user_code():
            return stable_dump(
                value, self._adapter.dump_python(value, mode="json", by_alias=True, warnings=False)
            )

    def loads_back(self, value: Any, shown: Any) -> bool:
        """Tell whether a dump alone gives its value again."""
        if any(isinstance(part, SECRETS) for part in everything_in(value)):
            return False
        try:
            return bool(take(self.load(shown).value) == take(value))
        except ValueError:
            return False

    def as_input(
        self, data: Any, naming: Naming, *, lenient: bool = False, computed: list[Any] | None = None
    ) -> Any:
        """Rewrite JSON into the form of this type's input, adding to `computed` the fields left out."""
        rewriter = Rewriter(self._definitions, naming, lenient, computed=[] if computed is None else computed)
        with _user_code():
            return rewriter.rewrite(self._schema, data)

    def _revived(self, data: Any, origin: Origin) -> Valid | None:
        found: list[Valid] = []

        def revive(cls: type, known: Origin) -> Any:
            typed, fresh = typed_as(cls), NOTHING
            if "given" in known:
                with suppress(ValueError):
                    fresh = typed.validate(known["given"], strict=False).value
            value = typed.restorer.restore(known["snapshot"], fresh)
            given = (
                known["given"] if "given" in known else typed.as_input(plain(value, reveal=True), "python")
            )
            found.append(Valid(value, given))
            return value

        try:
            mixed = Rewriter(self._definitions, "input", revive=revive).rewrite(self._schema, data, origin)
        except UnrestorableError:
            return None
        if not found or mixed is found[0].value:
            return found[0] if found else None
        held = [attributes_of(one.value) for one in found]
        with _user_code():
            value = _with_lists(self._adapter.validate_python(mixed, strict=False))
        # Pydantic runs a model's own after-validators even on a finished instance.
        for one, attributes in zip(found, held, strict=True):
            put_attributes(one.value, attributes)
        givens = iter(found)
        rewriter = Rewriter(self._definitions, "input", revive=lambda *_: next(givens).given)
        return Valid(value, rewriter.rewrite(self._schema, data, origin))


def typed_as(annotation: Any) -> Typed:
    """Return the `Typed` of a type, which for a class is made once."""
    return _of_class(annotation) if isinstance(annotation, type) else Typed(annotation)


_of_class = lru_cache(maxsize=256)(Typed)


def dump_result(value: Any, files: list[Any] | None = None) -> Any:
    """Return what a tool gave as JSON. Each `File` in it is described there, and added to `files`."""
    with _user_code():
        dump = to_jsonable_python(value, inf_nan_mode="null", context=files)
        return stable_dump(value, dump, spell_nan=False)


def origin_of(value: Any, shown: Any, disclosed: AbstractSet[str] = frozenset()) -> Origin | None:
    """Return the origin of the models and dataclasses in a tool's result that their dumps would not give.

    Args:
        disclosed: The secrets that may be kept, because the store has them already.
    """
    of_member = partial(origin_of, disclosed=disclosed)
    if fields_of(value) is not None:
        with suppress(PydanticUserError, NameError, TypeError, RecursionError):
            if not typed_as(type(value)).loads_back(value, shown):
                return {"snapshot": take(value, disclosed=disclosed)}
    elif isinstance(value, Mapping) and isinstance(shown, dict):
        return of_parts(zip(shown, map(of_member, value.values(), shown.values()), strict=False))
    elif isinstance(value, list | tuple) and isinstance(shown, list):
        return of_parts(enumerate(map(of_member, value, shown)))
    return None


def explain(error: ValueError) -> str:
    """Say briefly what is wrong with some arguments or an output."""
    if not isinstance(error, ValidationError):
        return str(error)[:1000]
    entries = error.errors(include_url=False)[:_MOST_PROBLEMS]
    return "; ".join(f"{'.'.join(map(str, entry['loc'])) or '$'}: {entry['msg']}" for entry in entries)[:1000]


def _with_lists(value: Any) -> Any:
    """Turn each `Iterable[...]` field into a list, or showing the value would use it up."""
    for part in everything_in(value):
        held = attributes_of(part)
        if lazy := {name: list(item) for name, item in held.items() if isinstance(item, Iterator)}:
            put_attributes(part, held | lazy)
    return value


@contextmanager
def _user_code() -> Iterator[None]:
    """Turn whatever a user's validator or serializer raises into a `ValueError` that says where it is."""
    try:
        yield
    except (ValidationError, KeyboardInterrupt):
        raise
    except RecursionError:
        raise ValueError("it is nested too deeply.") from None
    except BaseException as error:
        cause = (
            error.__cause__ if type(error).__module__.startswith("pydantic") and error.__cause__ else error
        )
        for frame, line in traceback.walk_tb(cause.__traceback__):
            module = str(frame.f_globals.get("__name__")).partition(".")[0]
            if module not in ("comitia", "pydantic", "contextlib", "json"):
                name = frame.f_code.co_qualname.rpartition("<locals>.")[2]
                file = frame.f_code.co_filename.replace("\\", "/").rpartition("/")[2]
                raise ValueError(
                    f"the validator or serializer {name} ({file}, line {line}) raised {cause!r:.300}."
                ) from error
        raise ValueError(f"{type(error).__name__}: {error}") from error
