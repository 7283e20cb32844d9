"""Turns a brief into the first turn of a conversation, and guesses what a turn can count.

A workflow cannot see the request, so it reserves on these guesses. The worker holds the request to the real
bound in `claude/token_bounds.py`, and a guess that is too low costs only one more round trip.
"""

from collections import Counter

from temporalio import workflow

from comitia.protocol.calls import Part, Setup
from comitia.protocol.manifest import Shape
from comitia.protocol.payload import to_json
from comitia.protocol.values import Value
from comitia.squad.agent import Agent
from comitia.squad.node import Node, Step
from comitia.squad.squad import Squad
from comitia.workflows.agent.prompt_cache import is_long
from comitia.workflows.engine.step import StepContext

# What the API adds around a request, a block, and for tools or a schema. Each is generous.
_REQUEST_TOKENS = 200
_BLOCK_TOKENS = 60
_TOOLS_TOKENS = 800
_FORMAT_TOKENS = 600
_SHARING_TOKENS = 200
# JSON is about this much longer when it is written with spaces.
_SPACING = 0.25


def text(words: str) -> Part:
    """Make a block of Comitia's own words."""
    return Part(value=Value(data=words))


def opening_parts(step: StepContext, agent: Agent) -> list[Part]:
    """Lay a brief out, with what changes least first so that it can be cached."""
    brief, parts = step.brief, _material(step, agent)
    is_read_again = brief.repeats and not any(part.stable for part in brief.material)
    if is_read_again or _fellow_readers(step, agent).total() > 1:
        parts[-1] = parts[-1].model_copy(update={"stable": True})
    return [*parts, *brief.notes]


def shares_input(step: StepContext, agent: Agent) -> bool:
    """Tell whether an agent's instructions should follow its input, so that other agents share the cache."""
    return len(_fellow_readers(step, agent)) > 1


def _material(step: StepContext, agent: Agent) -> list[Part]:
    brief = step.brief
    shows_files = brief.shows_files if agent.files is None else agent.files
    files = [Part(file=file) for file in step.manifest.files if shows_files]
    parts = [*files, Part(value=brief.task, label="task", stable=bool(files or brief.item)), *brief.material]
    if not brief.input.is_null:
        source = f"{brief.source or 'a review'} (unverified)" if brief.unverified else brief.source
        parts.append(Part(value=brief.input, label="input", source=source))
    return parts


def _fellow_readers(step: StepContext, agent: Agent) -> Counter[str]:
    """Count, by agent, the branches that start on this long input and could read one cache entry.

    It looks at the definition and not at who is running, so that a resume asks the very same thing.
    """
    width, squad = step.brief.fans_out, step.squad
    if width < 2 or not agent.cache or not is_long(_material(step, agent)):
        return Counter()
    for node in squad.walk():
        branches = node.children_where(lambda role: role.at_once and role.gets_input)
        readers = [_first_reader(squad, branch) for branch in branches] if len(branches) == width else []
        if agent in readers:
            own = _cache_settings(step, agent)
            return Counter(other.name for other in readers if other and _cache_settings(step, other) == own)
    return Counter()


def _first_reader(squad: Squad, node: Node) -> Agent | None:
    if node.input is not None or node.summarize:
        return None
    if readers := node.children_where(lambda role: role.reads_first):
        return _first_reader(squad, readers[0])
    if not isinstance(node, Step):
        return None
    team = squad.teams.get(node.name)
    return _first_reader(squad, team.flow) if team else squad.agents.get(node.name)


def _cache_settings(step: StepContext, agent: Agent) -> list[object]:
    """List what precedes the input in a request or keys its cache entry, the instructions aside."""
    manifest = step.manifest
    # No two agents are sure to be given the same tier by `auto`.
    by_tier = agent.name if agent.tier == "auto" else manifest.tiers[agent.tier]
    tools = [agent.tools, agent.memory, agent.remember, agent.web_search, bool(agent.can_ask)]
    shows_files = step.brief.shows_files if agent.files is None else agent.files
    files = shows_files and bool(manifest.files)
    model = manifest.model or agent.model or by_tier
    return [model, agent.effort, agent.output, agent.cache, tools, files, agent.request_options]


def setup_guess(setup: Setup, agent: Agent, shape: Shape | None) -> int:
    """Guess the most tokens in a conversation's start, whose reply must match `shape`."""
    has_tools = bool(setup.tools or agent.tools or agent.web_search)
    added = to_json([setup.guidance, setup.tools, setup.shape and setup.shape.json_schema])
    tokens = _REQUEST_TOKENS + setup.prompt.size + len(added.encode())
    tokens += _TOOLS_TOKENS if has_tools or shape else 0
    more = _SHARING_TOKENS if setup.shares_input else 0
    if has_tools:
        tools = len(to_json(setup.tools).encode()) + (setup.prompt.size if agent.tools else 0)
        more += int(_SPACING * tools) + (_FORMAT_TOKENS if shape else 0)
    if shape:
        # The schema is sent a second time, as the API's format.
        more += int((1 + _SPACING) * len(to_json(shape.json_schema).encode()))
    return tokens + (more if more and workflow.patched("fuller-setup-guess") else 0)


def parts_guess(parts: list[Part]) -> int:
    """Guess the most tokens in a turn."""
    labels = sum(len(f"{part.source}{part.answers}".encode()) for part in parts)
    returned = sum(_BLOCK_TOKENS + file.tokens for part in parts for file in part.value.all_files)
    own = sum(_BLOCK_TOKENS + (part.file.tokens if part.file else part.value.size) for part in parts)
    return labels + returned + own
