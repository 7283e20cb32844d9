"""Guards what a flow returns, between its end and its record."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from comitia.activities.flows.endings import Ending
from comitia.activities.flows.values import Whole, shape_for
from comitia.activities.guards.chains import chain_of
from comitia.activities.services import Services
from comitia.protocol.failures import Fault
from comitia.protocol.flows import FlowRequest
from comitia.protocol.public import Failure
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.flow_function import FlowFunction
from comitia.squad.guards.chain import words_of
from comitia.squad.guards.guard import Blocked, GuardError


async def guarded_ending(
    services: Services, request: FlowRequest, function: FlowFunction[Any], ending: Ending
) -> Ending:
    """Return an ending with its output as the guards leave it, or the one that says why they leave none."""
    if not (request.guards and ending.outcome and (output := ending.output)):
        return ending
    chain = await chain_of(services, request.run, request.guards, "output", source=request.flow)
    spared = set[str]()
    with suppress(ValueError):
        spared = words_of(shape.json_schema) if (shape := shape_for(function.returns, function)) else spared
    try:
        data, origin = await chain.data(output.data, spared), output.origin
        # An origin gives the typed value back as it was, with the fields that its JSON leaves out.
        if origin and (data != output.data or not await chain.leaves_alone(origin, spared)):
            origin = None
    except Blocked as blocked:
        # A person's no stays the reason, so that no pattern goes on past it.
        outcome = ending.outcome if ending.outcome.refusal else Outcome.stopped("blocked", Value())
        return replace(ending, outcome=outcome, output=Whole(str(blocked)))
    except GuardError as error:
        return Ending(error=Failure(kind=Fault.GUARD_FAILED.value, message=str(error)))
    return replace(ending, output=replace(output, data=data, origin=origin))
