"""Resolves references: here when the values are inline, and in an activity when they are in the store."""

import re
from typing import Any

from comitia.protocol.data import FILL_TEMPLATE, PACK_VALUE, PAGE_BYTES, FillRequest, PackRequest
from comitia.protocol.failures import Fault
from comitia.protocol.values import INLINE_BYTES, Value
from comitia.squad.references import BrokenReferenceError, From, expressions_in, fill, is_reference
from comitia.workflows.engine.base_step import BaseStep
from comitia.workflows.engine.stops import StepFailedError

_PLAIN_PATH = re.compile(r"\w+(?:\.\w+|\[\d+\])*")


async def resolve(step: BaseStep, name: str, template: Any, *, in_rehearsal: Any = "placeholder") -> Value:
    """Fill a template from the step's task, input, context and earlier steps.

    Args:
        name: Under which the step keeps the result.
        in_rehearsal: Stands in for what a placeholder cannot provide.
    """
    brief, manifest = step.brief, step.manifest
    text = " ".join(expressions_in(template))
    roots = {
        "task": brief.task,
        "input": brief.input,
        "context": Value(data=manifest.context),
        "steps": Value(parts=_mentioned_steps(text, brief.steps)),
    }
    # A whole value is handed on as it is, which keeps its schema for a later edit.
    whole = {"input": brief.input, "task": brief.task} | {f"steps.{key}": v for key, v in brief.steps.items()}
    if is_reference(template) and not whole.get(template["from"], Value()).is_null:
        return whole[template["from"]]
    scope = {root: value if root in text or "@" in text else Value() for root, value in roots.items()}
    try:
        filled = (await _filled(step, name, template, Value(parts=scope))).citing(
            Value(parts=scope).all_sources
        )
        origin = _origin_of(template, Value(parts=scope))
        return filled.model_copy(update={"origin": origin}) if origin else filled
    except StepFailedError as error:
        if step.mode.is_rehearsal and error.kind == Fault.BROKEN_REFERENCE and "context" not in text:
            step.note(**{f"unresolved_{name}": error.message})
            return Value(data=in_rehearsal)
        raise


def _origin_of(template: Any, scope: Value) -> dict[str, Any] | None:
    """Point to the origins of the typed values that a template takes over by a plain path."""
    if is_reference(template):
        if not _PLAIN_PATH.fullmatch(template["from"]):
            return None
        keys = re.findall(r"\w+", template["from"])
        while keys and scope.parts is not None:
            scope = scope.parts.get(keys.pop(0), Value())
        origin = scope.whole_origin
        return {"of": origin, "at": keys} if origin and keys else origin
    if not isinstance(template, dict | list):
        return None
    members = template.items() if isinstance(template, dict) else enumerate(template)
    parts = {str(key): origin for key, member in members if (origin := _origin_of(member, scope))}
    return {"parts": parts} if parts else None


def _mentioned_steps(text: str, steps: dict[str, Value]) -> dict[str, Value]:
    """Blank the outputs that no expression can reach, or every item of an `each` would load them all."""
    ids = re.findall(r"\bsteps\b(?:\.(\w+))?", text)
    if "" in ids or "@" in text:
        return steps
    return {name: value if name in ids else Value() for name, value in steps.items()}


async def pick(step: BaseStep, name: str, expression: str, value: Value) -> Value:
    """Evaluate an expression in which `input` is a value, wherever that value is."""
    return await _filled(step, name, {"from": expression}, Value(parts={"input": value}))


async def _filled(step: BaseStep, name: str, template: Any, scope: Value) -> Value:
    if not scope.is_inline:
        request = FillRequest(template=template, scope=scope)
        return await step.once(f"reference/{name}", Value, lambda: step.call(FILL_TEMPLATE, request))
    try:
        return await step.pack(Value(data=fill(template, scope.inline())), name)
    except BrokenReferenceError as error:
        raise StepFailedError(Fault.BROKEN_REFERENCE, str(error)) from None


async def resolve_condition(step: BaseStep, when: From) -> bool:
    """Evaluate a `when`. Anything but true or false fails, so that a mistake cannot skip a gate."""
    value = await resolve(step, "when", when.model_dump(), in_rehearsal=True)
    if isinstance(value.data, bool) or step.mode.is_rehearsal:
        return value.data is not False
    raise StepFailedError(
        Fault.BROKEN_REFERENCE,
        f"'when' must be true or false, and '{when.expression}' is neither. Compare it with something.",
    )


async def load(step: BaseStep, name: str, value: Value, limit: int = 16 * INLINE_BYTES) -> Any:
    """Bring a value into the workflow, for a pattern that must decide on it."""
    if not value.is_inline:
        request = PackRequest(value=value, limit=min(limit, PAGE_BYTES))
        value = await step.once(f"load/{name}", Value, lambda: step.call(PACK_VALUE, request))
    if not value.is_inline:
        raise StepFailedError(
            Fault.INVALID_OUTPUT, f"The {name} has {value.size:,} bytes; the limit is {limit:,}."
        )
    return value.inline()
