"""A PDF's text, read only as far as a fixed amount of work.

A file of a few kilobytes can unpack to many megabytes of drawing, and use it on every page and in every form.
"""

from collections.abc import Iterator
from typing import Any

MAX_DRAWING_BYTES = 10_000_000
# Opening a form takes as long as reading this much of one.
_BYTES_PER_FORM = 500


class TooMuchDrawingError(Exception):
    """The pages hold more than `MAX_DRAWING_BYTES` of instructions, with each form counted at every use."""


def page_texts(pages: Any) -> Iterator[str]:
    """Yield the text of each of pypdf's pages, or raise `TooMuchDrawingError` on the way."""
    left = MAX_DRAWING_BYTES
    form_bytes: dict[str, int] = {}

    def spend(size: int) -> None:
        nonlocal left
        left -= size
        if left < 0:
            raise TooMuchDrawingError

    def before(operator: bytes, operands: Any, *_: Any) -> None:
        if operator == b"Do" and operands:
            spend(_BYTES_PER_FORM + form_bytes.get(str(operands[0]), 0))

    for page in pages:
        form_bytes.clear()
        for name, form in _forms(page):
            form_bytes[name] = max(form_bytes.get(name, 0), size := len(form.get_data()))
            # Unpacking is far quicker than reading, but many forms that no page uses must not be free.
            spend(1 + size // 100)
        contents = _entry(page, "/Contents")
        for part in contents if isinstance(contents, list) else [contents]:
            if part is not None and hasattr(stream := part.get_object(), "get_data"):
                spend(len(stream.get_data()))
        text = page.extract_text(visitor_operand_before=before)
        spend(0)  # pypdf swallows what is raised inside a form.
        yield text


def _entry(holder: Any, key: str) -> Any:
    # Indexing follows a reference to another object, which `get` does not.
    return holder[key] if isinstance(holder, dict) and key in holder else None


def _forms(page: Any) -> Iterator[tuple[str, Any]]:
    """Yield each form that a page can reach, with its name."""
    waiting, seen = [page], set()
    while waiting:
        named = _entry(_entry(waiting.pop(), "/Resources"), "/XObject")
        if isinstance(named, dict) and id(named) not in seen:
            seen.add(id(named))
            for name in named:
                if hasattr(form := named[name], "get_data") and _entry(form, "/Subtype") != "/Image":
                    waiting.append(form)
                    yield name, form
