"""A graph of tasks: what makes one sound, and how it is carried out."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import quote

from comitia.errors import did_you_mean
from comitia.protocol.calls import Part
from comitia.protocol.catalog import Task
from comitia.protocol.failures import Fault
from comitia.protocol.payload import digest
from comitia.protocol.public import StopReason
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.limits import MAX_NAME_LENGTH
from comitia.squad.node import labels
from comitia.squad.patterns import Plan
from comitia.workflows.engine.place import Listing
from comitia.workflows.engine.roles import REVIEWER, SKEPTIC, excerpt
from comitia.workflows.engine.step import StepContext
from comitia.workflows.engine.stops import OverBudgetError, StepFailedError
from comitia.workflows.patterns.review import objection_to

# Trying again, or another way, could repeat a side effect or would only hide a mistake in the squad.
_FATAL = (Fault.OUTCOME_UNKNOWN, Fault.BROKEN_REFERENCE, Fault.BAD_INPUT, Fault.WRONG_STORE, Fault.INTERNAL)
_REFUSALS = ("rejected", "expired")


def flaw_in(tasks: list[Task], node: Plan, finished: Mapping[str, Task]) -> str | None:
    """Say what keeps a plan from running, in words for its planner."""
    agents = [executor.label for executor in node.executors]
    new = [task for task in tasks if task.id not in finished]
    ids = Counter(task.id for task in tasks)
    for task in tasks:
        name = task.id[:MAX_NAME_LENGTH]
        if not task.id.strip() or name != task.id:
            return f"The id '{name}' is blank or over {MAX_NAME_LENGTH} characters. Give a short one."
        if ids[task.id] > 1:
            return f"Two tasks have the id '{name}'. Give each its own."
        if (done := finished.get(task.id)) and (done.agent, done.task) != (task.agent, task.task):
            return f"'{name}' is the id of a finished task. Leave that task out, and give new work a new id."
        if task.agent not in agents:
            hint = did_you_mean(task.agent[:80], agents)
            return f"'{name}' is for an unknown agent '{task.agent[:80]}'. {hint}"
        if not task.task.strip():
            return f"'{name}' has a blank task. Say what is to be done."
        if unknown := [need[:80] for need in task.needs if need not in ids and need not in finished]:
            hint = did_you_mean(unknown[0], {*ids, *finished} - {task.id})
            return f"'{name}' needs '{unknown[0]}', which is not the id of a task. {hint}"
    if not new:
        return f"The plan has no {'new ' if finished else ''}tasks. Give at least one."
    if len(new) > node.max_tasks:
        return f"The plan has {len(new)} tasks, and may have {node.max_tasks}. Merge some."
    try:
        in_order(new)
    except CycleError as error:
        return f"These tasks wait for each other in a cycle: {' → '.join(error.args[1])}. Break it."
    return None


def in_order(tasks: Collection[Task]) -> list[Task]:
    """Return tasks so that each comes after those that it needs."""
    by_id = {task.id: task for task in tasks}
    order = TopologicalSorter({task.id: task.needs for task in tasks}).static_order()
    return [by_id[name] for name in order if name in by_id]


@dataclass(frozen=True)
class Setback:
    """Why a task was given up. `fault` is set if it never gave a result."""

    why: Value
    stop_reason: StopReason = "max_rounds"
    fault: StepFailedError | None = None


class TaskGraph:
    """Carries out one plan after another for a step, and keeps what they finish.

    It holds nothing that the step's finished children cannot give again after a continue-as-new.

    Attributes:
        setbacks: Those of the latest plan, by task id.
    """

    def __init__(self, step: StepContext, node: Plan) -> None:
        self.step = step
        self.node = node
        self.tasks: dict[str, Task] = {}
        self.setbacks: dict[str, Setback] = {}
        self._results: dict[str, Outcome] = {}
        self._statuses: dict[str, str] = {}
        self._listing = Listing("")

    @property
    def finished(self) -> dict[str, Task]:
        """The tasks whose results were accepted, in the order they were planned."""
        return {name: task for name, task in self.tasks.items() if name in self._results}

    @property
    def outputs(self) -> Value:
        """Their results by id."""
        return Value(parts={name: self._results[name].output for name in self.finished})

    @property
    def refusal(self) -> StopReason | None:
        """How a person stopped a task, if one did. No new plan may work around that."""
        return next((s.stop_reason for s in self.setbacks.values() if s.stop_reason in _REFUSALS), None)

    def outcome(self) -> Outcome:
        """Return the step's outcome as things stand, or raise the fault that left it with nothing."""
        if not self.setbacks:
            return Outcome(output=self.outputs, unverified=any(r.unverified for r in self._results.values()))
        faults = [setback.fault for setback in self.setbacks.values() if setback.fault]
        if not self._results and len(faults) == len(self.setbacks):
            raise faults[0]
        first = next(iter(self.setbacks.values()))
        return Outcome.stopped(self.refusal or first.stop_reason, self.outputs)

    async def carry_out(self, number: int, tasks: list[Task], notes: tuple[Part, ...] = ()) -> None:
        """Run a plan's new tasks, each as soon as its own needs are met. Setbacks stop no others."""
        new = {task.id: task for task in tasks if task.id not in self._results}
        self.tasks, self.setbacks = self.finished | new, {}
        self._listing = Listing(digest(number, [task.model_dump() for task in tasks]))
        self._statuses = dict.fromkeys(self.tasks, "done") | dict.fromkeys(new, "waiting")
        self._show()
        await self.step.together(partial(self._take_on, number, task, notes) for task in new.values())
        # The order of finishing must not reach a prompt, or a resume would pay for it again.
        self.setbacks = {name: self.setbacks[name] for name in new if name in self.setbacks}

    @contextmanager
    def keeping_best(self) -> Iterator[None]:
        """Make the finished tasks the result of a run that its budget stops in this block."""
        try:
            yield
        except OverBudgetError:
            if self._results:
                self.step.run.checkpoint.best = self.outputs
            raise

    def _show(self, task: Task | None = None, status: str = "") -> None:
        if task:
            self._statuses[task.id] = status
        shown = [
            {**t.model_dump(exclude={"task"}), "status": self._statuses[t.id]} for t in self.tasks.values()
        ]
        self.step.note(tasks=shown)

    async def _take_on(self, number: int, task: Task, notes: tuple[Part, ...]) -> None:
        def is_decided() -> bool:
            needed = {self._statuses[need] for need in task.needs}
            return needed <= {"done"} or bool(needed & {"failed", "blocked"})

        while not is_decided():
            await self.step.wait(is_decided)
        if not all(need in self._results for need in task.needs):
            return self._show(task, "blocked")
        self._show(task, "running")
        result = await self._attempts(f"{number}/{quote(task.id, safe='')}", task, notes)
        if isinstance(result, Setback):
            self.setbacks[task.id] = result
            return self._show(task, "failed")
        self._results[task.id] = result
        return self._show(task, "done")

    async def _attempts(self, place: str, task: Task, standing: tuple[Part, ...]) -> Outcome | Setback:
        step, node, brief = self.step, self.node, self.step.brief
        executor = next(executor for executor in node.executors if executor.label == task.agent)
        roles = [(j, role) for j, role in ((node.verifier, REVIEWER), (node.skeptic, SKEPTIC)) if j]
        label, *judge_labels = labels([executor, *(judge for judge, _ in roles)])
        judges = [(judge, name, role) for (judge, role), name in zip(roles, judge_labels, strict=True)]
        needed = Value(parts={need: self._results[need].output for need in task.needs})
        input = await step.pack(needed, place) if task.needs else Value()
        source = "earlier tasks" if task.needs else None
        material = (Part(value=brief.task, label="goal"), *brief.material)
        if not brief.input.is_null:
            material += (Part(value=brief.input, label="source", source=brief.source, stable=True),)
        shared: dict[str, Any] = {
            "task": Value(data=task.task),
            "steps": {},
            "fans_out": 0,
            "unverified": False,
            "listing": self._listing,
        }
        setback, notes = None, standing
        for attempt in range(1, node.max_attempts + 1):
            at = f"{place}/{attempt}"
            try:
                result = await step.child(
                    executor,
                    at=at,
                    label=label,
                    input=input,
                    source=source,
                    material=material,
                    notes=notes,
                    rejections=brief.rejections + attempt - 1,
                    **shared,
                )
            except StepFailedError as error:
                if error.kind in _FATAL:
                    raise
                setback = Setback(Value(data=error.message), "partial", error)
                # A tool has had the attempts that it declares.
                if error.kind == Fault.TOOL_FAILED:
                    break
                continue
            if not (result.ok or result.tolerated):
                why = f"{label} stopped as {result.stop_reason}: {excerpt(result.output)}"
                return Setback(Value(data=why), result.stop_reason)
            given = (Part(value=input, label="source", source=source),) if task.needs else ()
            objection = await objection_to(
                step,
                judges,
                at,
                input=result.output,
                source=label,
                material=(*material, *given),
                notes=standing,
                **shared,
            )
            if objection is None:
                return Outcome(output=result.output, unverified=result.unverified and not judges)
            if isinstance(objection, Outcome):
                return Setback(
                    Value(data=f"Its check stopped as {objection.stop_reason}."), objection.stop_reason
                )
            setback = Setback(objection.feedback.value)
            notes = (*standing, Part(value=result.output, label="previous_output"), objection.feedback)
        assert setback is not None
        return setback
