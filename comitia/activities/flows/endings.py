"""How a flow ends: with an output, at a limit, over a person's no, or with a fault that names its line."""

import inspect
import re
import traceback
from dataclasses import dataclass
from typing import Any, get_args

from comitia.activities.flows.places import is_users, place_of
from comitia.activities.flows.scheduler import USES_AN_UNAWAITED_STEP
from comitia.activities.flows.threads import AWAITS_SOMETHING_ELSE
from comitia.activities.flows.values import Whole
from comitia.activities.services import log
from comitia.protocol.failures import Fault
from comitia.protocol.flows import StepReply
from comitia.protocol.payload import repaired
from comitia.protocol.public import Failure, StopReason
from comitia.protocol.records import Outcome
from comitia.squad.flow_errors import RejectedError, StepError
from comitia.squad.flow_function import FlowFunction

RESUME = "A resume then reuses its finished steps."
_UNAWAITED = re.compile(r"\b(AskedStep|Gather|Race)('| object)")
_LIMITS = [reason for reason in get_args(StopReason) if reason != "done"]


@dataclass
class Ending:
    """A fault, or an outcome whose output, if it is not a step's own, has yet to be stored."""

    outcome: Outcome | None = None
    output: Whole | None = None
    error: Failure | None = None
    remark: str | None = None


def mistaken(
    function: FlowFunction[Any], mistake: str, place: str, kind: Fault = Fault.FLOW_FAILED
) -> Ending:
    """End over a mistake, whose words go on from the flow's name."""
    message = f"The flow '{function.name}' ({place}) {mistake.strip()}"
    return Ending(error=Failure(kind=kind.value, message=repaired(message)[:2000]))


def as_its_step_did(reply: StepReply) -> Ending:
    """End as a step did whose error the flow let pass."""
    if reply.outcome is None:
        return Ending(error=reply.error)
    return Ending(reply.outcome.model_copy(update={"named": {}}))


def raised(function: FlowFunction[Any], error: BaseException, *, is_rehearsal: bool) -> Ending:
    """End over an error that the flow's own code raised."""
    place = place_of(error, function)
    if isinstance(error, RejectedError) or (isinstance(error, StepError) and error.stop_reason):
        reason = error.stop_reason if isinstance(error, StepError) else "rejected"
        if reason not in _LIMITS:
            return mistaken(function, f"stops with '{reason}'. Choose from: {', '.join(_LIMITS)}.", place)
        try:
            output = Whole.of(error.output, function)
        except ValueError as problem:
            return mistaken(function, f"stops with an output that is not JSON: {problem}", place)
        outcome = Outcome.model_validate({"ok": False, "stop_reason": reason})
        return Ending(outcome.model_copy(update={"unverified": reason == "max_rounds"}), output)
    said = "".join(traceback.format_exception_only(error)).strip()[:1000].rstrip(".")
    if isinstance(error, StepError):
        kind = next((kind for kind in Fault if kind == error.kind != Fault.TERMINATED), Fault.FLOW_FAILED)
        return mistaken(function, f"gave up: {error}", place, kind)
    log.warning("The flow %s failed", function.name, exc_info=error)
    if _came_from_a_librarys_coroutine(error, function):
        return mistaken(function, f"{AWAITS_SOMETHING_ELSE} It raised {said}.", place)
    if isinstance(error, AttributeError | TypeError) and _UNAWAITED.search(said):
        return mistaken(function, f"{USES_AN_UNAWAITED_STEP} It raised {said}.", place)
    hint = " In a rehearsal, steps and events give only placeholders." if is_rehearsal else ""
    return mistaken(function, f"raised {said}.{hint} Mend it. {RESUME}", place)


def _came_from_a_librarys_coroutine(error: BaseException, function: FlowFunction[Any]) -> bool:
    """Only frames below the user's last line count, since Comitia's own coroutine calls the function."""
    is_awaited = False
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_users(frame, function):
            return is_awaited
        is_awaited |= bool(frame.f_code.co_flags & inspect.CO_COROUTINE)
    return False
