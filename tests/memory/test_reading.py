"""A document arrives whole, or the loss is named."""

import io
import random
import textwrap
import zipfile

import pytest
from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, TextStringObject

from comitia.memory import Document, Facts, Memory, Source
from comitia.memory.reading.chunking import split
from comitia.memory.reading.files import read
from tests.memory.samples.make import FOLDER, article
from tests.workflows.conftest import WordEmbedder


@pytest.fixture
def memory():
    with Memory(embedder=WordEmbedder(), reranker="none") as memory:
        yield memory


def reading(path):
    documents, report = read(Source(path=str(path), name=path.name), None)
    return documents[0].text if documents else None, report


def chunks_of(text):
    return split(Document(id="a", text=text), "", WordEmbedder())


def sources(entries):
    return [entry.source for entry in entries]


def row(*cells):
    return f"| {' | '.join(cells)} |"


@pytest.mark.parametrize("typesetter", ["pdflatex", "typst", "groff", "libreoffice"])
def test_justified_columns_keep_their_sentences_and_their_one_table(typesetter):
    text, report = reading(FOLDER / f"{typesetter}.pdf")
    chunks = chunks_of(text)
    assert [s for s in article().sentences if not any(s in chunk.text for chunk in chunks)] == []
    table = [row(*cells) for cells in article().table]
    assert [line for line in text.split("\n") if line.startswith("|") and "---" not in line] == table
    assert chunks[-1].heading.endswith("Complaints") and report.failed == []


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_text_that_is_set_sideways_is_read(write_pdf, tmp_path, angle):
    write_pdf("turned.pdf", "It will fit, if it is turned.")
    writer = PdfWriter(clone_from=tmp_path / "turned.pdf")
    writer.pages[0].rotate(angle)
    writer.write("turned.pdf")
    assert reading(tmp_path / "turned.pdf")[0] == "It will fit, if it is turned."


def test_tables_keep_their_rows_however_they_are_ruled():
    text, _ = reading(FOLDER / "tables.pdf")
    assert "The café’s “final” workflow—as we saw—was fine.\n\n1. One thing.\n\n2. Another" in text
    for cells in (["Floor lamp", "", "24"], ["Ann", "40"], ["Bob", "30"]):
        assert row(*cells) in text
    assert row("A long term of art", "A meaning that wraps over some lines of text") in text
    # It goes on over a page, which does not repeat the header.
    parts = [chunk.text for chunk in chunks_of(text) if "P-" in chunk.text]
    assert len(parts) > 1 and all(part.startswith(row("Part", "Price")) for part in parts)
    assert sum(part.count("P-") for part in parts) == 91


def test_scanned_pages_are_named_and_the_typed_one_is_kept(memory, write_pdf, tmp_path):
    write_pdf("cover.pdf", "Annual report")
    Image.new("L", (600, 800), 200).save(scan := io.BytesIO(), "PDF")
    write_pdf("stamp.pdf", "Scanned with an app")
    writer = PdfWriter(clone_from=tmp_path / "cover.pdf")
    for _ in range(3):
        writer.append(scan)
    writer.pages[3].merge_page(PdfWriter(clone_from=tmp_path / "stamp.pdf").pages[0])
    writer.add_blank_page()
    writer.write("report.pdf")

    report = memory.add("report.pdf")

    assert (report.added, report.read) == (["report.pdf"], ["report.pdf, pages 1, 5"])
    [failure] = report.failed
    assert (failure.source, failure.pages) == ("report.pdf, pages 2, 3, 4", [2, 3, 4])
    assert "OCR" in failure.reason and "Annual report" in memory.get("report.pdf").text


def test_a_form_keeps_what_was_typed_and_spaced_letters_stay_one_word(write_pdf, tmp_path):
    write_pdf("form.pdf", ") Tj 1 Tc (Appli) Tj 29 0 Td (cation")
    writer = PdfWriter(clone_from=tmp_path / "form.pdf")
    field = {"/T": "Surname", "/V": "Żuk"}
    writer.add_annotation(
        0,
        DictionaryObject(
            {NameObject(k): TextStringObject(v) for k, v in field.items()}
            | {NameObject("/Subtype"): NameObject("/Widget")}
        ),
    )
    writer.write("form.pdf")
    assert reading(tmp_path / "form.pdf")[0] == "Application\n\nSurname: Żuk"


PRICES = [["Item", "Net", "Gross"], *([f"L-{n}", f"{n}.10", f"{n}.90"] for n in range(91))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", "Our prices:\n" + "\n".join(row(*r) for r in [PRICES[0], ["-" * 300] * 3, *PRICES[1:]])),
        ("a.csv", "\n".join(map(",".join, PRICES))),
        ("a.csv", "\ufeffPrice list;;\r\n;;\r\n" + "\r\n".join(map(";".join, [*PRICES, ["Total", "", "9"]]))),
        ("a.tsv", "\n".join(map("\t".join, [*PRICES[:40], [], *PRICES[40:]]))),
        (
            "a.html",
            "<table><tr><td><h1>Shop</h1><table>" + "".join(f"<tr><td>{'<td>'.join(r)}" for r in PRICES),
        ),
    ],
    ids=["markdown", "csv", "titled-csv", "tsv-with-a-gap", "html-in-a-layout-table"],
)
def test_every_chunk_of_a_table_has_its_header(memory, write, name, content):
    assert memory.add(write(name, content)).failed == []
    parts = [chunk.text for chunk in memory.unextracted() if "L-" in chunk.text]
    assert len(parts) > 2 and all(part.startswith(row(*PRICES[0])) for part in parts)
    assert [line for part in parts for line in part.split("\n") if "L-" in line] == [
        row(*r) for r in PRICES[1:]
    ]
    [passage] = memory.recall("L-77", budget=110).passages
    assert passage.text.startswith(row(*PRICES[0])) and row("L-77", "77.10", "77.90") in passage.text


def test_rows_that_were_extracted_are_told_from_their_neighbours(memory, write):
    memory.add(write("a.csv", "\n".join(map(",".join, PRICES))))
    first, skipped, *rest = memory.unextracted()
    for chunk in (first, *rest):
        memory.add_extracted(chunk, Facts())
    assert memory.unextracted() == [skipped]


def test_a_row_too_wide_for_a_chunk_names_each_cell():
    rows = [["Name", *(f"c{n}" for n in range(150))], ["-"] * 151, ["Dusk", *(f"v{n}" for n in range(150))]]
    chunks = chunks_of("\n".join(row(*cells) for cells in rows))
    assert len(chunks) > 1 and all(chunk.text.startswith("Name: Dusk\n") for chunk in chunks)
    lines = [line for chunk in chunks for line in chunk.text.split("\n")[1:]]
    assert lines == [f"c{n}: v{n}" for n in range(150)]


def test_merged_cells_and_headers_of_two_rows_are_spelt_out(write):
    page = (
        "<table><caption>Sales</caption><tr><th rowspan=2>Shop<th colspan=2>2026<th colspan=2>2027"
        "<tr><th>Spring<th>Fall<th>Spring<th>Fall<tr><td rowspan=2>New<br>York<td>1<td>2<td>3<td>4"
        "<tr><td>5<td>6<td>7<td>8"
    )
    assert [line for line in reading(write("a.html", page))[0].split("\n") if line.strip("|- ")] == [
        "Sales",
        row("Shop", "2026 Spring", "2026 Fall", "2027 Spring", "2027 Fall"),
        row("New York", "1", "2", "3", "4"),
        row("New York", "5", "6", "7", "8"),
    ]


def test_wrapped_or_emphasised_prose_is_cut_between_sentences():
    sentences = [sentence.replace("the ", "**the** ") for sentence in article().sentences]
    text = textwrap.fill(" ".join(sentences * 2), 72, break_on_hyphens=False)
    chunks = chunks_of(text)
    assert all(chunk.text.endswith(".") for chunk in chunks)
    assert " ".join(chunk.text for chunk in chunks).split() == text.split()


def test_a_workbook_is_read_as_it_is_shown_and_the_rest_is_named():
    text, report = reading(FOLDER / "prices.xlsx")
    assert f"Price list\n\n{row('Item', 'Since', 'VAT', 'Code', 'Total')}" in text
    assert row("SKU_1 \\| 2 * 3", "2027-01-02", "23%", "007", "") in text
    assert sources(report.failed) == ["prices.xlsx, sheet Prices, formulas"]
    assert sources(report.ignored) == [
        "prices.xlsx, sheet Prices, hidden rows or columns",
        "prices.xlsx, sheet Costs",
    ]


def test_slides_are_read_with_their_notes_and_a_picture_is_named():
    text, report = reading(FOLDER / "plan.pptx")
    for words in ("# Plan", "Order SKU_7 today.", "Say this aloud.", "In a group.", row("Item", "Price")):
        assert words in text
    assert (report.read, sources(report.failed)) == (["plan.pptx, slides 1, 3"], ["plan.pptx, slide 2"])


def test_a_letter_is_read_without_markup():
    text, report = reading(FOLDER / "letter.docx")
    assert text.startswith(f"Order _x_ from C:\\R&D today.\n\n{row('Item', 'Price')}")
    assert sources(report.ignored) == ["letter.docx, page headers and footers"]


@pytest.mark.parametrize(
    ("declaration", "encoding", "words"),
    [
        ("<meta charset=iso-8859-1>", "cp1252", "“Café” costs €3"),
        ("<meta charset=us-ascii>", "cp1252", "Café"),
        ("<meta http-equiv=Content-Type content='text/html; charset=gb2312'>", "gbk", "朱镕基"),
        ("<meta charset=x-sjis>", "cp932", "①番"),
        ("<meta charset=utf-16>", "utf-8", "Café"),
        ("<meta charset=klingon>", "utf-8", "Café"),
        ("<meta charset=windows-1250>", "utf-8-sig", "Łódź"),
        ("<!-- <meta charset=koi8-r> -->", "utf-8", "Łódź"),
        ("", "cp1252", "São Paulo’s cafés"),
        ("", "cp1250", "Zażółć gęślą jaźń"),
    ],
)
def test_html_is_decoded_as_a_browser_would(write, declaration, encoding, words):
    text, report = reading(write("a.html", f"{declaration}<p>{words}".encode(encoding)))
    assert (text, report.failed) == (words, [])


def test_html_that_lies_about_its_encoding_is_named(write):
    text, report = reading(write("a.html", b"<meta charset=utf-8><p>Caf\xe9 noir"))
    assert text == "Caf\ufffd noir" and "--encoding" in report.failed[0].reason


def test_all_that_a_folder_holds_is_read_or_named(memory, write, tmp_path):
    for name in ("a.md", "b.csv", "logo.png", ".git/config.md", "deep/old.doc"):
        write(f"docs/{name}", "a,b\n1,2")
    (tmp_path / "docs/shared").symlink_to(write("elsewhere/c.md", "Text.").parent)
    report = memory.add("docs")
    assert (report.read, report.failed) == (["docs/a.md", "docs/b.csv"], [])
    assert sources(report.ignored) == ["docs/.git", "docs/deep/old.doc", "docs/logo.png", "docs/shared"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", 'a,b\n"x,1\ny,2', "line 2: a quoted cell does not end"),
        ("a.html", f"<table><tr><td colspan=1000>{'long ' * 1000}", "3,000,000 characters"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0", "password"),
        ("entities.yaml", "[" * 100_000, "levels deep"),
        ("entities.yaml", f"entities: [&a {{name: x, aliases: [{'y,' * 999}]}}{', *a' * 999}]", "aliases"),
        ("a.jsonl", '{"id": 1, "text": "", "x": ' + "[" * 500 + "]" * 500 + "}", "levels deep"),
    ],
    ids=["quote", "spans", "password", "brackets", "aliases", "depth"],
)
def test_what_cannot_be_read_safely_is_refused(write, name, content, words):
    text, report = reading(write(name, content))
    assert text is None and words in report.failed[0].reason


def damaged(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, 1, 9])] = chance.choice(
            [chance.randbytes(1), data[at // 2 :][:20], b""]
        )
    return bytes(data)


@pytest.mark.parametrize("name", ["tables.pdf", "prices.xlsx", "plan.pptx", "letter.docx"])
def test_a_damaged_file_is_read_or_named(write, name):
    chance = random.Random(name)
    for _ in range(6 if name.endswith("pdf") else 25):
        data = damaged((FOLDER / name).read_bytes(), chance)
        if not name.endswith("pdf"):
            with zipfile.ZipFile(FOLDER / name) as old, zipfile.ZipFile(packed := io.BytesIO(), "w") as new:
                for part in old.namelist():
                    new.writestr(
                        part, damaged(old.read(part), chance) if chance.random() < 0.1 else old.read(part)
                    )
            data = packed.getvalue()
        text, report = reading(write(name, data))
        assert text is not None or report.failed


@pytest.mark.parametrize("name", ["a.md", "a.txt", "a.csv", "a.html", "a.jsonl", "entities.yaml"])
def test_any_text_is_read_or_named_and_its_chunks_fit_and_lose_no_word(write, name):
    chance = random.Random(name)
    pieces = [
        *'|-\n\n\n,;"# \t\\{}[]:*&!?.',
        "|-|\n",
        "<table>",
        "<tr>",
        "<td>",
        "<h1>",
        "é",
        "entities",
        "```",
    ]
    for _ in range(60):
        words = [
            chance.choice(pieces) if chance.random() < 0.6 else f" w{n}x "
            for n in range(chance.choice([9, 900]))
        ]
        text, report = reading(write(name, "".join(words)))
        assert text is not None or report.failed or not "".join(words).strip()
        chunks = chunks_of(text or "")
        assert all(0 < len(chunk.with_heading.split()) <= WordEmbedder.max_tokens for chunk in chunks)
        kept = " ".join(chunk.with_heading for chunk in chunks)
        assert [w for w in words if w.startswith(" w") and w in (text or "") and w.strip() not in kept] == []
