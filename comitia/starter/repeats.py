"""Tells a repeated start from another request that happens to use the same workflow id."""

import json
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection as Database

from comitia.errors import InputError
from comitia.protocol.payload import unordered_digest
from comitia.protocol.public import RunInput
from comitia.starter.connection import Connection
from comitia.starter.first_request import first_request
from comitia.starter.handle import RunHandle
from comitia.store import content
from comitia.store.database import Store
from comitia.store.records import runs


async def differences(
    store: Store, connection: Connection, run: RunHandle[Any], request: RunInput
) -> list[str]:
    """Name the parts of a request that are not as an existing run was given them."""
    theirs = await store.read(_recorded, run.run_id)
    if theirs is None and (queued := await first_request(connection, run.workflow_id, run.run_id)):
        theirs = await store.read(_asked, store, queued)
    ours = await store.read(_asked, store, request)
    manifest = await store.read(runs.manifest, run.run_id)
    if manifest and not set(manifest.guards.task) <= set(request.guarded.by if request.guarded else ()):
        # The record holds these as guards left them, which this client cannot work out.
        ours = {name: part for name, part in ours.items() if name not in ("task", "input", "files")}
    # A squad's declaration may have changed what was recorded, and the request is as it came.
    as_given = (theirs or {}).get("as_given", {})
    return [
        name
        for name, part in ours.items()
        if name != "as_given"
        and _spelled(part) != _spelled((theirs or {}).get(name))
        and unordered_digest(part) != as_given.get(name)
    ]


def _spelled(part: Any) -> str:
    # Python takes 1 and True for equal, and a tool would not.
    return json.dumps(part, sort_keys=True)


def _asked(db: Database, store: Store, request: RunInput) -> dict[str, Any]:
    if request.resume:
        with suppress(InputError):
            return _recorded(db, runs.find(db, request.resume).run_id) or {}
    return {
        "squad": request.squad.get("name") if isinstance(request.squad, dict) else request.squad,
        "task": request.task,
        "input": json.loads(store.artifacts.get(request.input_file)) if request.input_file else request.input,
        "files": {file.name: file.sha256 for file in request.files},
        "context": request.context,
        "rehearse": request.rehearse,
    }


def _recorded(db: Database, run_id: str) -> dict[str, Any] | None:
    if (manifest := runs.manifest(db, run_id)) is None:
        return None
    return {
        "squad": manifest.squad["name"],
        "task": content.unpack(db, manifest.run.lineage, manifest.task),
        "input": content.unpack(db, manifest.run.lineage, manifest.input),
        "files": {file.name: file.sha256 for file in manifest.files},
        "context": manifest.context,
        "rehearse": manifest.rehearse,
        "as_given": manifest.as_given,
    }
