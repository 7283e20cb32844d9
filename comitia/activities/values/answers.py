"""Checks a person's answer against what the question allows."""

import asyncio
from contextlib import suppress
from typing import Any

from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.activities.typed_values import checked_output
from comitia.claude.reply_json import parse_json
from comitia.errors import did_you_mean
from comitia.formats.text import normalized
from comitia.protocol.data import CHECK_ANSWER, AnswerCheck, CheckedValue
from comitia.protocol.values import as_text

_TRUTH_VALUES = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


@implements(CHECK_ANSWER)
async def check_answer(services: Services, request: AnswerCheck) -> CheckedValue:
    """Return an answer in its final form, or say why it does not fit."""
    answer = request.answer
    if request.choices:
        words = as_text(answer)
        alike = (choice for choice in request.choices if _loosely(choice) == _loosely(words))
        if (answer := words if words in request.choices else next(alike, None)) is None:
            hint = did_you_mean(words[:80], request.choices)
            return CheckedValue(problem=f"it is not one of the choices. {hint}")
    if request.shape is None:
        return CheckedValue(value=await services.pack(request.run, answer))
    problem = None
    for reading in await asyncio.to_thread(_readings, answer):
        try:
            return CheckedValue(value=await checked_output(services, request.run, reading, request.shape))
        except ValueError as error:
            if problem is None or _is_meant(reading, request.shape.json_schema):
                problem = str(error)
    return CheckedValue(problem=problem)


def _is_meant(spelled: Any, schema: dict[str, Any]) -> bool:
    """Tell whether to explain a misfit by the value that a text spells. `12345` may be a wrong postcode."""
    kinds = schema.get("type", ())
    return not isinstance(spelled, bool) and "string" not in ([kinds] if isinstance(kinds, str) else kinds)


def _loosely(words: str) -> str:
    return normalized("NFC", words).strip().casefold()


def _readings(answer: Any) -> list[Any]:
    """A terminal or a form gives only text, which may spell a number, a truth value or any other JSON."""
    if not isinstance(answer, str):
        return [answer]
    if _loosely(answer) in _TRUTH_VALUES:
        return [answer, _TRUTH_VALUES[_loosely(answer)]]
    with suppress(ValueError):
        return [answer, parse_json(answer)]
    return [answer]
