"""Answers the tool calls in a reply, all at once and each with a result."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import Field
from temporalio import workflow

from comitia.errors import did_you_mean
from comitia.protocol.calls import Part, ToolResult, ToolUse
from comitia.protocol.conversations import MESSAGE
from comitia.protocol.payload import Payload, digest
from comitia.protocol.values import Value
from comitia.squad.agent import Agent
from comitia.squad.limits import MAX_FAN_OUT
from comitia.workflows.agent.tool_call import Denial, tool_call, use_tool
from comitia.workflows.engine.step import StepContext

# A turn that asks the same and hears the same this often, among the last few, is going nowhere.
_SAME_TURNS = 5
_RECENT_TURNS = 15
_DENIED_TURNS = 3


@dataclass(frozen=True)
class PatternTool:
    """A tool that a pattern gives an agent, and answers itself.

    Attributes:
        definition: As the Messages API takes it.
        answer: Gets the call and its position, such as `3.1` for the first call of the third turn. It
            may be run again after a continue-as-new.
        ends_turn: Once it has been answered without an error, the agent says no more.
        is_rehearsed: A rehearsal calls it once.
    """

    definition: dict[str, Any]
    answer: Callable[[ToolUse, str], Awaitable[Part]]
    ends_turn: bool = False
    is_rehearsed: bool = False


class ToolHistory(Payload):
    """What a step remembers of its calls, each known by a hash of its tool and arguments."""

    occurrences: dict[str, int] = Field(default_factory=dict)
    denials: dict[str, str] = Field(default_factory=dict)
    denied_turns: int = 0
    recent_turns: list[str] = Field(default_factory=list)

    @property
    def is_looping(self) -> bool:
        """Whether the agent keeps repeating itself, or keeps asking for what people refuse."""
        repeats = self.recent_turns.count(self.recent_turns[-1]) if self.recent_turns else 0
        return repeats >= _SAME_TURNS or self.denied_turns > _DENIED_TURNS


def error_result(message: str) -> Part:
    """Make the result of a call that did not work."""
    return Part(value=Value(data=message), is_error=True)


async def answer_calls(
    step: StepContext,
    agent: Agent,
    uses: list[ToolUse],
    turn: int,
    offers: Sequence[PatternTool],
    history: ToolHistory,
) -> list[Part]:
    """Return one result for each call, in the order of the calls, and then any comments of approvers."""
    # An agent of Comitia's own may share its name with one of the squad's.
    own_tools = step.manifest.agent_tools.get(agent.name, {}) if agent.tools else {}
    offered = {offer.definition["name"]: offer for offer in offers}
    signatures = [digest(use.name, use.arguments.fingerprint)[:16] for use in uses]
    denials: dict[str, str] = {}
    comments: list[list[Part]] = [[] for _ in uses]

    async def answer(index: int) -> Part:
        use, signature = uses[index], signatures[index]
        if index >= MAX_FAN_OUT:
            return error_result(f"Not run: one turn may make {MAX_FAN_OUT} calls. Ask again in the next.")
        if use.name in offered:
            return await offered[use.name].answer(use, f"{turn}.{index + 1}")
        if use.name not in own_tools:
            hint = did_you_mean(use.name, [*own_tools, *offered])
            return error_result(f"There is no tool '{use.name[:80]}'. {hint}")
        if signature in history.denials:
            denials[signature] = history.denials[signature]
            return error_result(f"{denials[signature]} Do not ask for it again.")
        occurrence = history.occurrences.get(signature, 0) + signatures[: index + 1].count(signature)
        guards = step.manifest.guards.at("tool_result", own=agent.guards)
        call = tool_call(step, own_tools[use.name], use.arguments, occurrence, for_agent=True, guards=guards)
        result = await use_tool(step, call, f"tools/{index}")
        if isinstance(result, Denial):
            denials[signature] = result.reason
            return error_result(result.reason)
        comments[index] = _comments(use, result)
        return Part(value=result.shown or result.value, is_error=result.status != "done")

    results = await step.together(partial(answer, index) for index in range(len(uses)))
    # Nothing is awaited from here on, so a checkpoint sees this turn either wholly open or wholly done.
    step.forget("tools")
    for use, signature in zip(uses, signatures, strict=True):
        if use.name in own_tools:
            history.occurrences[signature] = history.occurrences.get(signature, 0) + 1
    history.denials |= denials
    made_headway = any(not result.is_error for result in results)
    history.denied_turns = 0 if made_headway else history.denied_turns + bool(denials)
    heard = digest(signatures, [result.value.fingerprint for result in results])[:16]
    history.recent_turns = [*history.recent_turns[1 - _RECENT_TURNS :], heard]
    answers = [part.model_copy(update={"answers": use.id}) for use, part in zip(uses, results, strict=True)]
    return [*answers, *(comment for of_call in comments for comment in of_call)]


def _comments(use: ToolUse, result: ToolResult) -> list[Part]:
    """Give approvers' comments as their own words, and not as something that the tool said."""
    return [
        Part(
            value=Value(data=said.comment),
            label=MESSAGE,
            source=f"{said.by}, who approved {use.name}",
            is_aside=True,
        )
        for said in result.decisions
        if (said.comment or "").strip() and workflow.patched("comments-reach-agents")
    ]
