"""A user's regular expression, searched for in a model's text without freezing the process."""

import re
from collections.abc import Callable
from functools import lru_cache

import regex
from pydantic_core import SchemaError, SchemaValidator, core_schema

from comitia.formats.text import well_formed

# Rust's engine accepts these and reads them differently: `\<` as a word's start, `[[]` as a nested class.
_DIFFERENT_IN_RUST = re.compile(r"\\[<>]|&&|--|~~|\[[^\[\]]*+\[")


def is_found(pattern: str, text: str, seconds: float) -> bool:
    """Tell whether a pattern matches anywhere in a text.

    Most patterns go to pydantic's engine, which takes linear time. One that looks around or refers back needs
    an engine that backtracks, which lets other threads run and gives up after `seconds`.

    Raises:
        TimeoutError: It gave up.
        ValueError: The pattern is not a regular expression.
    """
    if matches := _linear(pattern):
        return matches(well_formed(text))
    try:
        return bool(regex.search(pattern, text, timeout=max(seconds, 0.001), concurrent=True))
    except regex.error as error:
        raise ValueError(f"the schema's pattern {pattern[:100]!r} is not valid ({error})") from None


@lru_cache(maxsize=256)
def _linear(pattern: str) -> Callable[[str], bool] | None:
    if _DIFFERENT_IN_RUST.search(pattern):
        return None
    try:
        return SchemaValidator(
            core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
        ).isinstance_python
    except SchemaError:
        return None
