"""`--input` files, as people save them."""

import csv
import io
import json
import random
import sys

import pytest

from comitia.errors import InputError
from comitia.formats import inputs, read_input

TABLE = "id,name,text\n1,José,Late parcel\n2,Zoë,Refund\n"
ROWS = [{"id": "1", "name": "José", "text": "Late parcel"}, {"id": "2", "name": "Zoë", "text": "Refund"}]


@pytest.fixture
def read(tmp_path):
    def save_and_read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_input(tmp_path / name)

    return save_and_read


@pytest.mark.parametrize(
    "saved",
    [
        TABLE.encode("utf-8-sig"),
        TABLE.replace(",", "\t").encode("utf-16"),
        TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace("\n", "\n,,\n \n"),
        TABLE.replace("\n", ",\n"),
        TABLE.replace(",", ";"),
        TABLE.replace(",", ", "),
        "sep=|\r\n" + TABLE.replace(",", "|"),
        "Tickets, March\n\n" + TABLE.replace(",", ";"),
        "Tickets,,\n" + TABLE,
        "# exported today\n" + TABLE,
        "Exported,2026-01-01\nBy,Ann\n\n" + TABLE,
        TABLE.replace("2,", "id,name,text\n2,"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, saved):
    assert read("t.CSV", saved) == ROWS


@pytest.mark.parametrize(
    ("name", "saved", "value"),
    [
        ("t.csv", "a,b\n007\nNaN,1e3\n", [{"a": "007", "b": ""}, {"a": "NaN", "b": "1e3"}]),
        ("t.csv", ",a\n0,x\n", [{"column_1": "0", "a": "x"}]),
        ("t.csv", "text\na\n\nb; c\nd\n", [{"text": "a"}, {"text": "b; c"}, {"text": "d"}]),
        ("t.csv", "a;b\n1,5;2,5\n", [{"a": "1,5", "b": "2,5"}]),
        ("t.csv", "a,b\n", []),
        ("t.txt", "a\tb\n1\t2\n", [{"a": "1", "b": "2"}]),
        ("t.json", '{"a":\r\n"é"}'.encode("utf-16"), {"a": "é"}),
        ("t.json", '"\\ud800 \\ud83d\\ude42"', "\ufffd 🙂"),
        ("t.json", '{"a": 1}\n{"a": 2}\n', [{"a": 1}, {"a": 2}]),
        ("t.jsonl", '\ufeff{"a": "x\u2028y"}\r\n\r\n', [{"a": "x\u2028y"}]),
        ("t.jsonl", '[\n{"a": 1}\n]', [{"a": 1}]),
    ],
)
def test_values_are_read_as_written(read, name, saved, value):
    assert read(name, saved) == value


@pytest.mark.parametrize(
    ("name", "saved", "cause"),
    [
        ("t.csv", TABLE.encode("cp1252"), "line 2.*UTF-8"),
        ("t.csv", "a,a\n1,2\n", "2 columns are called 'a'"),
        ("t.csv", "a,b\n1,2\n3,4,5\n", "line 3: 3 cells"),
        ("t.csv", 'a,b\n1,"open\n3,4\n', "line 2: a quoted cell"),
        ("t.csv", "text\nHello, you\nBye, now\n", "title or the header"),
        ("t.csv", "Tickets\nid;text\n1;Hi\n", "title or the header"),
        ("t.csv", "a,b;c\n1,2;3\n", "sep="),
        ("t.csv", "Who,,What\n" + TABLE, "one header row"),
        ("t.csv", "id,cost\n,$\n1,5\n", "line 2.*units"),
        ("t.csv", "id,cost\n1,5\nTotal,5\n", "line 3.*totals"),
        ("t.csv", ",,\n", "no header"),
        ("t.csv", "a," * 1001, "columns"),
        ("t.xlsx", b"PK\x03\x04", "workbook"),
        ("t.yaml", "a: 1, 2\nb: 3, 4\n", "format"),
        ("t.json", " \n", "empty"),
        ("t.json", "```json\n{}\n```", "code fence"),
        ("t.json", '{"a": 1, "a": 2}', "'a' appears twice"),
        ("t.json", "[NaN]", "NaN"),
        ("t.json", "[1e999]", "1e999"),
        ("t.json", "[" * 65 + "]" * 65, "64 levels"),
        ("t.json", "[" * 100_000, "64 levels"),
        ("t.jsonl", "{}\n\n{,}\n", "line 3"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_doubtful_file_is_refused_with_the_cause(read, name, saved, cause):
    with pytest.raises(InputError, match=cause):
        read(name, saved)


def test_a_missing_or_oversized_file_is_refused(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        read_input(tmp_path / "absent.csv")
    monkeypatch.setattr(inputs, "MAX_INPUT_BYTES", 10)
    with pytest.raises(InputError, match="over the limit"):
        read("t.csv", TABLE)


@pytest.mark.parametrize("piped", [TABLE, json.dumps(ROWS, indent=2), "\n".join(map(json.dumps, ROWS))])
def test_standard_input_is_told_by_its_content(monkeypatch, piped):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
    assert read_input("-") == ROWS


def test_any_table_that_csv_writes_is_read_back_or_refused_but_never_misread(read):
    rng = random.Random(7)
    refused = 0
    for _ in range(1000):
        names = [f"c{index}" for index in range(rng.randint(1, 4))]
        rows = [
            {name: "x" + "".join(rng.choices('aé1 ,;|\t"\n', k=rng.randint(0, 6))) for name in names}
            for _ in range(rng.randint(1, 6))
        ]
        saved = io.StringIO()
        writer = csv.DictWriter(saved, names, delimiter=rng.choice(",;\t") if len(names) > 1 else ",")
        writer.writeheader()
        writer.writerows(rows)
        try:
            assert read("t.csv", saved.getvalue()) == rows
        except InputError:
            refused += 1
    assert refused < 20
