"""A person's edit of a step's output."""

from typing import Any

from comitia.activities.services import Services
from comitia.activities.typed_values import shown_with_origin
from comitia.formats.json_schema import check_against
from comitia.protocol.manifest import Shape
from comitia.protocol.values import Value
from comitia.squad.typed import adapter
from comitia.squad.typed.adapter import Typed, Valid, typed_as
from comitia.squad.typed.edits import edited
from comitia.squad.typed.origins import Origin, of_parts, origin_at

_KINDS = {str: "text", dict: "an object", list: "a list", bool: "true or false", type(None): "nothing"}


def kind_in_words(value: Any) -> str:
    """Name the type of some JSON for a person."""
    return _KINDS.get(type(value), "a number")


def edited_output(
    services: Services, shapes: dict[str, Shape], value: Value, subject: Any, origin: Origin | None, edit: Any
) -> tuple[Any, Origin | None]:
    """Return an edit in its final form, with its origin.

    Args:
        subject: The JSON of `value`.

    Raises:
        ValueError: The edit cannot stand where the subject stood.
    """
    if value.shape:
        if model := services.output_model(shapes[value.shape].model):
            typed = typed_as(model)
            return shown_with_origin(typed, _applied(typed, subject, origin, edit))
        check_against(shapes[value.shape].json_schema, edit)
        kind, _, name = value.shape.partition(":")
        if origin and kind == "tool" and (tool := services.code.tools.get(name)):
            result = _applied(typed_as(tool.returns), subject, origin, edit).value
            shown = adapter.dump_result(result)
            return shown, adapter.origin_of(result, shown) or _of_unchanged(origin, subject, shown)
    elif subject is not None and kind_in_words(edit) != kind_in_words(subject):
        raise ValueError(f"the subject is {kind_in_words(subject)}, and the edit is {kind_in_words(edit)}.")
    if value.shape or value.parts is None:
        return edit, _of_unchanged(origin, subject, edit)
    if edit.keys() != value.parts.keys():
        raise ValueError(f"give exactly these fields: {', '.join(value.parts)}.")
    parts = {
        name: edited_output(services, shapes, part, subject[name], origin_at(origin, name), edit[name])
        for name, part in value.parts.items()
    }
    return {name: data for name, (data, _) in parts.items()}, of_parts((n, o) for n, (_, o) in parts.items())


def _applied(typed: Typed, subject: Any, origin: Origin | None, edit: Any) -> Valid:
    try:
        old = typed.load(subject, origin)
    except ValueError:
        # A rehearsal's placeholder need not pass the model's validators.
        return typed.load(edit)
    return edited(typed, old, subject, edit, exactly=False)


def _of_unchanged(origin: Origin | None, subject: Any, edit: Any) -> Origin | None:
    if origin is None or edit == subject:
        return origin
    before, after = _members(subject), _members(edit)
    return of_parts(
        (key, _of_unchanged(origin_at(origin, key), before[key], after[key]))
        for key in after
        if key in before
    )


def _members(data: Any) -> dict[Any, Any]:
    return data if isinstance(data, dict) else dict(enumerate(data)) if isinstance(data, list) else {}
