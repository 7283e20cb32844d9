"""One run, to follow, steer and read."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from comitia.errors import InputError, NotFoundError, did_you_mean
from comitia.protocol import keys
from comitia.protocol.events import EventReceipt
from comitia.protocol.failures import Fault, RefusedError, RunCancelledError, RunFailedError
from comitia.protocol.guarding import GuardedEvent
from comitia.protocol.outputs import is_reference, load_output
from comitia.protocol.payload import repaired
from comitia.protocol.public import (
    Action,
    Decision,
    Failure,
    Gate,
    Intervention,
    Pause,
    PersonsAnswer,
    Result,
    RunState,
    Steer,
)
from comitia.protocol.wire import decode
from comitia.squad.budget import Budget
from comitia.starter.base_handle import POLL_SECONDS, UNRECORDED, checked
from comitia.starter.chat_handle import ChatHandle
from comitia.store.records import exports, inbox, reading, runs
from comitia.store.records.reading import RunReport
from comitia.store.records.runs import RunSummary
from comitia.store.reuse import sent_events

T = TypeVar("T")

_IDLE_POLL_SECONDS = 0.5
_REST_PER_LOOK = 15
_LONGEST_REST_SECONDS = 1.5
_RECONCILE_SECONDS = 2
MAX_EDIT_BYTES = 1_000_000


class RunHandle(ChatHandle, Generic[T]):
    """A run. Reading it needs only the store; steering it needs a server and a worker.

    Attributes:
        is_new: This handle started the run, and did not find it already there.
        differs: If it found the run there, what that run was asked differently: any of `squad`, `task`,
            `input`, `files`, `context` and `rehearse`.
        first_message: If it started the run with a `message_id`, that id and the task.
    """

    async def state(self) -> RunState:
        """Return the run's state: from its workflow if a worker answers, and otherwise as last recorded."""
        recorded = await self.recorded_state(reconcile=True)
        live = await self._workflow.live_state() if recorded.is_open and not recorded.error else None
        if live is None:
            return recorded
        if live.unlisted_approvals:
            live.pending_approvals, live.unlisted_approvals = recorded.pending_approvals, 0
        whole = {gate.id: gate.subject for gate in recorded.pending_approvals}
        for gate in live.pending_approvals:
            gate.subject = whole.get(gate.id, gate.subject)
        return live

    async def follow(self) -> AsyncIterator[RunState]:
        """Yield the state whenever it changes, until the run ends."""
        last, reconciled, pause = None, time.monotonic() - _RECONCILE_SECONDS, POLL_SECONDS
        while True:
            is_due = time.monotonic() - reconciled >= _RECONCILE_SECONDS or (
                last is not None and last.status == "pending"
            )
            reconciled = time.monotonic() if is_due else reconciled
            looked = time.monotonic()
            state = await self.recorded_state(reconcile=is_due)
            rest = rest_after(looked)
            if state != last:
                pause = POLL_SECONDS
                yield (last := state)
            if not state.is_open:
                return
            self.raise_if_stuck()
            await asyncio.sleep(max(pause, rest))
            pause = min(1.2 * pause, _IDLE_POLL_SECONDS)

    async def wait(self) -> RunState:
        """Return the state once the run has ended, needs a person, is paused or waits for an event."""
        async for state in self.follow():
            if not state.is_open or state.status == "waiting_human" or state.paused or state.awaited_events:
                return state
        raise AssertionError("Following ends only with the run.")

    async def approvals(self) -> AsyncIterator[Gate]:
        """Yield each gate as it opens, until the run ends."""
        seen = set()
        async for state in self.follow():
            for gate in state.pending_approvals:
                if gate.id not in seen:
                    seen.add(gate.id)
                    yield gate

    async def result(self) -> Result[T]:
        """Wait for the run to end, and return its result with the whole output.

        Only an `ok` result is typed: the best output of a run that stopped early may be any step's.

        Raises:
            RunFailedError: It ended with a fault.
            RunCancelledError: It was cancelled.
            UnavailableError: Its workflow is stuck, or is not on this server.
        """
        run = await self._store.read(runs.get, self.run_id) if not self.is_new else None
        if run is None or run.is_open:
            await self.closed()
        result = await self._store.read(reading.result_of, self.run_id)
        if result is None and await self.reconcile():
            result = await self._store.read(reading.result_of, self.run_id)
        if result is None:
            state = await self.recorded_state(reconcile=True)
            if state.status == "cancelled":
                raise RunCancelledError(
                    f"Run {self.run_id} was cancelled. `comitia resume {self.run_id}` continues it."
                )
            error = state.error or Failure(kind=Fault.WRONG_STORE, message=UNRECORDED)
            raise RunFailedError(self.run_id, error.kind, error.message)
        if self._output is not None and result.ok:
            origin = await self._store.read(reading.output_origin, self.run_id)
            try:
                load_output(result, self._output, origin)
            except ValueError as error:
                raise InputError(str(error)) from None
        return result

    async def closed(self) -> None:
        """Wait until the run's workflow has closed, or the run has ended and no worker will close it."""
        await self._workflow.closed(is_new=self.is_new)

    async def decide(
        self,
        action: Action,
        id: str | None = None,
        *,
        by: str,
        comment: str | None = None,
        edit: Any = None,
        budget: Budget | None = None,
    ) -> Gate:
        """Decide a gate, by default the only pending one, and return it.

        Raises:
            RefusedError: The decision cannot apply, and nothing changed.
        """
        edit = edit.model_dump(mode="json", by_alias=True) if isinstance(edit, BaseModel) else edit
        fields = {
            "action": action,
            "by": by,
            "comment": comment,
            "edit": edit,
            "id": id or await self._only_gate(),
        }
        decision = checked(Decision, {**repaired(fields), "budget": budget})
        if len(decision.model_dump_json().encode()) > MAX_EDIT_BYTES:
            raise InputError(f"An edit can have up to {MAX_EDIT_BYTES:,} bytes. Ask for a revision instead.")
        return decode(Gate, await self._prompt_update("decide", decision, "the decision"))

    async def approve(
        self,
        id: str | None = None,
        *,
        by: str,
        comment: str | None = None,
        edit: Any = None,
        budget: Budget | None = None,
    ) -> Gate:
        """Approve a gate, optionally replacing its subject or, at a budget gate, adding to the budget."""
        return await self.decide("approve", id, by=by, comment=comment, edit=edit, budget=budget)

    async def reject(self, id: str | None = None, *, by: str, comment: str | None = None) -> Gate:
        """Reject a gate."""
        return await self.decide("reject", id, by=by, comment=comment)

    async def revise(self, id: str | None = None, *, by: str, comment: str) -> Gate:
        """Send the work back to the stage before the gate."""
        return await self.decide("revise", id, by=by, comment=comment)

    async def answer(self, id: Any = None, answer: Any = None, *, by: str) -> Gate:
        """Answer a question, and return it. As in the command, the id may be left out if only one is pending.

        So it is `answer("Friday", by="ana")`, or `answer(question.id, "Friday", by="ana")`.

        Raises:
            RefusedError: The answer does not fit or cannot apply, and the question still stands.
        """
        if answer is None:
            # An id whose answer was forgotten must not become the answer.
            if any(gate.id == id for gate in (await self._require_open()).pending_approvals):
                raise InputError(f"{id} is the question's id. Give the answer after it.")
            id, answer = None, id
        try:
            answer = repaired(to_jsonable_python(repaired(answer)))
        except (ValueError, RecursionError) as error:
            raise InputError(f"The answer is not JSON: {error}. Give plain data or a model.") from None
        fields = {"id": id or await self._only_gate("question"), "by": repaired(by), "answer": answer}
        given = checked(PersonsAnswer, fields)
        if len(given.model_dump_json().encode()) > MAX_EDIT_BYTES:
            raise InputError(f"An answer can have up to {MAX_EDIT_BYTES:,} bytes. Shorten it.")
        gate = decode(Gate, await self._prompt_update("answer", given, "the answer"))
        if is_reference(gate.answer):
            gate.answer = (await self._store.read(inbox.of_run, self.run_id, gate.id))[0].answer
        return gate

    async def steer(self, text: str, *, by: str, step: str | None = None) -> Intervention:
        """Give every agent a note from its next call on, or only those under a step.

        Args:
            step: A path, or the name of a step or an agent.

        Raises:
            RefusedError: The run has ended, or has no such step.
        """
        note = checked(Steer, repaired({"text": text, "by": by, "step": step}))
        return decode(Intervention, await self._prompt_update("steer", note, "the note"))

    async def pause(self, *, by: str) -> Intervention:
        """Let the calls in flight finish, and start nothing more until `unpause`. Gates can be decided."""
        request = checked(Pause, {"by": repaired(by)})
        return decode(Intervention, await self._prompt_update("pause", request, "the pause"))

    async def unpause(self, *, by: str) -> Intervention:
        """Let a paused run go on."""
        request = checked(Pause, {"by": repaired(by)})
        return decode(Intervention, await self._prompt_update("unpause", request, "it"))

    async def send(self, name: str, data: Any = None, *, id: str | None = None) -> EventReceipt:
        """Send an event to a flow or a `wait` node. One that comes before anything waits for it is kept.

        Args:
            data: JSON or a pydantic model, of up to 64 KB.
            id: Your own name for this event. Sending it again is then harmless, even once the run has ended.

        Raises:
            RefusedError: The run has ended, nothing in it could take the event, or a guard stopped it.
        """
        try:
            data = repaired(to_jsonable_python(repaired(data), inf_nan_mode="null"))
        except (ValueError, RecursionError) as error:
            raise InputError(f"The event's data is not JSON: {error}. Give plain data or a model.") from None
        event = checked(GuardedEvent, {"name": name, "data": data, "id": repaired(id)})
        try:
            await self._require_open()
            return decode(EventReceipt, await self._prompt_update("event", event, "the event"))
        except RefusedError:
            run = await self._store.read(runs.get, self.run_id)
            mark = event.id and keys.event_mark(event.name, event.id)
            if not (run and mark):
                raise
            if await self._store.read(sent_events.has_mark, run.lineage, mark):
                return EventReceipt(name=event.name, id=event.id, status="repeat")
            raise

    async def cancel(self, *, force: bool = False) -> None:
        """Stop the run. It ends `cancelled` once the calls in flight have settled.

        If no worker takes this up within ten seconds, or Temporal has lost the workflow, the run is closed
        without one. Calls in flight then stay charged at their worst case, and no hook is told.

        Args:
            force: Close it without a worker at once.
        """
        await self._require_open()
        if force or not await self._workflow.request_cancel():
            await self._workflow.close_by_force()

    async def summary(self) -> RunSummary:
        """Return the run as `Client.list` shows it."""
        await self.recorded_state(reconcile=True)
        return await self._store.read(runs.find, self.run_id)

    async def report(self) -> RunReport:
        """Return all that is recorded: steps, conversations, calls and approvals."""
        return await self._store.read(reading.report, await self.summary())

    async def export(self) -> bytes:
        """Return the ended run as the content of one JSON file, which `comitia.testing` can replay."""
        export = await self._store.read(exports.take, self._store.artifacts, await self.summary())
        return await asyncio.to_thread(lambda: export.model_dump_json(indent=1).encode())

    async def read_file(self, name: str) -> bytes:
        """Return a file that the run saved."""
        files = {file.name: file for file in await self._store.read(reading.files, self.run_id)}
        if name not in files:
            raise NotFoundError(f"The run saved no file '{name}'. {did_you_mean(name, files)}")
        return await asyncio.to_thread(self._store.artifacts.get, files[name])

    async def download(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the run's saved files into a folder, and return their paths."""
        from comitia.formats import write_files

        files = await self._store.read(reading.files, self.run_id)
        contents = {file.name: await asyncio.to_thread(self._store.artifacts.get, file) for file in files}
        await asyncio.to_thread(write_files, Path(folder), contents)
        return [Path(folder, name) for name in contents]

    async def _only_gate(self, noun: Literal["approval", "question"] = "approval") -> str:
        waiting = (await self._require_open()).pending_approvals
        # If only the other kind is pending, the workflow says what to do with it.
        pending = [gate for gate in waiting if (gate.kind == "question") == (noun == "question")] or waiting
        if not pending:
            wanted = "an answer" if noun == "question" else "an approval"
            raise RefusedError(f"Run {self.run_id} is not waiting for {wanted}.")
        if len(pending) > 1:
            raise InputError(
                f"{len(pending)} {noun}s are pending. Name one: {', '.join(g.id for g in pending[:20])}."
            )
        return pending[0].id


async def until_opened(run: RunHandle[Any], seconds: float) -> RunState:
    """Give a worker some time to open a new run or to refuse it. Until it is opened, it has no `squad`."""
    deadline = time.monotonic() + seconds
    while True:
        state = await run.recorded_state(reconcile=True)
        if state.squad or not state.is_open or time.monotonic() > deadline:
            return state
        await asyncio.sleep(POLL_SECONDS / 2)


def rest_after(began: float) -> float:
    """Return how long to wait after a look at a run, so that watching a wide one takes little time."""
    return min(_REST_PER_LOOK * (time.monotonic() - began), _LONGEST_REST_SECONDS)
