"""The workflow types. Each pattern is one, over this single implementation.

They run outside Temporal's sandbox, which would import them afresh for every run. No user code runs in
them, and replaying recorded histories in the tests holds them to determinism.
"""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ValidationError
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from comitia.errors import did_you_mean
from comitia.protocol.failures import BUSY, REFUSED, Fault, RefusedError
from comitia.protocol.guarding import GuardedEvent
from comitia.protocol.public import (
    WORKFLOW_TYPES,
    Decision,
    Failure,
    Message,
    Pause,
    PersonsAnswer,
    Result,
    RunInput,
    Steer,
)
from comitia.protocol.records import RunRef
from comitia.protocol.wire import decode_untrusted, encode
from comitia.squad.base import problems_of
from comitia.workflows import hand_over, lifecycle
from comitia.workflows.engine.run import Continuation, Run
from comitia.workflows.engine.stops import StepFailedError
from comitia.workflows.people import events, messages, steering
from comitia.workflows.people.decisions import Decisions
from comitia.workflows.people.guarding import guarded_event

Parsed = TypeVar("Parsed", bound=BaseModel)
Handler = TypeVar("Handler", bound=Callable[..., Any])

_INTERVENTIONS = ("steer", "pause", "unpause")
_SIGNALS = ("approve", "reject", "revise", "answer", "message", "event", *_INTERVENTIONS)


def _parse(kind: type[Parsed], raws: Sequence[RawValue], **fixed: Any) -> Parsed:
    """Read what a caller sent. Handlers take raw values, since the SDK drops a signal it cannot decode."""
    try:
        sent = decode_untrusted(tuple(raws))
        if clash := [name for name, value in fixed.items() if sent.get(name, value) != value]:
            raise ValueError(f"'{clash[0]}' contradicts the signal's name. Leave it out.")
        return kind.model_validate({**sent, **fixed})
    except ValidationError as error:
        problems = map(str, problems_of(error)[:5])
        raise RefusedError(" ".join(p if p.endswith((".", "?")) else f"{p}." for p in problems)) from None
    except (ValueError, RecursionError) as error:
        raise RefusedError(str(error)) from None


def _parse_intervention(action: str, raws: Sequence[RawValue]) -> Steer | Pause:
    return _parse(Steer, raws) if action == "steer" else _parse(Pause, raws)


def _takes_raw(handler: Handler) -> Handler:
    """Have the SDK pass one argument undecoded, while any other number still reaches the handler."""
    parameters = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in ("self", "raws")
    ]
    handler.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return handler


@contextmanager
def _refusals_as_failures() -> Iterator[None]:
    try:
        yield
    except (RefusedError, StepFailedError) as error:
        raise ApplicationError(str(error), type=REFUSED, non_retryable=True) from None


def _busy() -> ApplicationError:
    return ApplicationError("The run is continuing as new. Send it again.", type=BUSY)


class SquadWorkflow:
    """Runs a squad. `kind` is the one kind of root that the workflow type takes, if there is one."""

    kind: ClassVar[str | None] = None

    def __init__(self, raws: Sequence[RawValue]) -> None:
        info = workflow.info()
        self._raws = raws
        self._carried: Continuation | None = None
        if info.continued_run_id and len(raws) == 1 and raws[0].payload.data.startswith(b'{"run":'):
            self._carried = _parse(Continuation, raws)
        # Temporal's own run id changes at continue-as-new, and a workflow id can be used again.
        self._run = Run(self._carried or Continuation(run=RunRef(run_id=info.first_execution_run_id)))
        self._decisions = Decisions(self._run)

    async def execute(self) -> RawValue:
        """Live one history of the run."""
        watch = asyncio.create_task(lifecycle.stop_at_reset(self._run))
        life = asyncio.create_task(self._live())
        while not life.done():
            try:
                await asyncio.shield(life)
            except asyncio.CancelledError:
                self._run.abandon(self._run.root)
        watch.cancel()
        ending = life.result()
        if isinstance(ending, Continuation):
            workflow.continue_as_new(encode(ending))
        if self._run.error:
            spent = encode(self._run.spending.usage, whole=True)
            raise ApplicationError(
                self._run.error.message, spent, type=self._run.error.kind, non_retryable=True
            )
        if ending is None or self._run.outcome is None:
            raise asyncio.CancelledError
        return encode(ending, whole=True)

    async def _live(self) -> Continuation | Result[object] | None:
        run = self._run
        with self._faults_noted():
            if self._carried:
                await hand_over.take_over(run, self._carried)
            else:
                await lifecycle.open_run(run, _parse(RunInput, self._raws), self.kind)
            if carried := await lifecycle.work(run):
                return carried
        if run.is_open:
            with self._faults_noted():
                return await lifecycle.close_run(run)
        run.status = "failed"
        run.gates.open.clear()
        run.messages.release("The run failed before it replied.")
        await workflow.wait_condition(workflow.all_handlers_finished)
        return None

    @contextmanager
    def _faults_noted(self) -> Iterator[None]:
        """Any other exception would only fail the workflow task, and leave the run stuck for ever."""
        run = self._run
        try:
            yield
        except RefusedError as error:
            run.error = Failure(kind=Fault.BAD_INPUT, message=f"The workflow's input is not valid. {error}")
        except StepFailedError as error:
            run.error = run.error or error.failure
        except Exception as error:
            workflow.logger.exception("The run hit a bug", extra={"trace_id": run.ref.trace_id})
            run.error = Failure(kind=Fault.INTERNAL, message=repr(error)[:2000])
        run.error = run.disowned or run.error
        if run.error:
            run.outcome = None

    @workflow.query
    def state(self) -> RawValue:
        """Return the run's status, steps, pending approvals, refused signals and usage."""
        return encode(self._run.state(), whole=True)

    @workflow.signal
    @_takes_raw
    async def approve(self, *raws: RawValue) -> None:
        """Approve a gate: `id`, `by`, and optionally `comment`, `edit` or `budget`."""
        await self._take_signal("approve", raws)

    @workflow.signal
    @_takes_raw
    async def reject(self, *raws: RawValue) -> None:
        """Reject a gate: `id`, `by`, and optionally `comment`."""
        await self._take_signal("reject", raws)

    @workflow.signal
    @_takes_raw
    async def revise(self, *raws: RawValue) -> None:
        """Send the work back: `id`, `by` and `comment`."""
        await self._take_signal("revise", raws)

    @workflow.signal
    @_takes_raw
    async def answer(self, *raws: RawValue) -> None:
        """Answer a question: `id`, `by` and `answer`."""
        await self._take_signal("answer", raws)

    @workflow.signal
    @_takes_raw
    async def message(self, *raws: RawValue) -> None:
        """Send `text` to a conversation, optionally with `id`, `by` or `end`."""
        await self._take_signal("message", raws)

    @workflow.signal
    @_takes_raw
    async def steer(self, *raws: RawValue) -> None:
        """Give agents a note from their next call on: `text`, `by`, and optionally `step`."""
        await self._take_signal("steer", raws)

    @workflow.signal
    @_takes_raw
    async def pause(self, *raws: RawValue) -> None:
        """Let calls in flight finish, and start nothing more: `by`."""
        await self._take_signal("pause", raws)

    @workflow.signal
    @_takes_raw
    async def unpause(self, *raws: RawValue) -> None:
        """Let a paused run go on: `by`."""
        await self._take_signal("unpause", raws)

    @workflow.signal
    @_takes_raw
    async def event(self, *raws: RawValue) -> None:
        """Send an event to a flow or a wait node: `name`, and optionally `data` and `id`."""
        try:
            await events.post(self._run, await guarded_event(self._run, _parse(GuardedEvent, raws)))
        except RefusedError as error:
            self._run.refuse("event", str(error))

    @workflow.update(name="event")
    @_takes_raw
    async def event_update(self, *raws: RawValue) -> RawValue:
        """Send an event, with the signal's fields, and say what became of it once that is recorded."""
        with _refusals_as_failures():
            receipt = await events.post(self._run, await guarded_event(self._run, _parse(GuardedEvent, raws)))
            await self._run.settle_records()
        return encode(receipt, whole=True)

    @event_update.validator
    @_takes_raw
    def _check_event(self, *raws: RawValue) -> None:
        if self._run.is_parked:
            raise _busy()
        with _refusals_as_failures():
            events.check(self._run, _parse(GuardedEvent, raws))

    @workflow.signal(dynamic=True)
    def unknown(self, name: str, raws: Sequence[RawValue]) -> None:
        """List a mistyped signal as refused."""
        self._run.refuse(name, f"There is no signal '{name[:100]}'. {did_you_mean(name[:100], _SIGNALS)}")

    async def _take_signal(self, name: str, raws: Sequence[RawValue]) -> None:
        gate_id = None
        try:
            if name == "message":
                messages.post(self._run, _parse(Message, raws))
            elif name in _INTERVENTIONS:
                await steering.apply(self._run, name, _parse_intervention(name, raws))
            else:
                decision = (
                    _parse(PersonsAnswer, raws) if name == "answer" else _parse(Decision, raws, action=name)
                )
                gate_id = decision.id
                await self._decisions.apply(decision)
        except RefusedError as error:
            self._run.refuse(name, str(error), gate_id)

    @workflow.update
    @_takes_raw
    async def decide(self, *raws: RawValue) -> RawValue:
        """Decide a gate, with a signal's fields and `action`, and return it once that is recorded."""
        return await self._apply(Decision, raws)

    @decide.validator
    @_takes_raw
    def _check_decision(self, *raws: RawValue) -> None:
        self._check(Decision, raws)

    @workflow.update(name="answer")
    @_takes_raw
    async def answer_update(self, *raws: RawValue) -> RawValue:
        """Answer a question, with the signal's fields, and return it once that is recorded."""
        return await self._apply(PersonsAnswer, raws)

    @answer_update.validator
    @_takes_raw
    def _check_answer(self, *raws: RawValue) -> None:
        self._check(PersonsAnswer, raws)

    @workflow.update(name="steer")
    @_takes_raw
    async def steer_update(self, *raws: RawValue) -> RawValue:
        """Do as the signal does, and return the note once it is recorded."""
        return await self._intervene("steer", raws)

    @steer_update.validator
    @_takes_raw
    def _check_steer(self, *raws: RawValue) -> None:
        self._check_intervention("steer", raws)

    @workflow.update(name="pause")
    @_takes_raw
    async def pause_update(self, *raws: RawValue) -> RawValue:
        """Do as the signal does, and return once that is recorded."""
        return await self._intervene("pause", raws)

    @pause_update.validator
    @_takes_raw
    def _check_pause(self, *raws: RawValue) -> None:
        self._check_intervention("pause", raws)

    @workflow.update(name="unpause")
    @_takes_raw
    async def unpause_update(self, *raws: RawValue) -> RawValue:
        """Do as the signal does, and return once that is recorded."""
        return await self._intervene("unpause", raws)

    @unpause_update.validator
    @_takes_raw
    def _check_unpause(self, *raws: RawValue) -> None:
        self._check_intervention("unpause", raws)

    async def _intervene(self, action: str, raws: Sequence[RawValue]) -> RawValue:
        with _refusals_as_failures():
            done = await steering.apply(self._run, action, _parse_intervention(action, raws))
            await self._run.settle_records()
        return encode(done, whole=True)

    def _check_intervention(self, action: str, raws: Sequence[RawValue]) -> None:
        if self._run.is_parked and not workflow.all_handlers_finished():
            raise _busy()
        with _refusals_as_failures():
            self._run.raise_if_disowned()
            request = _parse_intervention(action, raws)
            # Until then it is not known what came just before, such as the pause that this ends.
            if self._run.is_open:
                steering.check(self._run, action, request)

    async def _apply(self, kind: type[Decision | PersonsAnswer], raws: Sequence[RawValue]) -> RawValue:
        with _refusals_as_failures():
            gate = await self._decisions.apply(_parse(kind, raws))
            await self._run.settle_records()
        return encode(gate, whole=True)

    def _check(self, kind: type[Decision | PersonsAnswer], raws: Sequence[RawValue]) -> None:
        # A steady stream of decisions would keep a hand-over from ever finding its handlers finished.
        if self._run.gates.stored or (self._run.is_parked and not workflow.all_handlers_finished()):
            raise _busy()
        with _refusals_as_failures():
            self._run.raise_if_disowned()
            self._decisions.check(_parse(kind, raws), workflow.now())

    @workflow.update
    @_takes_raw
    async def say(self, *raws: RawValue) -> RawValue:
        """Send `text` to a conversation, and return its reply."""
        with _refusals_as_failures():
            self._check_listening()
            return encode(await messages.post_and_wait(self._run, _parse(Message, raws)), whole=True)

    @say.validator
    @_takes_raw
    def _check_message(self, *raws: RawValue) -> None:
        with _refusals_as_failures():
            self._check_listening()
            messages.check(self._run, _parse(Message, raws))

    @workflow.update
    @_takes_raw
    async def post(self, *raws: RawValue) -> RawValue:
        """Send `text` to a conversation, and return its `number` as soon as it is stored."""
        with _refusals_as_failures():
            self._check_listening()
            return encode(await messages.post_and_store(self._run, _parse(Message, raws)), whole=True)

    post.validator(_check_message)

    def _check_listening(self) -> None:
        run = self._run
        if run.root.is_closed:
            raise RefusedError("The run has ended. Start a new one.")
        # A reply cannot cross into the next history, so no new sender may wait while one is due.
        if run.is_parked or (run.is_open and run.messages.waiting and hand_over.is_history_long(run)):
            raise _busy()


def _workflow_type(name: str, root_kind: str | None) -> type:
    class Definition(SquadWorkflow):
        kind = root_kind

        @workflow.init
        @_takes_raw
        def __init__(self, *raws: RawValue) -> None:
            super().__init__(raws)

        @_takes_raw
        async def run(self, *raws: RawValue) -> RawValue:
            return await self.execute()

    # The SDK wants each type to look like a class written out at the top of a module.
    Definition.__name__ = Definition.__qualname__ = name
    Definition.run.__qualname__ = f"{name}.run"
    workflow.run(Definition.run)
    # The SDK raises these for several arguments that it cannot decode, before any code here runs.
    undecodable = [RuntimeError, KeyError]
    return workflow.defn(name=name, sandboxed=False, failure_exception_types=undecodable)(Definition)


SQUAD_WORKFLOWS = [
    _workflow_type("Squad", None),
    *(_workflow_type(name, kind) for kind, name in WORKFLOW_TYPES.items()),
]
