"""Peers who hand one conversation over, for one message or for months."""

from contextlib import suppress
from datetime import datetime

from pydantic import Field
from temporalio import workflow

from comitia.protocol import keys
from comitia.protocol.calls import Part
from comitia.protocol.conversations import LATEST_MESSAGE, MESSAGE
from comitia.protocol.data import PAGE_BYTES
from comitia.protocol.payload import Payload, digest
from comitia.protocol.public import Answer, Failure, StepState
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value, as_text
from comitia.squad.node import Node, Step
from comitia.squad.patterns import Swarm
from comitia.workflows.agent.agent_loop import AgentLoop
from comitia.workflows.agent.compaction import SUMMARY_TOKENS, as_transcript, summarised
from comitia.workflows.agent.conversation import Past, Thread
from comitia.workflows.agent.prompting import opening_parts, text
from comitia.workflows.engine.checkpoint import StepEnding, record
from comitia.workflows.engine.references import load
from comitia.workflows.engine.roles import excerpt
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.engine.stops import OverBudgetError, StepFailedError
from comitia.workflows.patterns.handoffs import Handoff, handoff_offers
from comitia.workflows.people.messages import next_message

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
_CUT_SHORT = {
    "max_handoffs": "it was handed over too many times",
    "loop_detected": "the agents kept repeating themselves",
    "max_turns": "the agent ran out of turns",
    "budget_exceeded": "the budget ran out",
}


class MessageProgress(Payload):
    """The work on one message.

    Attributes:
        letter: The number of the message in the queue. The task has none.
        text: None for the task.
        handoff: The one that the next agent is to take up.
        seen: A hash of each handoff so far.
    """

    letter: int | None = None
    text: Value | None = None
    is_last: bool = False
    handoff: Handoff | None = None
    seen: list[str] = Field(default_factory=list)
    stale: int = 0
    last_words: Value = Value()
    ending: StepEnding | None = None


class SwarmState(Payload):
    """All that a swarm remembers. Its size does not grow with the conversation, which is in the store.

    Attributes:
        holder: Who answers next.
        thread: The conversation as `speaker` left it, with any message that came since.
        setup: A hash of the prompt and model under which the thread can go on, if it can.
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


@pattern("swarm")
async def swarm(step: StepContext, node: Swarm) -> Outcome:
    """Give the last reply."""
    listens = node.interactive and step.mode.has_people
    chat = await step.once("talk", SwarmState, lambda: _begin(step, node))
    while True:
        exchange = chat.exchange or await _next_exchange(step, node, chat)
        if exchange is None:
            return Outcome(output=chat.last_reply)
        if listens:
            _enter_in_journal(step, chat)
            await _reply(step, node, chat, exchange)
            if exchange.is_last:
                return Outcome(output=chat.last_reply)
            _enter_in_journal(step, chat)
        else:
            outcome = None
            while outcome is None:
                outcome = await _take_turn(step, node, chat, exchange)
            return outcome


async def _begin(step: StepContext, node: Swarm) -> SwarmState:
    found = await step.run.journal.find(step.run, _journal_key(step)) if node.interactive else None
    if found is None:
        return SwarmState(holder=node.entry, exchange=MessageProgress())
    chat = SwarmState.model_validate(found.output.data)
    if chat.holder not in (name for _, name in node.agent_names()):
        chat.holder = node.entry
    if chat.exchange:
        chat.exchange.letter = None
    return chat


def _journal_key(step: StepContext) -> str:
    identity = step.place.identity
    return keys.step_key(
        step.run.ref.lineage, identity, step.run.journal.salt(identity), step.brief.fingerprint
    )


def _enter_in_journal(step: StepContext, chat: SwarmState) -> None:
    """Enter the conversation in the journal, where a resume finds it. One row is written over and over."""
    now = workflow.now()
    state = StepState(
        path=f"{step.path}/conversation",
        parent=step.path,
        kind="conversation",
        name="conversation",
        status="done",
        started_at=now,
        ended_at=now,
    )
    record(step.run.outbox, state, Outcome(output=Value(data=chat.compact())), _journal_key(step))


async def _next_exchange(step: StepContext, node: Swarm, chat: SwarmState) -> MessageProgress | None:
    """Wait for a message, and return None if the conversation ends instead."""
    if node.idle_timeout and chat.idle_until is None:
        chat.idle_until = workflow.now() + node.idle_timeout
    message = await next_message(step.run, chat.idle_until)
    if message is None:
        step.note(ended="idle")
        return None
    if not message.text:
        step.run.messages.answer(message.number, Answer(text="The conversation has ended."))
        return None
    words = await step.pack(Value(data=message.text), "message")
    step.forget("pack")
    chat.messages, chat.idle_until = chat.messages + 1, None
    chat.exchange = MessageProgress(letter=message.number, text=words, is_last=message.end)
    chat.thread = chat.thread or Thread(model="")
    chat.thread.parts = [*chat.thread.parts, Part(value=words, label=MESSAGE, source="user")]
    return chat.exchange


async def _reply(step: StepContext, node: Swarm, chat: SwarmState, exchange: MessageProgress) -> None:
    """Answer one message. A limit or a fault ends that message, and the conversation goes on."""
    try:
        while exchange.ending is None:
            try:
                if outcome := await _take_turn(step, node, chat, exchange):
                    exchange.ending = StepEnding(outcome=outcome)
            except StepFailedError as error:
                exchange.ending = StepEnding(error=error.failure)
        answer = await _answer(step, chat, exchange.ending.outcome, exchange.ending.error)
    except OverBudgetError:
        step.run.messages.answer(
            exchange.letter, await _answer(step, chat, Outcome.stopped("budget_exceeded"))
        )
        raise
    step.forget("load")
    step.note(messages=chat.messages, agent=chat.holder, reply=excerpt(Value(data=answer.text)))
    step.run.messages.answer(exchange.letter, answer)
    chat.exchange = None


async def _answer(
    step: StepContext, chat: SwarmState, outcome: Outcome | None, error: Failure | None = None
) -> Answer:
    if outcome and outcome.ok:
        chat.last_reply = outcome.output
        words = outcome.output.inline()
        with suppress(StepFailedError):
            words = await load(step, "reply", outcome.output, PAGE_BYTES)
        return Answer(text=as_text(words), agent=chat.holder)
    why = _CUT_SHORT.get(outcome.stop_reason, outcome.stop_reason) if outcome else "a fault stopped the agent"
    return Answer(
        text=f"This message got no answer, because {why}.",
        agent=chat.holder,
        ok=False,
        stop_reason=outcome.stop_reason if outcome else None,
        error=error,
    )


async def _take_turn(
    step: StepContext, node: Swarm, chat: SwarmState, exchange: MessageProgress
) -> Outcome | None:
    """Let the holder work until it answers or hands over. Return how the message ended, if it has."""
    hop, name = len(exchange.seen) + 1, chat.holder
    at = f"{chat.messages}.{hop}" if node.interactive else hop
    turn = _Turn(step, node, chat, exchange)
    try:
        # A turn's task is the message at hand, so that tiers and recall follow the conversation.
        task = exchange.text or step.brief.task
        outcome = await step.child(Step(name), at=at, work=turn.work, task=task, role=step.brief.role)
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

    async def work(self, step: StepContext, _: Node) -> Outcome:
        chat, message = self._chat, self._exchange.text
        agent = step.squad.agents[chat.holder]
        peers = self._node.handoffs.get(chat.holder, ())
        loop = AgentLoop(
            step,
            agent,
            offers=handoff_offers(step, chat.holder, peers, chat.state),
            guidance=_GUIDANCE if peers else "",
            opening=opening_parts(self._swarm_step, agent),
            reminders=[Part(value=message, label=LATEST_MESSAGE, source="user")] if message else [],
            standing=[Part(value=Value(data=chat.state), label="shared_state")] if chat.state else [],
        )
        self._thread = await step.once("thread", Thread, lambda: self._open(loop))
        self._setup = _setup_of(loop, self._thread)
        outcome = await loop.finish()
        handoff = step.keep("handoff", Handoff)
        self.handoff = handoff if handoff.receiver else None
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
            return thread.model_copy(update={**going_on, "parts": [*earlier.parts, *thread.recalled]})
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
        loop.begin_afresh(thread, past, [*note, text(_YOUR_TURN)])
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
