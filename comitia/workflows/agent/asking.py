"""The tool with which an agent asks a person, and waits for the answer."""

from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import Field

from comitia.protocol.calls import Part, ToolUse
from comitia.protocol.payload import Payload
from comitia.protocol.public import Gate
from comitia.squad.agent import Agent
from comitia.squad.limits import MAX_FAN_OUT
from comitia.squad.people import ASK_PERSON_TOOL, Asking
from comitia.squad.shapes import as_choice
from comitia.workflows.agent.tool_turn import PatternTool, error_result
from comitia.workflows.engine.references import load
from comitia.workflows.engine.step import StepContext
from comitia.workflows.people.addressing import MAX_PROMPT_BYTES, people_of
from comitia.workflows.people.questions import answer_of, ask_question, question

# Calls' ids are made from this, so a change of wording makes every resume pay again.
_DEFINITION = {
    "name": ASK_PERSON_TOOL,
    "description": (
        "Ask a person for a fact or a decision that you need and cannot find, and wait for the answer. Ask "
        "instead of guessing. They see only your question, so make it stand alone. Put questions that do not "
        "depend on each other in one turn."
    ),
    "input_schema": {
        "type": "object",
        "properties": {
            "question": {"type": "string"},
            "choices": {
                "type": "array",
                "items": {"type": "string"},
                "description": "The person must pick one of these. Leave it out to let them write freely.",
            },
        },
        "required": ["question"],
    },
}
_NOBODY = "Nobody is there to answer."
_GO_ON = "Do not make an answer up. Go on without it, and say what is missing."
_MALFORMED = (
    'Not asked. Give {"question": "..."} as text, with any "choices" as a list of up to '
    f"{MAX_FAN_OUT} texts, in {MAX_PROMPT_BYTES:,} bytes at most."
)


class AskedQuestions(Payload):
    """What an agent has asked in one step.

    Attributes:
        positions: Of the calls that count toward its limit.
        unanswered: By a hash of the arguments, the turn in which nobody gave an answer and what it was told.
    """

    positions: list[str] = Field(default_factory=list)
    unanswered: dict[str, tuple[str, str]] = Field(default_factory=dict)


def asking_offers(step: StepContext, agent: Agent) -> list[PatternTool]:
    """Offer the tool if the agent may ask."""
    return [PatternTool(_DEFINITION, partial(_ask, step, agent.asking))] if agent.asking else []


async def _ask(step: StepContext, rule: Asking, use: ToolUse, position: str) -> Part:
    # A dry run goes on to the gate, which may find the real run's answer.
    if not (step.mode.has_people or step.mode.is_dry):
        return error_result(f"{_NOBODY} {_GO_ON}")
    asked, turn = step.keep("questions", AskedQuestions), position.partition(".")[0]
    refused_in, told = asked.unanswered.get(use.arguments.fingerprint, (turn, ""))
    if refused_in != turn:
        return error_result(f"{told} Do not ask it again.")
    # Nothing is awaited before a call is counted, so that a resume meets the limit at the same call.
    if position not in asked.positions:
        if len(asked.positions) >= rule.max_questions:
            return error_result(f"Not asked: all {rule.max_questions} of your questions are used. {_GO_ON}")
        asked.positions.append(position)
    if use.arguments.size > MAX_PROMPT_BYTES:
        return error_result(_MALFORMED)
    arguments = await load(step, f"question {position}", use.arguments)
    words, choices = arguments.get("question"), _choices(arguments.get("choices") or [])
    if not (isinstance(words, str) and words.strip()) or choices is None:
        return error_result(_MALFORMED)
    people = await people_of(step, "people", rule.people)
    path = f"{step.path}/{ASK_PERSON_TOOL}/{position}"
    request = question(path, words.strip(), choices=choices, people=people, timeout=rule.timeout)
    record = await ask_question(step, f"tools/question/{position}", replace(request, keeps_refusals=True))
    if record.gate.status == "answered":
        return Part(value=answer_of(record))
    told = f"{_why_unanswered(record.gate)} {_GO_ON}"
    asked.unanswered[use.arguments.fingerprint] = (turn, told)
    return error_result(told)


def _choices(given: Any) -> list[str] | None:
    if not isinstance(given, list) or len(given) > MAX_FAN_OUT:
        return None
    choices = [as_choice(choice) for choice in given]
    are_texts = all(isinstance(choice, str) and choice.strip() for choice in choices)
    return list(dict.fromkeys(choices)) if are_texts else None


def _why_unanswered(gate: Gate) -> str:
    if gate.status != "rejected":
        return _NOBODY if gate.status == "skipped" else "Nobody answered in time."
    decision = gate.decisions[-1]
    return f"{decision.by} declined to answer. {decision.comment or ''}".strip()
