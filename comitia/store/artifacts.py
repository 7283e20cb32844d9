"""Files, kept once under the hash of their content."""

import os
import tempfile
from abc import ABC, abstractmethod
from hashlib import sha256
from pathlib import Path

from comitia.errors import NotFoundError
from comitia.protocol.public import StoredFile
from comitia.settings import Settings


class Artifacts(ABC):
    """Where uploaded and saved files live."""

    def put(self, name: str, data: bytes) -> StoredFile:
        """Keep a file. Keeping it again is harmless."""
        file = StoredFile(name=name, sha256=sha256(data).hexdigest(), bytes=len(data))
        self._write(file.sha256, data)
        return file

    def get(self, file: StoredFile) -> bytes:
        """Return a file's content."""
        try:
            return self._read(file.sha256)
        except FileNotFoundError:
            raise NotFoundError(
                f"The file '{file.name}' is not in this artifact store. "
                "Give every client and worker the same COMITIA_ARTIFACTS_URL or COMITIA_HOME."
            ) from None

    @abstractmethod
    def _write(self, digest: str, data: bytes) -> None: ...

    @abstractmethod
    def _read(self, digest: str) -> bytes: ...


class FolderArtifacts(Artifacts):
    """Files in a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    def _write(self, digest: str, data: bytes) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.folder, prefix=".", delete=False) as partial:
            partial.write(data)
            partial.flush()
            os.fsync(partial.fileno())
        Path(partial.name).replace(self.folder / digest)

    def _read(self, digest: str) -> bytes:
        return (self.folder / digest).read_bytes()


def open_artifacts(settings: Settings) -> Artifacts:
    """Open the artifact store that the settings name."""
    return FolderArtifacts(Path(settings.artifacts_url or settings.home / "artifacts"))
