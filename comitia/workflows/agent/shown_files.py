"""Holds a conversation's files to the API's limits, which are on the whole request.

What was sent cannot be taken back, because thinking blocks are bound to it. So each file is admitted or only
named as its turn is sent, and a conversation that is full makes room by being compacted.
"""

from comitia.protocol.calls import Part
from comitia.protocol.file_limits import FileLoad
from comitia.protocol.files import Attachment
from comitia.workflows.agent.conversation import Thread
from comitia.workflows.engine.step import StepContext

# A token of text takes about as much of a request as this many bytes of a file do in base64.
_FILE_BYTES_PER_TOKEN = 3
# Marks a tool's file that is shown after a compaction, to tell it from an upload.
_RETURNED = "returned"


def admit_files(step: StepContext, thread: Thread) -> None:
    """Have the next turn only name the files that would pass a limit, and note those on the step."""
    load, window = thread.files, _window(step, thread)

    def admitted(file: Attachment) -> Attachment:
        nonlocal load
        load, shown = load.admit(file, window)
        return shown

    def fitted(part: Part) -> Part:
        if part.file:
            return part.model_copy(update={"file": admitted(part.file)})
        return part.model_copy(update={"value": part.value.with_files(admitted)}) if part.files else part

    thread.parts = [fitted(part) for part in thread.parts]
    if unshown := [file.name[-100:] for file in _next_files(thread) if file.unshown]:
        step.note(files_not_shown=unshown[:20])


def count_files(thread: Thread) -> None:
    """Add the files of the turn that was sent to those that the conversation holds."""
    if files := _next_files(thread):
        thread.files = thread.files.plus(*files)
        returned = [f for part in thread.parts if part.answers or part.label == _RETURNED for f in part.files]
        thread.has_tool_files |= any(not file.unshown for file in returned)


def is_full_of_files(step: StepContext, thread: Thread) -> bool:
    """Tell whether the next request would pass a limit, and dropping tools' earlier files would help."""
    if not thread.has_tool_files:
        return False
    text_bytes = _FILE_BYTES_PER_TOKEN * thread.context_tokens
    held = FileLoad(pictures=thread.files.pictures, bytes=thread.files.bytes + text_bytes)
    return held.plus(*_next_files(thread)).excess(_window(step, thread)) is not None


def unseen_files(thread: Thread) -> list[Part]:
    """Return the files that tools have just returned, to be shown after a compaction."""
    files = [file for part in thread.parts if part.answers for file in part.files]
    # A document may be what the model found too long, and would be so again.
    return [
        Part(file=file, label=_RETURNED)
        for file in files
        if file.kind == "image" or not thread.is_overflowing
    ]


def _next_files(thread: Thread) -> list[Attachment]:
    return [file for part in thread.parts for file in part.files]


def _window(step: StepContext, thread: Thread) -> int | None:
    price = step.manifest.prices.get(thread.fallback or thread.model)
    return price.context_window if price else None
