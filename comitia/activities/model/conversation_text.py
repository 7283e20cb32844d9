"""Turns a stored conversation into text, for an agent that could not be sent the conversation itself."""

from collections.abc import Iterator
from typing import Any

from comitia.activities.model.requests import framed
from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.protocol.conversations import (
    MESSAGE,
    RETELL,
    SPLIT_TEXT,
    Pieces,
    SplitRequest,
    TranscriptRequest,
    TranscriptText,
)
from comitia.protocol.payload import to_json
from comitia.protocol.values import Value, as_text

Block = dict[str, Any]

_LONGEST_CHARACTER_BYTES = 4


@implements(RETELL)
async def retell(services: Services, request: TranscriptRequest) -> TranscriptText:
    """Write out who said what, in rounds that each hold a reply and whatever answered it."""
    run = request.run
    stored = await services.transcripts.read(run.lineage, request.head) if request.head else []
    # The first two hold the prompt, the task and `earlier`, which every fresh conversation is given anew.
    turns = [(message.role, message.content) for message in stored[2:]]
    turns.append(("user", await _unsent_blocks(services, request)))
    rounds: list[list[str]] = [
        [] if request.earlier.is_null else [await services.unpack(run, request.earlier)]
    ]
    tools: dict[str, str] = {}
    for role, blocks in turns:
        if role == "assistant":
            rounds.append([])
        rounds[-1] += _told(request, role, blocks, tools)
    older = ["\n".join(entries) for entries in rounds if entries]
    recent: list[str] = []
    room = request.recent_bytes
    while len(older) > 1 and (room := room - len(older[-1].encode())) >= 0:
        recent.insert(0, older.pop())
    return TranscriptText(
        older=await services.pack(run, "\n".join(older) or None),
        recent=await services.pack(run, "\n".join(recent) or None),
    )


async def _unsent_blocks(services: Services, request: TranscriptRequest) -> list[Block]:
    blocks: list[Block] = []
    for part in request.parts:
        if part.answers or part.label == MESSAGE:
            text = as_text(await services.unpack(request.run, part.value))
            blocks.append(
                {
                    "type": "tool_result",
                    "tool_use_id": part.answers,
                    "content": text,
                    "is_error": part.is_error,
                }
                if part.answers
                else {"type": "text", "text": framed(MESSAGE, text, part.source)}
            )
    return blocks


def _told(request: TranscriptRequest, role: str, blocks: list[Block], tools: dict[str, str]) -> Iterator[str]:
    """Tell one turn. Thinking is left out, and so are our own prompts."""
    if role == "assistant" and (words := "".join(b["text"] for b in blocks if b["type"] == "text")):
        yield framed(MESSAGE, words, request.agent)
    for block in blocks:
        if role == "user" and block["type"] == "text" and block["text"].startswith(f"<{MESSAGE} "):
            yield block["text"]
        elif request.tools and block["type"] in ("tool_use", "server_tool_use"):
            tools[block["id"]] = block["name"]
            yield framed(MESSAGE, to_json(block["input"]), f"{request.agent}, calling {block['name']}")
        elif request.tools and block["type"].endswith("tool_result"):
            kind = "error" if block.get("is_error") else "result"
            yield framed(MESSAGE, _result_text(block), f"the {kind} of {tools.get(block['tool_use_id'])}")


def _result_text(block: Block) -> str:
    content = block.get("content")
    if isinstance(content, list):
        # A search's pages are encrypted for the conversation that found them.
        return to_json(
            [{key: item[key] for key in ("text", "title", "url") if key in item} for item in content]
        )
    return as_text(content)


@implements(SPLIT_TEXT)
async def split_text(services: Services, request: SplitRequest) -> Pieces:
    """Cut a value's text into pieces, between characters."""
    # A view, so that taking a piece does not copy all that is left.
    rest = memoryview(as_text(await services.unpack(request.run, request.value)).encode())
    pieces: list[Value] = []
    while rest:
        piece = str(rest[: max(request.bytes, _LONGEST_CHARACTER_BYTES)], errors="ignore")
        pieces.append(await services.pack(request.run, piece, 0))
        rest = rest[len(piece.encode()) :]
    return Pieces(values=pieces)
