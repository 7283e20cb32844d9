"""Checks the outputs that a resume gives in place of steps' own."""

import asyncio
from typing import Any

from sqlalchemy import Connection

from comitia.activities.runs.guarded_input import guarded_outputs
from comitia.activities.services import Services
from comitia.activities.typed_values import pack_with_origin
from comitia.activities.values.output_edits import edited_output, kind_in_words
from comitia.claude.reply_json import parse_json
from comitia.errors import InputError
from comitia.protocol.manifest import Manifest
from comitia.protocol.payload import from_json
from comitia.protocol.public import RunInput
from comitia.protocol.values import Value
from comitia.squad.typed.adapter import explain
from comitia.store import content
from comitia.store.records import named_steps
from comitia.store.records.named_steps import NamedStep

_MOST_REPLACED = 1000
# They ride in the manifest, so each is carried whole only if it is tiny.
_INLINE_BYTES = 256


async def replace_outputs(services: Services, request: RunInput, manifest: Manifest, lineage: str) -> None:
    """Add a request's `outputs` to its manifest.

    Args:
        lineage: The one whose steps are named.
    """
    outputs = await guarded_outputs(services, manifest, request, await _given(services, request))
    if len(outputs) + len(manifest.replaced) > _MOST_REPLACED:
        raise InputError(f"Up to {_MOST_REPLACED:,} steps can be replaced. Replace the step above them.")
    steps = await services.store.read(named_steps.find, lineage, list(outputs))
    for step, data in zip(steps, outputs.values(), strict=True):
        if rival := next((s for s in steps if s is not step and _is_under(step.path, s.path)), None):
            raise InputError(f"'{step.path}' would be replaced with '{rival.path}' already. Set one of them.")
        if above := next((path for path in manifest.replaced if step.identity.startswith(f"{path}/")), None):
            raise InputError(
                f"'{step.path}' does not run, since an earlier resume set the output of '{above}'. "
                "Set that one, or undo it with --from."
            )
        await services.store.read(_require_replaceable, lineage, step, is_dry=manifest.mode.is_dry)
        try:
            value = await _fitted(services, manifest, lineage, step, data)
        except ValueError as error:
            raise InputError(
                f"The output that is set for '{step.path}' does not fit: {explain(error)}"
            ) from None
        kept = {path: old for path, old in manifest.replaced.items() if not _is_under(path, step.identity)}
        manifest.replaced = {**kept, step.identity: value}


async def _given(services: Services, request: RunInput) -> dict[str, Any]:
    if request.outputs_file is None:
        return request.outputs
    uploaded = await asyncio.to_thread(services.store.artifacts.get, request.outputs_file)
    try:
        return {**await asyncio.to_thread(from_json, uploaded), **request.outputs}
    except (ValueError, TypeError):
        raise InputError("'outputs_file' is not a JSON object. Map each step in it to its output.") from None


def _is_under(path: str, top: str) -> bool:
    return f"{path}/".startswith(f"{top}/")


def _require_replaceable(db: Connection, lineage: str, step: NamedStep, *, is_dry: bool) -> None:
    if step.is_turn:
        raise InputError(f"'{step.path}' is one turn of a conversation. Set the output of the whole of that.")
    if not is_dry and (gate := named_steps.gate_within(db, lineage, step.path)):
        raise InputError(
            f"Setting '{step.path}' could pass over what a person must decide at '{gate}'. Set a step "
            "before that, or try it with --dry."
        )


async def _fitted(services: Services, manifest: Manifest, lineage: str, step: NamedStep, data: Any) -> Value:
    """Return an output in its final form. It must have its step's shape, or else the kind of the old one."""

    async def fit(old: Value, new: Any, shape: str | None) -> Value:
        shape = shape if shape in manifest.shapes else None
        subject = None if shape else await services.store.read(content.unpack, lineage, old)
        is_text = (
            manifest.shapes[shape].json_schema.get("type") == "string"
            if shape
            else isinstance(subject, str | None)
        )
        if isinstance(new, str) and not is_text:
            new = await asyncio.to_thread(parse_json, new)
        if subject is not None and kind_in_words(new) != kind_in_words(subject):
            raise ValueError(f"the step gave {kind_in_words(subject)}, and this is {kind_in_words(new)}.")
        if old.parts is not None and not shape:
            if new.keys() != old.parts.keys():
                raise ValueError(f"give exactly these fields: {', '.join(old.parts)}.")
            return Value(
                parts={name: await fit(part, new[name], part.shape) for name, part in old.parts.items()}
            )
        final, origin = await asyncio.to_thread(
            edited_output, services, manifest.shapes, Value(shape=shape), None, None, new
        )
        value = await pack_with_origin(services, manifest.run, final, origin, _INLINE_BYTES)
        return value.model_copy(update={"shape": shape})

    if data is None or (isinstance(data, str) and not data.strip()):
        raise ValueError("it is empty. Give the whole output.")
    own, old = f"{step.kind}:{step.name}", step.output
    if step.kind == "parallel" and old.parts is None and not old.shape and isinstance(data, dict):
        # It failed, or its output was stored whole. Later steps may still refer to each of its branches.
        old = Value(parts=dict.fromkeys(data, Value()))
    return await fit(old, data, own if own in manifest.shapes else old.shape)
