"""Messages to an interactive run, and the replies that their senders wait for."""

from typing import TYPE_CHECKING

from temporalio import workflow

from comitia.protocol.failures import RefusedError
from comitia.protocol.payload import Payload
from comitia.protocol.public import Answer
from comitia.squad.deciding import Swarm

if TYPE_CHECKING:
    from comitia.workflows.run import Run

# Unread messages ride in the next history's input.
_UNREAD_BYTES = 512 * 1024
_UNREAD_MESSAGES = 1000


class Letter(Payload):
    """A message that has yet to be answered."""

    number: int
    text: str


class Inbox:
    """A queue of messages. One stays at the front until it is answered, so a checkpoint cannot lose it."""

    def __init__(self, run: "Run", unread: list[Letter]) -> None:
        self._run = run
        self.unread = unread
        self.is_listening = False
        self.waiting: dict[int, Answer | str | None] = {}

    def check(self, text: str) -> None:
        """Raise `RefusedError` if the run cannot take a message."""
        run = self._run
        if run.is_open and not any(isinstance(node, Swarm) and node.interactive for node in run.squad.walk()):
            raise RefusedError("This run takes no messages. Only a swarm with interactive: true does.")
        size = sum(len(unread.encode()) for unread in (text, *(letter.text for letter in self.unread)))
        if len(self.unread) >= _UNREAD_MESSAGES or size > _UNREAD_BYTES:
            raise RefusedError("Too many messages are unread. Wait for the replies, then send it again.")

    def post(self, text: str) -> Letter:
        """Queue a message."""
        self.check(text)
        self.unread.append(Letter(number=self._run.outbox.next_seq(), text=text))
        return self.unread[-1]

    async def post_and_wait(self, text: str) -> Answer:
        """Queue a message and return its reply."""
        number = self.post(text).number
        self.waiting[number] = None
        await workflow.wait_condition(lambda: self.waiting[number] is not None)
        answer = self.waiting.pop(number)
        if not isinstance(answer, Answer):
            raise RefusedError(answer)
        return answer

    async def next(self) -> Letter:
        """Wait for a message and return it, leaving it in the queue until `answer`."""
        while not self.unread:
            self._listen(True)
            try:
                await self._run.wait(lambda: self.unread)
            except Exception:
                self._listen(False)
                raise
        self._listen(False)
        return self.unread[0]

    def _listen(self, is_listening: bool) -> None:
        self.is_listening = is_listening
        self._run.update_status()

    def answer(self, letter: Letter, answer: Answer) -> None:
        """Remove a message from the queue, and give its sender the reply."""
        self.unread = [unread for unread in self.unread if unread.number != letter.number]
        if letter.number in self.waiting:
            self.waiting[letter.number] = answer

    def release(self, reason: str) -> None:
        """Tell every sender who still waits that no reply will reach them."""
        self.waiting = {number: answer or reason for number, answer in self.waiting.items()}
