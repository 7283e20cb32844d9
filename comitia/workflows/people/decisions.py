"""Applies people's decisions and answers to gates, or says why one cannot apply."""

import asyncio
from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from temporalio import workflow

from comitia.protocol.data import CHECK_ANSWER, CHECK_EDIT, AnswerCheck, EditCheck
from comitia.protocol.failures import RefusedError
from comitia.protocol.guards import CHANGED_ARGUMENTS
from comitia.protocol.manifest import Shape
from comitia.protocol.public import Decision, DecisionRecord, Gate, PersonsAnswer
from comitia.protocol.values import Value
from comitia.workflows.engine.run import Run
from comitia.workflows.engine.stops import StepFailedError
from comitia.workflows.engine.waiting import OpenGate
from comitia.workflows.people.gates import close
from comitia.workflows.people.guarding import guarded, guarded_or_refused


class Decisions:
    """Takes decisions one at a time, in the order they came."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._turn = asyncio.Lock()

    def check(self, decision: Decision | PersonsAnswer, at: datetime) -> OpenGate:
        """Return the gate that a decision would apply to.

        Raises:
            RefusedError: It cannot apply.
        """
        gates = self._run.gates
        noun = "approval" if isinstance(decision, Decision) else "question"
        if closed := gates.decided.get(decision.id):
            raise RefusedError(f"{noun.capitalize()} {decision.id} is already {closed}.")
        entry = gates.open.get(decision.id)
        if entry is None or entry.record.gate.status != "pending":
            waiting = ", ".join(gate.id for gate in islice(gates.pending(), 20)) or "none"
            raise RefusedError(f"No {noun} '{decision.id}' is pending. Pending now: {waiting}.")
        if reason := next(self._objections(entry.record.gate, decision, at), None):
            raise RefusedError(reason)
        return entry

    def _objections(self, gate: Gate, decision: Decision | PersonsAnswer, at: datetime) -> Iterator[str]:
        is_question = gate.kind == "question"
        # A worker that was down handles a late signal before the timer that should have beaten it.
        if gate.deadline and at >= gate.deadline:
            noun = "Question" if is_question else "Approval"
            yield f"{noun} {gate.id} expired at {gate.deadline.isoformat(timespec='seconds')}."
        if gate.approvers and decision.by not in gate.approvers:
            rule = "answer this. It is for" if is_question else "decide this. Its approvers are"
            yield f"'{decision.by}' may not {rule}: {', '.join(gate.approvers)}."
        if isinstance(decision, PersonsAnswer):
            if not is_question:
                yield f"{gate.id} is an approval, and not a question. Approve or reject it."
            return
        if is_question and decision.action != "reject":
            yield f"{gate.id} is a question. Answer it, or reject it to decline."
        approves = decision.action == "approve"
        if approves and decision.edit is None and decision.by in _approvers_so_far(gate):
            yield f"'{decision.by}' has already approved. It needs {gate.required} different people."
        if decision.action == "revise" and not gate.revisable:
            yield "There is no earlier stage that could revise this. Approve or reject it."
        if decision.action == "revise" and not (decision.comment or "").strip():
            yield "Say what to change, in 'comment'."
        if decision.edit is not None and not (approves and gate.editable):
            yield "This decision cannot carry an 'edit'. Leave it out."
        if decision.edit is not None and gate.required > 1:
            yield "Several people must approve the same subject, so it cannot be edited. Revise or reject it."
        if decision.budget and not (approves and gate.kind == "budget"):
            yield "Only approving at a budget gate takes a 'budget'. Leave it out."
        if approves and gate.kind == "budget":
            caps, added = self._run.spending.budget.caps, decision.budget.caps if decision.budget else {}
            if not any(added.values()) or added.keys() - caps.keys():
                yield f"Say how much to add, in 'budget', to any of the run's caps: {', '.join(caps)}."

    async def apply(self, decision: Decision | PersonsAnswer) -> Gate:
        """Apply a decision and return its gate.

        Raises:
            RefusedError: It cannot apply, and nothing changed.
        """
        at = workflow.now()
        if self._run.gates.stored:
            await workflow.wait_condition(lambda: not self._run.gates.stored or self._run.error is not None)
        entry = self.check(decision, at)
        entry.deciding += 1
        try:
            async with self._turn:
                await self._run.take_turn()
                if isinstance(decision, PersonsAnswer):
                    return await self._answer(entry, await guarded_or_refused(self._run, decision), at)
                decision = await self._guarded(entry, decision)
                edit = None if decision.edit is None else await self._checked_edit(entry, decision)
                self.check(decision, at)
                self._record(entry, decision, at, edit)
        finally:
            entry.deciding -= 1
        return entry.record.gate

    async def _answer(self, entry: OpenGate, given: PersonsAnswer, at: datetime) -> Gate:
        run, gate = self._run, entry.record.gate
        await workflow.wait_condition(lambda: run.is_open or run.error is not None)
        self.check(given, at)
        schema = gate.answer_schema
        shape = None if schema is None else Shape(json_schema=schema, model=entry.answer_model)
        request = AnswerCheck(answer=given.answer, shape=shape, choices=gate.choices)
        try:
            checked = await run.call(CHECK_ANSWER, request, even_if_stopped=True)
        except StepFailedError as error:
            raise RefusedError(f"The answer could not be checked: {error}") from None
        if checked.problem:
            raise RefusedError(f"The answer does not fit: {checked.problem}")
        self.check(given, at)
        gate.decisions.append(DecisionRecord(action="answer", by=given.by, at=at))
        entry.record.answer = checked.value
        close(run, entry, "answered")
        return gate.model_copy(update={"answer": checked.value.inline()})

    async def _guarded(self, entry: OpenGate, decision: Decision) -> Decision:
        passed, verdict = await guarded(self._run, decision)
        # No guard may keep a person's no from applying. It then stands without its comment.
        if verdict.stops and decision.action != "reject":
            raise RefusedError(verdict.blocked or verdict.failure)
        if entry.record.gate.tool and passed.edit != decision.edit:
            raise RefusedError(CHANGED_ARGUMENTS)
        return passed

    async def _checked_edit(self, entry: OpenGate, decision: Decision) -> Value:
        run, subject = self._run, entry.record.subject
        await workflow.wait_condition(lambda: run.is_open or run.error is not None)
        self.check(decision, entry.record.gate.requested_at)
        shapes = {key: run.manifest.shape(key) for key in _shapes_in(subject)}
        request = EditCheck(edit=decision.edit, subject=subject, shapes=shapes, tool=entry.record.gate.tool)
        try:
            checked = await run.call(CHECK_EDIT, request, even_if_stopped=True)
        except StepFailedError as error:
            raise RefusedError(f"The edit could not be checked: {error}") from None
        if checked.problem:
            raise RefusedError(f"The edit does not fit: {checked.problem}")
        return checked.value

    def _record(self, entry: OpenGate, decision: Decision, at: datetime, edit: Value | None) -> None:
        gate = entry.record.gate
        given = decision.model_dump(include={"action", "by", "comment", "budget"})
        gate.decisions.append(DecisionRecord(**given, at=at, edited=edit is not None))
        entry.record.edit = edit
        if decision.action != "approve":
            close(self._run, entry, "rejected" if decision.action == "reject" else "revised")
        elif len(_approvers_so_far(gate)) >= gate.required:
            close(self._run, entry, "approved")
        else:
            self._run.outbox.put_gate(entry.record)


def _approvers_so_far(gate: Gate) -> set[str]:
    return {decision.by for decision in gate.decisions if decision.action == "approve"}


def _shapes_in(value: Value) -> Iterator[str]:
    if value.shape:
        yield value.shape
    for part in (value.parts or {}).values():
        yield from _shapes_in(part)
