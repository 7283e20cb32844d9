"""What an erasure did, and what it has yet to do."""

from pydantic import Field

from comitia.protocol.payload import Payload


class Unreached(Payload):
    """Something that may still hold the customer's data, and what to do about it.

    Attributes:
        needs_repeat: Comitia can erase it, but could not this time.
    """

    what: str
    remedy: str
    needs_repeat: bool = False


class Erased(Payload):
    """What was erased, or in a dry run would be.

    Attributes:
        open_runs: The ids of the runs that were open. Unless this is a dry run, they were cancelled.
        rows: By table.
        shared_files: Those that were spared, because others have the same content.
        documents: Of memory: archived deliverables, notes, and all that was in `namespaces`.
        namespaces: Those of memory that were this customer's alone.
        histories: Of Temporal workflows.
        is_complete: Nothing in `unreached` needs the erasure to be repeated.
    """

    dry_run: bool
    runs: int = 0
    open_runs: list[str] = Field(default_factory=list)
    rows: dict[str, int] = Field(default_factory=dict)
    files: int = 0
    bytes: int = 0
    shared_files: int = 0
    documents: int = 0
    namespaces: list[str] = Field(default_factory=list)
    catalog_entries: int = 0
    histories: int = 0
    unreached: list[Unreached] = Field(default_factory=list)
    is_complete: bool = True


class RunInTemporal(Payload):
    """Where a run's histories are.

    Attributes:
        history_id: Its latest history.
        server_marks: The names of the server that it ran on, if they are known.
    """

    run_id: str
    workflow_id: str
    history_id: str | None = None
    server_marks: list[str] | None = None


class Remains(Payload):
    """What some deleted rows pointed to. It is stored in their place, so that a repeat can finish the work.

    Attributes:
        files: Hashes.
        namespaces: Those of memory that are the customer's alone.
        shared_notebooks: The namespaces to which the runs' agents, and those of other customers, write notes.
        catalog_names: Of the deleted entries, which the catalog's search index may hold.
        purposes: Those that the runs had.
    """

    runs: list[RunInTemporal] = Field(default_factory=list)
    files: set[str] = Field(default_factory=set)
    namespaces: set[str] = Field(default_factory=set)
    shared_notebooks: set[str] = Field(default_factory=set)
    catalog_names: set[str] = Field(default_factory=set)
    purposes: set[str] = Field(default_factory=set)
    uses_memory: bool = False

    def include(self, other: "Remains") -> None:
        """Add what another holds."""
        self.runs += other.runs
        self.uses_memory |= other.uses_memory
        for name in ("files", "namespaces", "shared_notebooks", "catalog_names", "purposes"):
            getattr(self, name).update(getattr(other, name))
