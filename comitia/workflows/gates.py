"""The run's one list of gates: opening them, waiting at them and closing them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from pydantic import Field
from temporalio import workflow

from comitia.protocol.lifecycle import PREPARE_GATE, GateBackground, GateQuery, gate_id_of
from comitia.protocol.payload import Payload, digest
from comitia.protocol.public import BY_TIMEOUT, DecisionRecord, Gate, GateKind, GateStatus
from comitia.protocol.records import GateRecord
from comitia.protocol.values import Value
from comitia.workflows.refusals import refusals_are_final
from comitia.workflows.stops import AbandonedError

if TYPE_CHECKING:
    from comitia.workflows.run import Run

# Pending subjects ride in the next history's input, so together they must fit one payload.
_SHOWN_TOGETHER_BYTES = 512 * 1024
_REMEMBERED_GATES = 200


@dataclass(frozen=True)
class Question:
    """What a step asks of a person.

    Attributes:
        is_reusable: A resume may reuse an earlier decision on the same subject at the same place.
        keeps_refusals: It also reuses a rejection or an expiry, as an agent's later turns follow from it.
        identity: What the gate's key is made from, if that is not its path.
        act: The key of the one tool call that an approval allows.
    """

    path: str
    prompt: str
    subject: Value
    kind: GateKind = "approval"
    tool: str | None = None
    timeout: timedelta | None = None
    approves_on_timeout: bool = False
    approvers: tuple[str, ...] = ()
    required: int = 1
    escalate_after: timedelta | None = None
    escalate_to: tuple[str, ...] = ()
    editable: bool = False
    revisable: bool = False
    unverified: bool = False
    is_reusable: bool = True
    keeps_refusals: bool = False
    identity: str | None = None
    act: str | None = None

    def is_settled_by(self, earlier: GateRecord, is_rejected: bool) -> bool:
        """Tell whether an earlier gate with the same key answers this one, under today's rule."""
        gate = earlier.gate
        if gate.status != "approved":
            return self.keeps_refusals or gate.status == "revised"
        if is_rejected or earlier.act not in (None, self.act):
            return False
        deciders = {decision.by for decision in gate.decisions}
        if BY_TIMEOUT in deciders and gate.deadline:
            waited = gate.deadline - gate.requested_at
            return self.approves_on_timeout and self.timeout is not None and self.timeout <= waited
        return not self.approvers or deciders <= {*self.approvers, *self.escalate_to}


class OpenGate(Payload):
    """A gate whose step has yet to go on.

    Attributes:
        shown: The subject as the state shows it.
        deciding: Decisions that came in time and are still being checked.
    """

    record: GateRecord
    shown: Value
    approves_on_timeout: bool = False
    escalate_at: datetime | None = None
    escalate_to: list[str] = Field(default_factory=list)
    deciding: int = 0
    waiters: int = Field(0, exclude=True)


class Gates:
    """Holds open gates by id, and a word on recently closed ones for whoever answers late."""

    def __init__(self, run: "Run", open_gates: dict[str, OpenGate], decided: dict[str, str]) -> None:
        self._run = run
        self.open = open_gates
        self.decided = decided

    def pending(self) -> list[Gate]:
        """Return the gates that wait for a person."""
        return [
            entry.record.gate.model_copy(update={"subject": entry.shown.inline()})
            for entry in self.open.values()
            if entry.record.gate.status == "pending"
        ]

    async def ask(self, question: Question) -> GateRecord:
        """Open a gate, or find it open, and return it once it is closed. Keep the answer with `Step.once`."""
        run = self._run
        gate_id = gate_id_of(run.ref.run_id, question.path)
        if gate_id not in self.open:
            await self._open(gate_id, question)
        entry = self.open[gate_id]
        entry.waiters += 1
        try:
            await self._wait(entry)
        except Exception as error:
            # A sibling's failure may be tolerated above, and must not take a person's no with it.
            is_overtaken = isinstance(error, AbandonedError) and not run.root.is_closed
            is_refused = entry.record.gate.status in ("rejected", "expired") and question.kind != "budget"
            if not (is_overtaken and is_refused and refusals_are_final()):
                self._leave(entry)
                raise
        self._leave(entry)
        run.progress += 1
        return entry.record

    def _leave(self, entry: OpenGate) -> None:
        entry.waiters -= 1
        if not entry.waiters:
            if entry.record.gate.status == "pending":
                self.close(entry, "withdrawn")
            del self.open[entry.record.gate.id]

    async def _open(self, gate_id: str, question: Question) -> None:
        run = self._run
        rules = [question.prompt, question.tool, question.approvers, question.required]
        identity = question.identity or question.path
        key = digest(
            run.ref.lineage, identity, run.journal.salt(identity), rules, question.subject.fingerprint
        )
        may_reuse = question.is_reusable and run.manifest.parent_run_id is not None
        await run.proceed()
        background = GateBackground(shown=question.subject)
        if may_reuse or not question.subject.is_inline:
            background = await run.call(
                PREPARE_GATE, GateQuery(key=key, subject=question.subject, path=question.path)
            )
        room = _SHOWN_TOGETHER_BYTES - sum(e.shown.size for e in self.open.values() if e.shown.is_inline)
        now = workflow.now()
        copied = ("path", "kind", "prompt", "tool", "required", "editable", "revisable", "unverified")
        gate = Gate(
            id=gate_id,
            requested_at=now,
            deadline=now + question.timeout if question.timeout else None,
            approvers=list(question.approvers),
            **{name: getattr(question, name) for name in copied},
        )
        self.open[gate_id] = entry = OpenGate(
            record=GateRecord(gate=gate, key=key, subject=question.subject, act=question.act),
            shown=background.shown if background.shown.size <= room else question.subject,
            # Silence never undoes an earlier no.
            approves_on_timeout=question.approves_on_timeout and not background.is_rejected,
            escalate_at=now + question.escalate_after if question.escalate_after else None,
            escalate_to=list(question.escalate_to),
        )
        # A budget gate that was withdrawn with its step is asked again under the same id.
        self.decided.pop(gate_id, None)
        earlier = background.earlier if may_reuse else None
        if earlier and _is_reused(question, earlier, background.is_rejected):
            gate.decisions, entry.record.edit = earlier.gate.decisions, earlier.edit
            self.close(entry, earlier.gate.status)
        elif run.manifest.purpose == "comparison":
            run.board.skipped_approval = True
            self.close(entry, "skipped")
        else:
            run.outbox.put_gate(entry.record)
            run.update_status()
            run.in_background(run.announce("approval_requested", gate_id))

    async def _wait(self, entry: OpenGate) -> None:
        gate = entry.record.gate
        while gate.status == "pending":
            now = workflow.now()
            if gate.deadline and now >= gate.deadline:
                await self._run.wait(lambda: not entry.deciding)
                if gate.status == "pending":
                    self._time_out(entry)
            elif entry.escalate_at and now >= entry.escalate_at:
                self._escalate(entry)
            else:
                moments = [moment for moment in (gate.deadline, entry.escalate_at) if moment]
                await self._run.wait(
                    lambda: gate.status != "pending", min(moments) - now if moments else None
                )
        await self._run.proceed()

    def _time_out(self, entry: OpenGate) -> None:
        if entry.approves_on_timeout:
            comment = "Nobody decided in time, and the squad says on_timeout: approve."
            decision = DecisionRecord(action="approve", by=BY_TIMEOUT, at=workflow.now(), comment=comment)
            entry.record.gate.decisions.append(decision)
        self.close(entry, "approved" if entry.approves_on_timeout else "expired")

    def _escalate(self, entry: OpenGate) -> None:
        gate = entry.record.gate
        entry.escalate_at, gate.escalated = None, True
        if gate.approvers:
            gate.approvers = list(dict.fromkeys([*gate.approvers, *entry.escalate_to]))
        self._run.outbox.put_gate(entry.record)
        self._run.in_background(self._run.announce("approval_escalated", gate.id))

    def close(self, entry: OpenGate, status: GateStatus) -> None:
        """Close a gate for good."""
        gate = entry.record.gate
        gate.status, gate.closed_at = status, workflow.now()
        decider = f" by {gate.decisions[-1].by}" if status in ("approved", "rejected", "revised") else ""
        self.decided[gate.id] = f"{status}{decider}"
        for oldest in list(self.decided)[:-_REMEMBERED_GATES]:
            del self.decided[oldest]
        self._run.outbox.put_gate(entry.record)
        self._run.update_status()

    def withdraw_all(self) -> None:
        """Close whatever is still pending when the run ends."""
        for entry in self.open.values():
            if entry.record.gate.status == "pending":
                self.close(entry, "withdrawn")


def _is_reused(question: Question, earlier: GateRecord, is_rejected: bool) -> bool:
    if question.is_settled_by(earlier, is_rejected):
        return True
    # A history of 0.1.0 reused every approval with the same key.
    return earlier.gate.status == "approved" and not workflow.patched("approvals-follow-the-rule")
