"""Turns a call's prompt and parts into the messages that are stored, and later sent."""

import re
from dataclasses import asdict, dataclass
from html import escape
from typing import Any

from comitia.claude.schemas import enforceable, in_words
from comitia.claude.tool_schemas import Aliases, translated_tools
from comitia.protocol.calls import ModelCall, Part, Prompt, Setup
from comitia.protocol.files import Attachment
from comitia.protocol.manifest import Shape
from comitia.protocol.messages import RawBlock, StoredMessage
from comitia.protocol.public import Source
from comitia.protocol.values import as_text

_SHARED_SYSTEM = (
    "You are one of several agents who read the same material. "
    "Your own instructions follow it, in the last <instructions> block of the first message."
)
# Every tag that frames text here. None may be forged by the text inside.
_OUR_TAGS = (
    "task|input|source|feedback|previous_output|revision_request|instructions|"
    "conversation|message|latest_message|shared_state|handoff|summary|rival_answer|"
    "goal|catalog|archived|plan|finished_tasks|failed_tasks|cited_pages|person_note"
)
# This one searches directly, and every model and platform takes it.
_SEARCH = "web_search_20250305"
_SEARCH_THROUGH_CODE = "web_search_20260318"
# These write their notes between tool calls as thinking blocks.
NOTES_AS_THINKING = re.compile(r"claude-(opus|sonnet|fable|mythos)-(5-[1-9]|[6-9])(?!\d)")
_SHOWN_SOURCES = 50
# A stored conversation is searched for this, to tell which notes it holds.
_NOTE_START = re.compile(r'<person_note from="[^"]*+" number="(\d++)">')
_ABOUT_A_NOTE = "A person who oversees this work sent that note. Follow it wherever it bears on your part."


@dataclass(frozen=True)
class Conversation:
    """Every message up to the turn that awaits a reply. `new` are those that the call adds."""

    messages: list[StoredMessage]
    new: list[StoredMessage]

    @property
    def opening(self) -> dict[str, Any]:
        """The system prompt, tools and output format, as fixed by the first call."""
        opening: dict[str, Any] = self.messages[0].content
        return opening

    @property
    def shape(self) -> Shape | None:
        """What the final reply must match."""
        return Shape.model_validate(self.opening["shape"]) if self.opening.get("shape") else None

    @property
    def has_searches_through_code(self) -> bool:
        """Whether it offers the search tool of version 0.1.0."""
        return any(tool.get("type") == _SEARCH_THROUGH_CODE for tool in self.opening["tools"])

    @property
    def last_note(self) -> int:
        """The number of the last person's note that it holds, or 0."""
        texts = (text for message in self.messages if message.role == "user" for text in message.texts)
        return max((int(found[1]) for text in texts if (found := _NOTE_START.match(text))), default=0)

    def aliases_of(self, tool: str) -> Aliases:
        """Return the real names behind a tool that a model has called."""
        return Aliases(**self.opening.get("aliases", {}).get(tool, {"tool": tool}))


def conversation_for(
    call: ModelCall, earlier: list[StoredMessage], values: list[Any], prompt: Any, sources: list[list[Source]]
) -> Conversation:
    """Add a call's turn to the earlier messages, or open a conversation with it.

    Args:
        values: The whole JSON of each of the call's parts.
        prompt: The whole JSON of the setup's prompt, if the call has a setup.
        sources: The web pages behind each part.
    """
    heard = Conversation(earlier, []).last_note if any(part.note for part in call.parts) else 0
    turn = [
        given for given in zip(call.parts, values, sources, strict=True) if not 0 < given[0].note <= heard
    ]
    blocks = [block for given in turn for block in _blocks(*given)]
    new = []
    if call.setup:
        opening = _opening(Prompt.model_validate(prompt), call.setup, call)
        if call.setup.shares_input:
            blocks.append({"type": "text", "text": f"<instructions>\n{opening['system']}\n</instructions>"})
            opening["system"] = _SHARED_SYSTEM
        new.append(StoredMessage(None, "system", opening))
    if blocks:
        new.append(StoredMessage(new[0].hash if new else call.head, "user", blocks))
    return Conversation([*earlier, *new], new)


def _opening(prompt: Prompt, setup: Setup, call: ModelCall) -> dict[str, Any]:
    shape = None if setup.speaks_freely else prompt.shape or setup.shape
    # Said in words too, because a compatible server may ignore output_config.
    format_note = shape and in_words(shape.json_schema)
    return {
        "system": "\n\n".join(words for words in (prompt.instructions, setup.guidance, format_note) if words),
        **_tools([*prompt.tools, *setup.tools], call),
        "shape": shape.compact() if shape else None,
        "format": enforceable(shape.json_schema) if shape and "format" not in call.omits else None,
    }


def _tools(tools: list[dict[str, Any]], call: ModelCall) -> dict[str, Any]:
    """Return the part of an opening that is about tools."""
    search = [{"type": _SEARCH, "name": "web_search", "max_uses": call.web_search}] if call.web_search else []
    if not call.checks_bound:
        # Version 0.1.0 made this call, and a batch may hold it already. Its thinking is bound to these.
        return {"tools": [*tools, *(tool | {"type": _SEARCH_THROUGH_CODE} for tool in search)]}
    domains = {
        key: call.options[key] for key in ("allowed_domains", "blocked_domains") if key in call.options
    }
    # A tool set's names are known only once it is open. If one is a pattern's too, the pattern answers it.
    distinct = {tool["name"]: tool for tool in tools}.values()
    taken = {"web_search"} if search else set()
    sent, aliases = translated_tools(distinct, taken, in_words="tool_schemas" in call.omits)
    sent += [tool | domains for tool in search]
    more = {
        "aliases": {name: asdict(found) for name, found in aliases.items()},
        "notes": bool(
            sent and not call.batch and "notes" not in call.omits and NOTES_AS_THINKING.search(call.model)
        ),
    }
    return {"tools": sent, **{name: value for name, value in more.items() if value}}


def _cited(sources: list[Source]) -> str:
    """List the pages behind a part, so that its reader can check it against them."""
    shown = sources[:_SHOWN_SOURCES]
    lines = [line for page in shown for line in (f"- {page}", *(f'  "{quote}"' for quote in page.quotes))]
    more = [f"And {len(sources) - len(shown)} more."] if sources != shown else []
    return "\n" + framed("cited_pages", "\n".join([*lines, *more])) if sources else ""


def _blocks(part: Part, value: Any, sources: list[Source]) -> list[RawBlock]:
    if part.note:
        note = framed("person_note", value, part.source).replace('">', f'" number="{part.note}">', 1)
        return [{"type": "text", "text": f"{note}\n{_ABOUT_A_NOTE}"}]
    blocks = [_file_block(file) for file in part.files]
    if not part.file:
        text = framed(part.label, as_text(value), part.source) if part.label else as_text(value)
        text += _cited(sources)
        blank = "(no output)" if part.answers else "(empty)"
        blocks.insert(0, {"type": "text", "text": text if text.strip() else blank})
    if part.answers:
        content = blocks if part.files else blocks[0]["text"]
        error = {"is_error": True} if part.is_error else {}
        return [{"type": "tool_result", "tool_use_id": part.answers, "content": content, **error}]
    return [*blocks[:-1], blocks[-1] | ({"stable": True} if part.stable else {})]


def _file_block(file: Attachment) -> RawBlock:
    """A stored message only points to a file. Its content is put in as each request is sent."""
    return {"type": "text", "text": file.notice} if file.unshown else {"type": "file", **file.compact()}


def framed(label: str, text: str, source: str | None = None) -> str:
    """Wrap text in a tag that it cannot close or imitate."""
    inert = re.sub(
        rf"<(?=\s*+/?\s*+(?:{_OUR_TAGS}|{re.escape(label)})\s*+(?:>|from=))",
        "&lt;",
        text,
        flags=re.IGNORECASE,
    )
    attribution = f' from="{escape(source)}"' if source else ""
    return f"<{label}{attribution}>\n{inert}\n</{label}>"
