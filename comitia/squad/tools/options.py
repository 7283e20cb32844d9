"""Checks the options that tools and MCP servers share, so that none is misread or dropped."""

from collections.abc import Callable, Iterable
from typing import Any

from comitia.squad.people import listed, references_among
from comitia.squad.references import From

DEFAULT_RESULT_TOKENS = 25_000


def checked_switch(option: str, value: Any, also: str = "") -> bool:
    """Read an option that is on or off. Text is refused, since "false" would count as on."""
    if value not in (None, False, True):
        raise ValueError(f"'{option}' is True or False{also}, not {value!r:.80}.")
    return bool(value)


def checked_result_tokens(value: Any) -> int | None:
    """Read the limit on what a model is shown of a result."""
    if value is not None and (type(value) is not int or value < 1):
        raise ValueError(
            f"'max_result_tokens' is a whole number above 0, or None for no limit, not {value!r:.80}."
        )
    return value


def checked_gate(
    approval: Any, approvers: Any, required: Any, timeout: Any
) -> tuple[bool | Callable[..., Any], tuple[str | From, ...]]:
    """Return a gate's condition and its approvers.

    Raises:
        ValueError: The settings do not make a gate that could open, or they belong to no gate.
    """
    if not callable(approval):
        approval = checked_switch("approval", approval, ", or a function that says when")
    approvers = listed(approvers)
    if isinstance(approvers, str | bytes | dict) or not isinstance(approvers, Iterable):
        raise ValueError(f"'approvers' is a list of names. Write approvers=[{approvers!r:.80}].")
    people = list(approvers)
    if not all(isinstance(name, From) or (isinstance(name, str) and name.strip()) for name in people):
        raise ValueError(f"Each of 'approvers' is a person's name or a From, and it has {people!r:.200}.")
    # A set's order differs from process to process, and an approval is bound to its gate's rule.
    people = sorted(people, key=str) if isinstance(approvers, set | frozenset) else people
    are_all_named = people and not references_among(people)
    if not isinstance(required, int) or required < 1 or (are_all_named and required > len(set(people))):
        raise ValueError("'required' must be from 1 to the number of approvers.")
    if approval is False and (people or required > 1 or timeout is not None):
        raise ValueError("It has approval settings but no gate. Add approval=True.")
    return approval, tuple(people)
