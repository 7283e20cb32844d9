"""Requests that tell the outside about a run, and that fetch a child's large output or its spending."""

from datetime import datetime

from comitia.protocol.manifest import RunEvent
from comitia.protocol.notices import LimitEvent, Recipient, Recipients
from comitia.protocol.payload import Payload
from comitia.protocol.records import Nothing, RunRef
from comitia.protocol.usage import RunUsage
from comitia.protocol.wire import Activity

# The error type with which a worker hands on the task of a run that is in another store.
MISROUTED = "Misrouted"

WEBHOOK_WORKFLOW = "ComitiaWebhook"
TRACE_WORKFLOW = "ComitiaTrace"


class Delivery(RunEvent):
    """An event on its way out.

    Attributes:
        at: Set once a first try has failed.
        recipient: The one address that a notice is for.
        limit: What a `limit_warning` is about. Its `run` names only the store.
    """

    at: datetime | None = None
    recipient: Recipient | None = None
    limit: LimitEvent | None = None


class OutputQuery(Payload):
    """Asks for a piece of a finished run's output, from a position in its JSON."""

    run: RunRef
    start: int = 0


class OutputPiece(Payload):
    """Part of an output's JSON, and the length of the whole."""

    text: str
    total: int


SEND_WEBHOOK = Activity("comitia.send_webhook", Delivery, Nothing)
LIST_RECIPIENTS = Activity("comitia.list_recipients", Delivery, Recipients)
SEND_NOTICE = Activity("comitia.send_notice", Delivery, Nothing)
EXPORT_TRACE = Activity("comitia.export_trace", Delivery, Nothing)
READ_OUTPUT = Activity("comitia.read_output", OutputQuery, OutputPiece)
READ_USAGE = Activity("comitia.read_usage", OutputQuery, RunUsage)
