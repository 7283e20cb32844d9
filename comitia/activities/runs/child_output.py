"""Hands a run's large output, or what it spent, to the workflow that started it."""

import json

from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.errors import InputError, NotFoundError
from comitia.protocol.operations import READ_OUTPUT, READ_USAGE, OutputPiece, OutputQuery
from comitia.protocol.usage import RunUsage
from comitia.store.calls import ledger
from comitia.store.records import reading

# Quoting a piece as JSON at most doubles it, and a payload holds 2 MiB.
_PIECE_BYTES = 750_000
# All of it enters the parent's history, which Temporal ends at 50 MB.
_MOST_BYTES = 10_000_000


@implements(READ_OUTPUT)
async def read_output(services: Services, query: OutputQuery) -> OutputPiece:
    """Return a piece of a run's output, as JSON in ASCII."""
    run_id = query.run.run_id
    if (result := await services.store.read(reading.result_of, run_id)) is None:
        raise NotFoundError(f"The store has no result of run {run_id}. Give every worker the same store.")
    text = json.dumps(result.output, separators=(",", ":"))
    if len(text) > _MOST_BYTES:
        raise InputError(
            f"The output of run {run_id} is over {_MOST_BYTES:,} bytes, too much for a workflow's history. "
            "Pass whole=False, and read it with Comitia's client in an activity."
        )
    return OutputPiece(text=text[query.start : query.start + _PIECE_BYTES], total=len(text))


@implements(READ_USAGE)
async def read_usage(services: Services, query: OutputQuery) -> RunUsage:
    """Return what a run has spent, which is nothing if it never opened."""
    return await services.store.read(ledger.lineage_usage, query.run.run_id, None)
