"""A conversation that one agent holds, or that peers hand over, for one message or for months."""

from contextlib import suppress

from temporalio import workflow

from comitia.protocol import keys
from comitia.protocol.calls import Part
from comitia.protocol.chat import ENDED, NUMBER_OPENING, RECORD_REPLY, OpeningRequest, ReplyRequest, no_answer
from comitia.protocol.conversations import MESSAGE
from comitia.protocol.data import PAGE_BYTES
from comitia.protocol.failures import Fault
from comitia.protocol.public import Answer, Failure, StepState
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value, as_text
from comitia.squad.patterns import Chat, Swarm
from comitia.workflows.agent.conversation import Thread
from comitia.workflows.engine.checkpoint import StepEnding, record
from comitia.workflows.engine.references import load
from comitia.workflows.engine.roles import excerpt
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.engine.stops import OverBudgetError, StepFailedError
from comitia.workflows.patterns.swarm_turns import MessageProgress, SwarmState, take_turn
from comitia.workflows.people.messages import next_message


@pattern("chat")
async def chat_with_agent(step: StepContext, node: Chat) -> Outcome:
    """Run a swarm of one. Its agent ends the conversation if an output is wanted of it."""
    has_output = step.squad.agents[node.agent].output is not None or step.brief.role is not None
    ended_by = [node.agent] if has_output else []
    return await swarm(
        step, Swarm(node.agent, interactive=True, idle_timeout=node.idle_timeout, ended_by=ended_by)
    )


@pattern("swarm")
async def swarm(step: StepContext, node: Swarm) -> Outcome:
    """Give the last reply, or the output that an agent has ended the conversation with."""
    chat = await step.once("talk", SwarmState, lambda: _begin(step, node))
    if not (node.interactive and step.mode.has_sender):
        return await _answer_once(step, node.model_copy(update={"ended_by": ()}), chat)
    while chat.outcome is None:
        if exchange := chat.exchange or await _next_exchange(step, node, chat):
            _enter_in_journal(step, chat)
            await _reply(step, node, chat, exchange)
            _go_on_after(step, node, chat, exchange)
    return chat.outcome


async def _answer_once(step: StepContext, node: Swarm, chat: SwarmState) -> Outcome:
    outcome = None
    while outcome is None and chat.exchange:
        outcome = await take_turn(step, node, chat, chat.exchange)
    return outcome or Outcome(output=chat.last_reply)


def _go_on_after(step: StepContext, node: Swarm, chat: SwarmState, exchange: MessageProgress) -> None:
    if exchange.output or (exchange.is_last and not node.ended_by):
        chat.outcome = Outcome(output=exchange.output or chat.last_reply)
        return
    _enter_in_journal(step, chat)
    if exchange.is_last:
        raise StepFailedError(
            Fault.INVALID_OUTPUT,
            f"The conversation was ended before '{chat.holder}' could give its output. "
            "Resume the run, and tell it what is missing.",
        )


async def _begin(step: StepContext, node: Swarm) -> SwarmState:
    found = await step.run.journal.find(step.run, _journal_key(step)) if node.interactive else None
    if found is None:
        exchange = MessageProgress(number=await _opening_number(step, node))
        if step.manifest.blocked and exchange.number == 1:
            exchange.ending = StepEnding(
                outcome=Outcome.stopped("blocked", Value(data=step.manifest.blocked))
            )
        return SwarmState(holder=node.entry, exchange=exchange)
    chat = SwarmState.model_validate(found.output.data)
    if chat.holder not in (name for _, name in node.agent_names()):
        chat.holder = node.entry
    if chat.exchange:
        # Version 0.1.0 numbered only the messages that its agents took up.
        chat.exchange.letter, chat.exchange.number = None, chat.exchange.number or chat.messages
    return chat


async def _opening_number(step: StepContext, node: Swarm) -> int | None:
    if not (node.interactive and step.mode.has_sender and step.manifest.keeps_messages):
        return None
    if step.path == step.squad.flow.label and not step.manifest.parent_run_id:
        return 1
    return (await step.call(NUMBER_OPENING, OpeningRequest(path=step.path))).number


def _journal_key(step: StepContext) -> str:
    identity = step.place.identity
    return keys.step_key(
        step.run.ref.key_lineage, identity, step.run.journal.salt(identity), step.brief.fingerprint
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
        # Nobody is there to say what an output lacks, and it must not be made up.
        chat.outcome = Outcome.stopped("expired") if node.ended_by else Outcome(output=chat.last_reply)
        return None
    if not (message.text or node.ended_by):
        answer = await _delivered(step, Answer(text="", number=message.stored, ended=True), Value())
        step.run.messages.answer(message.number, answer)
        chat.outcome = Outcome(output=chat.last_reply)
        return None
    words = await step.pack(Value(data=message.text), "message") if message.text else None
    step.forget("pack")
    chat.messages, chat.idle_until = chat.messages + 1, None
    chat.exchange = MessageProgress(
        letter=message.number, text=words, is_last=message.end, number=message.stored
    )
    chat.thread = chat.thread or Thread(model="")
    if words:
        chat.thread.parts = [*chat.thread.parts, Part(value=words, label=MESSAGE, source="user")]
    if message.end and node.ended_by and chat.holder not in node.ended_by:
        chat.holder = node.ended_by[0]
    return chat.exchange


async def _reply(step: StepContext, node: Swarm, chat: SwarmState, exchange: MessageProgress) -> None:
    """Answer one message. A limit or a fault ends that message, and the conversation goes on."""
    try:
        while exchange.ending is None:
            try:
                if outcome := await take_turn(step, node, chat, exchange):
                    exchange.ending = StepEnding(outcome=outcome)
            except StepFailedError as failed:
                exchange.ending = StepEnding(error=failed.failure)
        outcome, error = exchange.ending.outcome, exchange.ending.error
        words = outcome.output if outcome and outcome.ok else Value()
        chat.last_reply = chat.last_reply if words.is_null else words
        answer = await _delivered(step, _answer(chat, exchange, outcome, error), words)
    except OverBudgetError:
        # This is not stored, because a resume answers the message.
        answer = no_answer("budget_exceeded", agent=chat.holder, number=exchange.number)
        step.run.messages.answer(exchange.letter, answer)
        raise
    step.forget("load")
    step.note(messages=chat.messages, agent=chat.holder, reply=excerpt(Value(data=answer.text)))
    step.run.messages.answer(exchange.letter, answer)
    chat.exchange = None


def _answer(
    chat: SwarmState, exchange: MessageProgress, outcome: Outcome | None, error: Failure | None
) -> Answer:
    """Describe a reply. It has text only if the agent has not answered."""
    ended = exchange.is_last or exchange.output is not None
    if outcome and outcome.ok:
        return Answer(text="", agent=chat.holder, number=exchange.number, ended=ended)
    if outcome and outcome.stop_reason == "blocked":
        said = {"text": as_text(outcome.output.inline()), "stop_reason": "blocked", "ok": False}
        return Answer.model_validate(
            {**said, "agent": chat.holder, "number": exchange.number, "ended": ended}
        )
    reason = outcome.stop_reason if outcome else None
    return no_answer(reason, agent=chat.holder, number=exchange.number, ended=ended, error=error)


async def _delivered(step: StepContext, answer: Answer, words: Value) -> Answer:
    """Store a reply, and return it with the agent's words, so that no sender has one that is not stored."""
    if step.manifest.keeps_messages:
        return await step.call(RECORD_REPLY, ReplyRequest(answer=answer, words=words))
    said = words.inline()
    with suppress(StepFailedError):
        said = await load(step, "reply", words, PAGE_BYTES)
    return answer.model_copy(update={"text": answer.text or (ENDED if said is None else as_text(said))})
