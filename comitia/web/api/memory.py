"""Looking after memory's documents, and searching them. Memory blocks, so these routes run in threads."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from comitia.errors import InputError
from comitia.formats import safe_name, write_files
from comitia.formats.text import one_spelling
from comitia.memory import (
    Document,
    DocumentInfo,
    Failure,
    Graph,
    Memory,
    Namespace,
    Recall,
    Report,
    Results,
    Source,
)
from comitia.memory.arguments import MAX_NAMESPACES
from comitia.store.access.tokens import Identity
from comitia.web.api.access import Here, Offset, Operator, Viewer
from comitia.web.api.bodies import Body, Upload
from comitia.web.site import Site

router = APIRouter(prefix="/memory", tags=["Memory"])

NamespaceName = Annotated[str, Query(min_length=1, max_length=200)]
# An id may hold slashes and dots, which a path would not keep.
DocumentId = Annotated[str, Query(min_length=1, max_length=1000)]
_Name = Annotated[str, Field(min_length=1, max_length=200)]


class NewDocuments(Body):
    """Text under an `id`, or files, or both. Adding the same id or file name again replaces the document."""

    namespace: str = Field(min_length=1, max_length=200)
    text: str | None = None
    id: str | None = Field(None, min_length=1, max_length=1000)
    files: list[Upload] = Field([], max_length=100)
    language: str | None = Field(None, max_length=40)


class NewContent(Body):
    """What replaces a stored document's content: `text`, or a `file` of any name."""

    namespace: str = Field(min_length=1, max_length=200)
    id: str = Field(min_length=1, max_length=1000)
    text: str | None = None
    file: Upload | None = None


class RecallRequest(Body):
    """A task, and up to three other wordings to search for. `budget` is in tokens."""

    namespace: _Name | Annotated[list[_Name], Field(min_length=1, max_length=MAX_NAMESPACES)]
    query: str = Field(max_length=20_000)
    queries: list[Annotated[str, Field(max_length=2000)]] = Field([], max_length=3)
    budget: int = Field(1000, le=100_000)
    k: int = Field(6, ge=1, le=50)


def _memory(site: Site, caller: Identity, namespaces: str | list[str]) -> Memory:
    for name in [namespaces] if isinstance(namespaces, str) else namespaces:
        if not caller.may_use(name):
            raise HTTPException(403, f"Your token may not use the namespace '{name}'. Ask for one that may.")
    return site.memory()


@router.get("/namespaces")
def list_namespaces(site: Here, caller: Viewer) -> list[Namespace]:
    """List the namespaces that the caller may use."""
    return [namespace for namespace in site.memory().namespaces() if caller.may_use(namespace.name)]


@router.post("/documents")
def add_documents(site: Here, caller: Operator, body: NewDocuments) -> Report:
    """Index text and files. A file that cannot be read is listed under `failed`, and the rest go on."""
    memory, report = _memory(site, caller, body.namespace), Report()
    contents = {safe_name(file.name): file.content() for file in body.files}
    if len(contents) < len(body.files):
        raise InputError("Two files have the same name. Rename one.")
    if body.text is None and not contents:
        raise InputError("There is nothing to add. Give 'text' or 'files'.")
    if body.text is not None:
        report.include(memory.add_text(body.text, body.namespace, id=body.id, language=body.language))
    if contents:
        with TemporaryDirectory() as folder:
            write_files(Path(folder), contents)
            stored = memory.documents(body.namespace)
            for name in contents:
                report.include(_add_upload(memory, Path(folder), name, stored, body))
    return report


def _add_upload(
    memory: Memory, root: Path, name: str, stored: list[DocumentInfo], body: NewDocuments
) -> Report:
    """Add a file in place of the one that has its name. That may be in a folder, which browsers leave out."""
    file, name = root / name, one_spelling(name)
    namesakes = {found.source: found for found in stored if found.source}
    namesakes = {source: found for source, found in namesakes.items() if source.rpartition("/")[2] == name}
    if name in namesakes or not namesakes:
        return memory.add(file, body.namespace, root=root, language=body.language)
    if len(namesakes) > 1:
        reason = (
            f"It could replace any of {', '.join(list(namesakes)[:10])}. Replace one of them, or rename it."
        )
        return Report(failed=[Failure(source=name, reason=reason)])
    [(source, found)] = namesakes.items()
    upload = Source(path=str(file), name=source, size=file.stat().st_size)
    # The lines of a JSON Lines file bring their own metadata.
    metadata = found.metadata if found.id == source else None
    return memory.add(upload, body.namespace, metadata=metadata, language=body.language)


@router.get("/documents")
def list_documents(
    site: Here,
    caller: Viewer,
    namespace: NamespaceName,
    after: Annotated[str, Query(max_length=1000)] = "",
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    offset: Offset = 0,
    containing: Annotated[str, Query(max_length=1000, description="Part of the id, in any case.")] = "",
) -> list[DocumentInfo]:
    """List documents in the order of their ids. For the next page, give the last id as `after`."""
    stored, part = _memory(site, caller, namespace).documents(namespace), one_spelling(containing).casefold()
    return [found for found in stored if found.id > after and part in found.id.casefold()][offset:][:limit]


@router.get("/document")
def get_document(site: Here, caller: Viewer, namespace: NamespaceName, id: DocumentId) -> Document:
    """Return a whole document, as memory holds it."""
    return _memory(site, caller, namespace).read(id, namespace)


@router.put("/document")
def replace_document(site: Here, caller: Operator, body: NewContent) -> Report:
    """Give a document new content. An unreadable file changes nothing, and is listed under `failed`."""
    memory = _memory(site, caller, body.namespace)
    if body.file is None:
        return memory.replace(body.id, body.namespace, text=body.text)
    with TemporaryDirectory() as folder:
        write_files(Path(folder), {(name := safe_name(body.file.name)): body.file.content()})
        return memory.replace(body.id, body.namespace, text=body.text, file=Path(folder, name))


@router.delete("/document")
def remove_document(site: Here, caller: Operator, namespace: NamespaceName, id: DocumentId) -> Report:
    """Remove a document from every index."""
    _memory(site, caller, namespace).remove(id, namespace)
    return Report(removed=[id])


@router.get("/search")
def search_memory(
    site: Here,
    caller: Viewer,
    namespace: Annotated[list[_Name], Query(min_length=1, max_length=MAX_NAMESPACES)],
    query: Annotated[str, Query(max_length=2000)],
    k: Annotated[int, Query(ge=1, le=100)] = 10,
) -> Results:
    """Return the best chunks, each with its rank by each leg. Repeat `namespace` to search several."""
    return _memory(site, caller, namespace).search(query, namespace, k=k)


@router.post("/recall")
def recall(site: Here, caller: Viewer, body: RecallRequest) -> Recall:
    """Return cited context as an agent gets it: searched, reranked and cut to a budget."""
    memory = _memory(site, caller, body.namespace)
    return memory.recall(body.query, body.namespace, budget=body.budget, k=body.k, queries=body.queries)


@router.get("/graph")
def get_graph(
    site: Here,
    caller: Viewer,
    namespace: NamespaceName,
    entity: Annotated[str | None, Query(max_length=200)] = None,
    hops: Annotated[int, Query(ge=1, le=3)] = 1,
) -> Graph:
    """Return the entity graph, or the part around one entity."""
    return _memory(site, caller, namespace).graph(namespace, entity, hops=hops)
