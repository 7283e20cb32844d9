"""Activities that work on stored values: references, lists, files and edits."""

import asyncio
from typing import Any

from sqlalchemy import Connection

from comitia.activities.binding import implements
from comitia.activities.reply_json import parse_json
from comitia.activities.services import Services
from comitia.activities.shapes import explain, validated
from comitia.activities.tools import served_tool
from comitia.errors import InputError
from comitia.formats import render_file
from comitia.protocol import data
from comitia.protocol.failures import Fault, fault
from comitia.protocol.manifest import Shape
from comitia.protocol.payload import digest, to_json
from comitia.protocol.public import StoredFile
from comitia.protocol.records import Records
from comitia.protocol.values import INLINE_BYTES, Value
from comitia.squad.limits import MAX_ITEMS
from comitia.squad.references import BrokenReferenceError, fill
from comitia.store import content, journal, recording
from comitia.store.database import insert_new
from comitia.store.tables import blobs

_PAGE_ITEMS = 100
_KINDS = {str: "text", dict: "an object", list: "a list", bool: "true or false", type(None): "nothing"}


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), "a number")


@implements(data.PACK_VALUE)
async def pack_value(services: Services, request: data.Packing) -> Value:
    """Move a value into or out of the store."""
    return await services.pack(request.run, await services.unpack(request.run, request.value), request.limit)


@implements(data.FILL_TEMPLATE)
async def fill_template(services: Services, request: data.Filling) -> Value:
    """Resolve references over values that are in the store."""
    scope = await services.unpack(request.run, request.scope)
    try:
        filled = await asyncio.to_thread(fill, request.template, scope)
    except BrokenReferenceError as error:
        raise fault(Fault.BROKEN_REFERENCE, str(error)) from None
    return await services.pack(request.run, filled, request.limit)


@implements(data.SAVE_FILE)
async def save_file(services: Services, request: data.Saving) -> StoredFile:
    """Keep a value as one of the run's files."""
    value = await services.unpack(request.run, request.value)
    rendered = await asyncio.to_thread(render_file, request.name, value)
    file = await asyncio.to_thread(services.store.artifacts.put, request.name, rendered)
    await services.write_patiently(recording.write_records, request.run, Records(files=[file]))
    return file


@implements(data.VALIDATE_VALUE)
async def validate_value(services: Services, request: data.Validation) -> data.Checked:
    """Check a value against a shape. Text that holds the JSON counts."""
    value = await services.unpack(request.run, request.value)
    try:
        if isinstance(value, str) and request.shape.json_schema.get("type") in ("object", "array"):
            value = await asyncio.to_thread(parse_json, value)
        model = services.output_model(request.shape.model)
        final = await asyncio.to_thread(validated, value, request.shape.json_schema, model)
    except ValueError as error:
        return data.Checked(problem=explain(error))
    return data.Checked(value=await services.pack(request.run, final))


@implements(data.CHECK_EDIT)
async def check_edit(services: Services, request: data.EditCheck) -> data.Checked:
    """Check that an edit can stand where its subject stood."""
    subject, edit = await services.unpack(request.run, request.subject), request.edit
    try:
        if isinstance(edit, str) and not isinstance(subject, str):
            edit = await asyncio.to_thread(parse_json, edit)
        if request.tool:
            final = await asyncio.to_thread(_edited_arguments, services, request.tool, subject, edit)
        else:
            final = await asyncio.to_thread(_edited, services, request.subject, subject, edit, request.shapes)
    except ValueError as error:
        return data.Checked(problem=explain(error))
    value = await services.pack(request.run, final)
    return data.Checked(value=value.model_copy(update={"shape": request.subject.shape}))


def _edited_arguments(services: Services, tool: str, shown: dict[str, Any], edit: Any) -> Any:
    if not isinstance(edit, dict):
        raise ValueError(f"give an object with any of: {', '.join(shown)}.")
    wanted = shown | edit
    final, _ = served_tool(services, tool).bind(wanted)
    # Exactly what the person saw or wrote must run; 5 for "5" is the same to them.
    if changed := [
        name for name in final if final[name] != wanted[name] and str(final[name]) != str(wanted[name])
    ]:
        raise ValueError(
            f"the tool would change '{changed[0]}' to {final[changed[0]]!r}. Send that value if you mean it."
        )
    return final


def _edited(services: Services, value: Value, subject: Any, edit: Any, shapes: dict[str, Shape]) -> Any:
    if value.shape:
        shape = shapes[value.shape]
        return validated(edit, shape.json_schema, services.output_model(shape.model))
    if subject is not None and _kind(edit) != _kind(subject):
        raise ValueError(f"the subject is {_kind(subject)}, and the edit is {_kind(edit)}.")
    if value.parts is None:
        return edit
    if edit.keys() != value.parts.keys():
        raise ValueError(f"give exactly these fields: {', '.join(value.parts)}.")
    return {
        name: _edited(services, part, subject[name], edit[name], shapes) for name, part in value.parts.items()
    }


@implements(data.READ_ITEMS)
async def read_items(services: Services, query: data.ItemsQuery) -> data.Items:
    """Return the next page of a list. A long one is cut into pages once, so that it is parsed once."""
    run = query.run

    def page_key(start: int) -> str:
        return digest(query.value.fingerprint, "page", start)

    def cut(db: Connection, items: list[Any]) -> None:
        for start in range(_PAGE_ITEMS, len(items), _PAGE_ITEMS):
            text = to_json([len(items), items[start : start + _PAGE_ITEMS]])
            row = {"lineage": run.lineage, "trace_id": run.trace_id, "hash": page_key(start), "data": text}
            insert_new(db, blobs, row)

    if query.start:
        total, page = await services.unpack(run, Value(ref=page_key(query.start)))
    else:
        items = _as_items(await services.unpack(run, query.value))
        total, page = len(items), items[:_PAGE_ITEMS]
        if total > _PAGE_ITEMS:
            await services.write_patiently(cut, items)
    return data.Items(total=total, items=[await services.pack(run, item, INLINE_BYTES // 2) for item in page])


def _as_items(items: Any) -> list[Any]:
    if not isinstance(items, list):
        raise InputError(
            f"An each needs a list, and its input is {_kind(items)}. "
            "Give the run --input, or the node an input such as {from: input.items}."
        )
    if len(items) > MAX_ITEMS:
        raise InputError(
            f"An each takes up to {MAX_ITEMS:,} items, and this has {len(items):,}. Split the list."
        )
    return items


@implements(data.COLLECT_ITEMS)
async def collect_items(services: Services, request: data.Collecting) -> Value:
    """Put an `each`'s finished items together, in order."""

    def collect(db: Connection) -> list[dict[str, Any]]:
        lineage, collected = request.run.lineage, []
        items = content.unpack(db, lineage, request.items)
        for index, (outcome, error) in sorted(
            journal.item_rows(db, request.run.run_id, request.path).items()
        ):
            entry = {
                "item": items[index],
                "output": content.unpack(db, lineage, outcome.output) if outcome else None,
                "ok": bool(outcome and outcome.ok),
                "stop_reason": outcome.stop_reason if outcome else None,
            }
            collected.append(entry if outcome else {**entry, "error": error})
        return collected

    return await services.pack(request.run, await services.store.read(collect))
