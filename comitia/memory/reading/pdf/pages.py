"""Read a PDF's pages, and name those that have no text to read."""

import io
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pdfplumber
from pdfminer.pdftypes import resolve1
from pdfminer.utils import decode_text

from comitia.memory.reading.converted import MAX_DOCUMENT_CHARACTERS, TOO_LONG, Converted, UnreadableError
from comitia.memory.reading.pdf.lines import PageItem, Word, lines_of
from comitia.memory.reading.pdf.prose import as_markdown, without_running_heads
from comitia.memory.reading.pdf.tables import with_tables
from comitia.memory.reading.pdf.words import MeasuredPage, words_of

MAX_PAGES = 5000
# A scanner may stamp a few words on its picture of a page.
_STAMP_CHARACTERS = 100
_LOST_LETTER = re.compile(r"[^\W\d]\ufffd[^\W\d]")
_SCAN = "There is a picture and little or no text. If it is a scan, run OCR on it first."
_GARBLED = "A font does not say which characters it shows, so some are lost. Export it again, or run OCR."

# It warns of every oddity that it mends.
logging.getLogger("pdfminer").setLevel(logging.ERROR)


def read_pdf(data: bytes) -> Converted:
    pages: dict[int, list[PageItem]] = {}
    fields: list[str] = []
    unread: dict[str, list[int]] = defaultdict(list)
    characters = 0
    with pdfplumber.open(io.BytesIO(data)) as pdf:
        if (count := len(pdf.pages)) > MAX_PAGES:
            raise UnreadableError(f"It is over the limit of {MAX_PAGES:,} pages. Split it.")
        for page in (MeasuredPage(pdf, page.page_obj, page.page_number) for page in pdf.pages):
            try:
                words = words_of(page)
                characters += len(page.chars)
                if problem := _problem(page, words):
                    unread[problem].append(page.page_number)
                pages[page.page_number] = with_tables(page, lines_of(words))
                fields += _filled_fields(page)
            except Exception:  # A damaged page can fail anywhere in the parser.
                unread["The page is damaged. Save the file again."].append(page.page_number)
            page.close()
            if characters > MAX_DOCUMENT_CHARACTERS:
                raise UnreadableError(TOO_LONG)
    text = "\n\n".join([as_markdown(list(without_running_heads(pages))), *fields])
    if not text.strip() and not unread:
        raise UnreadableError("It has no text. If it is a scan, run OCR on it first.")
    return Converted(text, pages=count, unread_pages=unread)


def _problem(page: Any, words: list[Word]) -> str | None:
    text = " ".join(word.text for word in words)
    covered = sum(image["width"] * image["height"] for image in page.images) / (page.width * page.height)
    if (len(text) < _STAMP_CHARACTERS and covered > 0.4) or (not text and (page.images or page.curves)):
        return _SCAN
    # A stray symbol is no loss worth naming.
    return _GARBLED if text.count("\ufffd") > len(text) / 50 or _LOST_LETTER.search(text) else None


def _filled_fields(page: Any) -> Iterator[str]:
    """Yield what was typed into a form, which is no part of the page's own content."""
    for annotation in map(resolve1, resolve1(page.page_obj.annots) or ()):
        if isinstance(annotation, dict):
            name, value = (resolve1(annotation.get(key)) for key in ("T", "V"))
            if isinstance(name, bytes) and isinstance(value, bytes) and value:
                yield f"{decode_text(name)}: {decode_text(value)}"
