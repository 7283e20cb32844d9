"""Shows a model a long result a page at a time. The whole result stays in the store."""

from typing import Any

from sqlalchemy import Connection

from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.activities.tools.attachments import BYTES_PER_TOKEN
from comitia.protocol import keys
from comitia.protocol.calls import READ_RESULT, READ_RESULT_TOOL, ReadRequest, ToolResult
from comitia.protocol.payload import digest
from comitia.protocol.records import RunRef
from comitia.protocol.values import INLINE_TOOL_BYTES, Value
from comitia.store import content

_NOTE_BYTES = 200
# A page that was asked for by `find` starts this many characters before the match, at most.
_LEAD_IN = 200


def first_page(db: Connection, run: RunRef, text: str, tokens: int) -> str:
    """Return a text whole if it is within `tokens`, or else keep it for reading on and return its start."""
    if len(text.encode()) <= tokens * BYTES_PER_TOKEN:
        return text
    whole = content.pack(db, run, text, 0)
    name = digest(whole.ref, tokens)[:12]
    # A key of its own kind, so that a model can read nothing but a result that was cut for one.
    content.put_blob(db, run, keys.long_result(name), {"text": whole.compact(), "tokens": tokens})
    return _page(name, text, 0, tokens)


@implements(READ_RESULT)
async def read_result(services: Services, request: ReadRequest) -> ToolResult:
    """Return the page that a model asks for, or tell it what is wrong with its request."""
    arguments = await services.unpack(request.run, request.arguments)
    try:
        page = await services.store.read(_asked_page, request.run, arguments)
    except _UnanswerableError as error:
        return ToolResult(status="error", value=Value(data=str(error)))
    return ToolResult(value=await services.pack(request.run, page, INLINE_TOOL_BYTES))


class _UnanswerableError(Exception):
    """The model's request names no page."""


def _asked_page(db: Connection, run: RunRef, arguments: Any) -> str:
    given = arguments if isinstance(arguments, dict) else {}
    name, start, wanted = str(given.get("id")), str(given.get("start") or 0), str(given.get("find") or "")
    if not (kept := content.find_blob(db, run.lineage, keys.long_result(name))):
        raise _UnanswerableError(
            "No result was cut under that id. Copy it from the note that ends the result."
        )
    text = content.unpack(db, run.lineage, Value.model_validate(kept["text"]))
    if not (start.isdecimal() and len(start) < 20 and (position := int(start)) < len(text)):
        raise _UnanswerableError(f"Give 'start' as a whole number from 0 to {len(text) - 1}.")
    if wanted:
        if (match := text.find(wanted, position)) < 0:
            raise _UnanswerableError(f"That text does not occur from character {position} on. Case matters.")
        position = max(position, match - min(_LEAD_IN, kept["tokens"] // 8))
    return _page(name, text, position, kept["tokens"])


def _page(name: str, text: str, start: int, tokens: int) -> str:
    # Even the smallest limit leaves room for a character.
    room = max(tokens * BYTES_PER_TOKEN - _NOTE_BYTES, tokens, 4)
    page = text[start : start + room].encode()[:room].decode(errors="ignore")
    end = start + len(page)
    onward = f'To read on, call {READ_RESULT_TOOL} with {{"id": "{name}", "start": {end}}}.'
    return (
        f"{page}\n[Characters {start} to {end} of {len(text)}. {onward if end < len(text) else 'The end.'}]"
    )
