"""Requests that pass model calls through the Message Batches API."""

from pydantic import Field

from comitia.protocol.calls import ModelCall, OutageReport, Spend
from comitia.protocol.payload import Payload
from comitia.protocol.public import Failure
from comitia.protocol.records import RunRequest
from comitia.protocol.wire import Activity


class BatchedCalls(RunRequest):
    """Asks what became of some calls, and queues each that has no reply and none on its way."""

    calls: list[ModelCall]


class BatchAnswers(Payload):
    """By call id, the calls that are waiting no longer."""

    spends: dict[str, Spend] = Field(default_factory=dict)
    failures: dict[str, Failure] = Field(default_factory=dict)


class BatchRound(RunRequest):
    """Asks for queued calls to be submitted, or with `cancel` withdrawn, and ended batches recorded."""

    cancel: bool = False


class BatchProgress(Payload):
    """Where a run's batches stand.

    Attributes:
        ended: How many requests have ended so far. It is a total, so a repeated activity hides none.
        wait: Seconds until another round is worth making.
    """

    open_batches: int = 0
    ended: int = 0
    wait: float = 1
    outage: OutageReport | None = None


QUEUE_CALLS = Activity("comitia.queue_calls", BatchedCalls, BatchAnswers)
ADVANCE_BATCHES = Activity("comitia.advance_batches", BatchRound, BatchProgress)
