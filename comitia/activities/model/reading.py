"""Turns a recorded reply into what its workflow needs."""

import asyncio

from sqlalchemy import Connection

from comitia.activities.services import Services
from comitia.activities.typed_values import checked_output
from comitia.claude.api_call import ApiCall
from comitia.claude.conversation import Conversation
from comitia.claude.replies import answer_of, notes_of, sources_of
from comitia.claude.reply_json import parse_json
from comitia.claude.token_bounds import replied_bound, searched_bound, size_after_searches
from comitia.protocol import keys
from comitia.protocol.calls import ModelCall, ModelReply, ToolUse
from comitia.protocol.guards import BLOCKED, GUARD_FAILED
from comitia.protocol.messages import StoredMessage, ToolUseBlock
from comitia.protocol.records import RunRef
from comitia.protocol.values import INLINE_TOOL_BYTES, Value
from comitia.store import content, sources
from comitia.store.calls.ledger import RecordedReply


def record_refusal(db: Connection, run: RunRef, reply: StoredMessage, reason: str | None) -> None:
    """Keep why a model refused beside its reply, which must stay as the API can take it back."""
    if reason:
        content.put_blob(db, run, keys.refusal_reason(reply.hash), reason)


async def read_reply(
    services: Services,
    api: ApiCall,
    recorded: RecordedReply,
    messages: list[StoredMessage],
    model: str | None,
) -> ModelReply:
    """Read the reply that ends a conversation. `model` wrote it, if that is known."""
    call, message, asked = api.call, messages[-1], Conversation(messages[:-1], [])
    size = size_after_searches(call, asked, message, recorded.usage)
    reply = ModelReply(
        head=recorded.head,
        stop_reason=recorded.stop_reason,
        max_tokens=recorded.max_tokens,
        context_tokens=size or api.context_tokens(recorded.usage, recorded.max_tokens),
        reused=recorded.usage if recorded.run_id != call.run.run_id else None,
        sources=await _sources(services, call, messages),
        heard=asked.last_note if any(part.note for part in call.parts) else 0,
    )
    if model and call.checks_bound and recorded.usage.prompt_tokens:
        reply.counted = searched_bound(replied_bound(model, message, recorded.usage), size)
    if recorded.stop_reason in (BLOCKED, GUARD_FAILED):
        return reply.model_copy(update={"output": Value(data="".join(message.texts)), "sources": []})
    if recorded.stop_reason == "refusal":
        key = keys.refusal_reason(message.hash)
        reply.refusal = await services.store.read(content.find_blob, call.run.lineage, key)
    for block in message.blocks:
        if isinstance(block, ToolUseBlock) and not block.is_server:
            aliases = asked.aliases_of(block.name)
            arguments = await services.pack(call.run, aliases.restored(block.input), INLINE_TOOL_BYTES)
            reply.tool_uses.append(ToolUse(id=block.id, name=aliases.tool, arguments=arguments))
    shape, output = asked.shape, _words(asked, messages, has_calls=bool(reply.tool_uses)) or None
    if output and shape and not reply.tool_uses:
        try:
            output = await asyncio.to_thread(parse_json, output)
            if api.is_real:
                reply.output = await checked_output(services, call.run, output, shape, from_model=True)
                return reply
        except ValueError as error:
            reply.invalid, output = str(error), None
    reply.output = await services.pack(call.run, output)
    return reply


def _words(asked: Conversation, messages: list[StoredMessage], *, has_calls: bool) -> str:
    message = messages[-1]
    # Later calls of a run that version 0.1.0 began are recorded under what it read, narration included.
    if asked.has_searches_through_code:
        return "".join(message.texts)
    answer = answer_of(messages, is_typed=asked.shape is not None)
    return answer or ("".join(message.texts) or notes_of(asked.opening, message) if has_calls else "")


async def _sources(services: Services, call: ModelCall, messages: list[StoredMessage]) -> list[str]:
    """Add the pages that a reply cites to those behind all that its agent has read and said."""
    behind = [ref for part in call.parts for ref in part.value.all_sources]
    refs, cited = list(dict.fromkeys([*call.sources, *behind])), list(sources_of(messages))
    return await services.write_patiently(sources.merge, call.run, refs, cited) if cited or refs[1:] else refs
