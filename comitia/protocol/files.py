"""Files as they cross Temporal: by name and hash, while their bytes stay in the artifact store."""

from typing import Literal

from pydantic import Field

from comitia.protocol.payload import Payload

# Of one value. Each travels in history as a few hundred bytes, so any more are only named in its text.
MAX_SHOWN_FILES = 50


class StoredFile(Payload):
    """A file in the artifact store, which keeps it under its hash."""

    name: str
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    bytes: int = 0


class Attachment(StoredFile):
    """A file as a model is shown it: one that was uploaded, or that a tool returned.

    Attributes:
        tokens: The most input tokens that showing it can cost.
        pages: Of a PDF.
        scaled: A smaller copy of an image, which is sent in its place.
        unshown: Why a model is told only the file's name.
    """

    kind: Literal["pdf", "image", "text", "other"]
    media_type: str
    tokens: int
    pages: int = 0
    scaled: StoredFile | None = None
    unshown: str | None = None

    @property
    def sent(self) -> StoredFile:
        """The file whose content goes to the model."""
        return self.scaled or self

    @property
    def notice(self) -> str:
        """What a model is told in place of a file that it is not shown."""
        # A second sentence is a remedy, which is for whoever uploaded the file.
        cause = str(self.unshown).rsplit(". ", 1)[0].rstrip(".")
        return f"[Tools can read {self.name} ({self.bytes:,} bytes). It is not shown: {cause}.]"

    def named_only(self, reason: str) -> "Attachment":
        """Return the file as one that is not shown."""
        unshown = self.model_copy(update={"unshown": reason})
        return unshown.model_copy(update={"tokens": len(unshown.notice.encode())})
