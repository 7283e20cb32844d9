"""Read a web page as Markdown, decoded and parsed as a browser would."""

import turbohtml
from turbohtml import Element, Markdown

from comitia.memory.reading.converted import MAX_DOCUMENT_CHARACTERS, TOO_LONG, Converted, UnreadableError
from comitia.memory.reading.tables import markdown_table

_TABLE_PARTS = "caption, thead, tbody, tfoot, tr, th, td"


def read_html(page: bytes | str) -> Converted:
    document = turbohtml.parse(page, detect_encoding=True, positions=False)
    # A table that holds headings or other tables lays out the page, and its cells are ordinary blocks.
    for inner in document.select("td table, td h1, td h2, td h3"):
        while inner.parent and (table := inner.parent.closest("table")):
            _dissolve(table)
    for line_break in document.select("td br, th br, td p, th p, td li, td div"):
        line_break.insert_before(turbohtml.Text(" "))
    room = MAX_DOCUMENT_CHARACTERS

    def write_table(table: Element, _: str) -> str:
        nonlocal room
        rows = table.rows()
        # A cell is copied to each place that it spans, so a small page can make a vast table.
        if (room := room - sum(len(cell) + 1 for row in rows for cell in row)) < 0:
            raise UnreadableError(TOO_LONG)
        captions = [caption.text.strip() for caption in table.select("caption")]
        return "\n\n".join(["", *captions, markdown_table(rows), ""])

    text = document.to_markdown(
        Markdown(
            # Marks and escapes would break words, and codes such as SKU_42.
            inline=Markdown.Inline(strong="", emphasis=""),
            escaping=Markdown.Escaping(mode="none", asterisks=False, underscores=False),
            images=Markdown.Images(mode="alt"),
            converters={"table": write_table},
        )
    )
    if isinstance(page, bytes) and "\ufffd" in text and "\ufffd".encode() not in page:
        reason = f"They are not {document.encoding}. Name the page's encoding, as in --encoding cp1252."
        return Converted(text, unread={"some characters": reason})
    return Converted(text)


def _dissolve(table: Element) -> None:
    parts = [table]
    for part in parts:
        part.tag = "div"
        parts += [
            child for child in part.children if isinstance(child, Element) and child.matches(_TABLE_PARTS)
        ]
