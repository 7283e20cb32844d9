"""Applies a person's edit of what was shown to the input that lay behind it.

A dump with one field changed cannot simply be validated: its secrets are masked, its excluded fields are
gone, and validators would change the untouched fields a second time.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter

from comitia.squad.typed.adapter import Typed, Valid
from comitia.squad.typed.dumps import Unordered, plain, texts_in
from comitia.squad.typed.snapshots import NOTHING, UnrestorableError, take

_SPELLED_VARIOUSLY: list[TypeAdapter[Any]] = [TypeAdapter(kind) for kind in (datetime, timedelta, UUID)]


def edited(typed: Typed, old: Valid, shown: Any, wanted: Any, *, exactly: bool) -> Valid:
    """Return the value that a person means by writing `wanted` in place of `shown`.

    Args:
        exactly: Refuse an edit that validation would change, since nobody has seen the outcome.

    Raises:
        ValueError: The edit does not fit.
    """
    seen_computed: list[Any] = []
    written_computed: list[Any] = []
    seen = typed.as_input(shown, "shown", computed=seen_computed)
    written = typed.as_input(wanted, "shown", computed=written_computed)
    masks = texts_in(seen) - texts_in(_revealed(typed, old.value))
    fitting: list[Valid] = []
    errors: list[ValueError] = []
    for candidate, keeps_generated in _candidates(seen, typed.as_input(old.given, "input"), written):
        try:
            new = typed.read(candidate)
            new = _with_generated_values(typed, old, new) if keeps_generated else new
            computed = list(seen_computed)
            now = typed.as_input(typed.show(new.value), "shown", computed=computed)
            real = _revealed(typed, new.value)
            if left := masks & texts_in(real):
                raise ValueError(f"{min(left)!r} is only how a value is shown. Write the value itself.")
            genuine = set(map(repr, computed))
            if forged := [field[0] for field in written_computed if repr(field) not in genuine]:
                raise ValueError(f"'{forged[0]}' is computed. Change the fields that it follows from.")
            fitting.append(new)
            if change := next(_changes(written, now, real, ()), None):
                raise ValueError(change)
            return new
        except ValueError as error:
            errors.append(error)
    if fitting and not exactly:
        return fitting[0]
    raise errors[0]


def _revealed(typed: Typed, value: Any) -> Any:
    return typed.as_input(plain(value, reveal=True), "python")


def _candidates(seen: Any, given: Any, written: Any) -> Iterator[tuple[Any, bool]]:
    """Yield inputs that may give what the person wrote, each with whether to keep generated values.

    The one that is most like the first input comes first.
    """
    yield _merged(seen, given, written, fill=False), True
    yield _merged(seen, given, written, fill=True), False
    if all(isinstance(part, dict) for part in (seen, given, written)):
        changed = {key: item for key, item in written.items() if item != seen.get(key, NOTHING)}
        yield _merged(seen, given, written, fill=False) | changed, True
    yield written, False


def _merged(seen: Any, given: Any, written: Any, *, fill: bool) -> Any:
    """Take `given` wherever the person changed nothing. With `fill`, write out the defaults they saw."""
    if written == seen and not (fill and (given is NOTHING or isinstance(written, dict | list))):
        return given
    if all(isinstance(part, dict) for part in (seen, given, written)):
        merged = {key: item for key, item in given.items() if key not in seen} | {
            key: _merged(seen.get(key, NOTHING), given.get(key, NOTHING), item, fill=fill)
            for key, item in written.items()
        }
        return {key: item for key, item in merged.items() if item is not NOTHING}
    if all(isinstance(part, list) for part in (seen, given, written)) and len(seen) == len(given):
        # Validation only put the items in another order, as it does a set's.
        given = seen if sorted(map(json.dumps, given)) == sorted(map(json.dumps, seen)) else given
        places = _places(seen, written)
        return [
            item if n is None else _merged(seen[n], given[n], item, fill=fill)
            for n, item in zip(places, written, strict=True)
        ]
    return given if written == seen and given is not NOTHING else written


def _places(seen: list[Any], written: list[Any]) -> list[int | None]:
    """Find where each item of an edited list was before: an equal one, or else the one in its place."""
    free: dict[str, list[int]] = {}
    for n in reversed(range(len(seen))):
        free.setdefault(json.dumps(seen[n], sort_keys=True), []).append(n)
    stayed = {n for n, pair in enumerate(zip(seen, written, strict=False)) if pair[0] == pair[1]}
    free = {text: [n for n in places if n not in stayed] for text, places in free.items()}
    found: list[int | None] = []
    for n, item in enumerate(written):
        alike = free.get(json.dumps(item, sort_keys=True))
        found.append(n if n in stayed else alike.pop() if alike else None)
    used = set(found)
    is_in_step = len(seen) == len(written)
    return [n if place is None and is_in_step and n not in used else place for n, place in enumerate(found)]


def _with_generated_values(typed: Typed, old: Valid, new: Valid) -> Valid:
    """Keep what validating again would not give again, such as a random id or the time of the request."""
    with suppress(ValueError, UnrestorableError):
        again, twin = (take(typed.read(valid.given).value) for valid in (old, new))
        kept = _merged_snapshots(take(old.value), again, take(new.value), twin)
        return Valid(typed.restorer.restore(kept, new.value), new.given)
    return new


def _merged_snapshots(old: Any, again: Any, new: Any, twin: Any) -> Any:
    """Take `new`, but `old` wherever two validations of one input differ, as `again` and `twin` reveal."""
    if old == again:
        return new
    if new == again:
        return old
    all_four = (old, again, new, twin)
    if all(isinstance(part, dict) and part.keys() == old.keys() for part in all_four):
        return {key: _merged_snapshots(*(part[key] for part in all_four)) for key in new}
    if all(isinstance(part, list) and len(part) == len(old) for part in all_four):
        return list(map(_merged_snapshots, *all_four))
    return new if new == twin else old


def _changes(written: Any, shown: Any, real: Any, at: tuple[Any, ...]) -> Iterator[str]:
    """Say where a value is neither shown as, nor really is, what the person wrote."""
    if written in (shown, real):
        return
    if isinstance(written, dict) and isinstance(shown, dict):
        real = real if isinstance(real, dict) else {}
        for key in written | shown:
            if key not in shown and key not in real:
                yield f"there is no field '{'.'.join(map(str, (*at, key)))}'."
            else:
                yield from _changes(
                    written.get(key), shown.get(key, real.get(key)), real.get(key, NOTHING), (*at, key)
                )
        return
    if isinstance(written, list) and isinstance(shown, list):
        if isinstance(real, Unordered) and {*map(json.dumps, written)} == {*map(json.dumps, shown)}:
            return
        if len(written) == len(shown):
            items = real if isinstance(real, list) and len(real) == len(shown) else shown
            for n, parts in enumerate(zip(written, shown, items, strict=True)):
                yield from _changes(*parts, (*at, n))
            return
    if not (_mean_the_same(written, shown) or _mean_the_same(written, real)):
        place = ".".join(map(str, at))
        yield f"the tool would change '{place}' to {shown!r:.300}. Send that value if you mean it."


def _mean_the_same(one: Any, other: Any) -> bool:
    """To a person, 5 is "5", and one moment is the same in any time zone."""

    def parsed(value: Any) -> Any:
        return json.loads(value if isinstance(value, str) else json.dumps(value), parse_float=Decimal)

    readers: list[Callable[[Any], Any]] = [str, parsed, *(one.validate_python for one in _SPELLED_VARIOUSLY)]
    for read in readers:
        with suppress(ValueError, TypeError, ArithmeticError, RecursionError):
            if read(one) == read(other):
                return True
    return False
