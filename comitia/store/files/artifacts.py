"""Files, kept once under the hash of their content."""

import os
import re
import secrets
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

from comitia.errors import NotFoundError, UnavailableError
from comitia.protocol.public import StoredFile

DIGEST = re.compile(r"[0-9a-f]{64}")
_MARKER = "comitia-store"


@dataclass(frozen=True)
class ListedFile:
    """A file as the artifact store lists it."""

    sha256: str
    bytes: int
    written_at: datetime


class Artifacts(ABC):
    """Where uploaded and saved files live.

    Attributes:
        before_put: Raises if files kept here would be lost to the store's other users.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self.before_put: Callable[[], None] = lambda: None

    def put(self, name: str, data: bytes) -> StoredFile:
        """Keep a file. Keeping it again is harmless, and makes it new in the eyes of `prune`."""
        self.before_put()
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

    def listing(self) -> list[ListedFile]:
        """Return every file, leaving out whatever else lies in the same place."""
        return [ListedFile(*found) for found in self._keys() if DIGEST.fullmatch(found[0])]

    def remove(self, file: ListedFile) -> bool:
        """Delete a file unless it has been kept again since it was listed. Tell whether it was deleted."""
        with suppress(FileNotFoundError):
            if self._written_at(file.sha256) <= file.written_at:
                self._delete(file.sha256)
                return True
        return False

    def mark(self) -> None:
        """Leave the sign by which others know that they see the same place."""
        self._write(_MARKER, b"The files of a Comitia store. Copy this one with them.\n")

    def try_writing(self) -> None:
        """Raise unless a file can be written, read back and deleted."""
        key = f"trial-{secrets.token_hex(8)}"
        self._write(key, b"trial")
        self._read(key)
        self._delete(key)

    def is_marked(self) -> bool:
        """Tell whether that sign is here."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return bool(self._read(_MARKER))
        return False

    @abstractmethod
    def _write(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def _read(self, key: str) -> bytes: ...

    @abstractmethod
    def _keys(self) -> list[tuple[str, int, datetime]]: ...

    @abstractmethod
    def _written_at(self, key: str) -> datetime: ...

    @abstractmethod
    def _delete(self, key: str) -> None: ...


class FolderArtifacts(Artifacts):
    """Files in a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        super().__init__(str(self.folder))

    def _write(self, key: str, data: bytes) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.folder, prefix=".", delete=False) as partial:
                partial.write(data)
                partial.flush()
                os.fsync(partial.fileno())
            Path(partial.name).replace(self.folder / key)
        except OSError as error:
            raise UnavailableError(
                f"Cannot write files in {self.folder}: {error.strerror}. Check COMITIA_ARTIFACTS_URL."
            ) from None

    def _read(self, key: str) -> bytes:
        return (self.folder / key).read_bytes()

    def _keys(self) -> list[tuple[str, int, datetime]]:
        found = []
        for path in self.folder.glob("*"):
            with suppress(FileNotFoundError):
                found.append((path.name, path.stat().st_size, self._written_at(path.name)))
        return found

    def _written_at(self, key: str) -> datetime:
        return datetime.fromtimestamp((self.folder / key).stat().st_mtime, UTC)

    def _delete(self, key: str) -> None:
        (self.folder / key).unlink()
