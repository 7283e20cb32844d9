"""What a tool returned, as it is recorded and as a model is shown it."""

import asyncio
import base64
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection

from comitia.activities.services import Services
from comitia.activities.tools.attachments import BYTES_PER_TOKEN, attachment_of
from comitia.activities.tools.long_results import first_page
from comitia.protocol.calls import ToolRequest, ToolResult
from comitia.protocol.files import MAX_SHOWN_FILES, Attachment, StoredFile
from comitia.protocol.payload import repaired
from comitia.protocol.values import INLINE_BYTES, INLINE_TOOL_BYTES, Value, as_text
from comitia.squad.tools.files import File, unnamed_file
from comitia.squad.tools.options import DEFAULT_RESULT_TOKENS
from comitia.squad.tools.tool import api_name
from comitia.squad.typed import adapter
from comitia.squad.typed.origins import Origin
from comitia.store import content, origins


@dataclass
class Returned:
    """A result as JSON, in which each file is only described.

    Attributes:
        origin: For a later step or the client, which may want the result typed.
        files: Those that the result holds, in order.
        saved: Those that the tool saved beside it.
    """

    data: Any
    origin: Origin | None
    files: list[File]
    saved: list[File] = field(default_factory=list)
    stored: list[StoredFile] = field(default_factory=list)
    stored_beside: list[StoredFile] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)

    @classmethod
    def of(cls, returned: Any, call: ToolRequest, saved: dict[str, bytes]) -> "Returned":
        """Dump a result. This runs the user's serializers and any nested generator, so it may block."""
        files: list[File] = []
        data = adapter.dump_result(returned, files)
        if call.for_agent:
            data = _without_blocks(data, api_name(call.tool), files)
        # An origin is a snapshot of the value, and would put a file's content in the database.
        origin = None if call.for_agent or files else adapter.origin_of(returned, data)
        return cls(
            repaired(data), origin, list(dict.fromkeys(files)), [File(*pair) for pair in saved.items()]
        )

    async def keep_files(self, services: Services, call: ToolRequest) -> None:
        """Put the files in the artifact store, and work out how a model is shown them."""
        self.stored_beside = [await services.put_patiently(repaired(f.name), f.content) for f in self.saved]
        self.stored = [await services.put_patiently(repaired(f.name), f.content) for f in self.files]
        if not self.files:
            return
        tokens = call.max_result_tokens if call.for_agent else DEFAULT_RESULT_TOKENS
        text_room = tokens and tokens * BYTES_PER_TOKEN - len(as_text(self.data).encode())
        for file, stored in zip(self.files[:MAX_SHOWN_FILES], self.stored, strict=False):
            shown, copy = await asyncio.to_thread(attachment_of, stored, file.content, scales=True)
            if copy:
                shown.scaled = await services.put_patiently(stored.name, copy)
            if shown.kind == "text" and text_room is not None:
                if shown.bytes > text_room:
                    shown = shown.named_only("it is too long.")
                else:
                    text_room -= shown.bytes
            self.attachments.append(shown)

    def result(self, db: Connection, call: ToolRequest, arguments: dict[str, Any]) -> ToolResult:
        """Store what is large, and return the call's result. A step's output is never cut."""
        data, run, kept = self.data, call.run, [*self.stored_beside, *self.stored]
        if not call.for_agent:
            value = origins.attach(db, run, content.pack(db, run, data, INLINE_BYTES), self.origin)
            return ToolResult(value=value.model_copy(update={"files": self.attachments}), files=kept)
        if call.edited:
            # Otherwise the agent would report the amount that it asked for, not the one paid.
            data = {"note": "A person changed the arguments.", "arguments": arguments, "result": data}
        result = ToolResult(value=content.pack(db, run, data, INLINE_TOOL_BYTES), files=kept)
        whole = self._with_files_named(data) if self.stored else as_text(data)
        page = first_page(db, run, whole, call.max_result_tokens) if call.max_result_tokens else whole
        if self.stored or page != whole:
            text: Value = content.pack(db, run, page, INLINE_TOOL_BYTES)
            result.shown = text.model_copy(update={"files": self.attachments})
        return result

    def _with_files_named(self, data: Any) -> str:
        # The hash tells a model, and the check for loops, whether a file is the same as before.
        lines = {
            as_text(file.model_dump()): f"[File {file.name}, {file.bytes:,} bytes, hash {file.sha256[:8]}]"
            for file in self.stored
        }
        texts = [as_text(item) for item in (data if isinstance(data, list) else [data])]
        if len(self.stored) > MAX_SHOWN_FILES:
            texts.insert(0, f"[Only the first {MAX_SHOWN_FILES} of these files are shown.]")
        return "\n".join(lines.get(text, text) for text in texts)


def _without_blocks(data: Any, stem: str, files: list[File]) -> Any:
    """Take out each image or document that is written as a block of the Messages API or of MCP."""
    match data:
        case (
            {
                "type": "image" | "document",
                "source": {"type": "base64", "media_type": str(kind), "data": str(encoded)},
            }
            | {
                "type": "image",
                "mimeType": str(kind),
                "data": str(encoded),
            }
            | {"type": "image", "mime_type": str(kind), "data": str(encoded)}
        ):
            with suppress(ValueError):
                files.append(unnamed_file(stem, kind, base64.b64decode(encoded)))
                return files[-1].description
        case dict():
            return {key: _without_blocks(item, stem, files) for key, item in data.items()}
        case list():
            before = len(files)
            items = [_without_blocks(item, stem, files) for item in data]
            return [_words_of(item) for item in items] if len(files) > before else items
    return data


def _words_of(item: Any) -> Any:
    match item:
        case {"type": "text", "text": str(text)}:
            return text
    return item
