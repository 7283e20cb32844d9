"""One run: one budget, one list of gates and one state, however deep its tree."""

import asyncio
import math
from collections.abc import Coroutine, Iterable
from contextlib import nullcontext
from functools import cached_property
from typing import Any, TypeVar

from pydantic import Field
from temporalio import workflow
from temporalio.common import SearchAttributeKey

from comitia.protocol.chat import QueuedMessage
from comitia.protocol.events import EventsSoFar
from comitia.protocol.manifest import Event, Manifest, RunEvent
from comitia.protocol.payload import Payload
from comitia.protocol.public import Failure, Intervention, Refusal, RunState, Status
from comitia.protocol.records import Outcome, RunRef, StatusRecord
from comitia.protocol.wire import encode
from comitia.squad.node import labels
from comitia.squad.squad import Squad
from comitia.workflows.engine.budget import Spending
from comitia.workflows.engine.checkpoint import Checkpoint
from comitia.workflows.engine.journal import Journal
from comitia.workflows.engine.pacing import MAX_OPEN_STEPS, StepPermits
from comitia.workflows.engine.runtime import Runtime
from comitia.workflows.engine.waiting import GateList, MessageQueue, Notes, OpenGate

Shared = TypeVar("Shared")
Listed = TypeVar("Listed", bound=Payload)

_RECENT_REFUSALS = 50
_ANNOUNCED_AT_ONCE = 50
# Together with the rest of the state, these stay under Temporal's 2 MiB for a query's answer.
_LISTED_GATE_BYTES = 1200 * 1024
_LISTED_STEP_BYTES = 600 * 1024


class Continuation(Payload):
    """The input of a run that has continued as new: what handlers need at once, and where the rest is.

    Attributes:
        checkpoint: References to the pieces of the `Checkpoint`.
        calls_in_flight: The keys of the model calls and tools that may still be going on.
        stored_gates: How many more gates are pending in the checkpoint, for lack of room here.
        is_guarded: Guards must see what people send.
    """

    run: RunRef
    squad: str = ""
    seq: int = 0
    status: Status = "pending"
    purse: Spending = Field(default_factory=Spending)
    gates: dict[str, OpenGate] = Field(default_factory=dict)
    decided: dict[str, str] = Field(default_factory=dict)
    unread: list[QueuedMessage] = Field(default_factory=list)
    refused: list[Refusal] = Field(default_factory=list)
    checkpoint: list[str] = Field(default_factory=list)
    calls_in_flight: list[str] = Field(default_factory=list)
    stored_gates: int = 0
    notes: Notes = Field(default_factory=Notes)
    paused_by: str | None = None
    is_guarded: bool = False
    events: EventsSoFar = Field(default_factory=EventsSoFar)


class Run(Runtime):
    """Everything that a run's steps share."""

    manifest: Manifest

    def __init__(self, carried: Continuation) -> None:
        super().__init__(carried.run, carried.seq, carried.calls_in_flight)
        self.is_open = False
        self.is_guarded = carried.is_guarded
        self.squad_name = carried.squad
        self.status = carried.status
        self.spending = carried.purse
        self.refused = carried.refused
        self.gates = GateList(carried.gates, carried.decided, carried.stored_gates)
        self.messages = MessageQueue(carried.unread)
        self.notes, self.paused_by = carried.notes, carried.paused_by
        self.events = carried.events
        self.checkpoint = Checkpoint()
        self.outcome: Outcome | None = None
        self.error: Failure | None = None
        # Batched calls that an earlier history reserved for, until their steps have come back to them.
        self.unclaimed_reservations = set(carried.purse.held)
        self.step_permits = StepPermits(math.inf)
        self._announcing = asyncio.Semaphore(_ANNOUNCED_AT_ONCE)
        self._shared: dict[type, Any] = {}
        self._background: set[asyncio.Task[None]] = set()

    def adopt(self, manifest: Manifest) -> None:
        """Begin to work under a manifest."""
        self.manifest, self.ref, self.squad_name = manifest, manifest.run, manifest.squad["name"]
        self.is_open, self.is_paced = True, manifest.is_paced
        self.is_guarded = bool(manifest.guards.messages)
        self.priority = manifest.temporal_priority
        self.step_permits = StepPermits(MAX_OPEN_STEPS if self.is_paced else math.inf)

    @cached_property
    def squad(self) -> Squad:
        """The definition that the run started with."""
        return Squad.model_validate(self.manifest.squad)

    @cached_property
    def journal(self) -> Journal:
        """What the runs before a resume have finished."""
        return Journal(self.manifest, self.squad)

    @cached_property
    def stages_after_chats(self) -> list[str]:
        """The paths of the root's stages that follow the last one that takes messages."""
        squad, stages = self.squad, self.squad.flow.children_where(lambda role: role.in_sequence)
        chats = [
            i for i, stage in enumerate(stages) if any(node.takes_messages for node in squad.walk(stage))
        ]
        return [f"{squad.flow.label}/{label}" for label in labels(stages)[chats[-1] + 1 :]] if chats else []

    @property
    def all_notes(self) -> list[Intervention]:
        """The notes of this run and of those that it resumes."""
        return [*(self.manifest.notes if self.is_open else ()), *self.notes.sent]

    def shared(self, kind: type[Shared]) -> Shared:
        """Return the one object of a class that all steps share in this history. It is not checkpointed."""
        if kind not in self._shared:
            self._shared[kind] = kind()
        found: Shared = self._shared[kind]
        return found

    def continuation(self, checkpoint: list[str], gates: dict[str, OpenGate]) -> Continuation:
        """Return what the next history starts from."""
        return Continuation(
            run=self.ref,
            squad=self.squad_name,
            seq=self.outbox.seq,
            status=self.status,
            purse=self.spending,
            gates=gates,
            decided=self.gates.decided,
            unread=self.messages.unread,
            refused=self.refused,
            events=self.events,
            checkpoint=checkpoint,
            notes=self.notes,
            paused_by=self.paused_by,
            calls_in_flight=self.calls_to_attach,
            is_guarded=self.is_guarded,
            stored_gates=sum(gate.id not in gates for gate in self.gates.pending()),
        )

    def state(self) -> RunState:
        """Answer the `state` query."""
        shown = _within(_LISTED_GATE_BYTES, map(OpenGate.as_shown, self.gates.waiting()))
        return RunState(
            run_id=self.ref.run_id,
            trace_id=self.ref.trace_id,
            workflow_id=workflow.info().workflow_id,
            parent_run_id=self.manifest.parent_run_id if self.is_open else None,
            squad=self.squad_name,
            status=self.status,
            rehearsal=self.is_open and self.manifest.rehearse,
            dry=self.is_open and self.manifest.mode.is_dry,
            listening=self.messages.is_listening,
            ok=self.outcome.ok if self.outcome else None,
            stop_reason=self.outcome.stop_reason if self.outcome else None,
            limit=self.outcome.limit if self.outcome else None,
            error=self.error,
            steps=_within(_LISTED_STEP_BYTES, self.checkpoint.states()),
            pending_approvals=shown,
            unlisted_approvals=self.gates.stored + len(list(self.gates.pending())) - len(shown),
            refused=self.refused,
            paused=self.paused_by is not None,
            paused_by=self.paused_by,
            notes=self.all_notes,
            budget=self.spending.budget,
            usage=self.spending.usage,
        )

    def refuse(self, signal: str, reason: str, gate_id: object = None) -> None:
        """List a signal that changed nothing."""
        named = gate_id[:200] if isinstance(gate_id, str) else None
        refusal = Refusal(signal=signal[:100], reason=reason[:1000], at=workflow.now(), id=named)
        self.refused = [*self.refused[1 - _RECENT_REFUSALS :], refusal]
        self.outbox.others.refusals[self.outbox.next_seq()] = refusal
        self.progress += 1

    def update_status(self) -> None:
        """Move between `running` and `waiting_human`, as gates open and close."""
        status: Status = (
            "waiting_human" if any(self.gates.pending()) or self.messages.is_listening else "running"
        )
        if status != self.status:
            self.outbox.others.statuses.append(
                StatusRecord(seq=self.outbox.next_seq(), status=status, at=workflow.now())
            )
            self.show_status(status)

    def show_status(self, status: Status) -> None:
        """Set the status, and make it searchable in Temporal."""
        self.status = status
        if self.is_open and self.manifest.searchable:
            values = {
                "ComitiaSquad": self.squad_name,
                "ComitiaRunId": self.ref.run_id,
                "ComitiaStatus": status,
            }
            workflow.upsert_search_attributes(
                [SearchAttributeKey.for_keyword(name).value_set(value) for name, value in values.items()]
            )

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        """Do something that no step waits for, but that ends before this history does."""

        async def then_leave() -> None:
            try:
                await work
            finally:
                self._background.discard(task)

        task = asyncio.create_task(then_leave())
        self._background.add(task)

    async def quiet(self, *, spare_rows: bool = False, spare_calls: bool = False) -> None:
        """Return when no handler, background task or activity is under way, and every row is written.

        Args:
            spare_rows: Leave the last few rows for the activity that follows.
            spare_calls: Do not wait for activities that a next history can ask for again.
        """

        def is_still() -> bool:
            are_calls_over = self.can_leave_calls if spare_calls else not self.in_flight
            return are_calls_over and not self._background and workflow.all_handlers_finished()

        while True:
            await workflow.wait_condition(lambda: is_still() or self.outbox.is_urgent)
            if self.outbox and (not spare_rows or self.outbox.is_crowded or not is_still()):
                await self.flush()
            elif is_still():
                return

    async def announce(
        self, event: Event, approval_id: str | None = None, people: Iterable[str] = ()
    ) -> None:
        """Start the worker's hooks for an event. They outlive the run, and cannot fail it."""
        if event == "run_failed" and not any(event in hook.events for hook in self.manifest.hooks):
            # An older history never waited its turn for this event.
            return
        async with self._announcing if self.is_paced else nullcontext():
            await self._start_hooks(event, approval_id, list(people))

    async def _start_hooks(self, event: Event, approval_id: str | None, people: list[str]) -> None:
        for hook in self.manifest.hooks:
            if event not in hook.events:
                continue
            try:
                if approval_id:
                    await self.settle_records()
                child = await workflow.start_child_workflow(
                    hook.workflow,
                    encode(RunEvent(run=self.ref, event=event, approval_id=approval_id, people=people)),
                    id=f"{self.ref.run_id}/{hook.workflow}/{event}/{approval_id or ''}".rstrip("/"),
                    parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                    priority=self.priority,
                )
                if hook.wait:
                    await child
            except Exception as error:
                workflow.logger.warning("%s failed: %s", hook.workflow, error.__cause__ or error)


def _within(limit: int, items: Iterable[Listed]) -> list[Listed]:
    """Return as many of the first items as fit in a number of bytes."""
    listed = []
    for item in items:
        limit -= len(item.model_dump_json().encode()) + 1
        if limit < 0:
            break
        listed.append(item)
    return listed
