"""What reading one file gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

MAX_DOCUMENT_CHARACTERS = 3_000_000
TOO_LONG = f"It is over the limit of {MAX_DOCUMENT_CHARACTERS:,} characters. Split it."


class UnreadableError(Exception):
    """A file or line cannot be used. The message gives the cause and the remedy, and not the file's name."""


@dataclass(frozen=True)
class Converted:
    """A file as Markdown, and all that is missing from it.

    Attributes:
        pages: How many pages or slides it has, if it has any. `unit` says which.
        unread_pages: By reason, the numbers of those that could not be read.
        unread: Each other part that could not be read, with the reason.
        left_out: Each part that is not read on purpose, with the reason.
    """

    text: str
    pages: int = 0
    unit: str = "page"
    unread_pages: Mapping[str, Sequence[int]] = field(default_factory=dict)
    unread: Mapping[str, str] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)
