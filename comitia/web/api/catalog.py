"""The flows that a triage can follow."""

from typing import Annotated

from fastapi import APIRouter, Path, Query
from sqlalchemy import Connection

from comitia.errors import NotFoundError
from comitia.protocol.catalog import Entry
from comitia.store.access.tokens import Identity
from comitia.store.learning import catalog
from comitia.web.api.access import Approver, Here, Operator, Viewer

router = APIRouter(prefix="/catalog", tags=["Catalog"])

EntryId = Annotated[str, Path(max_length=200)]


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
) -> list[Entry]:
    """List the current version of each entry. A pinned token sees those of its namespaces."""
    entries = await site.store.read(catalog.list_entries, squad=squad, retired=retired)
    return [entry for entry in entries if caller.may_use(entry.scope)]


@router.get("/{id}")
async def list_versions(site: Here, caller: Viewer, id: EntryId) -> list[Entry]:
    """List an entry's versions, oldest first."""
    return await site.store.read(_versions, caller, id)


@router.post("/{id}/versions/{version}/approve")
async def approve_entry(site: Here, caller: Approver, id: EntryId, version: int) -> Entry:
    """Let a version be used, in the caller's name."""
    await site.store.read(_versions, caller, id)
    return await site.store.write(catalog.approve, id, caller.name, version=version)


@router.post("/{id}/retire")
async def retire_entry(site: Here, caller: Operator, id: EntryId) -> Entry:
    """Stop offering an entry."""
    await site.store.read(_versions, caller, id)
    return await site.store.write(catalog.retire, id)
