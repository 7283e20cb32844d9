"""Turns a stored conversation into text, for an agent that could not be sent the conversation itself."""

from collections.abc import Iterator

from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.claude.conversation import framed
from comitia.claude.replies import notes_of
from comitia.protocol.conversations import (
    MESSAGE,
    RETELL,
    SPLIT_TEXT,
    Pieces,
    SplitRequest,
    TranscriptRequest,
    TranscriptText,
)
from comitia.protocol.messages import RawBlock, StoredMessage, TextBlock, ToolResultBlock, ToolUseBlock
from comitia.protocol.payload import to_json
from comitia.protocol.values import Value, as_text

_LONGEST_CHARACTER_BYTES = 4


@implements(RETELL)
async def write_transcript(services: Services, request: TranscriptRequest) -> TranscriptText:
    """Write out who said what, in rounds that each hold a reply and whatever answered it."""
    run = request.run
    stored = await services.transcripts.read(run.lineage, request.head) if request.head else []
    # The first two hold the prompt, the task and `earlier`, which every fresh conversation is given anew.
    turns = [*stored[2:], await _unsent_turn(services, request)]
    rounds: list[list[str]] = [
        [] if request.earlier.is_null else [await services.unpack(run, request.earlier)]
    ]
    tools: dict[str, str] = {}
    for turn in turns:
        if turn.role == "assistant":
            rounds.append([])
            if notes := notes_of(stored[0].content, turn):
                rounds[-1].append(framed(MESSAGE, notes, request.agent))
        rounds[-1] += _entries(request, turn, tools)
    older = ["\n".join(entries) for entries in rounds if entries]
    recent: list[str] = []
    room = request.recent_bytes
    while len(older) > 1 and (room := room - len(older[-1].encode())) >= 0:
        recent.insert(0, older.pop())
    return TranscriptText(
        older=await services.pack(run, "\n".join(older) or None),
        recent=await services.pack(run, "\n".join(recent) or None),
    )


async def _unsent_turn(services: Services, request: TranscriptRequest) -> StoredMessage:
    """Return the tool results and the messages that were waiting to be sent."""
    blocks: list[RawBlock] = []
    for part in request.parts:
        if part.answers or part.label == MESSAGE:
            text = as_text(await services.unpack(request.run, part.value))
            result = {
                "type": "tool_result",
                "tool_use_id": part.answers,
                "content": text,
                "is_error": part.is_error,
            }
            blocks.append(
                result if part.answers else {"type": "text", "text": framed(MESSAGE, text, part.source)}
            )
    return StoredMessage(None, "user", blocks)


def _entries(request: TranscriptRequest, turn: StoredMessage, tools: dict[str, str]) -> Iterator[str]:
    """Write one turn as attributed messages. Thinking is left out, and so are Comitia's own prompts."""
    if turn.role == "assistant" and (words := "".join(turn.texts)):
        yield framed(MESSAGE, words, request.agent)
    for block in turn.blocks:
        match block:
            case TextBlock() if turn.role == "user" and block.text.startswith(f"<{MESSAGE} "):
                yield block.text
            case ToolUseBlock() if request.tools:
                tools[block.id] = block.name
                yield framed(MESSAGE, to_json(block.input), f"{request.agent}, calling {block.name}")
            case ToolResultBlock() if request.tools:
                source = f"the {'error' if block.is_error else 'result'} of {tools.get(block.tool_use_id)}"
                yield framed(MESSAGE, _result_text(block), source)


def _result_text(block: ToolResultBlock) -> str:
    content = block.content
    if isinstance(content, list) and not block.is_server:
        # The text names each file, which is all that is told of it.
        return "\n".join(item["text"] for item in content if item["type"] == "text")
    if isinstance(content, list):
        # A search's pages are encrypted for the conversation that found them.
        content = [{key: item[key] for key in ("text", "title", "url") if key in item} for item in content]
        return to_json(content)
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
