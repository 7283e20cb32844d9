"""Takes users' typed values into and out of the store, with the origins that their JSON alone would lose.

Users' validators may be slow, so they run off the event loop.
"""

import asyncio
from typing import Any

from comitia.activities.services import Services
from comitia.formats.json_schema import check_against
from comitia.protocol.manifest import Shape
from comitia.protocol.payload import repaired
from comitia.protocol.records import RunRef
from comitia.protocol.values import INLINE_BYTES, Value
from comitia.squad.typed.adapter import Typed, Valid, explain, typed_as
from comitia.squad.typed.dumps import texts_in
from comitia.squad.typed.origins import Origin
from comitia.squad.typed.snapshots import take
from comitia.store import origins


async def origin_of(services: Services, run: RunRef, value: Value) -> Origin | None:
    """Return a value's origin, touching the store only if it has one."""
    return await services.store.read(origins.read, run.lineage, value) if value.whole_origin else None


async def pack_with_origin(
    services: Services, run: RunRef, data: Any, origin: Origin | None, limit: int = INLINE_BYTES
) -> Value:
    """Return JSON as a value that points to its origin."""
    value = await services.pack(run, repaired(data), limit)
    return await services.write_patiently(origins.attach, run, value, origin) if origin else value


def shown_with_origin(typed: Typed, valid: Valid) -> tuple[Any, Origin | None]:
    """Return a value's dump, and its origin unless the dump alone gives the value again."""
    shown = typed.show(valid.value)
    if typed.loads_back(valid.value, shown):
        return shown, None
    return shown, {"snapshot": take(valid.value, disclosed=texts_in(valid.given)), "given": valid.given}


async def checked_output(
    services: Services,
    run: RunRef,
    data: Any,
    shape: Shape,
    origin: Origin | None = None,
    *,
    from_model: bool = False,
) -> Value:
    """Return an output in its final form.

    Raises:
        ValueError: It does not match its shape, in words that a model or a person can act on.
    """

    def check() -> tuple[Any, Origin | None]:
        if (model := services.output_model(shape.model)) is None:
            check_against(shape.json_schema, data)
            return data, origin
        typed = typed_as(model)
        return shown_with_origin(typed, typed.read(data) if from_model else typed.load(data, origin))

    try:
        final = await asyncio.to_thread(check)
    except ValueError as error:
        raise ValueError(explain(error)) from None
    return await pack_with_origin(services, run, *final)
