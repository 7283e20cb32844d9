"""The activities that guard what people send to a run, and what an agent is handed."""

import asyncio

from comitia.activities.guards.chains import chain_of, guarded_file, guarded_words
from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.activities.tools.attachments import attachment_of
from comitia.protocol.calls import Part
from comitia.protocol.files import Attachment
from comitia.protocol.guarding import GUARD_PARTS, GUARD_SENT, PartsQuery, PassedParts, PassedWords, SentWords
from comitia.protocol.records import RunRef
from comitia.squad.guards.chain import GuardChain
from comitia.squad.guards.guard import Blocked
from comitia.store.records import recording
from comitia.store.reuse import lookups


@implements(GUARD_SENT)
async def guard_sent(services: Services, sent: SentWords) -> PassedWords:
    """Return what someone sent as the guards leave it. Nothing is stored."""
    return await guarded_words(services, sent.run, sent.guards, sent.words, sent.guarded)


@implements(GUARD_PARTS)
async def guard_parts(services: Services, query: PartsQuery) -> PassedParts:
    """Guard what an agent is handed. A resume gets the same, or it would pay for the agent's calls again."""
    if recorded := await services.store.read(lookups.find, query.key):
        return PassedParts.model_validate(recorded)
    passed = PassedParts()
    for index, (part, names) in enumerate(zip(query.parts, query.guards, strict=True)):
        chain = await chain_of(services, query.run, names, query.point, source=part.source or "")
        try:
            if chain and (new := await _guarded(services, query.run, chain, part)) != part:
                passed.changed[index] = new
        except Blocked as blocked:
            return PassedParts(blocked=str(blocked))
    standing = await services.write_patiently(
        lookups.record, query.run, query.key, passed.model_dump(mode="json")
    )
    return PassedParts.model_validate(standing)


async def _guarded(services: Services, run: RunRef, chain: GuardChain, part: Part) -> Part:
    async def shown(file: Attachment) -> Attachment:
        if file.kind != "text" or file.unshown:
            return file
        copy, content = await guarded_file(services, chain, file)
        if copy is file:
            return file
        attachment, _ = await asyncio.to_thread(attachment_of, copy, content, scales=False)
        await services.write_patiently(recording.hold_files, run, [copy])
        return attachment

    if part.file:
        return part.model_copy(update={"file": await shown(part.file)})
    data, files = await services.unpack(run, part.value), [await shown(file) for file in part.files]
    if (passed := await chain.data(data, part.value.parts or ())) == data and files == part.files:
        return part
    value = (await services.pack(run, passed)).citing(part.value.all_sources)
    return part.model_copy(update={"value": value.model_copy(update={"files": files})})
