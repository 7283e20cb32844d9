"""A step: one node at one path, and the means by which its pattern runs children."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from temporalio import workflow

from comitia.protocol.failures import Fault
from comitia.protocol.payload import digest
from comitia.protocol.public import StepStatus
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.node import Node
from comitia.workflows.engine.base_step import BaseStep
from comitia.workflows.engine.brief import Brief
from comitia.workflows.engine.checkpoint import OpenStep, StepEnding
from comitia.workflows.engine.place import Listing, Place
from comitia.workflows.engine.references import resolve, resolve_condition
from comitia.workflows.engine.refusals import PastRefusalError, RefusalGuard
from comitia.workflows.engine.replacements import replaced_outcome
from comitia.workflows.engine.run import Run
from comitia.workflows.engine.runtime import CancelScope, current_scope
from comitia.workflows.engine.stops import AbandonedError, OverBudgetError, StepFailedError

T = TypeVar("T")

Pattern = Callable[["StepContext", Any], Awaitable[Outcome]]
PATTERNS: dict[str, Pattern] = {}
# Shortens a step's input to a number of tokens. It runs an agent, of which the engine knows nothing.
Summariser = Callable[["StepContext", int], Awaitable[Value]]

_BYTES_PER_PERMIT = 2048


def pattern(kind: str) -> Callable[[Pattern], Pattern]:
    """Register the function that runs a kind of node."""
    return lambda function: PATTERNS.setdefault(kind, function)


class StepContext(BaseStep):
    """What a pattern is given: its step, and the means to run children below it."""

    def __init__(self, run: Run, entry: OpenStep, place: Place, brief: Brief, summarise: Summariser) -> None:
        super().__init__(run, entry, place, brief)
        self.refusals = RefusalGuard()
        self.summarise = summarise

    def path_of(self, node: Node, at: str | int | None = None, label: str | None = None) -> str:
        """Return where a child would run."""
        return self.place.below(at, label or node.label, None).path

    def brief_for(self, **changes: Any) -> Brief:
        """Return this step's brief for a child. A role and the right to revise pass down only when named."""
        return replace(self.brief, **{"role": None, "revisable": False, **changes})

    async def child(
        self,
        node: Node,
        *,
        at: str | int | None = None,
        label: str | None = None,
        work: Pattern | None = None,
        listing: Listing | None = None,
        may_be_refused: bool = False,
        **changes: Any,
    ) -> Outcome:
        """Run a node below this step, at a path that comes from its position alone.

        Args:
            at: A round, an index or the like.
            label: In place of the node's own.
            work: Runs the node in place of its kind's pattern.
            listing: Given when `at` is a position in a list whose order a resume may change.
            may_be_refused: A person's no ends this child alone, and the pattern withholds its work.
                Otherwise the step starts nothing more, and ends as the child did.
            changes: To the brief.

        Raises:
            StepFailedError: The child failed.
        """
        place = self.place.below(at, label or node.label, listing)
        ending = self._entry.finished.get(place.path)
        if ending is None:
            self.refusals.require_none()
            await self.run.take_turn()
            run, brief = self.run, self.brief_for(**changes)
            # What an open step holds is mostly its input.
            weight = (
                1 + brief.input.carried_size // _BYTES_PER_PERMIT
                if run.step_permits.is_busy(self.path)
                else 0
            )
            is_open = place.path in run.checkpoint.open
            leave = await run.step_permits.take_place(self.path, weight, is_open=is_open)
            try:
                ending = await run_step(run, place, self.path, node, brief, self.summarise, work)
            finally:
                leave()
            self._entry.finished[place.path] = ending
        if ending.outcome is None:
            assert ending.error is not None
            raise StepFailedError(ending.error.kind, ending.error.message, path="")
        if not may_be_refused:
            self.refusals.note(ending.outcome)
        return ending.outcome

    def was_skipped(self, path: str) -> bool:
        """Tell whether a finished child's `when` was false."""
        return self._entry.finished[path].skipped

    async def together(self, jobs: Iterable[Callable[[], Awaitable[T]]]) -> list[T]:
        """Run jobs at once. If one fails the others are abandoned, and all have ended before it is raised."""
        scope = CancelScope(current_scope.get(self.run.root))
        errors: list[Exception] = []

        async def guarded(job: Callable[[], Awaitable[T]]) -> Any:
            current_scope.set(scope)
            try:
                return await job()
            except Exception as error:
                errors.append(error)
                # The budget stops each job by itself, and lets what is already paid for finish.
                if not isinstance(error, OverBudgetError):
                    self.run.abandon(scope)

        tasks = [asyncio.create_task(guarded(job)) for job in jobs]
        results = [await task for task in tasks]
        self.refusals.stop_job()
        if errors:
            raise next((error for error in errors if not isinstance(error, AbandonedError)), errors[0])
        return results


async def run_step(
    run: Run,
    place: Place,
    parent: str | None,
    node: Node,
    brief: Brief,
    summarise: Summariser,
    work: Pattern | None = None,
) -> StepEnding:
    """Run a node, or reuse its journal entry, and record how it ended."""
    # A paused run enters its open steps again after a hand-over, so that their gates keep their deadlines.
    await (run.carry_on() if place.path in run.checkpoint.open else run.proceed())
    kind = node.kind if work else run.squad.kind_of(node)
    path, key = place.path, None if work else run.journal.key(place, node, brief)
    entry = run.checkpoint.begin(run.outbox, place, parent, kind, getattr(node, "name", node.label))
    step = StepContext(run, entry, _laid_out(run, place, node), brief, summarise)
    try:
        ending = await _perform(step, node, work or PATTERNS[kind], key, entry)
    except OverBudgetError:
        entry.state.stop_reason = "budget_exceeded"
        run.checkpoint.end(run.outbox, path, "cancelled", StepEnding())
        raise
    except (AbandonedError, PastRefusalError):
        # A sibling's failure may be tolerated above, and must not take a person's no with it.
        ending = StepEnding(outcome=None if run.root.is_closed else step.refusals.overruling(None))
        if ending.outcome is None:
            run.checkpoint.end(run.outbox, path, "cancelled", ending)
            raise AbandonedError from None
    except StepFailedError as error:
        error.path = path if error.path is None else error.path
        ending = StepEnding(error=error.failure)
    except Exception as error:
        # Left alone, a bug would fail the workflow task and be retried for ever.
        workflow.logger.exception("Step %s hit a bug", path, extra={"trace_id": run.ref.trace_id})
        ending = StepEnding(error=StepFailedError(Fault.INTERNAL, repr(error), path).failure)
    run.progress += 1
    if ending.error and (refused := step.refusals.overruling(None)):
        ending = StepEnding(outcome=refused)
    outcome = ending.outcome
    if outcome is None:
        run.checkpoint.end(run.outbox, path, "failed", ending)
        return ending
    is_whole = outcome.ok and outcome.stop_reason == "done" and not ending.skipped
    status: StepStatus = "skipped" if ending.skipped else "done" if outcome.ok else "stopped"
    run.checkpoint.end(run.outbox, path, status, ending, key if is_whole else None)
    if outcome.ok and not (brief.role or brief.is_intermediate or ending.skipped or outcome.output.is_null):
        run.checkpoint.best = outcome.output
    return ending


def _laid_out(run: Run, place: Place, node: Node) -> Place:
    """Children of one name are told apart by their order, which an edit of the node may change."""
    names = [child.label for _, child in node.children()]
    if len(set(names)) == len(names):
        return place
    return replace(place, layout=digest(place.layout, run.journal.definition(node)))


async def _perform(
    step: StepContext, node: Node, work: Pattern, key: str | None, entry: OpenStep
) -> StepEnding:
    run = step.run
    if key and run.manifest.parent_run_id:

        async def look_up() -> StepEnding:
            return StepEnding(outcome=await run.journal.find(run, key))

        if (found := await step.once("journal", StepEnding, look_up)).outcome:
            entry.state.reused = True
            if step.place.identity in run.manifest.replaced:
                step.note(replaced=True)
            return found
    if (replacement := run.manifest.replaced.get(step.place.identity)) is not None:
        return await _delivered(step, node, replaced_outcome(step, node, replacement))
    if node.when and not await resolve_condition(step, node.when):
        return StepEnding(
            outcome=Outcome(output=step.brief.input, unverified=step.brief.unverified), skipped=True
        )
    if node.input is not None:
        step.brief = replace(step.brief, input=await resolve(step, "input", node.input), source=None)
    if node.summarize:
        step.brief = replace(step.brief, input=await step.summarise(step, node.summarize))
    if step.brief.role:
        step.brief = replace(step.brief, is_intermediate=True)
    outcome = await work(step, node)
    return await _delivered(step, node, step.refusals.overruling(outcome) or outcome)


async def _delivered(step: StepContext, node: Node, outcome: Outcome) -> StepEnding:
    # What a tool or a person makes of a cited input rests on the same pages.
    output = (await step.pack(outcome.output)).citing(step.brief.input.all_sources)
    outcome = outcome.model_copy(update={"output": output})
    # What a person refused is no deliverable, but a draft that ran out of rounds is the best there is.
    is_refused = outcome.is_withheld or outcome.revision is not None or outcome.stop_reason == "blocked"
    if node.save and not (is_refused or outcome.output.is_null):
        await step.save(node.save, outcome.output)
    return StepEnding(outcome=outcome)
