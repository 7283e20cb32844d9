import json
import os
import random

import pytest

from comitia.memory import Document, Source, list_sources
from comitia.memory.models.encoders import embedder_named
from comitia.memory.reading.chunking import CHUNK_TOKENS, split


def reasons(report):
    return {failure.source: failure.reason for failure in report.failed}


def test_every_format_is_read(memory, write, write_docx, write_pdf):
    write("docs/a.md", "# Parts\n\nOrder SKU_1 today.")
    write("docs/b.TXT", "Order SKU_2 today.")
    write("docs/c.html", "<script>hidden()</script><h1>Parts</h1><p>Order SKU_3 today.</p>")
    write_docx("docs/d.docx", "Parts", "Order SKU_4 today.")
    write_pdf("docs/e.pdf", "Order SKU_5 today.")
    write("docs/f.jsonl", '{"_id": 7, "title": "Parts", "text": "Order SKU_6 today.", "team": "x"}\n')
    write("docs/entities.yaml", "entities: [{name: 1.10, type: release}]")
    for ignored in ("docs/.git/x.md", "docs/~$d.docx", "docs/logo.png"):
        write(ignored, "ignored")

    assert memory.add("docs").failed == []
    assert {hit.document: (hit.heading, hit.text) for hit in memory.search("order", rerank=False).hits} == {
        "docs/a.md": ("Parts", "Order SKU_1 today."),
        "docs/b.TXT": ("", "Order SKU_2 today."),
        "docs/c.html": ("Parts", "Order SKU_3 today."),
        "docs/d.docx": ("Parts", "Order SKU_4 today."),
        "docs/e.pdf": ("", "Order SKU_5 today."),
        "7": ("Parts", "Order SKU_6 today."),
    }
    assert memory.get("7").metadata == {"team": "x"}
    assert memory.graph().entities[0].name == "1.10"
    assert len(memory.add("docs").unchanged) == 7


@pytest.mark.parametrize("name", ["a.md", "a.html", "a.jsonl"])
def test_a_file_reads_the_same_however_it_is_saved(memory, write, name):
    text = {
        "a.md": "# Café\n\nOlá.\n",
        "a.html": "<p>Olá,\ncafé.</p>\n",
        "a.jsonl": '{"id": 1, "text": "Olá."}\n',
    }[name]
    assert memory.add(write(name, text)).chunks == 1
    windows = text.replace("\n", "\r\n")
    for saved in (windows.encode("utf-8-sig"), windows.encode("utf-16"), text.replace("á", "a\u0301")):
        assert memory.add(write(name, saved)).unchanged
    write(name, text.encode("cp1252"))
    assert name == "a.html" or "--encoding" in reasons(memory.add(name))[name]
    assert memory.add(name, encoding="cp1252").unchanged


def test_what_cannot_be_read_is_named_and_the_rest_goes_on(memory, write, write_pdf, tmp_path):
    write("docs/good.md", "Fine.")
    write("docs/broken.pdf", "not a pdf")
    write("docs/broken.docx", "not a docx")
    write_pdf("docs/scan.pdf", "")
    write_pdf("docs/locked.pdf", "Secret", password="x")
    write("docs/long.txt", "word " * 700_000)
    os.truncate(write("docs/huge.txt", ""), 100_000_001)
    os.mkfifo(tmp_path / "docs/pipe.txt")
    write("docs/entities.yaml", "entities: [{nmae: x}]")
    write(
        "docs/rows.jsonl",
        '{"id": "a", "text": "One."}\n\n{oops\n[1]\n{"id": "b"}\n{"id": "a", "text": "Two."}',
    )
    write("sheet.ods", "x")
    (tmp_path / "empty").mkdir()

    report = memory.add(["docs", "missing.md", "sheet.ods", "empty"])

    assert report.added == ["docs/good.md", "a"]
    expected = {
        "docs/broken.pdf": "cannot be read as PDF",
        "docs/broken.docx": "cannot be read as DOCX",
        "docs/scan.pdf": "OCR",
        "docs/locked.pdf": "password",
        "docs/long.txt": "3,000,000 characters",
        "docs/huge.txt": "100 MB",
        "docs/pipe.txt": "does not read",
        "docs/entities.yaml": "entities.0.name",
        "docs/rows.jsonl, line 3": "not valid JSON",
        "docs/rows.jsonl, line 4": "not an object",
        "docs/rows.jsonl, line 5": "no text",
        "docs/rows.jsonl, id a": "Another text has this id",
        "missing.md": "No such file",
        "sheet.ods": "does not read",
        "empty": "no file that memory reads",
    }
    assert reasons(report).keys() == expected.keys()
    for source, words in expected.items():
        assert words in reasons(report)[source]


def test_a_link_out_of_a_folder_is_not_followed(write, tmp_path):
    write("docs/a.md", "Public.")
    (tmp_path / "docs/b.md").symlink_to(write("private.md", "Private."))
    assert [source.name for source in list_sources("docs")] == ["docs/a.md"]


def test_a_file_has_one_name_however_its_path_is_written(memory, write):
    path = write("docs/a.md", "Fine.")
    assert memory.add([path, "docs", "./docs/../docs/a.md"]).added == ["docs/a.md"]
    assert memory.add(path, "short", root="docs").added == ["a.md"]
    assert memory.forget(path) == ["docs/a.md"]


def test_forgetting_a_folder_takes_only_what_came_from_it(memory, write):
    write("docs/rows.jsonl", '{"id": "row", "text": "One."}')
    write("docs/a.md", "Two.")
    write("docs-old/a.md", "Three.")
    memory.add(["docs", "docs-old"])
    assert memory.forget("docs") == ["docs/a.md", "row"]
    assert [document.id for document in memory.documents()] == ["docs-old/a.md"]


def test_prune_forgets_what_is_gone_but_not_what_is_unreadable(memory, write):
    gone = write("docs/gone.md", "One.")
    write("docs/spoilt.md", "Two.")
    write("other.md", "Three.")
    memory.add(["docs", "other.md"])
    gone.unlink()
    write("docs/spoilt.md", b"caf\xe9 au lait")
    assert memory.add("docs").removed == []
    assert memory.add("docs", prune=True).removed == ["docs/gone.md"]


def test_long_work_reports_progress_and_goes_on_where_it_died(memory):
    documents = [Document(id=str(n), text=f"n{n}") for n in range(300)]

    def die(progress):
        assert 0 < progress.done < progress.total
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        memory.add(documents, progress=die)
    seen = []
    report = memory.add(documents, progress=seen.append)
    assert (len(report.unchanged), len(report.added)) == (256, 44)
    assert seen[-1].done == seen[-1].total


def test_a_long_file_of_lines_is_ingested_a_source_at_a_time(memory, write):
    lines = [json.dumps({"id": n, "text": "é", "pad": "x" * 9000}) for n in range(30)]
    sources = list_sources(write("rows.jsonl", "\n".join([*lines, "oops"])))
    reports = [memory.add(Source.model_validate_json(source.model_dump_json())) for source in sources]
    assert len(reports) == 3
    assert [id for report in reports for id in report.added] == [str(n) for n in range(30)]
    assert list(reasons(reports[-1])) == ["rows.jsonl, line 31"]


@pytest.fixture
def embedder():
    return embedder_named(os.environ["COMITIA_EMBEDDER"])


def test_chunks_follow_headings(embedder):
    text = "Intro.\n# Voice\n## Tone\nWarm.\n```sh\n# not a heading\n```\n## Empty\n\nClaims\n======\nFew."
    assert [(c.heading, c.text) for c in split(Document(id="a", text=text), "", embedder)] == [
        ("", "Intro."),
        ("Voice > Tone", "Warm.\n```sh\n# not a heading\n```"),
        ("Voice", "## Empty"),
        ("Claims", "Few."),
    ]


@pytest.mark.parametrize("seed", range(6))
def test_chunks_fit_the_embedder_and_lose_no_word(embedder, seed):
    chance = random.Random(seed)
    joints = [" "] * 60 + [". "] * 5 + ["\n", "\n\n", "\n- ", "\n## ", "。", " żółć "]
    words = [f"w{n}x" for n in range(500)]
    text = "".join(word + chance.choice(joints) for word in words)
    chunks = split(Document(id="a", text=text, markdown=seed % 2 == 0), "", embedder)

    assert all(embedder.count_tokens(chunk.with_heading) <= CHUNK_TOKENS for chunk in chunks)
    assert all(text[chunk.start :].startswith(chunk.text) for chunk in chunks)
    kept = " ".join(chunk.with_heading for chunk in chunks)
    assert [word for word in words if word not in kept] == []
