"""One node for every item of a list. Finished items live in the store, so memory does not grow with them."""

from typing import Any

from pydantic import Field

from comitia.protocol.data import COLLECT_ITEMS, READ_ITEMS, CollectRequest, ItemsQuery, Slot
from comitia.protocol.payload import Payload
from comitia.protocol.records import Outcome, RefusalReason
from comitia.protocol.values import Value
from comitia.squad.limits import MAX_FAN_OUT
from comitia.squad.patterns import Each
from comitia.workflows.engine.place import Listing
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.engine.stops import OverBudgetError, StepFailedError

_CONCURRENCY = 8


class EachProgress(Payload):
    """How far the list has got.

    Attributes:
        waiting: The items that were read and are not finished, by number.
        slots: Of those of them that a resume has moved or added.
        refused: How a person refused an item, if one did.
    """

    total: int | None = None
    read: int = 0
    finished: int = 0
    not_ok: int = 0
    unverified: bool = False
    waiting: dict[int, Value] = Field(default_factory=dict)
    slots: dict[int, Slot] = Field(default_factory=dict)
    refused: RefusalReason | None = None


@pattern("each")
async def each(step: StepContext, node: Each) -> Outcome:
    """Give `{item, output, ok, stop_reason}` for every item, in order."""
    progress = step.keep("progress", EachProgress)
    try:
        await _ItemWorkers(step, node, progress).work()
        output = await step.once("collected", Value, lambda: _collect(step))
    except OverBudgetError:
        if progress.finished:
            step.run.checkpoint.best = await _collect(step, even_if_stopped=True)
            if node.save:
                await step.save(node.save, step.run.checkpoint.best, even_if_stopped=True)
        raise
    if not progress.not_ok:
        return Outcome(output=output, unverified=progress.unverified)
    tolerated = node.on_failure == "continue"
    # A list that stops here, or that is to give a verdict or a vote, is not a hole to go around either.
    refused = None if tolerated and step.brief.role is None else progress.refused
    return Outcome(
        output=output, ok=False, stop_reason="partial", tolerated=tolerated and not refused, refused=refused
    )


async def _collect(step: StepContext, *, even_if_stopped: bool = False) -> Value:
    run = step.run
    await run.settle_records()
    return await run.call(
        COLLECT_ITEMS, CollectRequest(path=step.path, items=step.brief.input), even_if_stopped=even_if_stopped
    )


class _ItemWorkers:
    """A fixed number of jobs, each of which takes the next free item until none is left."""

    def __init__(self, step: StepContext, node: Each, progress: EachProgress) -> None:
        self.step = step
        self.node = node
        self.progress = progress
        self.taken: set[int] = set()
        self.is_reading = False
        self.layout = step.brief.input.fingerprint

    async def work(self) -> None:
        concurrency = self.node.concurrency or (MAX_FAN_OUT if self.node.batch else _CONCURRENCY)
        await self.step.together([self._work_on_items] * concurrency)

    async def _work_on_items(self) -> None:
        progress = self.progress
        while True:
            number = next((number for number in progress.waiting if number not in self.taken), None)
            if number is not None:
                self.taken.add(number)
                await self._do(number)
            elif progress.read == progress.total:
                return
            elif self.is_reading:
                await self.step.wait(lambda: not self.is_reading)
            else:
                await self._read_page()

    def _changes(self, number: int, item: Value) -> dict[str, Any]:
        brief = self.step.brief
        return {
            "input": item,
            "source": None,
            "shows_files": False,
            "repeats": False,
            "fans_out": 0,
            "batch": brief.batch or self.node.batch,
            "item": (*brief.item, number),
        }

    def _listing(self, number: int) -> Listing:
        return Listing(self.layout, self.progress.slots.get(number))

    async def _read_page(self) -> None:
        step, progress, child = self.step, self.progress, self.node.node
        self.is_reading = True
        query = ItemsQuery(value=step.brief.input, start=progress.read, place=step.place.identity)
        page = await step.call(READ_ITEMS, query)
        items = dict(enumerate(page.items, progress.read + 1))
        progress.total, progress.read = page.total, progress.read + len(items)
        step.run.progress += 1
        step.note(total=page.total, finished=progress.finished)
        progress.waiting |= items
        progress.slots |= page.slots
        if step.manifest.parent_run_id:
            self.taken |= items.keys()
            briefs = {
                step.place.below(n, child.label, self._listing(n)): step.brief_for(**self._changes(n, item))
                for n, item in items.items()
            }
            await step.run.journal.fetch(
                step.run, [step.run.journal.key(place, child, brief) for place, brief in briefs.items()]
            )
            self.taken -= items.keys()
        self.is_reading = False

    async def _do(self, number: int) -> None:
        step, progress = self.step, self.progress
        try:
            outcome = await step.child(
                self.node.node,
                at=number,
                listing=self._listing(number),
                may_be_refused=True,
                **self._changes(number, progress.waiting[number]),
            )
        except StepFailedError:
            if self.node.on_failure == "fail":
                step.note(not_ok=progress.not_ok + 1)
                raise
            outcome = Outcome(ok=False)
        del progress.waiting[number]
        progress.slots.pop(number, None)
        self.taken.remove(number)
        step.forget(f"{step.path}/{number}")
        progress.finished += 1
        progress.not_ok += not outcome.ok
        progress.refused = progress.refused or outcome.refusal
        progress.unverified |= outcome.unverified
        step.note(finished=progress.finished, not_ok=progress.not_ok)
