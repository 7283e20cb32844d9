"""The part of a run's handle that takes part in its conversation."""

import uuid
from collections.abc import AsyncGenerator
from functools import partial

from comitia.errors import InputError
from comitia.protocol.chat import ChatMessage, MessageNumber
from comitia.protocol.failures import RefusedError
from comitia.protocol.payload import repaired
from comitia.protocol.public import (
    Answer,
    Message,
)
from comitia.protocol.wire import decode
from comitia.starter.base_handle import BaseHandle, checked
from comitia.starter.replies import ReplyEvent, answer_from, reply_events
from comitia.store.records import chat, runs


class ChatHandle(BaseHandle):
    """Sends messages to a run, and reads them and their replies."""

    async def say(
        self, text: str | None = None, *, end: bool = False, id: str | None = None, by: str | None = None
    ) -> Answer:
        """Send a message to the run's conversation, and return its reply.

        Args:
            end: End the conversation after the reply, so that the run moves on.
            id: Your name for the message. Sent again with it, the message gets its first reply.
            by: Who sends it, for the record.
        """
        message = await self._message(text, end, id, by)
        if number := await self._number_of_repeat(message):
            return await self.reply(number)
        return decode(Answer, await self._update("say", message))

    async def post(
        self, text: str | None = None, *, end: bool = False, id: str | None = None, by: str | None = None
    ) -> int:
        """Do as `say` does, but return the message's number as soon as it is stored."""
        # A refusal that comes later names its message by the id.
        message = await self._message(text, end, uuid.uuid4().hex if id is None else id, by)
        known = await self._number_of_repeat(message) if id else None
        return known or decode(MessageNumber, await self._update("post", message)).number

    async def _message(self, text: str | None, end: bool, id: str | None, by: str | None) -> Message:
        message = checked(Message, repaired({"text": text, "end": end, "id": id, "by": by}))
        # The task has been through the guards. Any other repeat is known by its text as they leave it.
        return message if self.first_message == (id, message.text) else await self._guarded(message)

    async def _number_of_repeat(self, message: Message) -> int | None:
        """Return a message's number if it need not be sent again. Refuse any other once the run has ended."""
        if self.first_message == (message.id, message.text) and not message.end:
            return 1
        run = await self._store.read(runs.get, self.run_id)
        if run and message.id:
            key = chat.key_of(message.id)
            receipt = await self._store.read(chat.find_repeat, run.lineage, key, message.text or "")
            if receipt and receipt.answer:
                return receipt.number
        if run and not run.is_open:
            raise RefusedError(f"The run has ended ({run.status}), so it takes no more messages.")
        return None

    async def reply(self, number: int = 1) -> Answer:
        """Wait for the reply to a message, by default to the task.

        Raises:
            RefusedError: The run or its conversation ended without one.
        """
        following = reply_events(self._store, self.run_id, number, partial(self._events, text="none"))
        return answer_from([event async for event in following][-1], number)

    def stream_reply(self, number: int = 1) -> AsyncGenerator[ReplyEvent]:
        """Yield the reply to a message as it is written, and any gate that it waits at.

        The last event is the reply's `MessageEvent`, or an `EndEvent` if the run ends first.
        """
        return reply_events(self._store, self.run_id, number, partial(self._events, text="all"))

    async def messages(self, *, before: int | None = None, limit: int | None = None) -> list[ChatMessage]:
        """Return the conversation, through all resumes, with each message followed by its reply.

        Args:
            before: Only messages with a lower number.
            limit: Only the last so many, with their replies.
        """
        if limit is not None and limit < 1:
            raise InputError(f"'limit' is {limit}. Give 1 or more, or leave it out.")
        run = await self._store.read(runs.get, self.run_id)
        return await self._store.read(chat.history, run, before, limit) if run else []
