"""A step: one node at one path, and the means by which its pattern runs children."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, TypeVar

from pydantic import BaseModel
from temporalio import workflow

from comitia.protocol.data import PACK_VALUE, SAVE_FILE, Packing, Saving
from comitia.protocol.failures import Fault
from comitia.protocol.payload import digest
from comitia.protocol.public import StepStatus, StoredFile
from comitia.protocol.records import Outcome
from comitia.protocol.values import INLINE_BYTES, Value
from comitia.squad.node import Node
from comitia.workflows.board import Ending, OpenStep, record
from comitia.workflows.brief import Brief
from comitia.workflows.place import Listing, Place
from comitia.workflows.references import resolve, resolve_condition
from comitia.workflows.refusals import PastRefusalError, RefusalGuard
from comitia.workflows.run import Run
from comitia.workflows.runtime import Scope, current_scope
from comitia.workflows.stops import AbandonedError, OverBudgetError, StepFailedError

Kept = TypeVar("Kept", bound=BaseModel)
T = TypeVar("T")

Pattern = Callable[["Step", Any], Awaitable[Outcome]]
PATTERNS: dict[str, Pattern] = {}

# Beyond this, a map of outputs is stored as one value.
_COMPOSED_BYTES = 4 * INLINE_BYTES


def pattern(kind: str) -> Callable[[Pattern], Pattern]:
    """Register the function that runs a kind of node."""
    return lambda function: PATTERNS.setdefault(kind, function)


class Step:
    """What a pattern sees of its place in the run.

    A pattern may be run again from its top after a continue-as-new. Children that had finished answer
    at once; anything else that must not be done twice goes through `once` or `keep`.
    """

    def __init__(self, run: Run, entry: OpenStep, place: Place, brief: Brief) -> None:
        self.run = run
        self.brief = brief
        self.place = place
        self.path = place.path
        self.refusals = RefusalGuard()
        self._entry = entry

    def key(self, *asked: Any) -> str:
        """Hash something that this step asks for, so that a resume finds the answer under the same key."""
        identity = self.place.identity
        return digest(self.run.ref.lineage, identity, self.run.journal.own_salt(identity), *asked)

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
            ending = await run_step(self.run, place, self.path, node, self.brief_for(**changes), work)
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

    def forget(self, prefix: str) -> None:
        """Drop what is kept under a name or a child's path. A long loop does so as it moves on."""
        for kept in (self._entry.finished, self._entry.kept):
            for name in [name for name in kept if f"{name}/".startswith(f"{prefix}/")]:
                del kept[name]

    def keep(self, name: str, kind: type[Kept], initial: Callable[[], Kept] | None = None) -> Kept:
        """Return a mutable object that is checkpointed with the step."""
        kept = self._entry.kept
        if name not in kept:
            kept[name] = initial() if initial else kind()
        elif isinstance(kept[name], dict):
            kept[name] = kind.model_validate(kept[name])
        value: Kept = kept[name]
        return value

    async def once(self, name: str, kind: type[Kept], work: Callable[[], Awaitable[Kept]]) -> Kept:
        """Do something, and give the same result whenever the step is run again."""
        if name not in self._entry.kept:
            self._entry.kept[name] = await work()
            self.run.progress += 1
        return self.keep(name, kind)

    def note(self, **details: Any) -> None:
        """Show small facts on the step, in the state and the record."""
        state = self._entry.state
        if (merged := {**state.details, **details}) != state.details:
            state.details = merged
            record(self.run.outbox, state)

    def set_status(self, status: StepStatus) -> None:
        """Show the step as `running` or `waiting`."""
        if self._entry.state.status != status:
            self._entry.state.status = status
            record(self.run.outbox, self._entry.state)

    async def together(self, jobs: Iterable[Callable[[], Awaitable[T]]]) -> list[T]:
        """Run jobs at once. If one fails the others are abandoned, and all have ended before it is raised."""
        scope = Scope(current_scope.get(self.run.root))
        errors: list[Exception] = []

        async def guarded(job: Callable[[], Awaitable[T]]) -> Any:
            current_scope.set(scope)
            try:
                return await job()
            except Exception as error:
                errors.append(error)
                # The budget stops each job by itself, and lets what is already paid for finish.
                scope.is_closed = scope.is_closed or not isinstance(error, OverBudgetError)

        tasks = [asyncio.create_task(guarded(job)) for job in jobs]
        results = [await task for task in tasks]
        self.refusals.stop_job()
        if errors:
            raise next((error for error in errors if not isinstance(error, AbandonedError)), errors[0])
        return results

    async def pack(self, value: Value, name: str = "output") -> Value:
        """Return a value that is small to carry, storing it if need be."""
        if value.ref or len(value.model_dump_json(exclude_defaults=True)) <= _COMPOSED_BYTES:
            return value
        return await self.once(f"pack/{name}", Value, lambda: self.run.call(PACK_VALUE, Packing(value=value)))

    async def save(self, name: str, value: Value, *, regardless: bool = False) -> None:
        """Add a value to the run's files. Inside an `each`, the item's number goes into the name."""
        path = PurePosixPath(name)
        numbered = str(path.with_stem("-".join([path.stem, *map(str, self.brief.item)])))
        request = Saving(name=numbered, value=value)
        await self.once("save", StoredFile, lambda: self.run.call(SAVE_FILE, request, regardless=regardless))


async def run_step(
    run: Run, place: Place, parent: str | None, node: Node, brief: Brief, work: Pattern | None = None
) -> Ending:
    """Run a node, or reuse its journal entry, and record how it ended."""
    await run.proceed()
    kind = node.kind if work else run.squad.kind_of(node)
    path, key = place.path, None if work else run.journal.key(place, node, brief)
    entry = run.board.begin(run.outbox, place, parent, kind, getattr(node, "name", node.label))
    step = Step(run, entry, _laid_out(run, place, node), brief)
    try:
        ending = await _perform(step, node, work or PATTERNS[kind], key, entry)
    except OverBudgetError:
        entry.state.stop_reason = "budget_exceeded"
        run.board.end(run.outbox, path, "cancelled", Ending())
        raise
    except (AbandonedError, PastRefusalError):
        # A sibling's failure may be tolerated above, and must not take a person's no with it.
        ending = Ending(outcome=None if run.root.is_closed else step.refusals.overruling(None))
        if ending.outcome is None:
            run.board.end(run.outbox, path, "cancelled", ending)
            raise AbandonedError from None
    except StepFailedError as error:
        error.path = path if error.path is None else error.path
        ending = Ending(error=error.failure)
    except Exception as error:
        # Left alone, a bug would fail the workflow task and be retried for ever.
        workflow.logger.exception("Step %s hit a bug", path, extra={"trace_id": run.ref.trace_id})
        ending = Ending(error=StepFailedError(Fault.INTERNAL, repr(error), path).failure)
    run.progress += 1
    if ending.error and (refused := step.refusals.overruling(None)):
        ending = Ending(outcome=refused)
    outcome = ending.outcome
    if outcome is None:
        run.board.end(run.outbox, path, "failed", ending)
        return ending
    is_whole = outcome.ok and outcome.stop_reason == "done" and not ending.skipped
    status: StepStatus = "skipped" if ending.skipped else "done" if outcome.ok else "stopped"
    run.board.end(run.outbox, path, status, ending, key if is_whole else None)
    if outcome.ok and not (brief.role or brief.is_aside or ending.skipped or outcome.output.is_null):
        run.board.best = outcome.output
    return ending


def _laid_out(run: Run, place: Place, node: Node) -> Place:
    """Children of one name are told apart by their order, which an edit of the node may change."""
    names = [child.label for _, child in node.children()]
    if len(set(names)) == len(names):
        return place
    return replace(place, layout=digest(place.layout, run.journal.definition(node)))


async def _perform(step: Step, node: Node, work: Pattern, key: str | None, entry: OpenStep) -> Ending:
    run = step.run
    if key and run.manifest.parent_run_id:

        async def look_up() -> Ending:
            return Ending(outcome=await run.journal.find(key))

        if (found := await step.once("journal", Ending, look_up)).outcome:
            entry.state.reused = True
            return found
    if node.when and not await resolve_condition(step, node.when):
        return Ending(
            outcome=Outcome(output=step.brief.input, unverified=step.brief.unverified), skipped=True
        )
    if node.input is not None:
        step.brief = replace(step.brief, input=await resolve(step, "input", node.input), source=None)
    if node.summarize:
        # The summariser is itself a step.
        from comitia.workflows.compaction import shortened_input

        step.brief = replace(step.brief, input=await shortened_input(step, node.summarize))
    if step.brief.role:
        step.brief = replace(step.brief, is_aside=True)
    outcome = await work(step, node)
    outcome = step.refusals.overruling(outcome) or outcome
    outcome = outcome.model_copy(update={"output": await step.pack(outcome.output)})
    # What a person refused is no deliverable, but a draft that ran out of rounds is the best there is.
    is_refused = outcome.is_withheld or outcome.revision is not None
    if node.save and not (is_refused or outcome.output.is_null):
        await step.save(node.save, outcome.output)
    return Ending(outcome=outcome)
