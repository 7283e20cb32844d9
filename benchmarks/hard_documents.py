"""Memory's parsers, with their worst texts. A text's length is in proportion to `n`."""

import io
import zipfile

from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from benchmarks.hard_texts import Case, cases, each, from_file
from comitia.memory import Document, Source, parse_facts, parse_queries
from comitia.memory.citations import _OPENING, without_recalled
from comitia.memory.reading.chunking import split
from comitia.memory.reading.files import convert, read
from comitia.memory.text.analysis import analyser, codes
from comitia.memory.text.sentences import sentences


class CountingEmbedder:
    max_tokens = 256

    def count_tokens(self, text):
        return len(text) // 4


def reading(name):
    def parse(path):
        documents, report = read(Source(path=str(path), name=name), None)
        if not documents and report.failed:
            raise ValueError(report.failed[0].reason)

    return from_file(parse, name)


def pdf(content, pages=1):
    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = PdfWriter()
    font = dictionary(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for _ in range(pages):
        page, stream = writer.add_blank_page(600, 800), ContentStream(None, writer)
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F=font))
        stream.set_data(content.encode())
        page.replace_contents(stream)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def printed(line, n):
    return f"BT /F 10 Tf 12 TL 50 700 Td {f'{line} T* ' * n} ET"


def ruled(rows, columns, left=0):
    return "".join(f"{left + 9 * x} {12 * y} 9 12 re S " for y in range(rows) for x in range(columns))


def docx(body):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        space = 'xmlns="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
        archive.writestr("word/document.xml", f"<document {space}><body>{body}</body></document>")
    return file.getvalue()


def paragraph(text):
    return f"<p><r><t>{text}</t></r></p>"


PROSE = {
    "blank_lines": lambda n: "a" + " \n" * n + "b",
    "spaces": lambda n: "End." + " " * n + "b",
    "one_word": lambda n: "a" * n,
    "hyphens": lambda n: "a-" * n,
    "accents": lambda n: "a" + "\u0301" * n + "\u0316" * n,
    "short_lines": lambda n: "a b\n" * (n // 4),
    "sentences": lambda n: "It is so. " * (n // 10),
    "bars": lambda n: "|" * n + "a",
}

CASES = [
    *cases("memory terms", lambda text: (analyser("english").terms(text), codes(text)), 4_000, **PROSE),
    *cases("memory sentences", sentences, 4_000, **PROSE),
    *cases(
        "memory chunks",
        lambda text: split(Document(id="a", text=text), "", CountingEmbedder()),
        25_000,
        **PROSE,
        headings=lambda n: "# a\nb\n" * (n // 30),
        quotes=lambda n: ">" * n,
        references=lambda n: "[a\n" * (n // 10),
        lists=lambda n: "- " * n,
        table_rows=lambda n: "|a|b|\n|-|-|\n" + "|1|2|\n" * (n // 10),
        table_columns=lambda n: "|a" * (n // 25) + "|\n|-|\n" + "|1|\n" * (n // 25),
        tables=lambda n: "|a|\n|-|\n|1|\n\n" * (n // 30),
    ),
    *cases(
        "memory CSV",
        reading("a.csv"),
        rows=lambda n: "a,b\n" + "1,2\n" * n,
        one_wide_row=lambda n: "a,b\n" + "1," * n + "\n" + "1,2\n" * n,
        tables=lambda n: "a,b\n1,2\n\n" * (n // 4),
        open_quote=lambda n: 'a,b\n"' + "x\n" * n,
    ),
    *cases(
        "memory HTML",
        reading("a.html"),
        nesting=lambda n: "<div>" * n,
        formatting=lambda n: each("<b id=#><p>x", n // 4),
        attributes=lambda n: f"<p {each('a#=1 ', n)}>",
        comments=lambda n: "<!--" * n,
        nested_tables=lambda n: "<table><tr><td>a" * n,
        layout_cells=lambda n: "<table><tr>" + "<td><h1>a</h1>" * n,
        line_breaks=lambda n: "<table><tr><td>" + "a<br>" * n,
        rows=lambda n: "<table>" + "<tr><td>a<td>1" * n,
    ),
    *cases(
        "memory facts",
        reading("entities.yaml"),
        200,
        brackets=lambda n: "[" * 10 * n,
        entities=lambda n: "entities:\n" + each("- {name: a#}\n", n),
        aliases=lambda n: f"entities: [&a {{name: x, aliases: [{'y,' * n}]}}{', *a' * n}]",
    ),
    *cases(
        "memory JSON Lines",
        reading("a.jsonl"),
        500,
        lines=lambda n: each('{"id": "#", "text": "a"}\n', n),
        brackets=lambda n: "[" * 10 * n,
    ),
    *cases(
        "memory DOCX",
        lambda data: convert(data, "docx"),
        paragraphs=lambda n: docx(paragraph("a") * n),
        markup=lambda n: docx(paragraph("*a _b [c \\" * n)),
        rows=lambda n: docx(f"<tbl>{f'<tr><tc>{paragraph(1)}</tc></tr>' * n}</tbl>"),
    ),
    *cases(
        "memory PDF",
        lambda data: convert(data, "pdf"),
        100,
        pages=lambda n: pdf(printed("(a b) Tj", 3), n // 10),
        lines=lambda n: pdf(printed("(a b-) Tj", n)),
        one_line=lambda n: pdf(printed(f"({'a ' * 5 * n}) Tj", 1)),
        aligned_cells=lambda n: pdf(printed("[(a) -3000 (1)] TJ", n)),
        ruled_rows=lambda n: pdf(printed("(a) Tj", n) + " " + ruled(n // 2, 2)),
        ruled_grid=lambda n: pdf(printed("(a) Tj", 1) + " " + ruled(int(n**0.5), int(n**0.5))),
        boxes=lambda n: pdf(printed("(a) Tj", n) + " " + "".join(ruled(1, 2, 30 * x) for x in range(n // 2))),
    ),
    Case("memory: unclosed recalled blocks", without_recalled, lambda n: _OPENING * n),
    Case("memory: a reply of braces", parse_queries, lambda n: '{"a":' * n),
    Case(
        "memory: a reply of entities",
        parse_facts,
        lambda n: '{"entities": [{"name": "' + "&#1" * n + '", "type": "a"}]}',
    ),
]
