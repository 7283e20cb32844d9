"""Messages to a run that holds a conversation, and the replies that their senders wait for."""

from datetime import datetime

from temporalio import workflow

from comitia.protocol.chat import (
    HAS_GONE_ON,
    ID_IS_TAKEN,
    RECEIVE_MESSAGES,
    TAKES_NO_MESSAGES,
    MessageNumber,
    QueuedMessage,
    ReceiveRequest,
)
from comitia.protocol.failures import RefusedError
from comitia.protocol.payload import to_json
from comitia.protocol.public import Answer, Message
from comitia.workflows.engine.run import Run
from comitia.workflows.engine.runtime import ActivityPolicy
from comitia.workflows.people.guarding import GUARD_POLICY

# Unread messages ride in the next history's input.
_UNREAD_BYTES = 512 * 1024
_UNREAD_MESSAGES = 1000


def check(run: Run, message: Message) -> None:
    """Raise `RefusedError` if the run cannot take a message."""
    if run.is_open and not _takes_messages(run):
        raise RefusedError(TAKES_NO_MESSAGES)
    if _keeps_messages(run) and run.root.is_closed:
        raise RefusedError("The run has ended. Start a new one.")
    size = sum(
        len(to_json(text).encode())
        for text in (message.text or "", *(queued.text for queued in run.messages.unread))
    )
    if len(run.messages.unread) >= _UNREAD_MESSAGES or size > _UNREAD_BYTES:
        raise RefusedError("Too many messages are unread. Wait for the replies, then send it again.")


def _takes_messages(run: Run) -> bool:
    return any(node.takes_messages for node in run.squad.walk())


def _keeps_messages(run: Run) -> bool:
    return run.is_open and run.manifest.keeps_messages


def post(run: Run, message: Message) -> QueuedMessage:
    """Queue a message."""
    check(run, message)
    fields = message.model_dump() | {"text": message.text or ""}
    run.messages.unread.append(QueuedMessage(number=run.outbox.next_seq(), **fields))
    return run.messages.unread[-1]


async def post_and_wait(run: Run, message: Message) -> Answer:
    """Queue a message and return its reply."""
    number = post(run, message).number
    run.messages.waiting[number] = None
    await workflow.wait_condition(lambda: run.messages.waiting[number] is not None)
    answer = run.messages.waiting.pop(number)
    if not isinstance(answer, Answer):
        raise RefusedError(answer)
    return answer


async def post_and_store(run: Run, message: Message) -> MessageNumber:
    """Queue a message, and return its number once it is stored."""
    queued = post(run, message)
    await workflow.wait_condition(lambda: run.is_open or run.status == "failed")
    if not run.is_open:
        raise RefusedError("The run failed before it took the message.")
    while _keeps_messages(run) and queued.stored is None and queued.refusal is None:
        await attend(run)
    if queued.refusal:
        raise RefusedError(queued.refusal)
    return MessageNumber(number=queued.stored or 0)


def has_unstored(run: Run) -> bool:
    """Tell whether a message has come that is not in the store yet. They are stored in order."""
    return bool(run.messages.unread) and _keeps_messages(run) and run.messages.unread[-1].stored is None


def needs_attention(run: Run) -> bool:
    """Tell whether `attend` has anything to do."""
    return has_unstored(run) or (bool(run.messages.unread) and _keeps_messages(run) and _has_gone_on(run))


async def attend(run: Run) -> None:
    """Store the messages that have come, and turn away those that no chat is left to read."""
    async with run.messages.storing:
        if not _takes_messages(run):
            # They came before the run knew its squad.
            for message in run.messages.unread:
                _turn_away(run, message, TAKES_NO_MESSAGES)
        if new := [message for message in run.messages.unread if message.stored is None]:
            await _store(run, new)
        for message in run.messages.unread if _has_gone_on(run) else ():
            if message.stored:
                _turn_away(run, message, HAS_GONE_ON)


async def _store(run: Run, new: list[QueuedMessage]) -> None:
    """No agent reads a message before this. A repeat gets the first one's reply."""
    queue = run.messages
    queue.just_answered.clear()
    request = ReceiveRequest(messages=new, guards=run.manifest.guards.messages)
    policy = GUARD_POLICY if request.guards else ActivityPolicy()
    receipts = await run.call(RECEIVE_MESSAGES, request, policy, even_if_stopped=True)
    for message, receipt in zip(new, receipts.items, strict=False):
        message.stored, message.text = receipt.number, receipt.text or message.text
        if receipt.number is None:
            _turn_away(run, message, ID_IS_TAKEN)
        elif answer := receipt.answer or queue.just_answered.get(receipt.number):
            queue.remove(message, answer)
    run.progress += 1


def _has_gone_on(run: Run) -> bool:
    """Tell whether the run is a pipeline that is past its last stage with a chat."""
    # A stage that is done again, after a person has sent work back, is at STAGE~2.
    stages = (path.partition("~")[0] for path in run.checkpoint.open_below(run.squad.flow.label))
    return any(stage in run.stages_after_chats for stage in stages)


def _turn_away(run: Run, message: QueuedMessage, reason: str) -> None:
    if message.number not in run.messages.waiting:
        run.refuse("message", reason, message.id)
    message.refusal = reason
    run.messages.remove(message, reason)


async def next_message(run: Run, deadline: datetime | None = None) -> QueuedMessage | None:
    """Wait for a message, which stays in the queue until `answer`. Return None at the deadline."""
    queue = run.messages

    def is_being_stored() -> bool:
        return has_unstored(run) and queue.unread[0].stored is None

    try:
        while is_being_stored() or not (queue.unread or (deadline and workflow.now() >= deadline)):
            if queue.unread:
                await run.wait(lambda: not is_being_stored())
            else:
                _listen(run, True)
                await run.wait(lambda: queue.unread, deadline - workflow.now() if deadline else None)
    except Exception:
        _listen(run, False)
        raise
    _listen(run, False)
    return queue.unread[0] if queue.unread else None


def _listen(run: Run, is_listening: bool) -> None:
    run.messages.is_listening = is_listening
    run.update_status()
