"""A result's output, as the client and a parent workflow both give it to their callers."""

from typing import Any

from comitia.protocol.public import Result
from comitia.squad.typed.adapter import explain, typed_as
from comitia.squad.typed.origins import Origin


def is_reference(output: Any) -> bool:
    """Tell whether a workflow's output has the form that stands for a large one in the store."""
    return isinstance(output, dict) and output.keys() == {"ref", "bytes", "preview"}


def load_output(result: Result[Any], annotation: Any, origin: Origin | None = None) -> None:
    """Replace a result's output with an instance of a type, or raise `ValueError` if it does not fit."""
    try:
        result.output = typed_as(annotation).load(result.output, origin, strict=False).value
    except ValueError as error:
        # A rehearsal's placeholder cannot know what a validator wants, so it stays as plain data.
        if not result.rehearsal:
            message = f"Run {result.run_id}'s output is not the type asked for: {explain(error)}"
            raise ValueError(message) from None
