from pathlib import Path

from comitia import load_squad

MAIL = """
name: mail
agents:
  writer: {instructions: Write.}
flow: {pipeline: [writer, send]}
"""
TOOLS = """
from pathlib import Path
from comitia import tool

@tool
def send(text: str) -> str:
    with Path("sent.txt").open("a") as file:
        file.write(text + "|")
    return "Sent: " + text
"""


def test_a_what_if_is_tried_dry_made_real_and_exported(cli, server, model, comitia):
    Path("mail.yaml").write_text(MAIL)
    Path("tools.py").write_text(TOOLS)
    Path("draft.md").write_bytes("Cześć\r\nAna\r".encode("utf-8-sig"))
    model.script("writer", "Hello")
    cli("run", "mail.yaml", "Write", "--id", "mail-what-if")
    assert "STEP=FILE" in cli("resume", "mail-what-if", "--set", "writer", code=2).err
    assert "Cannot read lost.md" in cli("resume", "mail-what-if", "--set", "writer=lost.md", code=2).err
    assert "Did you mean" in cli("resume", "mail-what-if", "--set", "pipeline/writr=draft.md", code=2).err

    dry = cli("resume", "mail-what-if", "--set", "writer=draft.md", "--dry", "--json")
    assert dry.json["dry"] and "This was a dry run" in dry.err
    shown = cli("show", dry.json["run_id"][-12:]).out
    assert all(words in shown for words in ("dry run: no tool acts", "output set", "got a placeholder"))
    assert "mail (dry run)" in cli("list").out
    assert "is a dry run" in cli("export", dry.json["run_id"], code=2).err
    assert cli("resume", "mail-what-if", "--set", "writer=draft.md").out == "Sent: Cześć\nAna\n"
    assert Path("sent.txt").read_text() == "Hello|Cześć\nAna|"
    [group] = cli("list", "--by", "definition", "--json").json
    assert group["runs"] == 2 and group["definition"] in cli("cost", "--by", "definition").out

    file = cli("export", "mail-what-if", "--json").json["file"]
    assert comitia.replay(file, load_squad("mail.yaml")).result.output == "Sent: Cześć\nAna"
    assert Path("sent.txt").read_text() == "Hello|Cześć\nAna|" and len(model.requests) == 1
