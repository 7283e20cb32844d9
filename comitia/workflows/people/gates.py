"""Gates: opening them, waiting at them and closing them."""

from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio import workflow

from comitia.protocol import keys
from comitia.protocol.lifecycle import PREPARE_GATE, GateBackground, GateQuery
from comitia.protocol.manifest import Shape
from comitia.protocol.public import BY_TIMEOUT, DECIDED_STATUSES, DecisionRecord, Gate, GateKind, GateStatus
from comitia.protocol.records import GateRecord, RefusalReason
from comitia.protocol.values import SHOWN_BYTES, Value
from comitia.workflows.engine.refusals import refusals_are_final
from comitia.workflows.engine.run import Run
from comitia.workflows.engine.step import StepContext
from comitia.workflows.engine.stops import AbandonedError
from comitia.workflows.engine.waiting import OpenGate

# Subjects that are fetched from the store for showing pass through history, so only so many are.
_SHOWING_STEPS = 200
_SHOWN_TOGETHER_BYTES = 512 * 1024
_REMEMBERED_GATES = 200


@dataclass(frozen=True)
class GateRequest:
    """What a step asks of a person.

    Attributes:
        is_reusable: A resume may reuse an earlier decision on the same subject at the same place.
        keeps_refusals: It also reuses a rejection or an expiry, as an agent's later turns follow from it.
        identity: What the gate's key is made from, if that is not its path.
        act: The key of the one tool call that an approval allows.
        shape: What a question's answer must match.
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
    choices: tuple[str, ...] = ()
    shape: Shape | None = None

    def is_settled_by(self, earlier: GateRecord, is_rejected: bool) -> bool:
        """Tell whether an earlier gate with the same key answers this one, under today's rule."""
        gate = earlier.gate
        if gate.status != "approved":
            return self.keeps_refusals or gate.status in ("revised", "answered")
        if is_rejected or earlier.act not in (None, self.act):
            return False
        deciders = {decision.by for decision in gate.decisions}
        if BY_TIMEOUT in deciders and gate.deadline:
            waited = gate.deadline - gate.requested_at
            return self.approves_on_timeout and self.timeout is not None and self.timeout <= waited
        return not self.approvers or deciders <= {*self.approvers, *self.escalate_to}


async def ask_person(step: StepContext, name: str, request: GateRequest) -> GateRecord:
    """Wait at a gate, showing the step as waiting, and keep the answer."""

    async def wait() -> GateRecord:
        step.set_status("waiting")
        identity = step.place.identity + request.path.removeprefix(step.path)
        record = await ask(step.run, replace(request, identity=identity))
        step.set_status("running")
        return record

    return await step.once(name, GateRecord, wait)


async def ask(run: Run, request: GateRequest) -> GateRecord:
    """Open a gate, or find it open, and return it once it is closed. Keep the answer with `Step.once`."""
    gate_id = keys.gate_id(run.ref.run_id, request.path)
    if gate_id not in run.gates.open:
        await _open(run, gate_id, request)
    entry = run.gates.open[gate_id]
    entry.waiters += 1
    try:
        await _wait(run, entry)
    except Exception as error:
        # A sibling's failure may be tolerated above, and must not take a person's no with it.
        is_overtaken = isinstance(error, AbandonedError) and not run.root.is_closed
        is_refused = entry.record.gate.status in ("rejected", "expired") and request.kind != "budget"
        if not (is_overtaken and is_refused and refusals_are_final()):
            _leave(run, entry)
            raise
    _leave(run, entry)
    run.progress += 1
    return entry.record


def _leave(run: Run, entry: OpenGate) -> None:
    entry.waiters -= 1
    if not entry.waiters:
        if entry.record.gate.status == "pending":
            close(run, entry, "withdrawn")
        del run.gates.open[entry.record.gate.id]


async def _open(run: Run, gate_id: str, request: GateRequest) -> None:
    rules: list[object] = [request.prompt, request.tool, request.approvers, request.required]
    schema = request.shape.json_schema if request.shape else None
    rules += [request.choices, schema] if request.kind == "question" else []
    identity = request.identity or request.path
    key = keys.step_key(
        run.ref.key_lineage, identity, run.journal.salt(identity), rules, request.subject.fingerprint
    )
    may_reuse = request.is_reusable and run.manifest.parent_run_id is not None
    await run.proceed()
    background = GateBackground(shown=request.subject)
    if may_reuse or not request.subject.is_inline:
        shown_bytes = SHOWN_BYTES if len(run.checkpoint.open) <= _SHOWING_STEPS else 0
        query = GateQuery(key=key, subject=request.subject, path=request.path, shown_bytes=shown_bytes)
        background = await run.call(PREPARE_GATE, query)
    now = workflow.now()
    copied = ("path", "kind", "prompt", "tool", "required", "editable", "revisable", "unverified")
    gate = Gate(
        id=gate_id,
        requested_at=now,
        deadline=now + request.timeout if request.timeout else None,
        approvers=list(request.approvers),
        choices=list(request.choices),
        answer_schema=schema,
        **{name: getattr(request, name) for name in copied},
    )
    run.gates.open[gate_id] = entry = OpenGate(
        record=GateRecord(gate=gate, key=key, subject=request.subject, act=request.act),
        shown=_more_to_show(run, request.subject, background.shown),
        # Silence never undoes an earlier no.
        approves_on_timeout=request.approves_on_timeout and not background.is_rejected,
        escalate_at=now + request.escalate_after if request.escalate_after else None,
        escalate_to=list(request.escalate_to),
        answer_model=request.shape.model if request.shape else None,
    )
    if gate.deadline:
        gate.on_timeout = "approve" if entry.approves_on_timeout else "expire"
    # A budget gate that was withdrawn with its step is asked again under the same id.
    run.gates.decided.pop(gate_id, None)
    earlier = background.earlier if may_reuse else None
    # A dry run asks nobody, so there the same subject meets the same no.
    is_refused = run.manifest.mode.is_dry and earlier and earlier.gate.status in ("rejected", "expired")
    if earlier and (is_refused or _is_reused(request, earlier, background.is_rejected)):
        gate.decisions, entry.record.edit = earlier.gate.decisions, earlier.edit
        entry.record.answer = earlier.answer
        close(run, entry, earlier.gate.status)
    elif not run.manifest.mode.has_people:
        run.checkpoint.skipped_approval = True
        close(run, entry, "skipped")
    else:
        run.outbox.put_gate(entry.record)
        run.update_status()
        run.in_background(run.announce("approval_requested", gate_id))


def _more_to_show(run: Run, subject: Value, shown: Value) -> Value | None:
    if subject.is_inline or not shown.is_inline:
        return None
    others = sum(entry.shown.size for entry in run.gates.open.values() if entry.shown)
    return shown if others + shown.size <= _SHOWN_TOGETHER_BYTES else None


async def _wait(run: Run, entry: OpenGate) -> None:
    gate = entry.record.gate
    while gate.status == "pending":
        now = workflow.now()
        if gate.deadline and now >= gate.deadline:
            await run.wait(lambda: not entry.deciding)
            if gate.status == "pending":
                _time_out(run, entry)
        elif entry.escalate_at and now >= entry.escalate_at:
            _escalate(run, entry)
        else:
            moments = [moment for moment in (gate.deadline, entry.escalate_at) if moment]
            await run.wait_for_notice(
                gate.id, lambda: gate.status != "pending", min(moments) - now if moments else None
            )
    await run.proceed()


def _time_out(run: Run, entry: OpenGate) -> None:
    if entry.approves_on_timeout:
        comment = "Nobody decided in time, and the squad says on_timeout: approve."
        decision = DecisionRecord(action="approve", by=BY_TIMEOUT, at=workflow.now(), comment=comment)
        entry.record.gate.decisions.append(decision)
    close(run, entry, "approved" if entry.approves_on_timeout else "expired")


def _escalate(run: Run, entry: OpenGate) -> None:
    gate = entry.record.gate
    entry.escalate_at, gate.escalated = None, True
    if gate.approvers:
        gate.approvers = list(dict.fromkeys([*gate.approvers, *entry.escalate_to]))
    run.outbox.put_gate(entry.record)
    run.in_background(run.announce("approval_escalated", gate.id, entry.escalate_to))


def close(run: Run, entry: OpenGate, status: GateStatus) -> None:
    """Close a gate for good."""
    gate = entry.record.gate
    gate.status, gate.closed_at = status, workflow.now()
    decider = f" by {gate.decisions[-1].by}" if status in DECIDED_STATUSES else ""
    run.gates.decided[gate.id] = f"{status}{decider}"
    for oldest in list(run.gates.decided)[:-_REMEMBERED_GATES]:
        del run.gates.decided[oldest]
    run.outbox.put_gate(entry.record)
    run.update_status()
    run.notify(gate.id)


def leave_below(run: Run, path: str) -> RefusalReason | None:
    """Take down the gates at and below a step that will not be entered again. Return a no given at one."""
    refusal = None
    for entry in [
        one for one in run.gates.open.values() if f"{one.record.gate.path}/".startswith(f"{path}/")
    ]:
        status = entry.record.gate.status
        refusal = status if status == "rejected" or status == "expired" else refusal
        entry.waiters += 1
        _leave(run, entry)
    return refusal


def withdraw_all(run: Run) -> None:
    """Close whatever is still pending when the run ends."""
    for entry in run.gates.open.values():
        if entry.record.gate.status == "pending":
            close(run, entry, "withdrawn")


def _is_reused(request: GateRequest, earlier: GateRecord, is_rejected: bool) -> bool:
    if request.is_settled_by(earlier, is_rejected):
        return True
    # A history of 0.1.0 reused every approval with the same key.
    return earlier.gate.status == "approved" and not workflow.patched("approvals-follow-the-rule")
