"""The tools with which a swarm's agent hands the conversation over."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import Field

from comitia.protocol.calls import Part, ToolUse
from comitia.protocol.payload import Payload, to_json
from comitia.protocol.values import Value, as_text
from comitia.squad.tools.tool import api_name
from comitia.workflows.agent.conversation import Thread
from comitia.workflows.agent.tool_turn import PatternTool, error_result
from comitia.workflows.engine.references import load
from comitia.workflows.engine.step import StepContext

MAX_STATE_BYTES = 16 * 1024

_PREFIX = "handoff_to_"
_SCHEMA = {
    "type": "object",
    "properties": {
        "reason": {"type": "string", "description": "Why, and what is left to do."},
        "state": {
            "type": "object",
            "description": "Facts to add to the state that all peers share. Null removes one.",
        },
    },
}


class Handoff(Payload):
    """A handoff that was granted, with the shared state as it then stands."""

    giver: str = ""
    receiver: str = ""
    reason: str = ""
    state: dict[str, Any] = Field(default_factory=dict)


def handoff_offers(
    step: StepContext, giver: str, peers: Sequence[str], state: dict[str, Any]
) -> list[PatternTool]:
    """Return a tool for each peer. The step keeps the handoff that wins under `handoff`."""
    names = [api_name(peer, _PREFIX) for peer in peers]

    async def hand_over(peer: str, use: ToolUse, position: str) -> Part:
        reply = step.keep("thread", Thread).reply
        first = next(call for call in reply.tool_uses if call.name in names) if reply else use
        if first.id != use.id:
            return error_result(
                f"Not handed over: only a turn's first handoff counts, which was {first.name}."
            )
        if use.arguments.size > 2 * MAX_STATE_BYTES:
            return error_result("Not handed over: that is too long. Keep the reason and the state short.")
        arguments = await load(step, f"handoff {position}", use.arguments)
        changes = arguments.get("state") or {}
        if not isinstance(changes, dict):
            return error_result("Not handed over: 'state' must be an object. Correct it, and ask again.")
        merged = {name: fact for name, fact in (state | changes).items() if fact is not None}
        if len(to_json(merged).encode()) > MAX_STATE_BYTES:
            return error_result(
                f"Not handed over: the state would pass {MAX_STATE_BYTES:,} bytes. Remove some."
            )
        handoff = step.keep("handoff", Handoff)
        handoff.giver, handoff.receiver, handoff.state = giver, peer, merged
        handoff.reason = as_text(arguments.get("reason") or "No reason was given.")
        step.note(handed_to=peer, handoff_reason=handoff.reason[:300])
        return Part(value=Value(data=f"Handed over to {peer}."))

    def definition(name: str, peer: str) -> dict[str, Any]:
        about = step.squad.agents[peer].description or ""
        description = f"Hand the conversation to {peer}, which ends your turn. {about}".strip()
        return {"name": name, "description": description, "input_schema": _SCHEMA}

    return [
        PatternTool(definition(name, peer), partial(hand_over, peer), ends_turn=True)
        for name, peer in zip(names, peers, strict=True)
    ]
