"""Reads the files that a run is given, and refuses early what the run would refuse."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from comitia.errors import InputError
from comitia.protocol.files import StoredFile
from comitia.protocol.payload import repaired
from comitia.protocol.public import MAX_UPLOAD_BYTES, MAX_UPLOADS_BYTES
from comitia.squad.squad import Squad
from comitia.store.files.artifacts import Artifacts

Upload = str | os.PathLike[str] | tuple[str, bytes]


def read_uploads(files: Iterable[Upload]) -> Iterator[tuple[str, bytes]]:
    """Yield each file's name and content, within the limits on their size."""
    total = 0
    for file in files:
        name, data = file if isinstance(file, tuple) else _read(Path(file))
        if len(data) > MAX_UPLOAD_BYTES:
            raise InputError(f"{name} is over the limit of {MAX_UPLOAD_BYTES // 10**6} MB. Split it.")
        if (total := total + len(data)) > MAX_UPLOADS_BYTES:
            raise InputError(f"Together the files are over {MAX_UPLOADS_BYTES // 10**6} MB. Send fewer.")
        yield name, data


def uploaded(artifacts: Artifacts, squad: Squad | str, files: Iterable[Upload]) -> list[StoredFile]:
    """Keep files in the artifact store, one at a time."""
    from comitia.formats import safe_name

    stored: list[StoredFile] = []
    for name, data in read_uploads(files):
        if isinstance(squad, Squad):
            require_readable(squad, name, data)
        stored.append(artifacts.put(safe_name(repaired(name)), data))
    return stored


def require_readable(squad: Squad, name: str, data: bytes) -> None:
    """Refuse a file that Claude cannot read, if the squad has no tool that might."""
    from comitia.formats import inspect_attachment

    if not squad.tools_under():
        try:
            inspect_attachment(name, data)
        except InputError as error:
            raise InputError(f"{error} Or give the squad a tool that reads it from ctx.files.") from None


def _read(path: Path) -> tuple[str, bytes]:
    try:
        with path.open("rb") as opened:
            return path.name, opened.read(MAX_UPLOAD_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
