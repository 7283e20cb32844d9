"""Has a worker index files, as a workflow that outlives the client."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from comitia.errors import ComitiaError, InputError, UnavailableError
from comitia.protocol import keys
from comitia.protocol.failures import Fault
from comitia.protocol.memory import (
    INGEST_WORKFLOW,
    MAX_NAMESPACE_LENGTH,
    IngestionInput,
    IngestionProgress,
    UploadedDocument,
)
from comitia.protocol.payload import repaired
from comitia.protocol.public import StoredFile
from comitia.protocol.wire import decode, encode
from comitia.starter.client import Client
from comitia.starter.connection import explained
from comitia.store.files.artifacts import Artifacts

if TYPE_CHECKING:
    from temporalio.client import WorkflowHandle

    from comitia.memory import Source

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

MAX_UPLOADS = 100_000
MAX_FILE_BYTES = 100_000_000


@dataclass(frozen=True)
class Ingestion:
    """An ingestion under way. `handle` is Temporal's own, with its id and a way to cancel it."""

    handle: "WorkflowHandle[Any, Any]"

    async def progress(self) -> IngestionProgress:
        """Ask a worker how far it has come."""
        from temporalio.common import RawValue

        with explained("ask a worker for the ingestion's progress"):
            raw = await self.handle.query("progress", result_type=RawValue, rpc_timeout=timedelta(seconds=30))
        return decode(IngestionProgress, raw)

    async def result(self) -> IngestionProgress:
        """Wait for its end. Files that could not be read are listed under `failed`."""
        from temporalio.client import WorkflowFailureError

        try:
            with explained("follow the ingestion"):
                return decode(IngestionProgress, await self.handle.result())
        except WorkflowFailureError as error:
            kinds = {Fault.BAD_INPUT.value: InputError, Fault.MEMORY_UNAVAILABLE.value: UnavailableError}
            kind = kinds.get(getattr(error.cause, "type", ""), ComitiaError)
            raise kind(f"The ingestion stopped: {getattr(error.cause, 'message', error.cause)}") from None


async def ingest(
    client: Client,
    paths: Paths,
    namespace: str = "default",
    *,
    language: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    encoding: str | None = None,
    root: str | os.PathLike[str] = ".",
) -> Ingestion:
    """Upload files and folders, and start indexing them on the client's task queue.

    While it is under way, asking for the same again joins it. The options are those of `Memory.add`.
    """
    from temporalio.common import RawValue, WorkflowIDConflictPolicy

    if not 0 < len(namespace.strip()) <= MAX_NAMESPACE_LENGTH:
        raise InputError(
            f"A namespace needs a name of 1 to {MAX_NAMESPACE_LENGTH} characters, such as 'brand'."
        )
    temporal = await client.connection.get()
    request = IngestionInput(
        namespace=repaired(namespace),
        listing=await asyncio.to_thread(_upload_all, client.store.artifacts, paths, root),
        language=repaired(language),
        encoding=repaired(encoding),
        metadata=repaired(dict(metadata or {})),
        store=client.store.id,
    )
    workflow_id = keys.ingestion_id(request.compact(), client.task_queue)
    with explained("start the ingestion"):
        await temporal.start_workflow(
            INGEST_WORKFLOW,
            encode(request),
            id=workflow_id,
            task_queue=client.task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            rpc_timeout=timedelta(seconds=30),
        )
    return Ingestion(temporal.get_workflow_handle(workflow_id, result_type=RawValue))


def _upload_all(artifacts: Artifacts, paths: Paths, root: str | os.PathLike[str]) -> StoredFile:
    from comitia.memory import list_sources

    sources = list_sources(paths, root, ignored=True)
    if sum(not source.ignored for source in sources) > MAX_UPLOADS:
        raise InputError(f"There are over {MAX_UPLOADS:,} files. Ingest one folder at a time.")
    lines = (_upload(artifacts, source).model_dump_json(exclude_defaults=True) for source in sources)
    return artifacts.put("listing.jsonl", "\n".join(lines).encode())


def _upload(artifacts: Artifacts, source: "Source") -> UploadedDocument:
    path, name = Path(source.path), source.name[-1000:]
    if source.ignored:
        return UploadedDocument(name=name, problem=source.ignored, is_ignored=True)
    if source.size > MAX_FILE_BYTES:
        return UploadedDocument(
            name=name, problem=f"It is over the limit of {MAX_FILE_BYTES // 10**6} MB. Split it."
        )
    try:
        if path.exists() and not path.is_file():
            return UploadedDocument(name=name, problem="It is not a file, and holds none that memory reads.")
        with path.open("rb") as file:
            file.seek(source.start)
            data = file.read(source.size)
    except OSError as error:
        return UploadedDocument(name=name, problem=f"{error.strerror}. Check the path.")
    return UploadedDocument(name=name, file=artifacts.put(name, data), line=source.line)
