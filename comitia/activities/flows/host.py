"""Turns what a flow's code asks of its `Flow` into things that it can await."""

from collections.abc import Awaitable, Mapping, Sequence
from datetime import datetime
from typing import Any

from comitia.activities.flows.places import place_now
from comitia.activities.flows.scheduler import Gather, Pending, Race, Scheduler
from comitia.activities.flows.steps import AskedStep, StepList
from comitia.activities.flows.values import GivenValues, Whole, names_arguments, shape_for, type_like
from comitia.activities.services import Services
from comitia.protocol import keys
from comitia.protocol.failures import Fault
from comitia.protocol.flows import FlowOpening, StepReply, StepRequest
from comitia.protocol.payload import repaired
from comitia.squad.node import Node, Step, write_node
from comitia.squad.patterns import Approval, Wait


class Host:
    """What stands behind one flow's `Flow`.

    Attributes:
        at: The time of the turn that is being taken.
    """

    def __init__(
        self, services: Services, scheduler: Scheduler, steps: StepList, opening: FlowOpening
    ) -> None:
        self.task = ""
        self.context: Mapping[str, Any] = repaired(opening.context)
        self.at: datetime | None = None
        self.given = GivenValues()
        self._services, self._scheduler, self._steps, self._opening = services, scheduler, steps, opening
        self._owner, self._function = scheduler.owner, scheduler.owner.function

    def now(self) -> datetime:
        """Return the time at which the running coroutine first got to where it is."""
        assert self.at is not None
        marker = self._scheduler.current and self._scheduler.current.marker
        if (known := self._owner.recall("now", marker)) is None:
            self._owner.remember(known := self.at.isoformat(), "now", marker)
        return datetime.fromisoformat(known)

    def declared_type(self, reply: StepReply) -> Any:
        """Return the type that the agent or the tool behind a reply declares for its output, if any."""
        kind, _, name = ((reply.outcome and reply.outcome.output.shape) or "").partition(":")
        tool = self._services.code.tools.get(name) if kind == "tool" else None
        return tool.returns if tool else self._services.output_model(reply.model)

    def use(self, label: str, node: Node, input: Any, output: Any, key: str | None) -> Awaitable[Any]:
        """Ask for one of the flow's `uses`."""
        if label not in self._opening.uses:
            mistake = f"runs '{label}', which was not in its uses when the run began. Resume the run."
            self._owner.fail(mistake, place_now(self._function), Fault.FLOW_CHANGED)
        name, code = getattr(node, "name", ""), self._services.code
        tool = code.tools.get(name) if isinstance(node, Step) and node.input is None else None
        is_bare_call = tool is not None and input is None and not tool.input_schema.get("required")
        step = self._step(StepRequest(id="", label=label), {} if is_bare_call else input, output)
        step.request.has_named_arguments = is_bare_call or bool(
            tool and names_arguments(tool, step.input.data)
        )
        step.asks = [label, keys.value_ref(step.input.data), key]
        step.known_by = None if key is None else [label, key]
        step.likely = code.flows[name].returns if name in code.flows else None
        return step

    def built_in(self, node: Node, input: Any, output: Any) -> Awaitable[Any]:
        """Ask for an approval, a question or a wait. Its deadline and people may change between passes."""
        written = repaired(write_node(node))
        label = (node.event or "sleep") if isinstance(node, Wait) else node.kind
        step = self._step(StepRequest(id="", label=label, node=written), input, output)
        step.asks = [node.kind, label, getattr(node, "prompt", None), keys.value_ref(step.input.data)]
        if step.is_sleep:
            step.asks, step.known_by = [written], [label]
        step.likely = type_like(input) if isinstance(node, Approval) else None
        return step

    def _step(self, request: StepRequest, input: Any, output: Any) -> AskedStep:
        step = AskedStep(self._scheduler, self._steps, request, self.dumped(input, "gives a step"))
        try:
            step.output, request.output = output, shape_for(output, self._function)
        except ValueError as error:
            self._owner.fail(f"asks for an output that cannot be checked. {error}", step.place)
        return step

    def dumped(self, value: Any, verb: str) -> Whole:
        """Return a value as JSON, or end the flow if it has none."""
        try:
            return self.given.dumped(value, self._function)
        except ValueError as error:
            is_unawaited = isinstance(value, Awaitable) or "AskedStep" in str(error)
            remedy = "Put `await` before the step." if is_unawaited else "Use JSON or pydantic models."
            self._owner.fail(
                f"{verb} something that is not JSON ({error}). {remedy}", place_now(self._function)
            )
            return Whole()

    def gather(self, steps: Sequence[Any], return_exceptions: bool) -> Awaitable[Any]:
        """Wait for all."""
        return Gather(self._scheduler, steps, return_exceptions)

    def race(self, steps: Sequence[Any]) -> Awaitable[Any]:
        """Wait for the first to succeed."""
        return Race(self._scheduler, steps)

    def refuse(self, mistake: str) -> Awaitable[Any]:
        """End over a mistake in a request. No error is raised, so no `except` can hide it."""
        self._owner.fail(mistake, place_now(self._function))
        return Pending(self._scheduler)
