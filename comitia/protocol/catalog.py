"""The catalog of flows that a triage can follow, and what a run asks of it."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from comitia.protocol.payload import Payload, digest
from comitia.protocol.records import Nothing, RunRequest
from comitia.protocol.values import Value
from comitia.protocol.wire import Activity

Origin = Literal["declared", "learned"]
EntryStatus = Literal["active", "pending", "retired"]


class Task(Payload):
    """One task of a plan, or one step of a learned entry."""

    id: str
    agent: str
    task: str
    needs: list[str] = Field(default_factory=list)


def signature_of(tasks: list[Task]) -> str:
    """Hash who works on whose results. Ids, wording and order count for nothing.

    Args:
        tasks: Each after those that it needs.
    """
    hashes: dict[str, str] = {}
    for task in tasks:
        hashes[task.id] = digest(task.agent, sorted(hashes[need] for need in task.needs))
    return digest(sorted(hashes.values()))


class CatalogFlow(Payload):
    """What one version of an entry says.

    Attributes:
        signature: The same for two flows of one structure.
        tasks: The steps of a learned entry.
        definition: The flow as a squad file would give it.
    """

    name: str
    description: str
    signature: str
    tasks: list[Task] = Field(default_factory=list)
    definition: Any = None


class Entry(CatalogFlow):
    """One version of a catalog entry, with its record.

    Attributes:
        id: The same for all its versions.
        scope: The tenant that it belongs to, or empty if the squad's archive is not per tenant.
        origin: `declared` in the squad's `pipelines`, or `learned` from the plan of the run `origin_run`.
        status: `pending` waits for a person's approval, and `retired` is no longer offered.
        uses: How often this version was followed.
        success_rate: From 0 to 1, or None before its first use.
        mean_usd: What following it has cost on average, or None if that is unknown.
    """

    id: str
    squad: str
    scope: str = ""
    version: int
    origin: Origin
    origin_run: str | None = None
    status: EntryStatus = "active"
    approved_by: str | None = None
    created_at: datetime
    uses: int = 0
    successes: int = 0
    success_rate: float | None = None
    mean_usd: float | None = None


class Candidate(Payload):
    """An entry or an archived deliverable that a router may choose.

    Attributes:
        summary: What the router is shown.
        id: Of the entry, or of the archived document. A rehearsal's declared entries may have none.
        body: A learned entry's tasks, or the deliverable.
    """

    name: str
    kind: Origin | Literal["archived"]
    summary: dict[str, Any] = Field(default_factory=dict)
    id: str = ""
    version: int = 0
    is_approved: bool = False
    body: Value = Value()


class ShortlistQuery(RunRequest):
    """Asks for the few entries and deliverables closest to a briefing.

    Attributes:
        key: The same key gets the same answer, in this run or a resume.
        declared: A list of `CatalogFlow`s, from the triage's `pipelines`.
        executors: A learned entry that needs any other is left out.
    """

    key: str
    task: Value
    input: Value = Value()
    declared: Value = Value()
    executors: list[str]


class Shortlist(Payload):
    """What a router chooses from. `seen` is how far the catalog had grown by then."""

    candidates: list[Candidate] = Field(default_factory=list)
    seen: int = 0
    warnings: list[str] = Field(default_factory=list)


class SimilarEntriesQuery(RunRequest):
    """Asks which entries have a plan's structure."""

    key: str
    signature: str
    seen: int


class SimilarEntries(Payload):
    """Their descriptions by name, and the one that another run has learned meanwhile."""

    descriptions: dict[str, str] = Field(default_factory=dict)
    meanwhile: str | None = None


class LearnRequest(RunRequest):
    """A plan to enter in the catalog.

    Attributes:
        same_as: The entry that does the same job, of which this may be a new version.
    """

    path: str
    flow: CatalogFlow
    seen: int
    same_as: str | None = None
    needs_approval: bool = False


class Learned(Payload):
    """The entry that holds a lesson, and whether the lesson added to the catalog."""

    name: str
    version: int
    is_new: bool = False


class EntryEvent(RunRequest):
    """What became of an entry at the step `path`. `by` is the person who approved it."""

    id: str
    version: int
    path: str
    event: Literal["succeeded", "failed", "approved", "rejected"]
    by: str = ""


SHORTLIST = Activity("comitia.shortlist", ShortlistQuery, Shortlist)
FIND_SIMILAR_ENTRIES = Activity("comitia.find_kin", SimilarEntriesQuery, SimilarEntries)
LEARN_ENTRY = Activity("comitia.learn_entry", LearnRequest, Learned)
UPDATE_ENTRY = Activity("comitia.update_entry", EntryEvent, Nothing)
