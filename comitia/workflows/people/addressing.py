"""Resolves the references in a gate's prompt and people. One that finds nobody never means anyone."""

from typing import Any

from comitia.protocol.failures import Fault
from comitia.protocol.values import as_text
from comitia.squad.limits import MAX_FAN_OUT
from comitia.squad.people import PeopleLike, listed
from comitia.squad.references import From
from comitia.workflows.engine.base_step import BaseStep
from comitia.workflows.engine.references import load, resolve
from comitia.workflows.engine.stops import StepFailedError

MAX_PROMPT_BYTES = 20_000
_NAME_CHARACTERS = 200
_PLACEHOLDER = "placeholder"


async def prompt_of(step: BaseStep, prompt: str | From) -> str:
    """Return the words to show a person."""
    if isinstance(prompt, str):
        return prompt
    words = as_text(await _found(step, "prompt", prompt))
    if not words.strip():
        raise StepFailedError(Fault.BROKEN_REFERENCE, f"The prompt '{prompt.expression}' is blank.")
    return words


async def people_of(step: BaseStep, field: str, people: PeopleLike) -> tuple[str, ...]:
    """Return the names in one of a gate's fields.

    Raises:
        StepFailedError: A reference gives anything but a name, or a list of one or more.
    """
    if all(isinstance(person, str) for person in listed(people)):
        return tuple(map(str, listed(people)))
    names: list[str] = []
    for number, person in enumerate(listed(people), 1):
        if isinstance(person, From):
            names += _names(person, await _found(step, f"{field} {number}", person))
        else:
            names.append(person)
    found = tuple(dict.fromkeys(names))
    # Nobody could sign in under a name that a rehearsal made up.
    return step.mode.real_or(found, in_rehearsal=() if _PLACEHOLDER in found else found)


def require_enough(people: tuple[str, ...], required: int) -> None:
    """Fail a step whose gate could never open."""
    if 0 < len(set(people)) < required:
        message = f"{required} different people must approve, and only these were found: {', '.join(people)}."
        raise StepFailedError(Fault.BROKEN_REFERENCE, message)


async def _found(step: BaseStep, name: str, reference: From) -> Any:
    value = await resolve(step, name, reference.model_dump(), in_rehearsal=_PLACEHOLDER)
    if value.size > MAX_PROMPT_BYTES:
        raise StepFailedError(
            Fault.BROKEN_REFERENCE,
            f"'{reference.expression}' gives {value.size:,} bytes, and a prompt or a list of people may have "
            f"{MAX_PROMPT_BYTES:,}. Show long text as the step's input.",
        )
    return await load(step, name, value, MAX_PROMPT_BYTES)


def _names(reference: From, found: Any) -> list[str]:
    # An application may know its users by number.
    given = found if isinstance(found, list) else [found]
    names = [str(name).strip() if type(name) in (str, int) else "" for name in given]
    if not 0 < len(names) <= MAX_FAN_OUT or not all(0 < len(name) <= _NAME_CHARACTERS for name in names):
        raise StepFailedError(
            Fault.BROKEN_REFERENCE,
            f"The reference '{reference.expression}' names nobody. It must give a person's name, or a list "
            f"of 1 to {MAX_FAN_OUT} names.",
        )
    return names
