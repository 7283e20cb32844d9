"""File names that stay in their folder, on any system."""

import re
import uuid
from collections.abc import Mapping
from pathlib import Path

from comitia.errors import InputError

MAX_PART_BYTES = 255
MAX_NAME_BYTES = 1_000
_FORBIDDEN = re.compile(r'[\x00-\x1f\x7f-\x9f\\:*?"<>|\u202a-\u202e\u2066-\u2069\ud800-\udfff]')
_WINDOWS_DEVICE = re.compile(r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE)


def safe_name(name: str) -> str:
    """Return a relative file name, with `/` between its folders and no leading `./`.

    Raises:
        InputError: On POSIX or on Windows, it could leave its folder or could not be created.
    """
    if problem := _problem(name):
        raise InputError(
            f"{name[:200]!r} cannot be a file name: {problem}. Use a name such as 'reports/summary.md'."
        )
    return "/".join(_parts(name))


def _parts(name: str) -> list[str]:
    return [part for part in name.split("/") if part not in ("", ".")]


def _problem(name: str) -> str | None:
    if forbidden := _FORBIDDEN.search(name):
        return f"it contains {forbidden[0]!r}"
    parts = _parts(name)
    if name.startswith("/") or ".." in parts:
        return "it leads out of its folder"
    if name.rpartition("/")[2] in ("", "."):
        return "it names no file"
    if len(name.encode()) > MAX_NAME_BYTES or any(len(part.encode()) > MAX_PART_BYTES for part in parts):
        return "it is too long"
    if any(part.endswith((".", " ")) or _WINDOWS_DEVICE.fullmatch(part) for part in parts):
        return "Windows would take it for another file or a device"
    return None


def write_files(folder: str | Path, files: Mapping[str, bytes]) -> list[Path]:
    """Write files under a folder, each one whole or not at all, and return their paths.

    Raises:
        InputError: A name is unsafe or a link leads out of the folder, in which case nothing is
            written; or the folder cannot be written to.
    """
    targets = {Path(folder, safe_name(name)): data for name, data in files.items()}
    try:
        root = Path(folder).resolve()
        for target in targets:
            if not target.resolve().is_relative_to(root):
                raise InputError(
                    f"A link leads {target} out of {folder}. Remove it, or choose another folder."
                )
        for target, data in targets.items():
            _replace(target, data)
    except (OSError, RuntimeError) as error:  # Before Python 3.13, a loop of links is a RuntimeError.
        raise InputError(f"Cannot write in {folder}: {error}. Choose another folder.") from None
    return list(targets)


def _replace(target: Path, data: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(data)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
