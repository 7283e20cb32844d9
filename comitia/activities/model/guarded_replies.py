"""Guards a model's reply between its arrival and its record."""

import asyncio
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sqlalchemy import Connection

from comitia.activities.guards import quarantine
from comitia.activities.guards.chains import chain_of, plan_of
from comitia.activities.services import Services
from comitia.claude.conversation import Conversation
from comitia.claude.reply_json import parse_json
from comitia.protocol.calls import ModelCall
from comitia.protocol.guards import BLOCKED, GUARD_FAILED
from comitia.protocol.messages import RawBlock, StoredMessage
from comitia.protocol.payload import to_json
from comitia.squad.guards.chain import GuardChain, words_of
from comitia.squad.guards.guard import Blocked, GuardError
from comitia.store import content
from comitia.store.calls import ledger
from comitia.store.calls.ledger import RecordedReply

_THINKING = ("thinking", "redacted_thinking")


@dataclass(frozen=True)
class Reply:
    """What a model wrote. If a guard kept that back, the stop reason says so and the content says why."""

    content: list[RawBlock]
    stop_reason: str
    refusal: str | None = None


async def guarded_reply(
    services: Services, call: ModelCall, asked: Conversation, reply: Reply, names: list[str]
) -> Reply:
    """Return a reply as it may be recorded. It is paid for, so no guard makes this raise."""
    if not names:
        return reply
    try:
        chain = await chain_of(services, call.run, names, "output", source=call.agent)
        arguments = await chain_of(services, call.run, names, "tool_call", source=call.agent)
        blocks = await _ReplyGuarding(chain, arguments, asked).blocks(reply.content)
        return Reply(blocks, reply.stop_reason, reply.refusal and await chain.aside(reply.refusal))
    except Blocked as blocked:
        return Reply([_text(str(blocked))], BLOCKED)
    except GuardError as error:
        await quarantine.keep(services, call.run, call.id, vars(reply))
        return Reply([_text(str(error))], GUARD_FAILED)


async def guarded_again(
    services: Services, call: ModelCall, recorded: RecordedReply, messages: list[StoredMessage]
) -> tuple[RecordedReply, list[StoredMessage]]:
    """Have an earlier run's reply pass the guards that failed on it, or that a resume has added."""
    *before, message = messages
    # A dry run reads the real run's replies, and must leave them as they are.
    is_dry = call.run.forked_from is not None
    has_failed = recorded.stop_reason == GUARD_FAILED
    if (
        recorded.run_id == call.run.run_id
        or recorded.stop_reason == BLOCKED
        or not (call.guards or has_failed)
    ):
        return recorded, messages
    if not has_failed:
        earlier = await plan_of(services, recorded.run_id)
        passed = earlier.at("output", "tool_call", own=earlier.agents.get(call.agent, ()))
        reply, names = (
            Reply(message.content, recorded.stop_reason),
            [n for n in call.guards if n not in passed],
        )
    elif kept := await quarantine.recover(services, call.run, call.id):
        reply, names = Reply(**kept), call.guards
    else:
        if not is_dry:
            await services.write_patiently(ledger.discard_reply, call.id)
        lost = (
            "A guard failed on this reply, and this worker cannot decrypt the copy that was kept. "
            "Resuming again asks the model afresh."
        )
        return recorded, [*before, StoredMessage(message.parent, message.role, [_text(lost)])]
    if not (names or has_failed):
        return recorded, messages
    reply = await guarded_reply(services, call, Conversation(before, []), reply, names)
    message = StoredMessage(message.parent, message.role, reply.content)
    ruled = recorded.model_copy(update={"head": message.hash, "stop_reason": reply.stop_reason})

    def record(db: Connection) -> None:
        content.put_messages(db, call.run, [message])
        if reply.stop_reason != GUARD_FAILED and has_failed and not is_dry:
            ledger.replace_reply(db, call.id, recorded, ruled)
            quarantine.release(db, call.run, call.id)

    await services.write_patiently(record)
    return ruled, [*before, message]


def _text(words: str) -> RawBlock:
    return {"type": "text", "text": words}


@dataclass(frozen=True)
class _ReplyGuarding:
    """Guards the blocks of one reply: its words with `chain`, and its tool calls with `arguments`."""

    chain: GuardChain
    arguments: GuardChain
    asked: Conversation

    async def blocks(self, blocks: list[RawBlock]) -> list[RawBlock]:
        kept: list[RawBlock] = []
        is_changed = False
        # Citations split one sentence over several blocks, so a guard is given them joined.
        for is_text, group in groupby(blocks, lambda block: block["type"] == "text"):
            for given in [list(group)] if is_text else [[block] for block in group]:
                passed = await (self._words(given) if is_text else self._other(given[0], is_changed))
                kept, is_changed = kept + passed, is_changed or passed != given
        return kept

    async def _words(self, blocks: list[RawBlock]) -> list[RawBlock]:
        text = "".join(block["text"] for block in blocks)
        cited = [citation for block in blocks for citation in block.get("citations") or ()]
        # A citation is checked by the API, so it is kept whole or not at all.
        clean = [citation for citation in cited if await self._is_clean(citation)]
        if (passed := await self._answer(text)) == text and clean == cited:
            return blocks
        return [_text(passed) | ({"citations": clean} if clean else {})]

    async def _is_clean(self, citation: dict[str, Any]) -> bool:
        quoted = [citation.get(name) or "" for name in ("cited_text", "title", "url")]
        return [await self.chain.aside(text) for text in quoted] == quoted

    async def _answer(self, text: str) -> str:
        if shape := self.asked.shape:
            try:
                data = await asyncio.to_thread(parse_json, text)
            except ValueError:
                return await self.chain.text(text)
            passed = await self.chain.data(data, words_of(shape.json_schema))
            # Written anew if words stand around the JSON, since no guard has seen those.
            is_bare = "".join(text.split()) == "".join(to_json(data).split())
            return text if passed == data and is_bare else to_json(passed)
        return await self.chain.text(text)

    async def _other(self, block: RawBlock, follows_change: bool) -> list[RawBlock]:
        if block["type"] in _THINKING:
            # Thinking is signed with all that precedes it, so it can neither change nor follow a change.
            thought = block.get("thinking") or ""
            if (passed := await self.chain.aside(thought)) == thought and not follows_change:
                return [block]
            return [_text(passed)] if self.asked.opening.get("notes") and passed.strip() else []
        if block["type"] == "tool_use" and self.arguments:
            tools = [tool for tool in self.asked.opening["tools"] if tool["name"] == block["name"]]
            return [block | {"input": await self.arguments.data(block["input"], words_of(tools))}]
        return [block]
