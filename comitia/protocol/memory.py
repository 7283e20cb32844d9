"""What runs and ingestions ask of memory."""

from typing import Any

from pydantic import Field

from comitia.protocol.manifest import RunEvent
from comitia.protocol.payload import Payload
from comitia.protocol.public import StoredFile, Strict
from comitia.protocol.records import Nothing, RunRequest
from comitia.protocol.values import Value
from comitia.protocol.wire import Activity

ARCHIVE_WORKFLOW = "ComitiaArchive"
INGEST_WORKFLOW = "Ingest"
PASSAGES = 6
MAX_NAMESPACE_LENGTH = 200
LISTED_FAILURES = 200


def namespace_from(value: Any, expression: str) -> str:
    """Read the value of a reference as a namespace.

    Raises:
        ValueError: It cannot be one. The message leaves the value out, since a model may be told it.
    """
    name = str(value).strip() if isinstance(value, str | int) and not isinstance(value, bool) else ""
    if not name or len(name) > MAX_NAMESPACE_LENGTH:
        raise ValueError(
            f"'{expression}' names a namespace of memory, so it must be a whole number or text of 1 to "
            f"{MAX_NAMESPACE_LENGTH} characters, and not blank. Give the run such a value."
        )
    return name


class MemoryRequest(RunRequest):
    """The base of an agent's requests.

    Attributes:
        key: The same key gets the same answer, in this run or a resume.
        is_private: The namespace is a tenant's, and no error may name it.
    """

    key: str
    namespace: str
    is_private: bool = False


class RecallQuery(MemoryRequest):
    """Asks for passages about some subjects, the main one first, numbered from `first`."""

    subjects: list[Value]
    tokens: int
    first: int = 1
    # With several namespaces: each one, and what a model may be told of it.
    labels: dict[str, str] = Field(default_factory=dict)
    guards: list[str] = Field(default_factory=list)


class Cited(Payload):
    """A recalled passage, as a step shows it. `memory` says which of several namespaces it came from."""

    document: str
    score: float
    excerpt: str
    memory: str | None = None


class ShownPassage(Payload):
    """A recalled passage in full, with the number that a model cites it by."""

    number: int
    document: str
    text: str


class Recalled(Payload):
    """The passages as a model is shown them, or null if there are none. No model sees the warnings."""

    text: Value = Value()
    passages: list[Cited] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)


class Note(MemoryRequest):
    """Something that an agent wants to remember."""

    text: Value
    agent: str
    # The other namespaces that the agent reads. What they hold is not news.
    unless_in: list[str] = Field(default_factory=list)


class UploadedDocument(Payload):
    """One line of an ingestion's listing: a file, part of one from `line`, or why it was not uploaded."""

    name: str = Field(min_length=1, max_length=1000)
    file: StoredFile | None = None
    line: int = 1
    problem: str = "It was not uploaded."
    is_ignored: bool = False


class Unread(Payload):
    """A file or line that could not be used, and why."""

    source: str
    reason: str


class IngestionProgress(Payload):
    """How far an ingestion has come: the answer to its `progress` query, and its result.

    Attributes:
        done: Files dealt with, out of `total`. A long JSON Lines file counts as several.
        added: New and changed documents.
        skipped: Documents that held nothing but recalled text.
        unread: How many files and lines could not be used. `failed` names the first 200.
        left_out: How many files and parts memory does not read. `ignored` names the first 200.
    """

    done: int = Field(0, ge=0)
    total: int | None = None
    added: int = 0
    unchanged: int = 0
    skipped: int = 0
    chunks: int = 0
    unread: int = 0
    failed: list[Unread] = Field(default_factory=list)
    left_out: int = 0
    ignored: list[Unread] = Field(default_factory=list)


class IngestionInput(Strict):
    """Starts an ingestion.

    Attributes:
        listing: An uploaded JSON Lines file of `UploadedDocument`s.
        store: The id of the store that the caller uses, which the worker must share.
        progress: Where to go on from, after a continue-as-new.
    """

    namespace: str
    listing: StoredFile
    language: str | None = None
    encoding: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    store: str | None = None
    progress: IngestionProgress = IngestionProgress()


class Ingested(Payload):
    """The progress after one more batch, and how long the worker lets a history grow."""

    progress: IngestionProgress
    history_events: int


RECALL = Activity("comitia.recall", RecallQuery, Recalled)
REMEMBER = Activity("comitia.remember", Note, Nothing)
ARCHIVE_RUN = Activity("comitia.archive_run", RunEvent, Nothing)
INGEST_BATCH = Activity("comitia.ingest_batch", IngestionInput, Ingested)
