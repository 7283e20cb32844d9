"""Messages to an interactive run, and the replies that their senders wait for."""

from datetime import datetime

from temporalio import workflow

from comitia.protocol.failures import RefusedError
from comitia.protocol.payload import to_json
from comitia.protocol.public import Answer, Message
from comitia.workflows.engine.run import Run
from comitia.workflows.engine.waiting import QueuedMessage

# Unread messages ride in the next history's input.
_UNREAD_BYTES = 512 * 1024
_UNREAD_MESSAGES = 1000


def check(run: Run, message: Message) -> None:
    """Raise `RefusedError` if the run cannot take a message."""
    if run.is_open and not any(node.takes_messages for node in run.squad.walk()):
        raise RefusedError("This run takes no messages. Only a swarm with interactive: true does.")
    size = sum(
        len(to_json(text).encode())
        for text in (message.text or "", *(queued.text for queued in run.messages.unread))
    )
    if len(run.messages.unread) >= _UNREAD_MESSAGES or size > _UNREAD_BYTES:
        raise RefusedError("Too many messages are unread. Wait for the replies, then send it again.")


def post(run: Run, message: Message) -> QueuedMessage:
    """Queue a message."""
    check(run, message)
    run.messages.unread.append(
        QueuedMessage(number=run.outbox.next_seq(), text=message.text or "", end=message.end)
    )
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


async def next_message(run: Run, deadline: datetime | None = None) -> QueuedMessage | None:
    """Wait for a message, which stays in the queue until `answer`. Return None at the deadline."""
    while not run.messages.unread and (deadline is None or workflow.now() < deadline):
        _listen(run, True)
        try:
            await run.wait(lambda: run.messages.unread, deadline - workflow.now() if deadline else None)
        except Exception:
            _listen(run, False)
            raise
    _listen(run, False)
    return run.messages.unread[0] if run.messages.unread else None


def _listen(run: Run, is_listening: bool) -> None:
    run.messages.is_listening = is_listening
    run.update_status()
