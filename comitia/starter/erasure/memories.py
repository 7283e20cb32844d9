"""Erases a customer's archived deliverables, notes and namespaces from memory."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from comitia.protocol.erasure import Remains, Unreached
from comitia.store.records.customers import OWNERS, Customer

if TYPE_CHECKING:
    from comitia.memory import DocumentInfo, Memory


@dataclass
class Forgotten:
    """What was removed from memory, or would be."""

    documents: int = 0
    namespaces: list[str] = field(default_factory=list)
    unreached: list[Unreached] = field(default_factory=list)


def forget(home: Path, customer: Customer, remains: Remains, *, dry_run: bool) -> Forgotten:
    """Remove what is the customer's from every namespace. This blocks."""
    from comitia.memory.settings import MemorySettings

    forgotten = Forgotten()
    if not (MemorySettings().qdrant_url or (home / "memory").exists()):
        if remains.uses_memory:
            remedy = (
                "This machine has none. If the workers do, erase there too, or set their QDRANT_URL here."
            )
            forgotten.unreached.append(Unreached(what="What the runs left in memory", remedy=remedy))
        return forgotten
    from comitia.memory import Memory

    with Memory(home) as memory:
        for space in memory.namespaces():
            if space.name in remains.namespaces:
                forgotten.documents += space.documents
                forgotten.namespaces.append(space.name)
                if not dry_run:
                    memory.clear(space.name)
            else:
                _forget_in(memory, space.name, customer, remains, forgotten, dry_run)
        # An erasure that was cut short may have removed something and left its bytes.
        may_have_bytes = (
            forgotten.documents or remains.uses_memory or remains.namespaces or remains.catalog_names
        )
        if may_have_bytes and not dry_run:
            memory.scrub()
    return forgotten


def _forget_in(
    memory: "Memory",
    namespace: str,
    customer: Customer,
    remains: Remains,
    forgotten: Forgotten,
    dry_run: bool,
) -> None:
    """Remove the customer's documents from a namespace that others use."""
    documents, archived = memory.documents(namespace), {f"runs/{run.run_id}" for run in remains.runs}
    is_index, removed, shared = namespace.startswith("catalog/"), 0, 0
    for document in documents:
        owners = _owners(document)
        others = [owner for owner in owners if not customer.owns(owner)]
        if others and others != owners:
            shared += 1
            if not dry_run:
                whole = memory.read(document.id, namespace)
                memory.add(
                    whole.model_copy(update={"metadata": whole.metadata | {OWNERS: others}}), namespace
                )
        elif others != owners or document.id in (remains.catalog_names if is_index else archived):
            removed += not is_index
            if not dry_run:
                memory.forget(document.id, namespace)
    forgotten.documents += removed
    unsigned = sum(d.metadata.get("kind") == "note" and not _owners(d) for d in documents)
    look = f"See them with `comitia memory list --namespace {namespace}`."
    doubts = {
        f"What other runs have recalled from the namespace '{namespace}'": removed
        and "It stays in their conversations until they are pruned.",
        f"Notes in '{namespace}' that others have written too": shared and look,
        f"Notes in '{namespace}' that do not say whose they are": namespace in remains.shared_notebooks
        and unsigned
        and look,
    }
    forgotten.unreached += [Unreached(what=what, remedy=remedy) for what, remedy in doubts.items() if remedy]


def _owners(document: "DocumentInfo") -> list[str]:
    owners = document.metadata.get(OWNERS)
    is_from_a_run = document.metadata.get("kind") in ("note", "deliverable")
    return [str(owner) for owner in owners] if is_from_a_run and isinstance(owners, list) else []
