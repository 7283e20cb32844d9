"""Indexes uploaded files, a batch at a time."""

import asyncio
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from comitia.activities.memory.access import with_memory
from comitia.activities.registration import implements, require_store
from comitia.activities.services import Services
from comitia.errors import InputError, NotFoundError
from comitia.protocol.memory import (
    INGEST_BATCH,
    LISTED_FAILURES,
    Ingested,
    IngestionInput,
    IngestionProgress,
    Unread,
    UploadedDocument,
)

if TYPE_CHECKING:
    from comitia.memory import Memory, Report

_BATCH_FILES = 25
_BATCH_BYTES = 200_000


@implements(INGEST_BATCH)
async def ingest_batch(services: Services, request: IngestionInput) -> Ingested:
    """Index the next files of a listing. A second attempt skips the documents that the first one stored."""
    require_store(services, request.store)
    before = request.progress
    lines = (await asyncio.to_thread(services.store.artifacts.get, request.listing)).splitlines()
    batch: list[UploadedDocument] = []
    for line in lines[before.done : before.done + _BATCH_FILES]:
        if sum(upload.file.bytes for upload in batch if upload.file) >= _BATCH_BYTES:
            break
        try:
            batch.append(UploadedDocument.model_validate_json(line))
        except ValidationError:
            raise InputError("'listing' is not a listing of uploads. Use `comitia memory ingest`.") from None
    report = await with_memory(services, lambda memory: _index(services, memory, request, batch))
    failed, ignored = (
        [Unread(source=entry.source[:1200], reason=entry.reason[:500]) for entry in entries]
        for entries in (report.failed, report.ignored)
    )
    after = IngestionProgress(
        done=before.done + len(batch),
        total=len(lines),
        added=before.added + len(report.added),
        unchanged=before.unchanged + len(report.unchanged),
        skipped=before.skipped + len(report.skipped),
        chunks=before.chunks + report.chunks,
        unread=before.unread + len(failed),
        failed=[*before.failed, *failed][:LISTED_FAILURES],
        left_out=before.left_out + len(ignored),
        ignored=[*before.ignored, *ignored][:LISTED_FAILURES],
    )
    return Ingested(progress=after, history_events=services.settings.history_events)


def _index(
    services: Services, memory: "Memory", request: IngestionInput, batch: list[UploadedDocument]
) -> "Report":
    from comitia.memory import Failure, Source

    sources, missing = [], []
    with tempfile.TemporaryDirectory(prefix="comitia-") as folder:
        for number, upload in enumerate(batch):
            if upload.is_ignored:
                sources.append(Source(path="", name=upload.name, ignored=upload.problem))
                continue
            try:
                if upload.file is None:
                    raise NotFoundError(upload.problem)
                data = services.store.artifacts.get(upload.file)
            except NotFoundError as error:
                missing.append(Failure(source=upload.name, reason=str(error)))
                continue
            # The end of the name tells the format. Nothing in it may choose where the copy goes.
            copy = Path(folder, f"{number}-{re.sub(r'[^A-Za-z.]', '_', upload.name[-30:])}")
            copy.write_bytes(data)
            sources.append(Source(path=str(copy), name=upload.name, line=upload.line))
        options = request.model_dump(include={"metadata", "language", "encoding"})
        report = memory.add(sources, request.namespace, **options)
    report.failed[:0] = missing
    return report
