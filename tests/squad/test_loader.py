import json
import sys
import unicodedata

import pytest

from comitia.squad.agent import Agent
from comitia.squad.base import SquadError
from comitia.squad.budget import Budget
from comitia.squad.checks.soundness import find_warnings
from comitia.squad.limits import MAX_FILE_BYTES
from comitia.squad.loading.files import load_squad, load_squads, locate, read_squad
from comitia.squad.patterns import Approval, Parallel, Pipeline, Review
from comitia.squad.squad import Squad
from comitia.squad.tools.tool import tool

LAUNCH_POST = """\
name: launch-post
budget: {usd: 0.50}
agents:
  market: {instructions: Research the buyers., tier: fast}
  tech:   {instructions: Research the product., tier: fast}
  writer: {instructions: Write the post., memory: brand}
  editor: {instructions: Check facts and voice.}
flow:
  pipeline:
    - parallel: {branches: [market, tech]}
    - review: {producer: writer, reviewer: editor, max_rounds: 3}
    - approval: {prompt: "Publish this post?", timeout: 3d}
"""
ACCENTED = "name: café\nagents:\n  żółw:\n    instructions: |\n      Écris 🙂\n      bien.\nflow: żółw\n"


def test_python_and_yaml_give_the_same_squad(write):
    market = Agent("market", "Research the buyers.", tier="fast")
    tech = Agent("tech", "Research the product.", tier="fast")
    writer = Agent("writer", "Write the post.", memory="brand")
    editor = Agent("editor", "Check facts and voice.")
    gate = Approval("Publish this post?", timeout="3d")
    flow = Pipeline(Parallel(market, tech), Review(writer, editor, max_rounds=3), gate)
    assert load_squad(write(LAUNCH_POST)) == Squad(name="launch-post", budget=Budget(usd=0.5), flow=flow)


@pytest.mark.parametrize(
    "saved",
    [
        ACCENTED.encode("utf-8-sig"),
        ACCENTED.encode("utf-16"),
        ACCENTED.replace("\n", "\r\n").encode(),
        unicodedata.normalize("NFD", ACCENTED).encode(),
        f"\n\n---\n{ACCENTED}---\n".encode(),
        json.dumps(
            {"name": "café", "agents": {"żółw": {"instructions": "Écris 🙂\nbien.\n"}}, "flow": "żółw"},
            indent="\t",
        ).encode(),
    ],
    ids=["bom", "utf-16", "crlf", "nfd", "markers", "json"],
)
def test_a_file_reads_the_same_however_it_is_saved(write, saved):
    assert load_squad(write(saved)) == Squad(name="café", flow=Agent("żółw", "Écris 🙂\nbien.\n"))


@pytest.mark.parametrize("header", ["", "%YAML 1.1\n---\n"])
def test_yes_no_and_dates_stay_text(write, header):
    text = (
        "name: no\nagents: {on: {instructions: 2026-01-02}}\nflow: {vote: {voters: [on], choices: [yes, no]}}"
    )
    squad = load_squad(write(header + text))
    assert (squad.name, squad.flow.choices) == ("no", ("yes", "no"))
    assert squad.agents["on"].instructions == "2026-01-02"


def test_aliases_and_merges_share_settings(write):
    text = (
        "name: x\nflow: b\nagents:\n  a: &a {instructions: A., tier: fast}\n  b: {instructions: B., <<: *a}"
    )
    assert load_squad(write(text)).agents["b"] == Agent("b", "B.", tier="fast")


@pytest.mark.parametrize(
    ("old", "new", "line", "says"),
    [
        ("[market, tech]", "[market,\n        teck]", 11, "Did you mean 'tech'?"),
        ("reviewer: editor", "reviewer: edtor", 11, "Did you mean 'editor'?"),
        ("max_rounds", "max_round", 11, "Did you mean 'max_rounds'?"),
        ("- review:", "- reveiw:", 11, "Did you mean 'review'?"),
        ("buyers., tier: fast", "buyers., tier: fats", 4, "Did you mean 'fast'?"),
        ("memory: brand", "tools: [search]", 6, "Unknown tool 'search'. Define it under @tool"),
        ("memory: brand", "tools: search", 6, "should be a list"),
        ("memory: brand", "role: reviwer", 6, "Did you mean 'reviewer'?"),
        ("  editor:", "  writer:", 7, "given twice, here and on line 6"),
        ("  editor:", "\teditor:", 7, "tab"),
        ("Check facts and voice.", "' '", 7, "blank"),
        ("Check facts and voice.", "{{voice}}", 7, "key must be text"),
        ("Check facts and voice.", "!include voice.md", 7, "tag '!include'"),
        ("Check facts and voice.", "*voice", 7, "undefined alias"),
        ("Check facts and voice.", "Check\x07", 7, "not valid YAML"),
        ("{instructions: Check facts and voice.}", "{tier: fast}", 7, "'instructions' is required"),
        ("{usd: 0.50}", "{usd: 0.50", 3, "from line 2"),
        ("0.50", "$0.50", 2, "should be a valid number, not '$0.50'"),
        ("name: launch", "```yaml\nname: launch", 1, "Markdown fence"),
        ("name: launch", "name:\xa0launch", 1, "non-breaking space"),
        ("0.50", "", 2, "cap is blank"),
        ("0.50", ".inf", 2, "not a JSON value"),
        ("3d", "3 days", 12, "not a duration"),
        ("3d}\n", "3d}\n---\nname: other\n", 14, "second document"),
        (LAUNCH_POST, "# Nothing yet.\n", 1, "empty"),
        (LAUNCH_POST, "- a\n", 1, "A squad is a mapping"),
    ],
)
def test_a_mistake_names_its_file_line_and_remedy(write, mistake, old, new, line, says):
    path = write(LAUNCH_POST.replace(old, new))
    problem = mistake(load_squad, path)
    assert str(problem).startswith(f"{path}:{line}: ")
    assert says in problem.message


def test_all_mistakes_are_listed_in_order(write):
    with pytest.raises(SquadError) as raised:
        load_squad(write(LAUNCH_POST.replace("tech]", "x]").replace("memory: brand", "remember: true")))
    assert [problem.line for problem in raised.value.problems] == [6, 10]


def test_a_warning_can_be_given_its_line(write):
    path = write(LAUNCH_POST.replace(", tech]", "]"))
    assert [warning.line for warning in locate(path, find_warnings(load_squad(path)))] == [5]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "values"),
        (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 100}]", "KB of text"),
        ("flow: &a {pipeline: [*a]}", "contains itself"),
        ("a: &a {<<: *a}", "contains itself"),
        ("flow: " + "[" * 2000, "levels deep"),
        ("#" * (MAX_FILE_BYTES + 1), "over 512 KB"),
        ("name: café".encode("latin-1"), "Save it as UTF-8"),
        (f"name: x\nflow: {{parallel: [{'a, ' * 101}]}}", "1 to 100 nodes"),
    ],
    ids=["aliases", "long aliases", "cycle", "merge cycle", "deep", "large", "latin-1", "wide"],
)
def test_a_file_past_a_limit_is_refused(write, mistake, content, says):
    assert says in mistake(load_squad, write(content)).message


def test_a_missing_file_suggests_its_neighbour(write, mistake):
    assert "Did you mean 'squad.yaml'?" in str(mistake(load_squad, write("").with_name("sqad.yaml")))


SAYS_ITS_WORD = "import words\nfrom comitia import tool\n@tool\ndef say(): return words.WORD"


def test_each_tools_file_runs_once_with_its_own_siblings(write, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for folder in ("a", "b"):
        write(f"WORD = {folder!r}", f"{folder}/words.py")
        write(SAYS_ITS_WORD, f"{folder}/tools.py")
        write(f"name: {folder}\nflow: say", f"{folder}/squad.yaml")
    first, second = load_squads([tmp_path])
    assert [squad.code.tools["say"]() for squad in (first, second)] == ["a", "b"]
    assert load_squad(tmp_path / "a/squad.yaml").code.tools["say"] is first.code.tools["say"]


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("x = 1\ndef broken(:\n", "SyntaxError"),
        ("import os\nos.environ['COMITIA_ABSENT']\n", "KeyError: 'COMITIA_ABSENT'"),
        ("import sys\nsys.exit(3)\n", "SystemExit"),
        ("from comitia import tool\n@tool(attempts=2)\ndef pay(): ...\n", "idempotent=True"),
    ],
)
def test_a_broken_tools_file_names_its_line_and_can_be_mended(write, mistake, source, says):
    tools, path = write(source, "tools.py"), write(LAUNCH_POST)
    problem = mistake(load_squad, path)
    assert (problem.file, problem.line) == (str(tools), 2)
    assert says in problem.message
    write("", "tools.py")
    assert load_squad(path).name == "launch-post"


def test_a_file_can_name_tools_given_in_python(write):
    @tool
    def greet(): ...

    assert load_squad(write("name: x\nflow: greet"), tools=[greet]).code.tools == {"greet": greet}


def test_a_folder_gives_only_its_squads(write, tmp_path):
    path = write(LAUNCH_POST, "deep/post.yml")
    write('{"$schema": "squad.schema.json", "name": "gate", "flow": {"approval": null}}', "gate.json")
    write(LAUNCH_POST, ".comitia/copy.yaml")
    write("name: CI\njobs: {flow: 1}\n", "ci.yaml")
    write('[{"flow": 3}]', "data.json")
    assert [squad.name for squad in load_squads([tmp_path, path])] == ["gate", "launch-post"]


def test_a_folder_reports_broken_squads_twins_and_emptiness(write, tmp_path, mistake):
    assert "no squad file" in mistake(load_squads, [tmp_path]).message
    first = write(LAUNCH_POST, "a.yaml")
    write(LAUNCH_POST, "b.yaml")
    assert f"{first} is also named 'launch-post'" in mistake(load_squads, [tmp_path]).message
    write(LAUNCH_POST.replace("flow:", "flwo:"), "b.yaml")
    assert "Did you mean 'flow'?" in mistake(load_squads, [tmp_path]).message


def test_workflow_input_loads_no_code(write, tmp_path, monkeypatch):
    write("raise RuntimeError", "tools.py")
    monkeypatch.chdir(tmp_path)
    assert read_squad({"name": "x", "flow": "tools.publish"}).code.tools == {}


@pytest.mark.parametrize(
    ("levels", "says"), [(21, "over 20 nodes deep"), (49, "nodes deep"), (50_000, "levels")]
)
def test_deep_workflow_input_is_refused(mistake, levels, says):
    flow = "a"
    for _ in range(levels):
        flow = {"pipeline": [flow]}
    assert says in mistake(read_squad, {"name": "x", "flow": flow}).message
