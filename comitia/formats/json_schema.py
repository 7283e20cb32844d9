"""JSON Schema validation in linear time.

The library's own keywords backtrack in `pattern`, compare every pair in `uniqueItems`, search lists in
`unevaluated…`, and check a value again for each branch that refers to it. Those are replaced here. Their
messages stay word for word, because a repair's prompt holds them and a call's id hashes its prompt.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.validators import extend
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from comitia.formats.patterns import is_found

MOST_ERRORS = 5
# Of processor time: a second, and another for each 50,000 characters of the value.
_FREE_SECONDS = 1.0
_CHARACTERS_PER_SECOND = 50_000
_PATTERN_SECONDS = 1.0
_MOST_NON_NAMES = 20

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, dict[str, Any]], Errors]
_STANDARD: dict[str, Any] = dict(Draft202012Validator.VALIDATORS)


class _Check:
    """What one validation remembers."""

    def __init__(self, schema: Any, value: Any) -> None:
        self.resolver: Any = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
        # By the ids of a schema and a value; None while that pair is being checked.
        self.referred: dict[tuple[int, int], list[ValidationError] | None] = {}
        size = len(json.dumps(value, default=repr))
        self._deadline = time.thread_time() + _FREE_SECONDS + size / _CHARACTERS_PER_SECOND

    def seconds_left(self) -> float:
        if (left := self._deadline - time.thread_time()) <= 0:
            raise TimeoutError
        return left


_check: ContextVar[_Check] = ContextVar("check")


def schema_errors(schema: Any, value: Any, draft: Any = Draft202012Validator) -> list[ValidationError]:
    """Return the first few ways in which a value breaks a schema. No `$ref` is ever fetched.

    Raises:
        ValueError: The value cannot be checked, in words that a model or a person can act on.
    """
    try:
        schema = _without_dialects(schema)
        token = _check.set(_Check(schema, value))
        try:
            return list(islice(_bounded(draft)(schema, registry=Registry()).iter_errors(value), MOST_ERRORS))
        finally:
            _check.reset(token)
    except TimeoutError:
        reason = "checking it takes too long. Give a shorter value, or simplify the schema and its patterns"
    except RecursionError:
        reason = "it is nested too deeply to check, or its schema refers to itself without end"
    except OverflowError:
        reason = "it has a number too large to check"
    except Unresolvable:
        reason = "its schema refers to something outside itself"
    raise ValueError(f"{reason}.")


def has_long_list_of_non_names(schema: Any) -> bool:
    """Find the one mistake that the library's check of a schema itself takes quadratic time to report."""
    waiting = [schema]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict):
            needs = [
                each
                for key in ("dependencies", "dependentRequired")
                if isinstance(part.get(key), dict)
                for each in part[key].values()
            ]
            for names in (part.get("type"), part.get("required"), *needs):
                if (
                    isinstance(names, list)
                    and sum(not isinstance(name, str) for name in names) > _MOST_NON_NAMES
                ):
                    return True
        waiting += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    return False


def _without_dialects(schema: Any) -> Any:
    """Copy a schema without `$schema`, at which the library would go back to its own keywords."""
    if isinstance(schema, list):
        return [_without_dialects(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: part if key in ("const", "enum") else _without_dialects(part)
        for key, part in schema.items()
        if not (key == "$schema" and isinstance(part, str))
    }


@cache
def _bounded(draft: Any) -> Any:
    own: dict[str, Keyword] = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
        "unevaluatedProperties": _unevaluated_properties,
        "unevaluatedItems": _unevaluated_items,
        "$ref": _remembered(draft.VALIDATORS["$ref"]),
    }
    keywords = {name: _timed(own.get(name, keyword)) for name, keyword in draft.VALIDATORS.items()}
    return extend(draft, keywords)  # type: ignore[no-untyped-call]


def _timed(keyword: Keyword) -> Keyword:
    def timed(validator: Any, argument: Any, value: Any, schema: dict[str, Any]) -> Errors:
        _check.get().seconds_left()
        return keyword(validator, argument, value, schema)

    return timed


def _remembered(follow: Keyword) -> Keyword:
    def once(validator: Any, reference: str, value: Any, schema: dict[str, Any]) -> Errors:
        referred, pair = _check.get().referred, (id(schema), id(value))
        if pair not in referred:
            referred[pair] = None
            referred[pair] = list(islice(follow(validator, reference, value, schema), MOST_ERRORS))
        if (errors := referred[pair]) is None:
            raise RecursionError
        # Copies, because the library writes the path into each error on its way up.
        return map(_copied, errors)

    return once


def _copied(error: ValidationError) -> ValidationError:
    facts = {name: getattr(error, name) for name in ("validator", "validator_value", "instance", "schema")}
    return ValidationError(error.message, path=error.path, context=error.context or (), **facts)


def _matches(pattern: str, text: str) -> bool:
    return is_found(pattern, text, min(_check.get().seconds_left(), _PATTERN_SECONDS))


def _pattern(_: Any, pattern: str, value: Any, schema: dict[str, Any]) -> Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, value: Any, schema: dict[str, Any]) -> Errors:
    for pattern, part in patterns.items() if isinstance(value, dict) else ():
        for key, item in value.items():
            if _matches(pattern, key):
                yield from validator.descend(item, part, path=key, schema_path=pattern)


def _is_named(key: str, schema: dict[str, Any]) -> bool:
    patterns = schema.get("patternProperties", ())
    return key in schema.get("properties", ()) or any(_matches(pattern, key) for pattern in patterns)


def _additional_properties(validator: Any, allowed: Any, value: Any, schema: dict[str, Any]) -> Errors:
    if not isinstance(value, dict):
        return
    extras = {key: item for key, item in value.items() if not _is_named(key, schema)}
    if extras and allowed is False and "patternProperties" in schema:
        keys, patterns = (
            ", ".join(map(repr, sorted(each))) for each in (extras, schema["patternProperties"])
        )
        verb = "does" if len(extras) == 1 else "do"
        yield ValidationError(f"{keys} {verb} not match any of the regexes: {patterns}")
    elif isinstance(allowed, dict):
        # In the value's order. The library's varies from one process to the next, and so would the repair.
        for key, item in extras.items():
            yield from validator.descend(item, allowed, path=key)
    else:
        yield from _STANDARD["additionalProperties"](validator, allowed, extras, {})


def _unique_items(_: Any, is_required: bool, value: Any, schema: dict[str, Any]) -> Errors:
    if is_required and isinstance(value, list) and len({_canonical(item) for item in value}) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _canonical(value: Any) -> str:
    """Write a value so that equal ones read the same: 1.0 is 1, true is not, and keys have no order."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key!r}:{_canonical(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_canonical, value)) + "]"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _fits(validator: Any, value: Any, schema: Any) -> bool:
    return next(validator.descend(value, schema), None) is None


def _applied(validator: Any, value: Any, schema: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a schema, and those inside it that apply to the same value, as `unevaluated…` sees them."""
    found: dict[int, dict[str, Any]] = {}
    waiting = [schema]
    while waiting:
        if not isinstance(part := waiting.pop(), dict) or id(part) in found:
            continue
        found[id(part)] = part
        references = [part[key] for key in ("$ref", "$dynamicRef") if key in part]
        waiting += [_check.get().resolver.lookup(reference).contents for reference in references]
        options = [option for key in ("allOf", "anyOf", "oneOf") for option in part.get(key, ())]
        waiting += [option for option in options if _fits(validator, value, option)]
        if "if" in part:
            holds = _fits(validator, value, part["if"])
            waiting += [part["if"], part.get("then", {})] if holds else [part.get("else", {})]
        if isinstance(value, dict):
            waiting += [each for key, each in part.get("dependentSchemas", {}).items() if key in value]
    return list(found.values())


def _is_accepted(validator: Any, item: Any, schema: dict[str, Any], *keywords: str) -> bool:
    return any(_fits(validator, item, schema[keyword]) for keyword in keywords if keyword in schema)


def _unevaluated_properties(validator: Any, allowed: Any, value: Any, schema: dict[str, Any]) -> Errors:
    if not isinstance(value, dict):
        return
    rest = value
    for part in _applied(validator, value, schema):
        rest = {
            key: item
            for key, item in rest.items()
            if not _is_named(key, part)
            and not _is_accepted(validator, item, part, "additionalProperties", "unevaluatedProperties")
        }
    yield from _STANDARD["unevaluatedProperties"](validator, allowed, rest, {})


def _unevaluated_items(validator: Any, allowed: Any, value: Any, schema: dict[str, Any]) -> Errors:
    if not isinstance(value, list):
        return
    parts = _applied(validator, value, schema)
    evaluated = max(_leading_items(part, len(value)) for part in parts)
    rest = [
        item
        for item in value[evaluated:]
        if not any(_is_accepted(validator, item, part, "contains", "unevaluatedItems") for part in parts)
    ]
    yield from _STANDARD["unevaluatedItems"](validator, allowed, rest, {})


def _leading_items(schema: dict[str, Any], length: int) -> int:
    leading = schema.get("items", schema.get("prefixItems", []))
    # Before the draft of 2020, a list under `items` meant what `prefixItems` does.
    return len(leading) if isinstance(leading, list) and "additionalItems" not in schema else length


def check_against(schema: dict[str, Any], value: Any) -> None:
    """Check a value against a schema.

    Raises:
        ValueError: It does not match, in words that a model or a person can act on.
    """
    if errors := schema_errors(schema, value):
        raise ValueError("; ".join(f"{error.json_path[:1000]}: {error.message[-300:]}" for error in errors))
