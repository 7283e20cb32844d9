"""What leaves Comitia: files, their names, and text for a terminal."""

import csv
import io
import json

import pytest

from comitia.errors import InputError
from comitia.formats import render_file, safe_name, terminal_text, to_csv, write_files


def table(data):
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def test_the_results_of_each_become_plain_columns():
    rows = [
        {"item": {"id": "1", "ok": "é"}, "output": None, "ok": False},
        {"item": {"id": "2", "ok": "b\nc"}, "output": {"tags": ["x"], "cost": -1.5}, "ok": True},
    ]
    assert table(to_csv(rows)) == [
        ["id", "item.ok", "output.tags", "output.cost", "ok"],
        ["1", "é", "", "", "false"],
        ["2", "b\nc", '["x"]', "-1.5", "true"],
    ]
    assert to_csv(rows).startswith(b"\xef\xbb\xbf")


def test_no_value_is_lost_to_a_clash_of_names_or_a_row_that_is_no_dict():
    assert table(to_csv([{"a.b": 1, "a": {"b": 2}}, 3])) == [
        ["a.b", "a.b (2)", "value"],
        ["1", "2", ""],
        ["", "", "3"],
    ]
    assert to_csv([]) == b""


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t1", "＝1"])
def test_a_formula_stays_text_in_a_cell_a_header_and_a_models_own_csv(formula):
    assert table(to_csv([{formula: formula, "n": "-5"}])) == [[f"'{formula}", "n"], [f"'{formula}", "-5"]]
    assert table(render_file("t.csv", f"a\n{formula}\n")) == [["a"], [f"'{formula}"]]


def test_a_file_is_rendered_by_its_suffix():
    assert render_file("post.md", "é\r\n no end") == "é\r\n no end".encode()
    assert render_file("t.csv", "a,b\n1,2") == b"a,b\n1,2"
    assert render_file("t.CSV", [{"a": 1}]) == b"a\r\n1\r\n"
    assert render_file("t.jsonl", [{"a": 1}, "b"]) == b'{"a": 1}\n"b"\n'
    assert render_file("t.json", '{"a":1}') == b'{"a":1}'
    assert json.loads(render_file("t.json", "prose\ud800")) == "prose\ufffd"
    assert json.loads(render_file("t.txt", {"a": 1})) == {"a": 1}


@pytest.mark.parametrize(
    "name", ["", ".", "a/", "../a", "a/../../b", "/a", "C:a", "a\\b", "a\0", "NUL.txt", "a/.. ", "é" * 128]
)
def test_an_unsafe_name_is_refused(name):
    with pytest.raises(InputError, match="cannot be a file name"):
        safe_name(name)


def test_files_are_written_in_subfolders_and_replaced(tmp_path):
    for content in (b"old", b"new"):
        assert write_files(tmp_path, {"./报告//a..b.md": content}) == [tmp_path / "报告/a..b.md"]
    assert [path.read_bytes() for path in (tmp_path / "报告").iterdir()] == [b"new"]
    with pytest.raises(InputError, match="Cannot write"):
        write_files(tmp_path, {"报告": b""})


@pytest.mark.parametrize("name", ["link", "link/file"])
def test_a_link_out_of_the_folder_stops_every_write(tmp_path, name):
    folder, outside = tmp_path / "out", tmp_path / "outside"
    folder.mkdir()
    outside.mkdir()
    (folder / "link").symlink_to(outside)
    with pytest.raises(InputError, match="link leads"):
        write_files(folder, {"fine": b"", name: b""})
    assert (list(outside.iterdir()), (folder / "fine").exists()) == ([], False)


def test_a_terminal_shows_controls_instead_of_obeying_them():
    assert terminal_text("\x1b[2J\x9b\rok\u202e\ud800") == r"\x1b[2J\x9b\rok\u202e\ud800"
    assert terminal_text("é\t👩‍💻\r\n") == "é\t👩‍💻\n"
