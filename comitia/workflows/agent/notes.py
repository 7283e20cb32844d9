"""Adds people's notes to an agent's next call.

A note is added at the last moment, and is no part of the call's id. So a reply that was recorded before the
note came still serves a hand-over or a resume, and says itself which notes its conversation holds.
"""

from comitia.protocol.calls import ModelCall, Part
from comitia.protocol.values import Value
from comitia.workflows.agent.prompting import parts_guess
from comitia.workflows.engine.run import Run
from comitia.workflows.people.steering import notes_for

# For the sentence that says what a note is.
_FRAME_TOKENS = 120


def with_notes(run: Run, call: ModelCall) -> ModelCall:
    """Return the call with any notes that neither it nor its conversation holds yet."""
    # A turn that the API paused must go back as it is, with nothing after it.
    if call.heard is None or not (call.parts and run.all_notes):
        return call
    after = max(call.heard, *(part.note for part in call.parts))
    parts = [
        Part(value=Value(data=note.text), source=note.by, note=note.number)
        for note in notes_for(run, call.path, call.agent, after)
    ]
    bound = call.input_bound + parts_guess(parts) + _FRAME_TOKENS * len(parts)
    return call.model_copy(update={"parts": [*call.parts, *parts], "input_bound": bound})
