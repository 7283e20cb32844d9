"""Decides, as a run opens, which of its uploads a model is shown."""

from comitia.activities.tools.attachments import BYTES_PER_TOKEN, attachment_of
from comitia.errors import InputError
from comitia.formats import safe_name
from comitia.formats.attachments import MANY_IMAGES
from comitia.protocol.file_limits import FileLoad
from comitia.protocol.files import Attachment, StoredFile
from comitia.protocol.public import MAX_UPLOADS_BYTES
from comitia.store.files.artifacts import Artifacts

_LARGEST_WINDOW = 1_000_000
# Of a model's context window, the part that text files may fill when tools could read them instead.
_TEXT_SHARE = 0.5


def attachments(
    artifacts: Artifacts, files: list[StoredFile], window: int | None, *, has_reader: bool, has_tools: bool
) -> list[Attachment]:
    """Return the uploads in their order, each to be shown or only named.

    Args:
        window: The largest context window among the squad's agents, if all are known.
        has_reader: Something other than a model can use the files.
        has_tools: Tools may add images to a request that holds the uploads.

    Raises:
        InputError: A file could be read by nobody, or the files pass the limit.
    """
    found: dict[str, Attachment] = {}
    load, size = FileLoad(), 0
    text_room = _TEXT_SHARE * BYTES_PER_TOKEN * (window or _LARGEST_WINDOW)
    for given in files:
        if (name := safe_name(given.name)) in found:
            raise InputError(f"Two files are named '{given.name}'. Rename one.")
        data = artifacts.get(given)
        if (size := size + len(data)) > MAX_UPLOADS_BYTES:
            raise InputError(f"Together the files are over {MAX_UPLOADS_BYTES // 10**6} MB. Send fewer.")
        file, copy = attachment_of(given, data, scales=has_tools or len(files) > MANY_IMAGES)
        if copy:
            file.scaled = artifacts.put(name, copy)
        if has_reader and file.kind == "text":
            if file.bytes > text_room:
                file = file.named_only("it would fill too much of the context window.")
            else:
                text_room -= file.bytes
        load, found[name] = load.admit(file, window)
        if (reason := found[name].unshown) and not has_reader:
            problem = file.unshown or f"There is no room for {name}: {reason} Send fewer or shorter files."
            raise InputError(f"{problem} Or give the squad a tool that reads it from ctx.files.")
    return list(found.values())
