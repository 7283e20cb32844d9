"""An agent's recall and notes."""

import re
from functools import partial
from typing import TYPE_CHECKING, Any

from comitia.activities.guards.chains import chain_of
from comitia.activities.memory.access import recorded, with_memory
from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.formats.text import one_spelling, unescaped
from comitia.protocol.memory import (
    PASSAGES,
    RECALL,
    REMEMBER,
    Cited,
    Note,
    Recalled,
    RecallQuery,
    ShownPassage,
)
from comitia.protocol.payload import repaired
from comitia.protocol.records import Nothing, RunRef
from comitia.protocol.values import INLINE_TOOL_BYTES, Value, as_text
from comitia.squad.guards.chain import GuardChain
from comitia.squad.guards.guard import Blocked
from comitia.store.records import prompt_data, runs
from comitia.store.records.customers import OWNERS, owner_mark

if TYPE_CHECKING:
    from comitia.memory import Memory
    from comitia.memory.types import Passage

_SUBJECT_CHARACTERS = 1000
_EXCERPT_CHARACTERS = 200
_CITATION = re.compile(r" ?\[\d{1,4}\](?=[\s.,;:\[]|$)")


async def search_texts(services: Services, run: RunRef, subjects: list[Value]) -> list[str]:
    """Return the start of each value that has something to search for."""
    values = [await services.unpack(run, subject) for subject in subjects if not subject.is_null]
    texts = (as_text(value).replace("\ufeff", "").strip() for value in values)
    return [text[:_SUBJECT_CHARACTERS] for text in texts if text]


@implements(RECALL)
async def recall(services: Services, query: RecallQuery) -> Recalled:
    """Return cited passages, the same ones whenever this run or a resume asks again."""

    async def search() -> Recalled:
        if not (texts := await search_texts(services, query.run, query.subjects)):
            return Recalled()
        found = await with_memory(
            services,
            lambda memory: memory.recall(
                texts[0],
                list(query.labels) or query.namespace,
                budget=query.tokens,
                k=PASSAGES,
                queries=texts[1:],
                labels=query.labels,
            ),
            is_private=query.is_private,
        )
        # Imported late: `with_memory` has by now done so, off the event loop.
        from comitia.memory import render

        chain = await chain_of(services, query.run, query.guards, "tool_result", source="recall")
        passed = [guarded for passage in found.passages if (guarded := await _guarded(chain, passage))]
        passages = [p.model_copy(update={"number": n}) for n, p in enumerate(passed, query.first)]
        if text := repaired(render(passages)):
            shown = [
                ShownPassage(**repaired(p.model_dump(include={"number", "document", "text"})))
                for p in passages
            ]
            await services.write_patiently(prompt_data.record_passages, query.run, text, shown)
        return Recalled(
            text=await services.pack(query.run, text or None, INLINE_TOOL_BYTES),
            passages=[
                Cited(
                    document=p.document,
                    score=round(p.score, 3),
                    excerpt=" ".join(p.text.split())[:_EXCERPT_CHARACTERS],
                    memory=p.namespace or None,
                )
                for p in passages
            ],
            warnings=[warning[:500] for warning in found.warnings],
        )

    return await recorded(services, query.run, query.key, Recalled, search)


async def _guarded(chain: GuardChain, passage: "Passage") -> "Passage | None":
    """Return a passage as the guards leave it. One that they block is left out."""
    if not chain:
        return passage
    try:
        shown = passage.model_dump(include={"document", "heading", "text", "via", "reply_to"})
        return passage.model_copy(update=await chain.data(shown))
    except Blocked:
        return None


@implements(REMEMBER)
async def remember(services: Services, note: Note) -> Nothing:
    """Store what is new in a note. A resume does not bring back one that has since been forgotten."""

    async def store() -> Nothing:
        # A model repeats a passage as it saw it, escaped and cited, and would hide that it is not new.
        text = _CITATION.sub("", unescaped(await services.unpack(note.run, note.text)))
        run = await services.store.read(runs.find, note.run.run_id)
        if text.replace("\ufeff", "").strip():
            keep = partial(_keep, note, text, owner_mark(run.context))
            await with_memory(services, keep, is_private=note.is_private)
        return Nothing()

    return await recorded(services, note.run, note.key, Nothing, store)


def _keep(note: Note, text: str, owner: str, memory: "Memory") -> None:
    """Store a note with the marks of all who have written it, so that erasing one spares it for the rest."""
    from comitia.memory.reading.batches import text_id

    same = memory.get(text_id(one_spelling(text)), note.namespace)
    earlier: Any = same.metadata.get(OWNERS, [""]) if same else []
    metadata: dict[str, Any] = {"kind": "note", "agent": note.agent}
    if any(owners := sorted({*earlier, owner})):
        metadata[OWNERS] = owners
    memory.remember(text, note.namespace, metadata=metadata, unless_in=note.unless_in)
