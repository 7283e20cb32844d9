"""Activities that write a run's rows, and read back what earlier histories and runs left."""

from typing import Any

from sqlalchemy import Connection

from comitia.activities.registration import history_id, implements
from comitia.activities.services import Services, log
from comitia.protocol import events, lifecycle
from comitia.protocol.failures import Fault, fault
from comitia.protocol.manifest import Manifest
from comitia.protocol.public import Result
from comitia.protocol.records import Nothing, Outcome, RunRequest
from comitia.protocol.values import SHOWN_BYTES, Value
from comitia.store import content, ownership, sources
from comitia.store.calls import ledger
from comitia.store.records import reading, recording, runs
from comitia.store.reuse import journal, sent_events

# Keeps a result within one payload. Clients read the whole list from the store.
_LISTED_FILES = 1000
_LISTED_SOURCES = 100


@implements(lifecycle.WRITE_RECORDS)
async def write_records(services: Services, request: RunRequest) -> Nothing:
    """Do nothing more than every activity does: write the rows that it carries."""
    return Nothing()


@implements(lifecycle.READ_MANIFEST)
async def read_manifest(services: Services, query: lifecycle.ManifestQuery) -> Manifest:
    """Take over a run that has continued as new, and return its manifest."""
    await services.write_patiently(ownership.claim, query.run, history_id(), query.previous)
    manifest = await services.store.read(runs.manifest, query.run.run_id)
    assert manifest is not None
    return manifest.model_copy(update={"is_paced": True})


@implements(lifecycle.BEGIN_HAND_OVER)
async def begin_hand_over(services: Services, request: RunRequest) -> Nothing:
    """Tell the activities in flight that their history is about to continue as new."""
    await services.write_patiently(ownership.begin_hand_over, request.run)
    return Nothing()


@implements(lifecycle.READ_JOURNAL)
async def read_journal(services: Services, query: lifecycle.JournalQuery) -> lifecycle.JournalEntries:
    """Return finished steps by key."""
    return await services.store.read(journal.finished, query.run, query.keys)


@implements(events.FIND_EVENT)
async def find_event(services: Services, query: events.EventQuery) -> events.TakenEvent:
    """Return the event that an earlier run took at the same wait."""
    return events.TakenEvent(
        event=await services.store.read(sent_events.taken_by, query.run.key_lineage, query.key)
    )


@implements(lifecycle.PREPARE_GATE)
async def prepare_gate(services: Services, query: lifecycle.GateQuery) -> lifecycle.GateBackground:
    """Return a gate's subject for showing, and any earlier decision on it."""
    shown = await services.pack(query.run, await services.unpack(query.run, query.subject), query.shown_bytes)
    earlier, is_rejected = await services.store.read(journal.decided, query)
    return lifecycle.GateBackground(shown=shown, earlier=earlier, is_rejected=is_rejected)


@implements(lifecycle.CLOSE_RUN, writes_records=True)
async def close_run(services: Services, closing: lifecycle.CloseRequest) -> Result[Any]:
    """Write the run's end, and return its result with the ledger's totals."""
    run, outcome = closing.run, closing.outcome or Outcome(ok=False)
    if closing.error and closing.error.kind == Fault.TERMINATED:
        # A reset workflow knows less than the record does, so none of its rows is written.
        await services.store.write(recording.close_abandoned, run, "failed", closing.error, closing.at, None)
        raise fault(Fault.TERMINATED, closing.error.message)

    def close(db: Connection) -> Result[Any]:
        recording.close_run(db, closing)
        output: Value = content.pack(db, run, content.unpack(db, run.lineage, outcome.output), SHOWN_BYTES)
        return Result[Any](
            **outcome.model_dump(include={"ok", "stop_reason", "unverified", "limit"}),
            run_id=run.run_id,
            trace_id=run.trace_id,
            output=output.inline(),
            files=reading.files(db, run.run_id)[:_LISTED_FILES],
            sources=sources.read(db, run.lineage, outcome.output.all_sources)[:_LISTED_SOURCES],
            usage=ledger.lineage_usage(db, run.lineage, None),
        )

    log.info("Run %s %s", run.run_id, closing.status)
    return await services.store.write(close)
