"""Read Word, Excel and PowerPoint files as Markdown, and name what the converter leaves out of them."""

import io
import re
import zipfile
from collections.abc import Iterator
from posixpath import basename, dirname, join, normpath
from xml.etree import ElementTree

import anydoc

from comitia.memory.reading.converted import Converted, UnreadableError
from comitia.memory.reading.tables import with_true_headers

_MAX_UNPACKED_BYTES = 500_000_000
# Bold and italic marks, and escapes, which would break words and codes. A table needs its escaped bars.
_MARKUP = re.compile(r"\\([!-/:-@\[-`{}~])|(\*{1,3})(?=\S)((?:\\.|[^*\\\n]){1,2000}+)\2")
_LINK_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
_STYLES = "word/styles.xml"
_WORD_XML = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_WORD_EXTRAS = {
    "page headers and footers": re.compile(r"word/(header|footer)\d*\.xml"),
    "comments": re.compile(r"word/comments\.xml"),
}


def read_office(data: bytes, kind: str) -> Converted:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("it has a password, or is in an older format")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise UnreadableError(f"It unpacks to over {_MAX_UNPACKED_BYTES // 10**6} MB. Split it.")
        if kind == "docx" and _STYLES not in archive.namelist():
            data = _with_heading_styles(data)
        markdown = anydoc.to_markdown_bytes(data, anydoc.format_from_extension(kind), ocr="reject")
        text = with_true_headers(_plain(markdown))
        return {"docx": _document, "xlsx": _workbook, "pptx": _presentation}[kind](text, archive)


def _with_heading_styles(data: bytes) -> bytes:
    """Define Word's headings in a document that a program wrote with no styles of its own."""
    styles = "".join(
        f'<w:style w:type="paragraph" w:styleId="Heading{n}"><w:name w:val="heading {n}"/></w:style>'
        for n in range(1, 7)
    )
    with zipfile.ZipFile(file := io.BytesIO(data), "a") as archive:
        archive.writestr(_STYLES, f'<w:styles xmlns:w="{_WORD_XML}">{styles}</w:styles>')
    return file.getvalue()


def _plain(markdown: str) -> str:
    return _MARKUP.sub(lambda match: match[1] or _plain(match[3]), markdown)


def _document(text: str, archive: zipfile.ZipFile) -> Converted:
    names = archive.namelist()
    left_out = {
        part: "Only the body and its notes are read."
        for part, pattern in _WORD_EXTRAS.items()
        if any(_has_text(archive, name) for name in names if pattern.fullmatch(name))
    }
    if any("/media/" in name for name in names):
        if not _has_text(archive, "word/document.xml"):
            raise UnreadableError("It has pictures and no text. If it is a scan, run OCR on it first.")
        left_out["pictures"] = "Text inside a picture is not read."
    return Converted(text, left_out=left_out)


def _workbook(text: str, archive: zipfile.ZipFile) -> Converted:
    unread, left_out = {}, {}
    for sheet, part in _listed(archive, "xl/workbook.xml", "sheet"):
        name = f"sheet {sheet.get('name')}"
        if sheet.get("state", "visible") != "visible":
            left_out[name] = "It is hidden. Unhide it to have it read."
            continue
        for tag, element in _elements(archive, part):
            if tag in ("row", "col") and element.get("hidden") in ("1", "true"):
                left_out[f"{name}, hidden rows or columns"] = "Unhide them, and clear any filter."
            elif tag == "c" and _is_uncalculated(element):
                unread[f"{name}, formulas"] = "They have no saved values. Open the file and save it."
    return Converted(text, unread=unread, left_out=left_out)


def _is_uncalculated(cell: ElementTree.Element) -> bool:
    return cell.find("{*}f") is not None and not cell.findtext("{*}v") and cell.get("t") != "str"


def _presentation(text: str, archive: zipfile.ZipFile) -> Converted:
    slides = [part for _, part in _listed(archive, "ppt/presentation.xml", "sldId")]
    pictures = []
    for number, part in enumerate(slides, 1):
        tags = {tag for tag, _ in _elements(archive, part)}
        if "blip" in tags and "graphicFrame" not in tags and not _has_text(archive, part):
            pictures.append(number)
    unread = {"There is a picture and no text. Put what it says in the notes.": pictures} if pictures else {}
    return Converted(text, pages=len(slides), unit="slide", unread_pages=unread)


def _elements(archive: zipfile.ZipFile, part: str) -> Iterator[tuple[str, ElementTree.Element]]:
    """Yield a part's elements with their plain names, keeping no more than a row in memory."""
    with archive.open(part) as file:
        for _, element in ElementTree.iterparse(file):
            yield (tag := element.tag.rpartition("}")[2]), element
            if tag == "row":
                element.clear()


def _has_text(archive: zipfile.ZipFile, part: str) -> bool:
    """Tell whether a part has words, and not only a page's number."""
    return any(tag == "t" and any(map(str.isalpha, e.text or "")) for tag, e in _elements(archive, part))


def _listed(archive: zipfile.ZipFile, index: str, kind: str) -> list[tuple[ElementTree.Element, str]]:
    """Return the sheets or slides that an index lists, in order, each with the part that holds it."""
    folder = dirname(index)
    links = _elements(archive, f"{folder}/_rels/{basename(index)}.rels")
    parts = {link.get("Id"): normpath(join(folder, link.get("Target", ""))).lstrip("/") for _, link in links}
    listed = (entry for tag, entry in _elements(archive, index) if tag == kind and entry.get(_LINK_ID))
    return list(
        {parts[entry.get(_LINK_ID)]: (entry, parts[entry.get(_LINK_ID)]) for entry in listed}.values()
    )
