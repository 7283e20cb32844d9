"""Guards a run's task, input and files as it opens, unless its client has done so."""

import asyncio
from typing import Any

from comitia.activities.guards.chains import chain_of, guarded_file
from comitia.activities.services import Services
from comitia.errors import InputError
from comitia.protocol.guarding import passed_outputs
from comitia.protocol.guards import BLOCKED_TEXT, GuardPlan
from comitia.protocol.manifest import Manifest
from comitia.protocol.payload import from_json
from comitia.protocol.public import RunInput
from comitia.protocol.records import RunRef
from comitia.squad.guards.guard import Blocked, GuardError
from comitia.store import seals


async def with_whole_input(services: Services, request: RunInput) -> RunInput:
    """Return a request with its uploaded input in place."""
    if not request.input_file:
        return request
    uploaded = await asyncio.to_thread(services.store.artifacts.get, request.input_file)
    try:
        data = await asyncio.to_thread(from_json, uploaded)
    except ValueError as error:
        raise InputError(f"'input_file' is not JSON ({error}). Send other files in 'files'.") from None
    return request.model_copy(update={"input": data, "input_file": None})


async def guarded_request(
    services: Services, run: RunRef, request: RunInput, plan: GuardPlan
) -> tuple[RunInput, str | None]:
    """Return a new run's request as the guards leave it, and the reply of any that blocked it."""
    verdict = await seals.trusted(services.store, request.guarded, seals.subject_of(request))
    if verdict.failure:
        raise GuardError(verdict.failure)
    request = await with_whole_input(services, request)
    on_task, on_rest = (
        [name for name in names if name not in verdict.by] for names in (plan.task, plan.input)
    )
    if verdict.blocked or not on_task:
        return request, verdict.blocked
    task = await chain_of(services, run, on_task, "input", "message", context=request.context)
    rest = await chain_of(services, run, on_rest, "input", context=request.context)
    try:
        passed = {
            "task": await task.text(request.task or ""),
            "input": await rest.data(request.input),
            "files": [(await guarded_file(services, rest, file))[0] for file in request.files],
        }
    except Blocked as blocked:
        return request.model_copy(update={"task": BLOCKED_TEXT, "input": None, "files": []}), str(blocked)
    return request.model_copy(update=passed), None


async def guard_inherited(services: Services, manifest: Manifest, parent: Manifest) -> None:
    """Have the task and the input that a resume inherits pass the guards that it adds."""
    plan, run, earlier = manifest.guards, manifest.run, parent.guards
    for field, names, had in (("task", plan.task, earlier.task), ("input", plan.input, earlier.input)):
        added = [name for name in names if name not in had]
        if chain := await chain_of(services, run, added, "input", "message", context=manifest.context):
            data = await services.unpack(parent.run, getattr(manifest, field))
            try:
                passed = await chain.sent(data)
            except Blocked as blocked:
                passed, manifest.blocked = BLOCKED_TEXT, str(blocked)
            if passed != data:
                setattr(manifest, field, await services.pack(run, passed))


async def guarded_outputs(
    services: Services, manifest: Manifest, request: RunInput, outputs: dict[str, Any]
) -> dict[str, Any]:
    """Return the outputs that a resume sets as the guards leave them."""
    verdict = await seals.trusted(services.store, request.guarded, seals.subject_of(request))
    names = [name for name in manifest.guards.set_outputs if name not in verdict.by]
    chain = await chain_of(services, manifest.run, names, "output", "input", context=manifest.context)
    return await passed_outputs(chain, outputs)
