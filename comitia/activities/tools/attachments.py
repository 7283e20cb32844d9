"""Prepares a stored file for a model: as it is, scaled down, or by name alone."""

from comitia.errors import InputError
from comitia.formats.attachments import inspect_attachment, scaled_image
from comitia.protocol.files import Attachment, StoredFile

# Where a limit on text is given in tokens. Budgets never rest on this estimate.
BYTES_PER_TOKEN = 3


def attachment_of(file: StoredFile, data: bytes, *, scales: bool) -> tuple[Attachment, bytes | None]:
    """Describe a file for a model, and return with it the content of any scaled copy, for the caller to keep.

    Args:
        scales: Make an image small enough for a request with any number of them. That must happen before
            it is first sent, because thinking blocks are bound to all that came before them.
    """
    facts = {"name": file.name, "sha256": file.sha256, "bytes": len(data)}
    copy = scaled_image(data) if scales else None
    try:
        found = inspect_attachment(file.name, copy or data)
    except InputError as error:
        other = {"kind": "other", "media_type": "application/octet-stream", "tokens": 0}
        return Attachment.model_validate(facts | other).named_only(str(error)[:500]), None
    kind = {
        "kind": found.kind,
        "media_type": found.media_type,
        "tokens": found.max_input_tokens,
        "pages": found.pages if found.kind == "pdf" else 0,
    }
    return Attachment.model_validate(facts | kind), copy
