"""Turns a brief into the first turn of a conversation, and bounds what a turn can count."""

from comitia.protocol.calls import Part, Setup
from comitia.protocol.payload import to_json
from comitia.protocol.values import Value
from comitia.squad.agent import Agent
from comitia.workflows.step import Step

# What the API adds around a request, a block, and for tools or a schema. Each is generous.
_REQUEST_TOKENS = 200
_BLOCK_TOKENS = 60
_TOOLS_TOKENS = 800


def text(words: str) -> Part:
    """Make a block of Comitia's own words."""
    return Part(value=Value(data=words))


def opening_parts(step: Step, agent: Agent) -> list[Part]:
    """Lay a brief out, with what changes least first so that it can be cached."""
    brief = step.brief
    shows_files = brief.shows_files if agent.files is None else agent.files
    files = [Part(file=file) for file in step.run.manifest.files if shows_files]
    parts = [*files, Part(value=brief.task, label="task", stable=bool(files or brief.item)), *brief.material]
    if not brief.input.is_null:
        source = f"{brief.source or 'a review'} (unverified)" if brief.unverified else brief.source
        parts.append(Part(value=brief.input, label="input", source=source))
    if brief.repeats and not any(part.stable for part in brief.material):
        parts[-1] = parts[-1].model_copy(update={"stable": True})
    return [*parts, *brief.notes]


def setup_bound(setup: Setup, has_tools: bool) -> int:
    """Bound the tokens of a conversation's start. No token is shorter than a byte."""
    added = to_json([setup.guidance, setup.tools, setup.shape and setup.shape.json_schema])
    return _REQUEST_TOKENS + setup.prompt.size + len(added.encode()) + (_TOOLS_TOKENS if has_tools else 0)


def parts_bound(parts: list[Part]) -> int:
    """Bound the tokens of a turn."""
    labels = sum(len(f"{part.source}{part.answers}".encode()) for part in parts)
    return labels + sum(
        _BLOCK_TOKENS + (part.file.tokens if part.file else part.value.size) for part in parts
    )
