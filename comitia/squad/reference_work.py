"""Keeps the work of a reference in proportion to the data that it is given.

Each `| [@, @]` in an expression doubles its value, and small values are resolved inside the workflow. Work is
counted and not timed, so that a replay reaches the same answer.
"""

import math
from functools import cached_property
from typing import Any

from jmespath.functions import Functions

FREE_WORK = 50_000
WORK_PER_VALUE = 100
_CHARACTERS_PER_VALUE = 16


class TooMuchWorkError(Exception):
    """References did more work than their data allows."""


def require_json(value: Any) -> None:
    """Refuse the two things that JMESPath can make and JSON cannot hold."""
    if isinstance(value, float) and not math.isfinite(value):
        raise TypeError("its value is not a finite number")
    if hasattr(value, "expression"):
        raise TypeError("& belongs only in the argument of a function such as sort_by")


class WorkMeter:
    """Counts the steps that a template's references take, and the values that they make."""

    def __init__(self, scope: Any) -> None:
        self._scope = scope
        self._spent = 0
        # Each value is kept beside its size, so that its id cannot pass to another.
        self._sizes: dict[int, tuple[Any, int]] = {}

    def charge(self, work: int) -> None:
        """Count some work, and raise `TooMuchWorkError` if it passes the limit."""
        self._spent += work
        if self._spent > FREE_WORK and self._spent > self._limit:
            raise TooMuchWorkError

    def charge_for(self, value: Any) -> None:
        """Count a value as it would be written out, with each shared part repeated."""
        self.charge(self._size(value))

    @cached_property
    def _limit(self) -> int:
        return FREE_WORK + WORK_PER_VALUE * self._size(self._scope)

    def _size(self, value: Any) -> int:
        if not isinstance(value, dict | list):
            require_json(value)
            return 1 + (len(value) // _CHARACTERS_PER_VALUE if isinstance(value, str) else 0)
        if id(value) not in self._sizes:
            parts = [*value, *value.values()] if isinstance(value, dict) else value
            self._sizes[id(value)] = (value, 1 + sum(map(self._size, parts)))
        return self._sizes[id(value)][1]


class MeteredFunctions(Functions):
    """JMESPath's functions, where `join` pays first: it repeats its separator for every item."""

    def __init__(self, meter: WorkMeter) -> None:
        self._meter = meter

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        match function_name, resolved_args:
            case "join", [str(separator), list(items)]:
                self._meter.charge(len(separator) * len(items) // _CHARACTERS_PER_VALUE)
        return super().call_function(function_name, resolved_args)
