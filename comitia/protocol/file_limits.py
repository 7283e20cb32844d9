"""The Messages API's limits on all the files of one request together."""

from comitia.protocol.files import Attachment
from comitia.protocol.payload import Payload

# As base64, this much fills the API's request of 32 MB.
MAX_REQUEST_FILE_BYTES = 23_000_000
_MAX_PICTURES = 600
_SMALL_WINDOW = 200_000
_MAX_PICTURES_IN_SMALL_WINDOW = 100


class FileLoad(Payload):
    """What files add to a request. An image is one picture, and so is each page of a PDF."""

    pictures: int = 0
    bytes: int = 0

    def plus(self, *files: Attachment) -> "FileLoad":
        """Return the load with more files."""
        shown = [file for file in files if not file.unshown]
        return FileLoad(
            pictures=self.pictures + sum(file.pages + (file.kind == "image") for file in shown),
            bytes=self.bytes + sum(file.sent.bytes for file in shown),
        )

    def excess(self, window: int | None) -> str | None:
        """Say which limit this passes, for a model with this context window, if that is known."""
        is_small = window is not None and window <= _SMALL_WINDOW
        most = _MAX_PICTURES_IN_SMALL_WINDOW if is_small else _MAX_PICTURES
        if self.pictures > most:
            model = f" to a model with a context window of {window:,} tokens" if is_small else ""
            return f"a request{model} takes {most} images and PDF pages, and would have {self.pictures}."
        if self.bytes > MAX_REQUEST_FILE_BYTES:
            return f"a request takes {MAX_REQUEST_FILE_BYTES:,} bytes of files, and this one would have more."
        return None

    def admit(self, file: Attachment, window: int | None) -> tuple["FileLoad", Attachment]:
        """Add a file if it fits. Otherwise return it as one that is only named."""
        more = self.plus(file)
        if not file.unshown and (excess := more.excess(window)):
            return self, file.named_only(excess)
        return more, file
