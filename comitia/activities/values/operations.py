"""Activities that work on stored values: references, lists, files and edits."""

import asyncio
from typing import Any

from sqlalchemy import Connection

from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.activities.tools.arguments import edited_arguments
from comitia.activities.tools.call import served_tool
from comitia.activities.typed_values import checked_output, origin_of, pack_with_origin
from comitia.activities.values.output_edits import edited_output, kind_in_words
from comitia.claude.reply_json import parse_json
from comitia.errors import InputError
from comitia.formats import render_file
from comitia.protocol import data, keys
from comitia.protocol.failures import Fault, fault
from comitia.protocol.files import MAX_SHOWN_FILES
from comitia.protocol.public import StoredFile
from comitia.protocol.records import Records
from comitia.protocol.values import INLINE_BYTES, Value
from comitia.squad.limits import MAX_ITEMS
from comitia.squad.references import BrokenReferenceError, fill
from comitia.squad.typed.adapter import explain
from comitia.squad.typed.origins import Origin, of_parts, origin_at
from comitia.store import content, origins, sources
from comitia.store.records import listed_items, recording
from comitia.store.reuse import item_slots, journal

_PAGE_ITEMS = 100


@implements(data.PACK_VALUE)
async def pack_value(services: Services, request: data.PackRequest) -> Value:
    """Move a value into or out of the store."""
    packed = await services.pack(
        request.run, await services.unpack(request.run, request.value), request.limit
    )
    if refs := request.value.all_sources:
        packed = packed.citing(await services.write_patiently(sources.merge, request.run, refs))
    packed.files = request.value.all_files[:MAX_SHOWN_FILES]
    origin = await origin_of(services, request.run, request.value)
    return await services.write_patiently(origins.attach, request.run, packed, origin) if origin else packed


@implements(data.FILL_TEMPLATE)
async def fill_template(services: Services, request: data.FillRequest) -> Value:
    """Resolve references over values that are in the store."""
    scope = await services.unpack(request.run, request.scope)
    try:
        filled = await asyncio.to_thread(fill, request.template, scope)
    except BrokenReferenceError as error:
        raise fault(Fault.BROKEN_REFERENCE, str(error)) from None
    return await services.pack(request.run, filled, request.limit)


@implements(data.SAVE_FILE)
async def save_file(services: Services, request: data.SaveRequest) -> StoredFile:
    """Keep a value as one of the run's files."""
    value = await services.unpack(request.run, request.value)
    rendered = await asyncio.to_thread(render_file, request.name, value)
    file = await asyncio.to_thread(services.store.artifacts.put, request.name, rendered)
    await services.write_patiently(recording.write_records, request.run, Records(files=[file]))
    return file


@implements(data.VALIDATE_VALUE)
async def validate_value(services: Services, request: data.ValidateRequest) -> data.CheckedValue:
    """Check a value against a shape. Text that holds the JSON counts."""
    value = await services.unpack(request.run, request.value)
    try:
        if isinstance(value, str) and request.shape.json_schema.get("type") in ("object", "array"):
            value = await asyncio.to_thread(parse_json, value)
        origin = await origin_of(services, request.run, request.value)
        checked = await checked_output(
            services, request.run, value, request.shape, origin, from_model=request.from_model
        )
        return data.CheckedValue(value=checked.citing(request.value.all_sources))
    except ValueError as error:
        return data.CheckedValue(problem=explain(error))


@implements(data.CHECK_EDIT)
async def check_edit(services: Services, request: data.EditCheck) -> data.CheckedValue:
    """Check that an edit can stand where its subject stood."""
    run, edit = request.run, request.edit
    subject = await services.unpack(run, request.subject)
    origin = await origin_of(services, run, request.subject)
    try:
        if isinstance(edit, str) and not edit.strip():
            raise ValueError("it is empty. Give the whole replacement, or reject.")
        if isinstance(edit, str) and not isinstance(subject, str):
            edit = await asyncio.to_thread(parse_json, edit)
        if request.tool:
            value = await edited_arguments(
                services, served_tool(services, request.tool), run, subject, origin, edit
            )
        else:
            final = await asyncio.to_thread(
                edited_output, services, request.shapes, request.subject, subject, origin, edit
            )
            value = await pack_with_origin(services, run, *final)
    except ValueError as error:
        return data.CheckedValue(problem=explain(error))
    return data.CheckedValue(value=value.model_copy(update={"shape": request.subject.shape}))


@implements(data.READ_ITEMS)
async def read_items(services: Services, query: data.ItemsQuery) -> data.Items:
    """Return the next page of a list. A long one is cut into pages once, so that it is parsed once."""
    run = query.run

    def page_key(start: int) -> str:
        return keys.list_page(query.value.fingerprint, start)

    def cut(db: Connection, items: list[Any]) -> None:
        for start in range(_PAGE_ITEMS, len(items), _PAGE_ITEMS):
            content.put_blob(db, run, page_key(start), [len(items), items[start : start + _PAGE_ITEMS]])

    def begin(db: Connection, items: list[Any]) -> None:
        item_slots.assign(db, run, query.place, items)
        listed_items.note_list(db, run, query.place, query.value)

    if query.start:
        total, page = await services.unpack(run, Value(ref=page_key(query.start)))
    else:
        items = _as_items(await services.unpack(run, query.value))
        total, page = len(items), items[:_PAGE_ITEMS]
        if total > _PAGE_ITEMS:
            await services.write_patiently(cut, items)
        await services.write_patiently(begin, items)
    packed = [
        (await services.pack(run, item, INLINE_BYTES // 2)).citing(query.value.sources) for item in page
    ]
    origin = await origin_of(services, run, query.value)

    def attach(db: Connection) -> list[Value]:
        return [
            origins.attach(db, run, item, origin_at(origin, n)) for n, item in enumerate(packed, query.start)
        ]

    numbers = range(query.start + 1, query.start + len(page) + 1)
    return data.Items(
        total=total,
        items=await services.write_patiently(attach) if origin else packed,
        slots=await services.store.read(item_slots.changed, run, query.place, numbers)
        if run.root_id or run.forked_from
        else {},
    )


def _as_items(items: Any) -> list[Any]:
    if not isinstance(items, list):
        raise InputError(
            f"An each needs a list, and its input is {kind_in_words(items)}. "
            "Give the run --input, or the node an input such as {from: input.items}."
        )
    if len(items) > MAX_ITEMS:
        raise InputError(
            f"An each takes up to {MAX_ITEMS:,} items, and this has {len(items):,}. Split the list."
        )
    return items


@implements(data.COLLECT_ITEMS)
async def collect_items(services: Services, request: data.CollectRequest) -> Value:
    """Put an `each`'s finished items together, in order."""

    cited: list[str] = []

    def collect(db: Connection) -> tuple[list[dict[str, Any]], Origin | None]:
        lineage, collected, known = request.run.lineage, [], []
        of_items = origins.read(db, lineage, request.items)
        items = content.unpack(db, lineage, request.items)
        for index, (outcome, error) in sorted(
            journal.item_rows(db, request.run.run_id, request.path).items()
        ):
            is_given = outcome is not None and not outcome.is_withheld
            entry = {
                "item": items[index],
                "output": content.unpack(db, lineage, outcome.output) if outcome and is_given else None,
                "ok": bool(outcome and outcome.ok),
                "stop_reason": outcome.stop_reason if outcome else None,
            }
            cited.extend(outcome.output.all_sources if outcome and is_given else ())
            collected.append(entry if outcome else {**entry, "error": error})
            of_output = origins.read(db, lineage, outcome.output) if outcome else None
            known.append(of_parts([("item", origin_at(of_items, index)), ("output", of_output)]))
        return collected, of_parts(enumerate(known))

    whole = await pack_with_origin(services, request.run, *await services.store.read(collect))
    return whole.citing(await services.write_patiently(sources.merge, request.run, cited)) if cited else whole
