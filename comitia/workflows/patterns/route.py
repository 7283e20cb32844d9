"""One case out of several."""

from comitia.errors import did_you_mean
from comitia.protocol.failures import Fault
from comitia.protocol.records import Outcome
from comitia.squad.node import Step
from comitia.squad.patterns import Route
from comitia.squad.references import From
from comitia.workflows.engine.references import resolve
from comitia.workflows.engine.roles import read_choice, voter
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.engine.stops import StepFailedError

_NONE_OF_THESE = "none of these"


@pattern("route")
async def route(step: StepContext, node: Route) -> Outcome:
    """Run the case that `by` names, on the route's own input."""
    if isinstance(node.by, From):
        named = await resolve(step, "by", node.by.model_dump())
    else:
        agent = step.squad.agents.get(node.by.name) if isinstance(node.by, Step) else None
        choices = [*node.cases, *([_NONE_OF_THESE] if node.default else [])]
        role = None if agent and agent.output is not None else voter(choices)
        chooser = await step.child(node.by, at="by", role=role, is_intermediate=True)
        if not chooser.ok:
            return Outcome.stopped(chooser.stop_reason, step.brief.input)
        named = chooser.output
    choice = await read_choice(step, "by", named)
    if choice not in node.cases:
        choice = step.mode.real_or(choice, in_rehearsal=next(iter(node.cases)))
    if choice is None:
        # A default is for other values. It must not hide a chooser that gives no value at all.
        raise StepFailedError(Fault.NO_ROUTE, "'by' must give text, a number, true or false, or {choice}.")
    case = node.cases.get(choice, node.default)
    if case is None:
        hint = did_you_mean(choice[:80], node.cases)
        raise StepFailedError(Fault.NO_ROUTE, f"There is no case '{choice[:80]}', and no default. {hint}")
    step.note(chosen=choice[:200], is_default=choice not in node.cases)
    return await step.child(case, role=step.brief.role, revisable=step.brief.revisable)
