"""What was shown is what runs: a tool's arguments on their way to its gate and back."""

import asyncio
from typing import Any

from comitia.activities.services import Services
from comitia.activities.typed_values import origin_of, pack_with_origin
from comitia.protocol.calls import ToolRequest
from comitia.protocol.payload import digest
from comitia.protocol.records import RunRef
from comitia.protocol.values import Value
from comitia.squad.tools.arguments import Bound
from comitia.squad.tools.tool import Tool
from comitia.squad.typed.origins import Origin, of_parts


async def bound_arguments(
    services: Services, tool: Tool[..., Any], call: ToolRequest, arguments: Any
) -> Bound:
    """Return the values to run a call with: once it is approved, exactly those that the person saw.

    Args:
        arguments: The JSON of `call.arguments`.

    Raises:
        ValueError: They do not fit the tool.
    """
    if not call.approved:
        return await _as_given(services, tool, call, call.arguments, arguments, call.positional)
    origin = await origin_of(services, call.run, call.arguments)
    if call.given and not (call.edited and origin):
        given = await services.unpack(call.run, call.given)
        fresh = await _as_given(services, tool, call, call.given, given, call.given_positional)
    else:
        fresh = await asyncio.to_thread(_bound_again, tool, arguments, origin)
    return await asyncio.to_thread(tool.binder.as_shown, fresh, arguments, origin)


async def _as_given(
    services: Services, tool: Tool[..., Any], call: ToolRequest, value: Value, given: Any, is_positional: bool
) -> Bound:
    origin = await origin_of(services, call.run, value)
    if is_positional:
        first = list(tool.input_schema.get("properties", {}))[:1]
        given, origin = dict.fromkeys(first, given), of_parts((name, origin) for name in first)
    return await asyncio.to_thread(tool.binder.bind, given, origin, from_model=call.for_agent)


def _bound_again(tool: Tool[..., Any], shown: Any, origin: Origin | None) -> Bound:
    # A gate that version 0.1.0 opened has no origin.
    return tool.binder.bind(origin["given"], from_model=True) if origin else tool.binder.bind(shown)


async def subject_of(services: Services, tool: Tool[..., Any], run: RunRef, bound: Bound) -> Value:
    """Return arguments as a gate's subject."""
    origin = tool.binder.origin_of(bound)
    subject = await pack_with_origin(services, run, bound.shown, origin)
    if origin and not await asyncio.to_thread(tool.binder.shows_all, bound):
        return subject.model_copy(update={"unseen": digest(run.lineage, origin)})
    return subject


async def edited_arguments(
    services: Services, tool: Tool[..., Any], run: RunRef, shown: Any, origin: Origin | None, edit: Any
) -> Value:
    """Return a gate's subject with the arguments that an edit names replaced.

    Raises:
        ValueError: The edit does not fit, or the tool would run with something else than it says.
    """
    if not isinstance(edit, dict):
        raise ValueError(f"give an object with any of: {', '.join(shown)}.")

    def apply() -> Bound:
        if origin is None:
            return tool.binder.as_shown(tool.binder.bind(shown | edit), shown | edit, None)
        old = tool.binder.as_shown(_bound_again(tool, shown, origin), shown, origin)
        return tool.binder.edit(old, shown, shown | edit)

    return await subject_of(services, tool, run, await asyncio.to_thread(apply))
