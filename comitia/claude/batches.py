"""The Message Batches API: submits a batch, finds one, and reads its results."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote

from anthropic import AnthropicError, APIError, APIStatusError, AsyncAnthropic, BadRequestError

from comitia.claude.api_call import ApiCall
from comitia.claude.attempts import Completion, completion_from
from comitia.claude.errors import FINAL_ERROR_TYPES, AttemptFailedError, failure_from
from comitia.protocol.payload import repaired
from comitia.protocol.usage import Usage

_SUBMIT_SECONDS = 120
_CLOCK_SKEW = timedelta(minutes=15)


class BatchGoneError(Exception):
    """The API does not know a batch, or will not show it to this key."""


async def params_for(api: ApiCall) -> dict[str, Any]:
    """Return a call's entry in a batch. It has no headers of its own, so its metadata names the agent."""
    return await api.body() | {"metadata": {"user_id": quote(api.call.agent)[:256]}}


async def submit(client: AsyncAnthropic, params: dict[str, dict[str, Any]]) -> str | None:
    """Submit requests by their custom ids. Return the batch's id, or None if it may or may not exist.

    Raises:
        AttemptFailedError: It is certain that no batch was made.
    """
    entries: Any = [{"custom_id": custom_id, "params": body} for custom_id, body in params.items()]
    try:
        async with asyncio.timeout(_SUBMIT_SECONDS):
            return (await client.messages.batches.create(requests=entries)).id
    except Exception as error:
        if refusal := _refusal(error, client):
            raise refusal from None
        return None


def _refusal(error: Exception, client: Any) -> AttemptFailedError | None:
    """Return the failure of a submission that surely made no batch. After a 500, one may exist."""
    failure = failure_from(error, client)
    status = error.status_code if isinstance(error, APIStatusError) else 0
    is_own_refusal = isinstance(error, AnthropicError) and not isinstance(error, APIError)
    if status == 404 or (not failure.usage and (is_own_refusal or isinstance(error, AttributeError))):
        message = (
            f"{type(client).__name__} does not take message batches here. "
            "Remove 'batch: true', or give the worker a client for Anthropic's own API."
        )
        return AttemptFailedError(message, Usage(), is_final=True)
    return None if failure.usage is None or status == 408 or (status >= 500 and status != 529) else failure


@contextmanager
def classified_errors(client: AsyncAnthropic) -> Iterator[None]:
    """Turn the SDK's errors from the functions below into `BatchGoneError` or `AttemptFailedError`."""
    try:
        yield
    except APIError as error:
        failure = failure_from(error, client)
        is_gone = isinstance(error, APIStatusError) and error.status_code in (403, 404)
        raise BatchGoneError(failure.message) if is_gone else failure from None


async def has_ended(client: AsyncAnthropic, batch_id: str, *, cancel: bool) -> bool:
    """Tell whether a batch has ended. With `cancel`, ask one that is in progress to stop."""
    status = (await client.messages.batches.retrieve(batch_id)).processing_status
    if cancel and status == "in_progress":
        # It is refused if the batch has just ended, which the next poll will find.
        with suppress(BadRequestError):
            await client.messages.batches.cancel(batch_id)
    return status == "ended"


async def listed(
    client: AsyncAnthropic, size: int, since: datetime, seconds: float
) -> AsyncIterator[tuple[str, bool]]:
    """Give the id of each batch of a size that was made in a period, and whether it has ended."""
    async for batch in client.messages.batches.list(limit=100):
        if batch.created_at < since - _CLOCK_SKEW:
            break
        counts = batch.request_counts
        total = counts.processing + counts.succeeded + counts.errored + counts.canceled + counts.expired
        if total == size and batch.created_at <= since + timedelta(seconds=seconds) + _CLOCK_SKEW:
            yield batch.id, batch.processing_status == "ended"


async def first_custom_id(client: AsyncAnthropic, batch_id: str) -> str:
    """Return the custom id of an ended batch's first result, without reading the rest."""
    lines = await client.messages.batches.results(batch_id)
    try:
        return (await anext(lines)).custom_id
    finally:
        await lines.close()


async def results(
    client: AsyncAnthropic, batch_id: str
) -> AsyncIterator[tuple[str, Completion | AttemptFailedError]]:
    """Give each custom id of an ended batch, with its reply or its failure."""
    async for line in await client.messages.batches.results(batch_id):
        result = line.result
        if result.type == "succeeded":
            yield line.custom_id, completion_from(result.message)
        elif result.type == "errored":
            error = result.error.error
            message = repaired(f"{error.type}: {error.message}")[:1000]
            yield line.custom_id, AttemptFailedError(message, Usage(), error.type in FINAL_ERROR_TYPES)
        else:
            yield line.custom_id, AttemptFailedError(f"The request was {result.type}.", Usage())
