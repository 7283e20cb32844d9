"""One agent's turn in a swarm, and the handoff that may end it."""

from datetime import datetime

from pydantic import Field

from comitia.protocol.calls import Part
from comitia.protocol.conversations import LATEST_MESSAGE
from comitia.protocol.payload import Payload, digest
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.node import Node, Step
from comitia.squad.patterns import Swarm
from comitia.workflows.agent.agent_loop import AgentLoop
from comitia.workflows.agent.compaction import SUMMARY_TOKENS, as_transcript, summarised
from comitia.workflows.agent.conversation import Past, Thread
from comitia.workflows.agent.prompting import opening_parts, text
from comitia.workflows.engine.checkpoint import StepEnding
from comitia.workflows.engine.step import StepContext
from comitia.workflows.engine.stops import StepFailedError
from comitia.workflows.patterns.endings import ENDING_GUIDANCE, LAST_CHANCE, ConversationEnding, ending_offer
from comitia.workflows.patterns.handoffs import Handoff, handoff_offers

# This many handoffs in a row that bring nothing new are a loop.
_STALE_HANDOFFS = 3
# A request takes longer to build with each turn that it holds. This often, they are joined into one text.
JOINED_EVERY = 100
_GUIDANCE = (
    "You are one of several peers in one conversation with a user, whose first message is the task. If "
    "a peer is better placed to answer, hand over: they see the conversation and take it from there. "
    "Otherwise answer yourself. A reply without a tool call goes to the user."
)
_YOUR_TURN = "The conversation is now yours. Carry on from where it stands, and repeat no action."


class MessageProgress(Payload):
    """The work on one message.

    Attributes:
        letter: The number of the message in the queue. The task has none.
        text: None for the task.
        handoff: The one that the next agent is to take up.
        seen: A hash of each handoff so far.
        number: That of the message in the conversation.
        output: What an agent has ended the conversation with.
    """

    letter: int | None = None
    text: Value | None = None
    is_last: bool = False
    handoff: Handoff | None = None
    seen: list[str] = Field(default_factory=list)
    stale: int = 0
    last_words: Value = Value()
    ending: StepEnding | None = None
    number: int | None = None
    output: Value | None = None


class SwarmState(Payload):
    """All that a swarm remembers. Its size does not grow with the conversation, which is in the store.

    Attributes:
        holder: Who answers next.
        thread: The conversation as `speaker` left it, with any message that came since.
        setup: A hash of the prompt and model under which the thread can go on, if it can.
        outcome: How the conversation has ended.
    """

    holder: str
    messages: int = 1
    exchange: MessageProgress | None = None
    speaker: str = ""
    thread: Thread | None = None
    setup: str | None = None
    state: dict[str, object] = Field(default_factory=dict)
    last_reply: Value = Value()
    idle_until: datetime | None = None
    outcome: Outcome | None = None


async def take_turn(
    step: StepContext, node: Swarm, chat: SwarmState, exchange: MessageProgress
) -> Outcome | None:
    """Let the holder work until it answers or hands over. Return how the message ended, if it has."""
    hop, name = len(exchange.seen) + 1, chat.holder
    at = f"{chat.messages}.{hop}" if node.interactive else hop
    turn = _Turn(step, node, chat, exchange)
    try:
        # A turn's task is the message at hand, so that tiers and recall follow the conversation.
        task = exchange.text or step.brief.task
        role = None if node.ended_by else step.brief.role
        outcome = await step.child(Step(name), at=at, work=turn.work, task=task, role=role)
    except StepFailedError:
        turn.keep_conversation(None)
        raise
    finally:
        step.forget(step.path_of(Step(name), at))
    turn.keep_conversation(outcome)
    if not outcome.output.is_null:
        exchange.last_words = outcome.output
    if not outcome.ok:
        return Outcome.stopped(outcome.stop_reason, exchange.last_words)
    if turn.output:
        exchange.output = turn.output
        return outcome
    handoff = turn.handoff or step.mode.real_or(None, in_rehearsal=_to_next_peer(node, chat, exchange))
    if handoff is None:
        return outcome
    if step.mode.real_or(hop > node.max_handoffs, in_rehearsal=False):
        return Outcome.stopped("max_handoffs", exchange.last_words)
    # The reason is left out, because models that pass work back and forth word it anew each time.
    work_done = sorted(chat.thread.tools.occurrences) if chat.thread else []
    seen = digest(name, handoff.receiver, handoff.state, outcome.output.fingerprint, work_done)[:16]
    exchange.stale = exchange.stale + 1 if seen in exchange.seen else 0
    if exchange.stale >= _STALE_HANDOFFS:
        return Outcome.stopped("loop_detected", exchange.last_words)
    exchange.seen.append(seen)
    exchange.handoff, chat.holder, chat.state = handoff, handoff.receiver, handoff.state
    step.note(agent=chat.holder, **({"state": chat.state} if chat.state else {}))
    return None


def _to_next_peer(node: Swarm, chat: SwarmState, exchange: MessageProgress) -> Handoff | None:
    """Hand over so that every peer speaks once, on the first message."""
    peers = list(dict.fromkeys(name for _, name in node.agent_names()))[len(exchange.seen) + 1 :]
    return Handoff(giver=chat.holder, receiver=peers[0]) if peers and not exchange.text else None


class _Turn:
    """One agent's part in one message. It changes the chat only once its step has ended."""

    def __init__(
        self, swarm_step: StepContext, node: Swarm, chat: SwarmState, exchange: MessageProgress
    ) -> None:
        self._swarm_step = swarm_step
        self._node = node
        self._chat = chat
        self._exchange = exchange
        self._thread: Thread | None = None
        self._setup = ""
        self.handoff: Handoff | None = None
        self.output: Value | None = None
        self._closing = [text(LAST_CHANCE)] if exchange.is_last and chat.holder in node.ended_by else []

    async def work(self, step: StepContext, _: Node) -> Outcome:
        chat, message = self._chat, self._exchange.text
        if self._exchange.number:
            step.note(reply_to=self._exchange.number)
        agent = step.squad.agents[chat.holder]
        peers = self._node.handoffs.get(chat.holder, ())
        can_end = chat.holder in self._node.ended_by
        ending = [ending_offer(step, chat.holder, self._swarm_step.brief.role)] if can_end else []
        latest = [Part(value=message, label=LATEST_MESSAGE, source="user")] if message else []
        loop = AgentLoop(
            step,
            agent,
            offers=[*handoff_offers(step, chat.holder, peers, chat.state), *ending],
            guidance="\n\n".join([_GUIDANCE] * bool(peers) + [ENDING_GUIDANCE] * can_end),
            opening=opening_parts(self._swarm_step, agent),
            reminders=[*latest, *self._closing],
            standing=[Part(value=Value(data=chat.state), label="shared_state")] if chat.state else [],
        )
        if can_end:
            loop.speak_freely()
        self._thread = await step.once("thread", Thread, lambda: self._open(loop))
        self._setup = _setup_of(loop, self._thread)
        outcome = await loop.finish()
        handoff = step.keep("handoff", Handoff)
        self.handoff = handoff if handoff.receiver else None
        self.output = step.keep("ending", ConversationEnding).output if can_end else None
        return outcome

    async def _open(self, loop: AgentLoop) -> Thread:
        step, chat, handoff = loop.step, self._chat, self._exchange.handoff
        thread, earlier = await loop.new_thread(), chat.thread
        if earlier is None:
            return thread
        thread.sources = earlier.sources
        if handoff is None and chat.messages % JOINED_EVERY and chat.setup == _setup_of(loop, thread):
            kept = (
                "head",
                "context_tokens",
                "counted",
                "past",
                "compacted_tokens",
                "omits",
                "files",
                "has_tool_files",
            )
            going_on = {name: getattr(earlier, name) for name in kept}
            parts = [*earlier.parts, *thread.recalled, *self._closing]
            return thread.model_copy(update={**going_on, "parts": parts})
        # Thinking blocks are bound to their prompt, so anyone else must be told the conversation as text.
        transcript = await as_transcript(
            step, "retold", chat.speaker, earlier, tools=self._node.history != "messages"
        )
        past = Past(summary=earlier.past.summary, story=transcript.older)
        if handoff and self._node.history == "summary":
            task = self._swarm_step.brief.task
            past = Past(
                summary=await summarised(
                    step, "history", task, past.story, SUMMARY_TOKENS, earlier=past.summary
                )
            )
        note = (
            [Part(value=Value(data=handoff.reason), label="handoff", source=handoff.giver)] if handoff else []
        )
        loop.begin_afresh(thread, past, [*note, text(_YOUR_TURN), *self._closing])
        return thread

    def keep_conversation(self, outcome: Outcome | None) -> None:
        """Keep the conversation for the next turn."""
        chat = self._chat
        self._exchange.handoff = None
        if self._thread:
            has_answered = outcome is not None and outcome.ok and self.handoff is None
            chat.speaker, chat.thread, chat.setup = (
                chat.holder,
                self._thread,
                self._setup if has_answered else None,
            )


def _setup_of(loop: AgentLoop, thread: Thread) -> str:
    agent, model = loop.agent, thread.fallback or thread.model
    return digest(agent.name, loop.setup.compact(), agent.web_search, model, *agent.request_options.items())
