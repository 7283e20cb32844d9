"""Messages to an interactive run, and the replies that their senders wait for."""

from datetime import datetime
from typing import TYPE_CHECKING

from temporalio import workflow

from comitia.protocol.failures import RefusedError
from comitia.protocol.payload import Payload
from comitia.protocol.public import Answer, Message
from comitia.squad.deciding import Swarm

if TYPE_CHECKING:
    from comitia.workflows.run import Run

# Unread messages ride in the next history's input.
_UNREAD_BYTES = 512 * 1024
_UNREAD_MESSAGES = 1000


class Letter(Payload):
    """A message that has yet to be answered. With `end`, its text may be empty."""

    number: int
    text: str
    end: bool = False


class Inbox:
    """A queue of messages. One stays at the front until it is answered, so a checkpoint cannot lose it."""

    def __init__(self, run: "Run", unread: list[Letter]) -> None:
        self._run = run
        self.unread = unread
        self.is_listening = False
        self.waiting: dict[int, Answer | str | None] = {}

    def check(self, message: Message) -> None:
        """Raise `RefusedError` if the run cannot take a message."""
        run = self._run
        if run.is_open and not any(isinstance(node, Swarm) and node.interactive for node in run.squad.walk()):
            raise RefusedError("This run takes no messages. Only a swarm with interactive: true does.")
        size = sum(
            len(text.encode()) for text in (message.text or "", *(letter.text for letter in self.unread))
        )
        if len(self.unread) >= _UNREAD_MESSAGES or size > _UNREAD_BYTES:
            raise RefusedError("Too many messages are unread. Wait for the replies, then send it again.")

    def post(self, message: Message) -> Letter:
        """Queue a message."""
        self.check(message)
        self.unread.append(
            Letter(number=self._run.outbox.next_seq(), text=message.text or "", end=message.end)
        )
        return self.unread[-1]

    async def post_and_wait(self, message: Message) -> Answer:
        """Queue a message and return its reply."""
        number = self.post(message).number
        self.waiting[number] = None
        await workflow.wait_condition(lambda: self.waiting[number] is not None)
        answer = self.waiting.pop(number)
        if not isinstance(answer, Answer):
            raise RefusedError(answer)
        return answer

    async def next(self, deadline: datetime | None = None) -> Letter | None:
        """Wait for a message, which stays in the queue until `answer`. Return None at the deadline."""
        while not self.unread and (deadline is None or workflow.now() < deadline):
            self._listen(True)
            try:
                await self._run.wait(lambda: self.unread, deadline - workflow.now() if deadline else None)
            except Exception:
                self._listen(False)
                raise
        self._listen(False)
        return self.unread[0] if self.unread else None

    def _listen(self, is_listening: bool) -> None:
        self.is_listening = is_listening
        self._run.update_status()

    def answer(self, number: int | None, answer: Answer) -> None:
        """Remove a message from the queue, and give its sender the reply."""
        self.unread = [unread for unread in self.unread if unread.number != number]
        if number in self.waiting:
            self.waiting[number] = answer

    def release(self, reason: str) -> None:
        """Tell every sender who still waits that no reply will reach them."""
        self.waiting = {number: answer or reason for number, answer in self.waiting.items()}
