"""JSON that is carried inline when small, and by reference when not."""

from collections.abc import Callable, Iterable
from typing import Any

from pydantic import Field

from comitia.protocol import keys
from comitia.protocol.files import Attachment
from comitia.protocol.payload import Payload, digest, to_json

# Between steps. It keeps history, and a checkpoint of many open steps, small.
INLINE_BYTES = 4 * 1024
INLINE_TOOL_BYTES = 1024
# In a result or an approval, so that Temporal's own CLI shows it.
SHOWN_BYTES = 64 * 1024
MAX_VALUE_BYTES = 256 * 1024 * 1024
PREVIEW_CHARACTERS = 120


def as_text(data: Any) -> str:
    """Return text as it is, and anything else as JSON."""
    return data if isinstance(data, str) else to_json(data)


class Value(Payload):
    """One of: `data` itself, a `ref` to the store, or a map of other values in `parts`.

    The three never mix, so no JSON from a user or a model can pass for a reference.

    Attributes:
        shape: The key, in the run's manifest, of the schema that the value matches.
        origin: Where the store keeps what gives back the typed values of which this is the dump:
            `{ref}`, `{parts}` with one for each member that has any, or `{of, at}` for the member of
            another at a list of keys.
        unseen: A hash that tells apart values whose JSON is alike because it masks or leaves out something.
        sources: References to lists of the web pages behind the value. They are no part of its fingerprint.
        files: Those that a tool returned in this value. A model that is shown the value is shown them too.
    """

    data: Any = None
    ref: str | None = None
    bytes: int = 0
    preview: str = ""
    parts: dict[str, "Value"] | None = None
    shape: str | None = None
    origin: dict[str, Any] | None = None
    unseen: str | None = None
    sources: tuple[str, ...] = ()
    files: list[Attachment] = Field(default_factory=list)

    @property
    def size(self) -> int:
        """At least the length in bytes of the value as text."""
        if self.parts is not None:
            return 2 + sum(len(to_json(name).encode()) + 2 + part.size for name, part in self.parts.items())
        return self.bytes if self.ref else len(to_json(self.data).encode())

    @property
    def carried_size(self) -> int:
        """About how many bytes it adds to a payload."""
        return len(self.model_dump_json(exclude_defaults=True))

    @property
    def is_inline(self) -> bool:
        """Whether the whole value can be read without the store."""
        return not self.ref and all(part.is_inline for part in (self.parts or {}).values())

    @property
    def is_null(self) -> bool:
        """Whether there is no value."""
        return self.data is None and self.ref is None and self.parts is None

    @property
    def fingerprint(self) -> str:
        """A hash of the content."""
        if self.parts is not None:
            return digest({name: part.fingerprint for name, part in self.parts.items()}, "parts")
        seen = self.ref or keys.value_ref(self.data)
        return digest(seen, self.unseen) if self.unseen else seen

    @property
    def whole_origin(self) -> dict[str, Any] | None:
        """The value's own origin, or else those of its parts."""
        parts = {name: origin for name, part in (self.parts or {}).items() if (origin := part.whole_origin)}
        return self.origin or ({"parts": parts} if parts else None)

    @property
    def all_sources(self) -> tuple[str, ...]:
        """The value's own sources, and those of its parts."""
        inner = (ref for part in (self.parts or {}).values() for ref in part.all_sources)
        return tuple(dict.fromkeys([*self.sources, *inner]))

    def citing(self, sources: Iterable[str]) -> "Value":
        """Return the value with these sources, unless it has some already."""
        return (
            self
            if self.all_sources or not (refs := tuple(sources))
            else self.model_copy(update={"sources": refs})
        )

    @property
    def all_files(self) -> list[Attachment]:
        """The value's own files, and those of its parts."""
        return [*self.files, *(file for part in (self.parts or {}).values() for file in part.all_files)]

    def with_files(self, change: Callable[[Attachment], Attachment]) -> "Value":
        """Return the value with each of `all_files` changed, in that order."""
        files = [change(file) for file in self.files]
        parts = self.parts and {name: part.with_files(change) for name, part in self.parts.items()}
        return self.model_copy(update={"files": files, "parts": parts})

    def inline(self) -> Any:
        """Return the JSON, with `{ref, bytes, preview}` for whatever is in the store."""
        if self.parts is not None:
            return {name: part.inline() for name, part in self.parts.items()}
        return {"ref": self.ref, "bytes": self.bytes, "preview": self.preview} if self.ref else self.data
