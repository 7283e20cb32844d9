"""Has an agent's own guards on `input` see what it is handed, before any request holds it."""

from comitia.protocol.calls import Part
from comitia.protocol.conversations import LATEST_MESSAGE, MESSAGE
from comitia.protocol.guarding import GUARD_PARTS, PartsQuery, PassedParts
from comitia.squad.agent import Agent
from comitia.workflows.agent.conversation import Thread
from comitia.workflows.agent.tool_turn import error_result
from comitia.workflows.engine.step import StepContext
from comitia.workflows.people.guarding import GUARD_POLICY


async def guarded_turn(step: StepContext, agent: Agent, thread: Thread) -> PassedParts:
    """Return what the guards change in the next turn. The thread stays, so none sees its own output."""
    if not (own := step.manifest.guards.among(agent.guards, "input")):
        return PassedParts()
    due = [_due(step, own, thread, part) for part in thread.parts]
    if not any(due):
        return PassedParts()
    asked = [[part.value.fingerprint, part.file and part.file.sha256] for part in thread.parts]
    query = PartsQuery(key=step.key("guards", due, asked), parts=thread.parts, guards=due)
    return await step.call(GUARD_PARTS, query, GUARD_POLICY, summary=step.path)


async def guarded_result(step: StepContext, agent: Agent, result: Part) -> Part:
    """Have a lead's own guards on `tool_result` see what a worker gave it."""
    if not (own := step.manifest.guards.among(agent.guards, "tool_result")):
        return result
    key = step.key("guards", own, result.value.fingerprint)
    query = PartsQuery(key=key, parts=[result], guards=[own], point="tool_result")
    passed = await step.call(GUARD_PARTS, query, GUARD_POLICY, summary=step.path)
    return error_result(passed.blocked) if passed.blocked else passed.changed.get(0, result)


def _due(step: StepContext, own: list[str], thread: Thread, part: Part) -> list[str]:
    """Return the guards that are yet to see a part. Results, messages and Comitia's words are no input."""
    manifest = step.manifest
    is_story = part.value == thread.past.story and not part.value.is_null
    if part.label in (MESSAGE, LATEST_MESSAGE) or not (part.label or part.file or is_story):
        return []
    if part.file or part.value == manifest.input:
        return [name for name in own if name not in manifest.guards.input]
    return [name for name in own if part.value != manifest.task or name not in manifest.guards.task]
