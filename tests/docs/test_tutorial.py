"""Follows the tutorial from its first file to its last program, and compares what it says will be printed."""

import re
import runpy
from pathlib import Path

from comitia.cli import invoke
from comitia.testing import call
from tests.docs.pages import blocks

# The tests of installing and of the dashboard cover these.
NOT_FOLLOWED = ("mkdir", "python3", "pip", "comitia serve")
WAITING, STOPPED = 4, 3


def test_the_tutorial_does_what_it_says(server, project, model, comitia, monkeypatch, capsys):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    decision = {"is_owed": True, "order_id": "A-2", "cents": 100, "reason": "Broken."}
    model.script("clerk", call("list_orders"), decision)
    model.script("writer", "Sorry.")
    model.script("editor", {"approved": True, "reason": "Good."})
    codes, printed = [], ""

    def follow(words):
        match words:
            case ["comitia", *arguments]:
                codes.append(invoke(arguments))
            case ["export", assignment]:
                monkeypatch.setenv(*assignment.split("="))
            case ["python", program]:
                runpy.run_path(program, run_name="__main__")
            case ["pytest"]:
                names = runpy.run_path("test_squad.py")
                (test,) = (value for name, value in names.items() if name.startswith("test_"))
                (folder := project / "pytest").mkdir()
                with monkeypatch.context() as patch:
                    test(comitia, folder, patch)
                print("1 passed")
            case _:
                raise AssertionError(f"Teach this test to follow {words}.")

    for block in blocks("tutorial"):
        if block.language == "sh":
            for words in block.commands:
                if not " ".join(words).startswith(NOT_FOLLOWED):
                    follow(words)
            printed = " ".join("".join(capsys.readouterr()).split())
        elif block.language == "text":
            for line in block.code.splitlines():
                assert re.search(".*".join(map(re.escape, " ".join(line.split()).split("…"))), printed), (
                    printed
                )
        else:
            Path(re.search(r"`(\S+)`:\s*$", block.lead)[1]).write_text(block.code, encoding="utf-8")

    assert codes == [0, 0, WAITING, 0, STOPPED, 0, 0, WAITING, 0, 0]
    assert "writer" in Path("result/reply.md").read_text()
    assert [file.read_text() for file in project.glob("refund-*.txt")] == ["A-2 100"]
    model.verify()
