"""A flow. Its function takes turns in an activity, and the steps that it asks for run here as children."""

import asyncio
from collections.abc import Collection
from typing import Any

from pydantic import Field
from temporalio import workflow

from comitia.protocol.failures import Fault
from comitia.protocol.flows import (
    ADVANCE_FLOW,
    FlowAnswer,
    FlowOpening,
    FlowRequest,
    StepReply,
    StepRequest,
    Turn,
)
from comitia.protocol.payload import Payload
from comitia.protocol.public import StepStatus
from comitia.protocol.records import Outcome
from comitia.squad.node import SHARED_FIELDS, Node, Step, labels, read_node
from comitia.squad.patterns import Approval, FlowStep, ToolStep, Wait
from comitia.squad.references import From
from comitia.workflows.engine.brief import Role
from comitia.workflows.engine.checkpoint import StepEnding
from comitia.workflows.engine.roles import FLOW_OUTPUT, VERDICT
from comitia.workflows.engine.runtime import ActivityPolicy, CancelScope, current_scope
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.engine.stops import AbandonedError, OverBudgetError, StepFailedError
from comitia.workflows.patterns.approval import rule_passed
from comitia.workflows.people import events, gates

# The activity holds the function to its own timeout, and a dead worker shows by its heartbeats.
_TURN_SECONDS = 3600
_REPLIES_IN_A_TURN = 100


class FlowProgress(Payload):
    """How far a flow has got. Finished steps are in the store, so this does not grow with them.

    Attributes:
        turn: The one that is being taken, and `answer` is what the function said to it.
        started: What the last answer started, and `dropped` what it dropped, for the next turn to record.
        open: The steps that the function has yet to hear the end of.
        replies: The endings that wait for the next turn.
        sent_back: A person asked for changes, so if the flow is a reviewer, its objection is theirs.
        rules: The approvers, and how many were required, of each approval that the flow has passed.
    """

    turns: int = 0
    steps: int = 0
    turn: Turn | None = None
    answer: FlowAnswer | None = None
    started: dict[str, tuple[int, str]] = Field(default_factory=dict)
    dropped: list[str] = Field(default_factory=list)
    has_more: bool = True
    open: dict[str, StepRequest] = Field(default_factory=dict)
    replies: dict[str, StepReply] = Field(default_factory=dict)
    unverified: bool = False
    sent_back: bool = False
    rules: list[tuple[tuple[str, ...], int]] = Field(default_factory=list)


@pattern("flow")
async def flow(step: StepContext, node: FlowStep) -> Outcome:
    """Give what the function returns."""
    driver = _Driver(step, node)
    try:
        return await driver.drive()
    except OverBudgetError:
        # The budget stops each step by itself, and lets what is already paid for finish.
        for _, task in list(driver.jobs.values()):
            await task
        raise
    except Exception:
        await driver.drop(list(driver.progress.open))
        raise


class _Driver:
    def __init__(self, step: StepContext, node: FlowStep) -> None:
        self.step, self.run, self.name = step, step.run, node.name
        self.uses = dict(zip(labels(node.uses), node.uses, strict=True))
        self.progress = step.keep(
            "progress", FlowProgress, lambda: FlowProgress(unverified=step.brief.unverified)
        )
        self.scope = current_scope.get(step.run.root)
        self.jobs: dict[str, tuple[CancelScope, asyncio.Task[None]]] = {}
        self.bug: Exception | None = None

    async def drive(self) -> Outcome:
        progress, run = self.progress, self.run
        policy = ActivityPolicy(timeout=_TURN_SECONDS, heartbeat=self.step.manifest.heartbeat_timeout)
        self._start_jobs()
        while True:
            if progress.answer is None:
                progress.turn = progress.turn or await self._next_turn()
                request = FlowRequest(flow=self.name, path=self.step.path, turn=progress.turn)
                request.guards = run.manifest.guards.at("output")
                progress.answer = await run.call(ADVANCE_FLOW, request, policy, summary=self.step.path)
                run.progress += 1
            await run.carry_on()
            if outcome := await self._follow(progress.answer):
                return outcome
            progress.turn = progress.answer = None

    async def _next_turn(self) -> Turn:
        step, progress = self.step, self.progress

        def has_news() -> bool:
            return bool(progress.replies or progress.has_more or self.bug)

        while not has_news():
            await self.run.wait_for_notice(step.path, has_news)
        if self.bug:
            raise self.bug
        turn = Turn(
            number=progress.turns,
            at=workflow.now(),
            opening=None if progress.turns else self._opening(),
            started=progress.started,
            dropped=progress.dropped,
            replies=list(progress.replies.values())[:_REPLIES_IN_A_TURN],
        )
        progress.turns += 1
        return turn

    def _opening(self) -> FlowOpening:
        step, brief = self.step, self.step.brief
        return FlowOpening(
            task=brief.task,
            input=brief.input,
            is_on_task=brief.input.is_null and brief.source is None and not brief.item,
            context=step.manifest.context,
            uses=list(self.uses),
            is_rehearsal=step.mode.is_rehearsal,
            place=step.place.identity,
            key=step.run.ref.shared_key(step.key("flow")),
        )

    async def _follow(self, answer: FlowAnswer) -> Outcome | None:
        """Do as an answer says, and return the flow's outcome if it has ended."""
        step, progress = self.step, self.progress
        for id in answer.taken:
            progress.open.pop(id, None)
            progress.replies.pop(id, None)
        has_ended = bool(answer.outcome or answer.error)
        await self.drop(list(progress.open) if has_ended else answer.drop, answer.excused)
        if answer.remark:
            step.note(remark=answer.remark)
        if refused := step.refusals.overruling(answer.outcome):
            return refused
        if answer.error:
            raise StepFailedError(answer.error.kind, answer.error.message, path="")
        if answer.outcome:
            unverified = answer.outcome.unverified or progress.unverified
            return answer.outcome.model_copy(
                update={"unverified": unverified, "sent_back": progress.sent_back}
            )
        progress.open |= {request.id: request for request in answer.start}
        progress.started = {request.id: (request.number, request.label) for request in answer.start}
        progress.dropped, progress.has_more = answer.drop, answer.has_more
        progress.steps += len(answer.start)
        step.note(steps=progress.steps)
        if not (progress.open or progress.has_more):
            raise StepFailedError(Fault.INTERNAL, "The flow waits, and has no step to wait for.")
        # The function hears of these first, as it may then drop the others before they cost anything.
        if not [request for request in answer.start if self._reuses_bad_ending(request)]:
            self._start_jobs()
        return None

    async def drop(self, ids: list[str], excused: Collection[str] = ()) -> None:
        """Abandon steps, and wait until they have ended. A person's no to one of them still ends the flow."""
        progress, checkpoint = self.progress, self.run.checkpoint
        jobs = [self.jobs[id] for id in ids if id in self.jobs]
        self.run.abandon(*(scope for scope, _ in jobs))
        for _, task in jobs:
            await task
        for id in ids:
            if (request := progress.open.pop(id, None)) is None:
                continue
            if (path := self._path_of(request)) in checkpoint.open:
                # It was restored after a hand-over, and has not been entered again.
                checkpoint.end(self.run.outbox, path, "cancelled", StepEnding())
                if (refusal := gates.leave_below(self.run, path)) and id not in excused:
                    self.step.refusals.note(Outcome.stopped(refusal, request.input))
            reply = progress.replies.pop(id, None)
            if reply is None or reply.outcome is None:
                continue
            node = self._node_of(request)
            if not (request.node and isinstance(node, Wait)):
                if id not in excused:
                    self.step.refusals.note(reply.outcome)
            elif node.event and reply.outcome.ok and progress.answer and id in progress.answer.drop:
                # Any other wait keeps its event, since a resume reuses that wait.
                events.give_back(self.run, node.event, reply.outcome.output)

    def _start_jobs(self) -> None:
        progress = self.progress
        unwanted = set(progress.answer.drop if progress.answer else ())
        for id, request in progress.open.items():
            if id not in self.jobs and id not in progress.replies and id not in unwanted:
                scope = CancelScope(self.scope)
                self.jobs[id] = (scope, asyncio.create_task(self._do(request, scope)))

    async def _do(self, request: StepRequest, scope: CancelScope) -> None:
        current_scope.set(scope)
        try:
            self.progress.replies[request.id] = await self._reply_to(request)
        except (AbandonedError, OverBudgetError):
            pass
        except Exception as error:
            self.bug = error
        del self.jobs[request.id]
        self.step.forget(self._path_of(request))
        self.run.notify(self.step.path)

    async def _reply_to(self, request: StepRequest) -> StepReply:
        step, node, reply = self.step, self._node_of(request), StepReply(id=request.id)
        try:
            reply.outcome = await step.child(
                node, at=request.number, label=request.label, may_be_refused=True, **self._changes(request)
            )
        except StepFailedError as error:
            reply.error = error.failure
        if reply.outcome and reply.has_succeeded:
            self._note_success(request, node, reply.outcome)
            shape = reply.outcome.output.shape
            reply.model = step.manifest.shape(shape).model if shape else None
        else:
            reply.key = self._key_of(request)
        return reply

    def _note_success(self, request: StepRequest, node: Node, outcome: Outcome) -> None:
        """Work built on an unverified draft stays so until a person approves it, as in a pipeline."""
        progress = self.progress
        if isinstance(node, Approval) and not self.step.was_skipped(self._path_of(request)):
            progress.unverified = False
            progress.rules = list(dict.fromkeys([*progress.rules, rule_passed(node, outcome)]))
        progress.unverified |= outcome.unverified
        progress.sent_back |= outcome.sent_back

    def _reuses_bad_ending(self, request: StepRequest) -> bool:
        """End a step as it did in an earlier run, so that the function takes the same way from it."""
        earlier, run = request.earlier, self.run
        if earlier is None or earlier.key != self._key_of(request):
            return False
        node = self._node_of(request)
        place = self.step.place.below(request.number, request.label, None)
        name = getattr(node, "name", node.label)
        run.checkpoint.begin(
            run.outbox, place, self.step.path, run.squad.kind_of(node), name
        ).state.reused = True
        status: StepStatus = "failed" if earlier.error else "stopped"
        run.checkpoint.end(
            run.outbox, place.path, status, StepEnding(outcome=earlier.outcome, error=earlier.error)
        )
        self.progress.replies[request.id] = earlier.model_copy(update={"id": request.id})
        return True

    def _path_of(self, request: StepRequest) -> str:
        return self.step.place.below(request.number, request.label, None).path

    def _key_of(self, request: StepRequest) -> str:
        step = self.step
        place = step.place.below(request.number, request.label, None)
        return self.run.journal.key(place, self._node_of(request), step.brief_for(**self._changes(request)))

    def _node_of(self, request: StepRequest) -> Node:
        if request.node:
            return read_node(request.node)
        node = self.uses[request.label]
        if request.has_named_arguments and isinstance(node, Step):
            return ToolStep(node.name, From("input"), **{name: getattr(node, name) for name in SHARED_FIELDS})
        return node

    def _changes(self, request: StepRequest) -> dict[str, Any]:
        brief, progress, shape = self.step.brief, self.progress, request.output
        is_verdict = shape is not None and "approved" in shape.json_schema.get("properties", {})
        is_gate = request.node is not None and Approval.kind in request.node
        return {
            "input": request.input,
            "source": self.name,
            "role": shape and Role(VERDICT if is_verdict else FLOW_OUTPUT, shape, ""),
            "fans_out": 0,
            # An agent would be told, and what it is asked must not depend on the order in which steps ended.
            "unverified": is_gate and progress.unverified,
            "is_intermediate": brief.is_intermediate or (request.node is not None and not is_gate),
            "approved_under": (*brief.approved_under, *progress.rules),
        }
