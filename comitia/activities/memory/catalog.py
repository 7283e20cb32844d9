"""What a triage reads from the catalog and the archive, and what it writes back."""

from contextlib import suppress
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from comitia.activities.memory.access import recorded, with_memory
from comitia.activities.memory.archive import (
    archive_namespace,
    deliverables_of,
    is_per_tenant,
    is_real,
    manifest_of,
)
from comitia.activities.memory.recall import search_texts
from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.errors import NotFoundError
from comitia.protocol import catalog as protocol
from comitia.protocol import keys
from comitia.protocol.catalog import (
    Candidate,
    CatalogFlow,
    Entry,
    Learned,
    Shortlist,
    ShortlistQuery,
    SimilarEntries,
)
from comitia.protocol.manifest import Manifest
from comitia.protocol.records import Nothing
from comitia.store.learning import catalog, catalog_writing

if TYPE_CHECKING:
    from comitia.memory import Document, Memory

# However large the catalog and the archive grow, a router reads no more than this.
_ENTRIES = 5
_DELIVERABLES = 3
_DESCRIPTION_CHARACTERS = 500
_EXCERPT_CHARACTERS = 500


async def _scope(services: Services, manifest: Manifest) -> str:
    return str(await archive_namespace(services, manifest)) if is_per_tenant(manifest) else ""


@implements(protocol.SHORTLIST)
async def shortlist(services: Services, query: ShortlistQuery) -> Shortlist:
    """Return what is closest to a briefing, and the same whenever this run or a resume asks again."""
    return await recorded(services, query.run, query.key, Shortlist, lambda: _shortlist(services, query))


async def _shortlist(services: Services, query: ShortlistQuery) -> Shortlist:
    manifest = await manifest_of(services, query.run)
    squad, scope = manifest.squad["name"], await _scope(services, manifest)
    namespace = await archive_namespace(services, manifest)
    declared = [CatalogFlow.model_validate(flow) for flow in await services.unpack(query.run, query.declared)]
    briefing = "\n".join(await search_texts(services, query.run, [query.task, query.input])) or "(blank)"

    def read(db: Connection) -> tuple[int, dict[str, Entry], list[Entry]]:
        held = catalog_writing.declared_versions(db, squad, declared)
        return (
            catalog_writing.size(db, squad, scope),
            held,
            catalog.list_entries(db, squad=squad, scope=scope),
        )

    if declared and is_real(manifest):
        await services.write_patiently(catalog_writing.declare, squad, declared)
    seen, held, current = await services.store.read(read)
    flows: dict[str, CatalogFlow] = {
        entry.name: entry
        for entry in current
        if entry.origin == "learned" and {task.agent for task in entry.tasks} <= set(query.executors)
    }
    flows |= {flow.name: held.get(flow.name, flow) for flow in declared}
    flows = {name: flow for name, flow in flows.items() if getattr(flow, "status", None) != "retired"}
    index = keys.catalog_index(squad, scope, query.executors, [flow.name for flow in declared])
    warnings: list[str] = []

    def search(memory: "Memory") -> tuple[list[str], list["Document"]]:
        names = _closest(memory, index, briefing, flows, warnings) if len(flows) > _ENTRIES else list(flows)
        if namespace is None:
            return names, []
        where = deliverables_of(manifest) | {"adaptable": True}
        found = memory.search(briefing, namespace, k=_DELIVERABLES, where=where, distinct=True)
        warnings.extend(found.warnings)
        return names, [document for hit in found.hits if (document := memory.get(hit.document, namespace))]

    names, documents = await with_memory(services, search, is_private=bool(scope))
    candidates = [await _entry(services, query, flows[name]) for name in names]
    for number, document in enumerate(documents, 1):
        excerpt = document.text.partition("\n# Deliverable\n")[2].strip()[:_EXCERPT_CHARACTERS]
        candidates.append(
            Candidate(
                # Entries' names have no space, so this cannot be one.
                name=f"deliverable {number}",
                kind="archived",
                id=document.id,
                summary={"briefing": document.metadata.get("task"), "begins": excerpt},
                body=await services.pack(query.run, document.text),
            )
        )
    return Shortlist(candidates=candidates, seen=seen, warnings=[warning[:500] for warning in warnings])


def _closest(
    memory: "Memory", index: str, briefing: str, flows: dict[str, CatalogFlow], warnings: list[str]
) -> list[str]:
    """Bring the index in line with the store, which is the record, and search it."""
    from comitia.memory import Document

    documents = [
        Document(id=name, text=f"{name.replace('-', ' ')}: {flow.description}", markdown=False)
        for name, flow in flows.items()
    ]
    memory.add(documents, index)
    for stale in {document.id for document in memory.documents(index)} - flows.keys():
        with suppress(NotFoundError):
            memory.forget(stale, index)
    found = memory.search(briefing, index, k=_ENTRIES, distinct=True)
    warnings += found.warnings
    return [hit.document for hit in found.hits if hit.document in flows]


async def _entry(services: Services, query: ShortlistQuery, flow: CatalogFlow) -> Candidate:
    summary = {"description": flow.description[:_DESCRIPTION_CHARACTERS]}
    if not isinstance(flow, Entry):
        return Candidate(name=flow.name, kind="declared", summary=summary)
    if flow.tasks:
        summary["steps"] = ", ".join(task.agent for task in flow.tasks)[:_DESCRIPTION_CHARACTERS]
    if flow.uses:
        summary["record"] = f"succeeded {flow.successes} of {flow.uses} times"
    return Candidate(
        name=flow.name,
        kind=flow.origin,
        summary=summary,
        id=flow.id,
        version=flow.version,
        is_approved=flow.approved_by is not None,
        body=await services.pack(query.run, [task.compact() for task in flow.tasks]),
    )


@implements(protocol.FIND_SIMILAR_ENTRIES)
async def find_similar_entries(services: Services, query: protocol.SimilarEntriesQuery) -> SimilarEntries:
    """Return the entries that have a plan's structure."""

    async def look() -> SimilarEntries:
        manifest = await manifest_of(services, query.run)
        where = manifest.squad["name"], await _scope(services, manifest)
        return await services.store.read(catalog_writing.similar_entries, *where, query.signature, query.seen)

    return await recorded(services, query.run, query.key, SimilarEntries, look)


@implements(protocol.LEARN_ENTRY)
async def learn_entry(services: Services, request: protocol.LearnRequest) -> Learned:
    """Enter a plan in the catalog, unless it is there."""
    manifest = await manifest_of(services, request.run)
    where = manifest.squad["name"], await _scope(services, manifest)
    return await services.write_patiently(catalog_writing.learn, *where, request)


@implements(protocol.UPDATE_ENTRY)
async def update_entry(services: Services, event: protocol.EntryEvent) -> Nothing:
    """Count a use of an entry, or record a person's decision on it."""
    await services.write_patiently(catalog_writing.record_news, event)
    return Nothing()
