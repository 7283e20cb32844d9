"""Continue-as-new: a long history hands the run over to a fresh one, without waiting for its calls.

Steps are parked where they stand, and those with an activity in flight do not take its result. The next
history runs each open step again from its top, and so asks for the same activities. A model call or a tool
that is still going on is then attached to, and not repeated. See `activities/hand_over.py`.
"""

import asyncio
import json

from temporalio import workflow

from comitia.protocol.data import PACK_VALUE, PAGE_BYTES, PackRequest
from comitia.protocol.lifecycle import BEGIN_HAND_OVER, READ_MANIFEST, ManifestQuery
from comitia.protocol.records import RunRequest
from comitia.protocol.values import Value
from comitia.workflows.engine.checkpoint import Checkpoint
from comitia.workflows.engine.run import Continuation, Run
from comitia.workflows.engine.waiting import OpenGate

# A sender waiting for a reply holds the hand-over back, but not until Temporal's own limits.
_OVERDUE_EVENTS = 25_000
_OVERDUE_BYTES = 25 * 1024 * 1024
# A hand-over costs time for each open step, so a wide run lets its history grow in proportion.
_EVENTS_PER_OPEN_STEP = 8
_WIDE_STEPS = 50
# Gates ride in the next history's input up to this size, where its handlers have them at once.
_CARRIED_GATE_BYTES = 512 * 1024


def is_history_long(run: Run) -> bool:
    """Tell whether it is time to continue as new."""
    info = workflow.info()
    length = info.get_current_history_length()
    is_long = length >= run.manifest.history_events or info.is_continue_as_new_suggested()
    steps = len(run.checkpoint.open)
    is_wide = run.is_paced and steps > _WIDE_STEPS and length < _EVENTS_PER_OPEN_STEP * steps
    return run.progress > 0 and is_long and (not is_wide or is_overdue())


def is_overdue() -> bool:
    """Tell whether history is halfway to Temporal's limits."""
    info = workflow.info()
    return (
        info.get_current_history_length() > _OVERDUE_EVENTS
        or info.get_current_history_size() > _OVERDUE_BYTES
    )


async def hand_over(run: Run, tree: "asyncio.Task[None]") -> Continuation | None:
    """Return what the next history starts from, or None if the run turns out to be ending."""

    def is_called_off() -> bool:
        return tree.done() or run.root.is_closed or run.is_over_budget

    run.is_parked = True
    run.messages.release("The run is still working on it. The reply will be in its record.")
    continuation = None
    while continuation is None:
        await run.quiet(spare_calls=run.is_paced)
        if is_called_off():
            break
        continuation = await _checkpointed(run)
    if is_called_off():
        run.is_parked = False
        return None
    return continuation


async def _checkpointed(run: Run) -> Continuation | None:
    """Store the checkpoint. Return None if so many gates were decided meanwhile that it is out of date."""
    stored_gates = {} if _fit(run, run.gates.open) else dict(run.gates.open)
    stored_at = run.outbox.seq
    checkpoint = run.checkpoint.model_copy(update={"gates": stored_gates})
    storing = run.store_text(json.dumps(checkpoint.model_dump(mode="json", exclude_defaults=True)))
    if run.is_paced and run.in_flight:
        telling = run.call(BEGIN_HAND_OVER, RunRequest(), even_if_stopped=True)
        # An activity that has yet to start will never write the rows that it carries.
        _, _, pieces = await asyncio.gather(run.settle_records(), telling, storing)
    else:
        pieces = await storing
    await run.quiet(spare_calls=run.is_paced)
    gates = {
        gate_id: entry
        for gate_id, entry in run.gates.open.items()
        if gate_id not in stored_gates or entry.record.seq > stored_at
    }
    return run.continuation(pieces, gates) if _fit(run, gates) else None


def _fit(run: Run, gates: dict[str, OpenGate]) -> bool:
    sizes = (len(entry.model_dump_json(exclude_defaults=True).encode()) for entry in gates.values())
    return not run.is_paced or sum(sizes) <= _CARRIED_GATE_BYTES


async def take_over(run: Run, continuation: Continuation) -> None:
    """Claim the run for this history, and read back its manifest and its checkpoint."""
    info = workflow.info()
    is_repeat = info.attempt > 1 or info.run_id != info.original_execution_run_id
    query = ManifestQuery(run=run.ref, previous=None if is_repeat else info.continued_run_id)
    manifest = await run.call_locally(READ_MANIFEST, query)
    run.priority = manifest.temporal_priority
    requests = (PackRequest(value=Value(ref=ref), limit=2 * PAGE_BYTES) for ref in continuation.checkpoint)
    pieces = [await run.call(PACK_VALUE, request, even_if_stopped=True) for request in requests]
    run.checkpoint = Checkpoint.model_validate(json.loads("".join(piece.data for piece in pieces)))
    run.gates.restore(run.checkpoint.gates)
    run.checkpoint.gates = {}
    run.adopt(manifest)
