"""All that an activity asks of the Messages API about one model call."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import anthropic

from comitia.claude.attempts import Completion, ModelAttempt
from comitia.claude.conversation import Conversation
from comitia.claude.errors import failure_from
from comitia.claude.requests import draft_request, file_block, headers_for
from comitia.claude.token_bounds import counted_bound, request_bound
from comitia.protocol.calls import Estimate, InputCount, ModelCall
from comitia.protocol.files import Attachment, StoredFile
from comitia.protocol.messages import RawBlock
from comitia.protocol.usage import Usage

log = logging.getLogger("comitia")

_TURN_TOKENS = 50


@dataclass
class ApiCall:
    """A call with its conversation, ready for the API. In a rehearsal, a `RehearsedCall` stands in for it.

    Attributes:
        client: Gives the SDK's client, which is not made until something is sent.
        read_file: Gives the bytes of an attachment. It may block.
        is_real: The reply is a model's, so it is checked against its schema and counted in the metrics.
    """

    call: ModelCall
    conversation: Conversation
    client: Callable[[], anthropic.AsyncAnthropic]
    read_file: Callable[[StoredFile], bytes]
    attempt: ModelAttempt = field(init=False)
    is_real: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.attempt = ModelAttempt(self.call)

    async def body(self) -> dict[str, Any]:
        """Return the body of the request, with the content of its files."""
        body = draft_request(self.call, self.conversation)
        for message in body["messages"]:
            if message["role"] == "user":
                message["content"] = [await self._filled(block) for block in message["content"]]
        return body

    async def _filled(self, block: RawBlock) -> RawBlock:
        """Return a block with the content of its files. The stored block is shared, and is left alone."""
        if block["type"] == "file":
            file = Attachment.model_validate(block)
            return await asyncio.to_thread(lambda: file_block(block, file, self.read_file(file.sent)))
        if block["type"] == "tool_result" and isinstance(block["content"], list):
            return block | {"content": [await self._filled(inner) for inner in block["content"]]}
        return block

    async def complete(self, body: dict[str, Any], on_text: Callable[[str], None]) -> Completion:
        """Send the request once, and raise `AttemptFailedError` if it gives no whole reply."""
        return await self.attempt.complete(self.client(), body, headers_for(self.call), on_text)

    def input_bound(self) -> InputCount | None:
        """Return the most input tokens that the request can count, if the workflow asked for that check."""
        return request_bound(self.call, self.conversation) if self.call.checks_bound else None

    def worst_case(self) -> Usage:
        """Return what an attempt is charged until it reports."""
        return self.call.worst_case()

    def priced(self, usage: Usage) -> Usage:
        """Return a reply's usage with its cost."""
        return usage.priced(self.call.price, batch=self.call.batch)

    def context_tokens(self, usage: Usage, max_tokens: int) -> int:
        """Return about the size of the conversation after a reply."""
        # A server that reports no usage leaves the bound that was reserved.
        return (usage.tokens if usage.prompt_tokens else self.call.input_bound + max_tokens) + _TURN_TOKENS

    async def count_tokens(self) -> Estimate:
        """Ask the API to count the input, which is free. The estimate is empty if the server cannot.

        Raises:
            AttemptFailedError: It cannot for now, and the call waits outages out.
        """
        call, body = self.call, await self.body()
        if call.web_search:
            return Estimate()  # The API counts no request that offers one of its own tools.
        uncounted = ("max_tokens", "thinking", *call.request_settings)
        body = {name: value for name, value in body.items() if name not in uncounted}
        try:
            counted = await self.client().messages.count_tokens(
                **body, extra_headers=headers_for(call), timeout=20
            )
            if counted.input_tokens <= 0:
                return Estimate()
        except (anthropic.AnthropicError, TypeError, AttributeError) as error:
            if call.outage_wait and isinstance(error, anthropic.APIError):
                failure = failure_from(error, self.client())
                # Gateways that never count answer with these.
                if failure.is_outage and getattr(error, "status_code", None) not in (500, 501):
                    raise failure from None
            log.debug("The server does not count tokens, so the bound stands: %s", type(error).__name__)
            return Estimate()
        bound = counted_bound(
            await asyncio.to_thread(request_bound, call, self.conversation), counted.input_tokens
        )
        return Estimate(input_tokens=bound.tokens, bound=bound if call.checks_bound else None)
