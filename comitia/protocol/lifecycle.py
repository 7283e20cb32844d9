"""Requests that open, record, checkpoint and close a run."""

from datetime import datetime

from pydantic import Field

from comitia.protocol.manifest import Manifest
from comitia.protocol.payload import Payload
from comitia.protocol.public import Failure, Result, RunInput, Status
from comitia.protocol.records import GateRecord, Nothing, Outcome, RunRef, RunRequest
from comitia.protocol.values import SHOWN_BYTES, Value
from comitia.protocol.wire import Activity


class OpenRequest(Payload):
    """A new run. `kind` is the kind of root that its workflow type takes, if only one."""

    run_id: str
    workflow_id: str
    task_queue: str
    at: datetime
    kind: str | None = None
    request: RunInput
    has_cron: bool = False


class CloseRequest(RunRequest):
    """A run's end."""

    seq: int
    at: datetime
    status: Status
    outcome: Outcome | None = None
    error: Failure | None = None


class ManifestQuery(Payload):
    """Asks for the manifest of a run that has continued as new.

    Attributes:
        previous: The history that handed the run over, unless this one is a reset or a retry.
    """

    run: RunRef
    previous: str | None = None


class JournalQuery(RunRequest):
    """Asks what earlier runs of the lineage finished or decided under these keys."""

    keys: list[str]


class JournalEntries(Payload):
    """The keys that were found. Those past a page's size are listed in `unread`."""

    outcomes: dict[str, Outcome] = Field(default_factory=dict)
    unread: list[str] = Field(default_factory=list)


class GateQuery(RunRequest):
    """Asks for a gate's subject as people are shown it, and for an earlier run's decision on it."""

    key: str
    subject: Value
    path: str = ""
    shown_bytes: int = SHOWN_BYTES


class GateBackground(Payload):
    """The answer to a `GateQuery`.

    Attributes:
        is_rejected: The last person who decided on this subject at this gate rejected it.
    """

    shown: Value
    earlier: GateRecord | None = None
    is_rejected: bool = False


OPEN_RUN = Activity("comitia.open_run", OpenRequest, Manifest)
READ_MANIFEST = Activity("comitia.read_manifest", ManifestQuery, Manifest)
WRITE_RECORDS = Activity("comitia.write_records", RunRequest, Nothing)
BEGIN_HAND_OVER = Activity("comitia.begin_hand_over", RunRequest, Nothing)
READ_JOURNAL = Activity("comitia.read_journal", JournalQuery, JournalEntries)
PREPARE_GATE = Activity("comitia.prepare_gate", GateQuery, GateBackground)
CLOSE_RUN = Activity("comitia.close_run", CloseRequest, Result)
