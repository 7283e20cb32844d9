"""The files of a run, as a tool reads them."""

from collections.abc import Iterator, Mapping

from sqlalchemy import Connection

from comitia.errors import did_you_mean
from comitia.formats.text import normalized
from comitia.protocol.files import StoredFile
from comitia.store.files.artifacts import Artifacts
from comitia.store.records import reading


class RunFiles(Mapping[str, bytes]):
    """The uploads and the files saved so far, by name. Content is fetched only when it is asked for."""

    def __init__(self, db: Connection, artifacts: Artifacts, run_id: str) -> None:
        files = [*reading.files(db, run_id, "input"), *reading.files(db, run_id, "output")]
        self._artifacts = artifacts
        self._files = {file.name: file for file in files}
        # A Mac spells an accent apart from its letter, and a model that repeats the name joins them.
        self._composed = {normalized("NFC", file.name): file for file in files}

    def _find(self, name: object) -> StoredFile | None:
        if not isinstance(name, str):
            return None
        return self._files.get(name) or self._composed.get(normalized("NFC", name))

    def __getitem__(self, name: str) -> bytes:
        if file := self._find(name):
            return self._artifacts.get(file)
        raise KeyError(f"The run has no file '{name!s:.200}'. {did_you_mean(str(name)[:200], self._files)}")

    def __contains__(self, name: object) -> bool:
        return self._find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
