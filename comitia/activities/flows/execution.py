"""One flow's function at work: it takes turns, and says after each what it waits for."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from comitia.activities.flows import endings
from comitia.activities.flows.endings import RESUME, Ending
from comitia.activities.flows.host import Host
from comitia.activities.flows.places import place_among, place_now
from comitia.activities.flows.scheduler import Branch, Scheduler
from comitia.activities.flows.steps import AskedStep, StepList
from comitia.activities.flows.threads import FlowStopped
from comitia.activities.flows.values import Whole
from comitia.activities.services import Services
from comitia.protocol.failures import Fault
from comitia.protocol.flows import FlowOpening, StepReply, StepRequest, Turn
from comitia.protocol.payload import digest
from comitia.protocol.records import Outcome
from comitia.protocol.values import as_text
from comitia.squad.flow import Flow
from comitia.squad.flow_errors import RejectedError, StepError
from comitia.squad.flow_function import FlowFunction
from comitia.squad.typed.adapter import explain

_CHANGED = (
    "Either its code was edited, or it depends on a clock, on chance or on outside data. "
    "Take the time from run.now(), and the rest from a tool. Then resume the run, which reuses "
    "every step that still matches."
)


@dataclass
class LoadedTurn:
    """A turn with the whole of its values: its replies' outputs, and first any opening's task and input."""

    turn: Turn
    values: list[Whole]


@dataclass
class _BadEnding:
    """A step that raised. Once a later step has succeeded, the flow has built on this ending."""

    step: AskedStep
    reply: StepReply
    asked_before: int


class Execution:
    """Holds a flow's suspended function. Its methods run in the flow's thread, but for `is_overdue`.

    Attributes:
        turns: How many it has taken.
        is_playing: A thread was given some turns, and has not come back from them in time.
        taken: The steps whose replies it was given in the latest turn.
        memories: What the flow's earlier runs remember, and `new_memories` what the latest turn has added.
    """

    def __init__(
        self, services: Services, function: FlowFunction[Any], opening: FlowOpening, memories: dict[str, Any]
    ) -> None:
        self.function, self.opening, self.memories = function, opening, memories
        self.turns = 0
        self.is_playing = self.is_discarded = False
        self.steps = StepList()
        self.ending: Ending | None = None
        self.taken: list[str] = []
        self.new_memories: dict[str, Any] = {}
        self._scheduler = Scheduler(self)
        self._root: Branch | None = None
        self._last_number: int = memories.get("last", 0)
        self._bad_endings: list[_BadEnding] = []
        self._latest_success = -1
        self._host = Host(services, self._scheduler, self.steps, opening)

    @property
    def has_ended(self) -> bool:
        """Whether the flow's end is settled."""
        return self.ending is not None

    def give_up(self) -> bool:
        """Take no more turns, and tell whether `close` is due. A thread that still plays sees to that."""
        self.is_discarded, self.ending = True, self.ending or Ending()
        return self._root is not None and self._root.is_running and not self.is_playing

    def is_overdue(self) -> bool:
        """Tell whether the user's code has had control for too long, or runs on after the flow's end."""
        since = self._scheduler.resumed_at
        limit = self.function.timeout.total_seconds()
        return since is not None and time.monotonic() - since > (min(limit, 1) if self.ending else limit)

    def play(self, loaded: Sequence[LoadedTurn]) -> None:
        """Take some turns, each of which must follow from what the function did in the one before."""
        for one in loaded:
            self.taken, self.new_memories, self._host.at = [], {}, one.turn.at
            if not self._follows(one.turn):
                break
            self.steps.dropped = {}
            values = iter(one.values)
            if one.turn.opening:
                self._begin(next(values), next(values))
            for reply, output in zip(one.turn.replies, values, strict=True):
                self._deliver(reply, output)
            self.turns += 1
        if self.is_discarded:
            self.close()

    def close(self) -> None:
        """Close every coroutine that is still suspended."""
        if self._root:
            self._root.stop()

    def wanted(self) -> Iterator[AskedStep]:
        """Yield the steps that should start now."""
        return (step for step in self.steps.unstarted.values() if not any(n.is_held for n in step.line()))

    def request_for(self, step: AskedStep) -> StepRequest:
        """Describe a step to the workflow, but for its input. A step keeps its number from run to run."""
        if (number := self.memories.get(f"number{step.identity}")) is None:
            number = self._last_number = self._last_number + 1
            self.new_memories |= {f"number{step.identity}": number, "last": number}
        earlier = self.memories.get(f"ending{step.identity}")
        fields = {"id": step.id, "number": number, "earlier": earlier and StepReply.model_validate(earlier)}
        return step.request.model_copy(update=fields)

    def memories_to_keep(self) -> dict[str, Any]:
        """Return what the latest turn has added.

        A dropped wait gives its event back. It loses its number too, or a resume would have that event twice.
        """
        events = self.steps.dropped_events
        return self.new_memories | {f"number{events[id]}": None for id in self.steps.dropped if id in events}

    def _follows(self, turn: Turn) -> bool:
        steps = self.steps
        if self.ending:
            if self.ending.outcome:
                self.ending = None
                self._diverge("now ends at a point from which it went on before.", None)
            return False
        for id, (number, label) in turn.started.items():
            if id not in steps.unstarted:
                other = next((step for step in steps.unstarted.values() if step.id not in turn.started), None)
                return self._diverge(
                    f"no longer asks for its step {number}/{label}{_instead(label, other)}", other
                )
            steps.started[id] = steps.unstarted.pop(id)
            self._last_number = max(self._last_number, number)
        if steps.dropped.keys() != set(turn.dropped):
            return self._diverge(
                "now abandons other steps than it did before.", next(iter(steps.started.values()), None)
            )
        return True

    def _diverge(self, difference: str, step: AskedStep | None) -> bool:
        place = step.place if step else place_among((), self.function)
        self.ending = endings.mistaken(self.function, f"{difference} {_CHANGED}", place, Fault.FLOW_CHANGED)
        return False

    def _begin(self, task: Whole, input: Whole) -> None:
        self._host.task = as_text(task.data)
        self._root = Branch(self._scheduler, self._call(task if self.opening.is_on_task else input))
        self._host.given.note(input)
        self._root.start(None)
        self._go_on()

    async def _call(self, input: Whole) -> Any:
        function, arguments = self.function, []
        for parameter in function.parameters[1:2]:
            has_default = parameter.default is not parameter.empty
            if has_default and (self.opening.is_on_task or input.data is None):
                continue
            try:
                arguments.append(input.as_type(function.takes, is_placeholder=self.opening.is_rehearsal))
            except ValueError as error:
                remedy = "Give the run an input." if self.opening.is_on_task else "Change one of the two."
                mistake = (
                    f"was given an input that does not fit '{parameter.name}': {explain(error)}. {remedy}"
                )
                self._end(endings.mistaken(function, mistake, place_among((), function), Fault.BAD_INPUT))
                return None
        returned = await function(Flow(function, self._host), *arguments)
        return self._host.dumped(returned, "returns")

    def _deliver(self, reply: StepReply, output: Whole) -> None:
        if self.ending or (step := self.steps.started.pop(reply.id, None)) is None:
            return
        self._scheduler.resumed_at = time.monotonic()
        declared = self._host.declared_type(reply)
        step.settle(reply, output, declared, is_placeholder=self.opening.is_rehearsal)
        self._scheduler.resumed_at = None
        if not reply.has_succeeded:
            self._bad_endings.append(_BadEnding(step, reply, len(self._scheduler.asked)))
            self.new_memories[f"ending{step.identity}"] = reply.compact()
        elif not step.is_sleep:
            self._latest_success = max(self._latest_success, step.order)
            self._host.given.note(output)
        self._go_on()
        self.taken.append(reply.id)

    def _go_on(self) -> None:
        self._scheduler.drain()
        root = self._root
        if self.ending or root is None or not root.is_done:
            return
        if root.error is None:
            root.value.facts = root.value.facts.citing(self._host.given.sources)
            self.ending = Ending(Outcome(), root.value)
        else:
            self._end(self._ending_over(root.error), root.error)

    def _ending_over(self, error: BaseException) -> Ending:
        for bad in self._bad_endings:
            if bad.step.error is error:
                return endings.as_its_step_did(bad.reply)
        return endings.raised(self.function, error, is_rehearsal=self.opening.is_rehearsal)

    def _end(self, ending: Ending, cause: BaseException | None = None) -> None:
        """End badly. A resume tries again the step that caused this, and those that nothing was built on."""
        if self.ending:
            return
        self.ending, causes = ending, set()
        of_steps = {id(bad.step.error) for bad in self._bad_endings}
        while cause is not None and id(cause) not in causes:
            causes.add(id(cause))
            cause = None if id(cause) in of_steps else cause.__cause__ or cause.__context__
        for bad in self._bad_endings:
            if id(bad.step.error) in causes or self._latest_success < bad.asked_before:
                self.new_memories[f"ending{bad.step.identity}"] = None

    def fail(self, mistake: str, place: str, kind: Fault = Fault.FLOW_FAILED) -> None:
        """End over a mistake in the flow's code, unless that code is only being closed."""
        if not self._scheduler.is_closing:
            self._end(endings.mistaken(self.function, mistake, place, kind))

    def time_out(self, place: str) -> None:
        """End because the flow's code held on to its thread."""
        seconds = self.function.timeout.total_seconds()
        mistake = (
            f"ran for {seconds:g} seconds without awaiting a step, so it was stopped. End its loop, "
            f"put slow or blocking work in a tool, or raise its timeout. {RESUME}"
        )
        self._end(endings.mistaken(self.function, mistake, place))

    def uphold(self, refusal: BaseException, place: str) -> None:
        """End over a step's error, which the flow's code caught and may not go on from as it tried to."""
        ending = self._ending_over(refusal)
        if isinstance(refusal, StepError) and ending.error:
            more = (
                f"The flow '{self.function.name}' ({place}) asked for it again, which could repeat the act."
            )
            ending.error = ending.error.model_copy(update={"message": f"{ending.error.message} {more}"})
        else:
            named = "RejectedError" if isinstance(refusal, RejectedError) else "TimeoutError"
            ending.remark = (
                f"The flow '{self.function.name}' ({place}) went on from a person's no without naming it, "
                f"so nothing more was started. To go on, write: except {named}."
            )
        self._end(ending, refusal)

    def recall(self, *name: Any) -> Any:
        """Return what the flow remembers under a name, unless `resume --from` has it done afresh."""
        return self.memories.get(digest(self.opening.key, *name))

    def remember(self, memory: Any, *name: Any) -> None:
        """Keep something for the runs that resume this one."""
        key = digest(self.opening.key, *name)
        self.memories[key] = self.new_memories[key] = memory

    def interrupt(self, mistake: str) -> NoReturn:
        """End over a mistake, and keep the code that is making it from going through with it."""
        self.fail(mistake, place_now(self.function))
        raise FlowStopped(mistake)


def _instead(label: str, other: AskedStep | None) -> str:
    if other is None:
        return "."
    if other.request.label != label:
        return f", and asks for '{other.request.label}' there."
    return " as it did: its input or its prompt is different."
