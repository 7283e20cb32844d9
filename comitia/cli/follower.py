"""Follows a run to its end, or to a wait that nobody here will answer."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from rich.live import Live
from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError

from comitia.cli import gate_dialogue, output, views
from comitia.errors import InputError, UnavailableError
from comitia.protocol.failures import RefusedError
from comitia.protocol.public import Answer, Gate, RunState
from comitia.starter import Client, RunHandle
from comitia.starter.handle import rest_after
from comitia.store.records import chat, reading, runs
from comitia.worker.on_demand import is_polled

T = TypeVar("T")

_POLL_SECONDS = 0.15
_RECONCILE_SECONDS = 2
_HOOK_SECONDS = 30
_WORKER_SECONDS = 30
_LINES_AROUND_TREE = 4
_RECENT_MESSAGES = 20
_END = "/end"


class Follower:
    """Shows a run's progress on standard error and, at a terminal, asks what the run asks.

    Attributes:
        answer: The last reply to a message sent from here.
    """

    def __init__(self, client: Client, run: RunHandle[Any], *, asks: bool, by: str | None = None) -> None:
        self.run = run
        self.answer: Answer | None = None
        self._client, self._asks, self._by = client, asks, by
        self._answered: dict[str, Gate | None] = {}
        self._is_chatting, self._has_chatted = asks, False
        self._reconciled, self._saw_worker = 0.0, time.monotonic()
        self._logged: set[str] = set()
        self._awaited: set[str] = set()
        self._console = output.console(stderr=True)

    async def skip_the_past(self) -> None:
        """Leave the steps that have already ended out of the log."""
        self._logged = {step.path for step in (await self._look()).steps if step.ended_at}

    def decided(self, gate: Gate) -> None:
        """Say what a decision did, and do not ask about that gate again."""
        self._answered[gate.id] = gate
        if gate.status == "pending":
            output.note(f"Approved {gate.id}: {len(gate.decisions)} of {gate.required} approvals.")
        else:
            output.note(f"{gate.status.capitalize()} {gate.id}.", "green")

    async def follow(self) -> RunState:
        """Return the run's state once it has ended, or has nothing to do but wait for a person."""
        while True:
            state = await self._watch(self._wants_attention)
            if not state.is_open:
                await self.run.closed()
            elif gate := self._unasked(state):
                await self._ask(state, gate)
                continue
            elif self._is_my_turn(state):
                await self._chat()
                continue
            await self._let_hooks_finish(state)
            return state

    async def say(
        self, message: str | None, *, end: bool = False, id: str | None = None, by: str | None = None
    ) -> None:
        """Send a message, and wait for its reply unless an approval or a pause comes first."""
        known = {gate.id for gate in (await self._look()).pending_approvals}
        store = self._client.store
        lineage = (await store.read(runs.find, self.run.run_id)).lineage
        last = await store.read(chat.last_number, lineage)

        async def is_held_up(state: RunState) -> bool:
            if state.paused and await store.read(chat.is_waiting, lineage, last, id):
                return await self._is_idle()
            return any(gate.id not in known for gate in state.pending_approvals)

        saying = self.run.say(message, end=end, id=id, by=by or self._by)
        self.answer = await _unless(saying, self._watch(is_held_up))
        if self.answer and self.answer.ended and self.answer.agent and not end:
            # The agent has ended the conversation, and what is printed next is the run's own result.
            _show_reply(self.answer)
            self.answer = None

    async def last_reply(self) -> Answer | None:
        """Return what a listening run said last."""
        if self.answer:
            return self.answer
        replies = [
            said for said in await self.run.messages(limit=_RECENT_MESSAGES) if said.role == "assistant"
        ]
        return replies[-1].as_answer() if replies else None

    async def _look(self) -> RunState:
        is_due = time.monotonic() - self._reconciled >= _RECONCILE_SECONDS
        state = await self.run.recorded_state(reconcile=is_due)
        self._reconciled = time.monotonic() if is_due else self._reconciled
        if state.is_open:
            self.run.raise_if_stuck()
        if state.status in ("pending", "running") and time.monotonic() - self._saw_worker > _WORKER_SECONDS:
            self._saw_worker = time.monotonic()
            await self._require_worker()
        return state

    async def _require_worker(self) -> None:
        """Raise if no worker polls the run's queue. One that was listed at the start may have been dead."""
        workflow = (await self._client.connection.get()).get_workflow_handle(self.run.workflow_id)
        try:
            queue = (await workflow.describe(rpc_timeout=timedelta(seconds=5))).task_queue
            if await is_polled(self._client, queue, patient=True):
                return
        except (RPCError, UnavailableError):
            return
        raise UnavailableError(
            f"No worker serves the run's task queue, '{queue}'. It goes on once one does: "
            f"{output.command('worker', 'FILES', '--task-queue', queue)}"
        )

    async def _watch(self, is_enough: Callable[[RunState], Coroutine[Any, Any, bool]]) -> RunState:
        with self._display() as draw:
            while True:
                looked = time.monotonic()
                draw(state := await self._look())
                rest = rest_after(looked)
                if await is_enough(state):
                    return state
                await asyncio.sleep(max(_POLL_SECONDS, rest))

    @contextmanager
    def _display(self) -> Iterator[Callable[[RunState], None]]:
        if not self._console.is_interactive:
            yield self._log
            return
        height = max(3, self._console.height - _LINES_AROUND_TREE)
        with Live(console=self._console, transient=True, auto_refresh=False) as live:
            yield lambda state: live.update(views.overview(state, height=height, is_live=True), refresh=True)

    def _log(self, state: RunState) -> None:
        parents = {step.parent for step in state.steps}
        for step in state.steps:
            if step.ended_at and step.path not in self._logged and step.path not in parents:
                self._logged.add(step.path)
                output.note(views.step_line(step))
        for outage in state.waiting_for:
            if outage.model not in self._awaited:
                output.note(views.outage_line(outage))
        self._awaited = {outage.model for outage in state.waiting_for}

    def show_tree(self, state: RunState) -> None:
        """Leave the tree on a terminal, where the live one has gone."""
        if self._console.is_interactive and state.steps:
            height = max(3, self._console.height - _LINES_AROUND_TREE)
            self._console.print(views.overview(state, height=height), "")
        elif state.steps:
            output.note(views.heading(state) + output.text(f"  {views.spending(state.usage, state.budget)}"))

    def _unasked(self, state: RunState) -> Gate | None:
        fresh = (g for g in state.pending_approvals if g.id not in self._answered and not _is_overdue(g))
        return next(fresh, None) if self._asks else None

    def _is_my_turn(self, state: RunState) -> bool:
        return self._is_chatting and state.listening and not state.paused

    async def _wants_attention(self, state: RunState) -> bool:
        if not state.is_open or self._unasked(state):
            return True
        is_waiting = state.status == "waiting_human" or state.paused or views.waits_long(state)
        if not is_waiting or any(map(self._is_outdated, state.pending_approvals)):
            return False
        # Other branches go on beside a gate, and would stall if this command's worker left now.
        is_held_up = state.waiting_for or any("waiting_for_limit" in step.details for step in state.steps)
        return (state.paused or not is_held_up) and await self._is_idle() and await self._look() == state

    def _is_outdated(self, gate: Gate) -> bool:
        mine = self._answered.get(gate.id)
        return _is_overdue(gate) or (mine is not None and len(gate.decisions) < len(mine.decisions))

    async def _is_idle(self) -> bool:
        temporal = await self._client.connection.get()
        try:
            found = await temporal.get_workflow_handle(self.run.workflow_id).describe(
                rpc_timeout=timedelta(seconds=5)
            )
        except RPCError:
            return False
        raw = found.raw_description
        return not (raw.pending_activities or raw.HasField("pending_workflow_task") or found.close_time)

    async def _ask(self, state: RunState, gate: Gate) -> None:
        self.show_tree(state)
        dialogue = gate_dialogue.GateDialogue(self.run, state, gate, self._by)
        self._answered[gate.id] = None

        async def ask() -> bool:
            if decided := await dialogue.ask():
                self.decided(decided)
            return True

        async def closed_elsewhere() -> None:
            while gate.id in [g.id for g in (await self._look()).pending_approvals] or dialogue.is_deciding:
                await asyncio.sleep(2 * _POLL_SECONDS)

        if not await _unless(ask(), closed_elsewhere()):
            gates = await self._client.store.read(reading.gates, run_id=self.run.run_id)
            closed = next(found for found in gates if found.id == gate.id)
            by = f" by {closed.decisions[-1].by}" if closed.decisions else ""
            output.note(f"Meanwhile, {gate.id} was {closed.status}{by}.", "yellow")

    async def _chat(self) -> None:
        if not self._has_chatted:
            self._has_chatted = True
            output.note(f"{_END} ends the conversation, and Ctrl-D leaves it open for later.", "dim")
        if reply := await self.last_reply():
            _show_reply(reply)
        self.answer = None

        async def ended() -> None:
            while (await self._look()).is_open:
                await asyncio.sleep(2 * _POLL_SECONDS)

        try:
            while (message := await _unless(gate_dialogue.read_line("you> "), ended())) == "":
                pass
            if message == _END:
                self._is_chatting = False
                await self.say(None, end=True)
            elif message:
                await self.say(message)
        except EOFError:
            self._is_chatting = False
        except (InputError, RefusedError) as error:
            output.note(error, "red")

    async def _let_hooks_finish(self, state: RunState) -> None:
        """Wait for webhooks and archiving, which outlive their run and need this command's worker."""
        manifest = await self._client.store.read(runs.manifest, self.run.run_id)
        if not manifest or not manifest.hooks:
            return
        temporal = await self._client.connection.get()
        gates = await self._client.store.read(reading.gates, run_id=self.run.run_id)
        events = ["run_ended", "run_failed", *(f"approval_requested/{gate.id}" for gate in gates[-20:])]
        try:
            async with asyncio.timeout(_HOOK_SECONDS):
                for hook_id in (f"{state.run_id}/{h.workflow}/{e}" for h in manifest.hooks for e in events):
                    with suppress(RPCError, WorkflowFailureError):
                        await temporal.get_workflow_handle(hook_id).result()
        except TimeoutError:
            output.warn(
                f"The workflow {hook_id} has not finished. It goes on while a worker serves its queue."
            )


def _show_reply(reply: Answer) -> None:
    output.note(output.text(f"{reply.agent or 'squad'}> ", "bold cyan") + output.text(reply.text))


def _is_overdue(gate: Gate) -> bool:
    return gate.deadline is not None and gate.deadline <= datetime.now(UTC)


async def _unless(work: Coroutine[Any, Any, T], rival: Coroutine[Any, Any, object]) -> T | None:
    """Return the work's result, or None if the rival finishes first."""
    tasks = asyncio.create_task(work), asyncio.create_task(rival)
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    if not tasks[0].cancelled():
        return tasks[0].result()
    tasks[1].result()
    return None
