"""The flows that a triage can follow."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from pydantic import Field
from sqlalchemy import Connection

from comitia.errors import NotFoundError, UnavailableError
from comitia.protocol.catalog import Entry
from comitia.protocol.failures import RefusedError
from comitia.protocol.public import Action
from comitia.starter import RunHandle
from comitia.store.access.tokens import Identity
from comitia.store.learning import catalog
from comitia.store.records import entry_gates
from comitia.web.api.access import Approver, Here, Operator, Viewer
from comitia.web.site import Site

router = APIRouter(prefix="/catalog", tags=["Catalog"])

EntryId = Annotated[str, Path(max_length=200)]


class ChangedEntry(Entry):
    """A version, with the waiting runs that were decided with it, and by id why any other was not."""

    decided_runs: list[str] = Field(default_factory=list)
    waiting_runs: dict[str, str] = Field(default_factory=dict)


def _versions(db: Connection, caller: Identity, id: str) -> list[Entry]:
    found = catalog.versions_by_id(db, id)
    # An entry's scope is its tenant's namespace. One with none may have been learned from anyone's run.
    if not found or not caller.may_use(found[0].scope):
        raise NotFoundError(f"The catalog has no entry with the id '{id}'. Check the address.")
    return found


@router.get("")
async def list_entries(
    site: Here,
    caller: Viewer,
    squad: Annotated[str | None, Query(max_length=200)] = None,
    retired: bool = False,
    versions: Annotated[bool, Query(description="List every version, retired or not.")] = False,
) -> list[Entry]:
    """List the current version of each entry. A pinned token sees those of its namespaces."""
    if versions:
        entries = await site.store.read(catalog.list_versions, squad=squad)
    else:
        entries = await site.store.read(catalog.list_entries, squad=squad, retired=retired)
    return [entry for entry in entries if caller.may_use(entry.scope)]


@router.get("/{id}")
async def list_versions(site: Here, caller: Viewer, id: EntryId) -> list[Entry]:
    """List an entry's versions, oldest first."""
    return await site.store.read(_versions, caller, id)


@router.post("/{id}/versions/{version}/approve")
async def approve_entry(site: Here, caller: Approver, id: EntryId, version: int) -> ChangedEntry:
    """Let a version be used, in the caller's name. The runs that wait for its approval go on."""
    await site.store.read(_versions, caller, id)
    entry = await site.store.write(catalog.approve, id, caller.name, version=version)
    return await _tell_waiting_runs(site, caller, entry, "approve", [entry])


@router.post("/{id}/versions/{version}/retire")
async def retire_version(site: Here, caller: Operator, id: EntryId, version: int) -> ChangedEntry:
    """Stop offering one version, and leave the others. The runs that wait for it plan afresh."""
    await site.store.read(_versions, caller, id)
    entry = await site.store.write(catalog.retire, id, version=version)
    return await _tell_waiting_runs(site, caller, entry, "reject", [entry])


@router.post("/{id}/retire")
async def retire_entry(site: Here, caller: Operator, id: EntryId) -> ChangedEntry:
    """Stop offering every version of an entry. The runs that wait for one plan afresh."""
    versions = await site.store.read(_versions, caller, id)
    entry = await site.store.write(catalog.retire, id)
    return await _tell_waiting_runs(site, caller, entry, "reject", versions)


async def _tell_waiting_runs(
    site: Site, caller: Identity, entry: Entry, action: Action, versions: list[Entry]
) -> ChangedEntry:
    changed = ChangedEntry(**dict(entry))
    for run, gate_id in await site.store.read(entry_gates.waiting_for, versions, caller.context):
        handle = RunHandle[Any](site.store, site.client.connection, run.run_id, run.workflow_id)
        try:
            async with site.workers.serving(run, "models"):
                await handle.decide(action, gate_id, by=caller.name)
            changed.decided_runs.append(run.run_id)
        except UnavailableError as error:
            changed.waiting_runs[run.run_id] = str(error)
        except RefusedError:
            continue  # Somebody decided it meanwhile, or the run has ended.
    return changed
