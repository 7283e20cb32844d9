"""One node for every item of a list. Finished items live in the store, so memory does not grow with them."""

from typing import Any

from pydantic import Field

from comitia.protocol.data import COLLECT_ITEMS, READ_ITEMS, Collecting, ItemsQuery
from comitia.protocol.payload import Payload
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.limits import MAX_FAN_OUT
from comitia.squad.patterns import Each
from comitia.workflows.step import Step, pattern
from comitia.workflows.stops import OverBudgetError, StepFailedError

_CONCURRENCY = 8


class Progress(Payload):
    """How far the list has got. `waiting` holds the items that were read and are not finished, by number."""

    total: int | None = None
    read: int = 0
    finished: int = 0
    not_ok: int = 0
    unverified: bool = False
    waiting: dict[int, Value] = Field(default_factory=dict)


@pattern("each")
async def each(step: Step, node: Each) -> Outcome:
    """Give `{item, output, ok, stop_reason}` for every item, in order."""
    progress = step.keep("progress", Progress)
    try:
        await _Crew(step, node, progress).work()
        output = await step.once("collected", Value, lambda: _collect(step))
    except OverBudgetError:
        if progress.finished:
            step.run.board.best = await _collect(step, regardless=True)
            if node.save:
                await step.save(node.save, step.run.board.best, regardless=True)
        raise
    if not progress.not_ok:
        return Outcome(output=output, unverified=progress.unverified)
    return Outcome(output=output, ok=False, stop_reason="partial", tolerated=node.on_failure == "continue")


async def _collect(step: Step, *, regardless: bool = False) -> Value:
    run = step.run
    await run.settle_records()
    return await run.call(
        COLLECT_ITEMS, Collecting(path=step.path, items=step.brief.input), regardless=regardless
    )


class _Crew:
    """A fixed number of hands, each taking the next free item."""

    def __init__(self, step: Step, node: Each, progress: Progress) -> None:
        self.step = step
        self.node = node
        self.progress = progress
        self.taken: set[int] = set()
        self.is_reading = False

    async def work(self) -> None:
        hands = self.node.concurrency or (MAX_FAN_OUT if self.node.batch else _CONCURRENCY)
        await self.step.together([self._hand] * hands)

    async def _hand(self) -> None:
        progress = self.progress
        while True:
            number = next((number for number in progress.waiting if number not in self.taken), None)
            if number is not None:
                self.taken.add(number)
                await self._do(number)
            elif progress.read == progress.total:
                return
            elif self.is_reading:
                await self.step.run.wait(lambda: not self.is_reading)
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

    async def _read_page(self) -> None:
        step, progress, child = self.step, self.progress, self.node.node
        self.is_reading = True
        page = await step.run.call(READ_ITEMS, ItemsQuery(value=step.brief.input, start=progress.read))
        items = dict(enumerate(page.items, progress.read + 1))
        progress.total, progress.read = page.total, progress.read + len(items)
        step.run.progress += 1
        step.note(total=page.total, finished=progress.finished)
        progress.waiting |= items
        if step.run.manifest.parent_run_id:
            self.taken |= items.keys()
            briefs = {
                step.path_of(child, n): step.brief_for(**self._changes(n, item)) for n, item in items.items()
            }
            await step.run.journal.fetch(
                [step.run.journal.key(path, child, brief) for path, brief in briefs.items()]
            )
            self.taken -= items.keys()
        self.is_reading = False

    async def _do(self, number: int) -> None:
        step, progress = self.step, self.progress
        try:
            outcome = await step.child(
                self.node.node, at=number, **self._changes(number, progress.waiting[number])
            )
        except StepFailedError:
            if self.node.on_failure == "fail":
                raise
            outcome = Outcome(ok=False)
        del progress.waiting[number]
        self.taken.remove(number)
        step.forget(f"{step.path}/{number}")
        progress.finished += 1
        progress.not_ok += not outcome.ok
        progress.unverified |= outcome.unverified
        step.note(finished=progress.finished, not_ok=progress.not_ok)
