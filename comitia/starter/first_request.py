"""Reads from Temporal what a run was asked, which the store knows only once a worker has opened it."""

from typing import Any

from comitia.protocol.public import RunInput
from comitia.protocol.wire import decode_untrusted
from comitia.starter.connection import Connection, explained


async def first_input(connection: Connection, workflow_id: str, run_id: str) -> dict[str, Any]:
    """Return a workflow's input, or nothing if that is not one JSON object."""
    from temporalio.common import RawValue

    temporal = await connection.get()
    with explained("read the run's request"):
        history = temporal.get_workflow_handle(workflow_id, run_id=run_id)
        started = await anext(history.fetch_history_events(page_size=1))
    payloads = started.workflow_execution_started_event_attributes.input.payloads
    raws = await temporal.data_converter.decode(payloads, [RawValue] * len(payloads))
    try:
        return decode_untrusted(tuple(raws))
    except ValueError:
        return {}


async def first_request(connection: Connection, workflow_id: str, run_id: str) -> RunInput | None:
    """Return the input of a run that only Temporal knows, unless it is no request to Comitia."""
    try:
        return RunInput.model_validate(await first_input(connection, workflow_id, run_id))
    except ValueError:
        return None
