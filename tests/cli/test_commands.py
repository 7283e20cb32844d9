"""Commands in this process, on a real server."""

import json
import shlex
from pathlib import Path

import pytest

from comitia.testing import HttpError, call

PUBLISH = '''
from comitia import ToolContext, tool

@tool
def publish(post: str, ctx: ToolContext) -> list[dict]:
    """Publish."""
    print("noise from a tool")
    return [{"post": post, "customer": ctx.context["customer"]}]
'''


def test_a_run_is_left_waiting_revised_and_approved_with_an_edit(cli, server, model, monkeypatch):
    model.script("writer", "[red]One\x1b[2J", "Two")
    waiting = cli("run", "post.yaml", "Write", "--id", "p", code=4)
    assert "[red]One\\x1b[2J" in waiting.out
    revise = next(line for line in waiting.out.splitlines() if "comitia revise" in line)
    state = cli(*shlex.split(revise)[1:], "--json", code=4).json
    assert [gate["subject"] for gate in state["pending_approvals"]] == ["Two"]
    assert "already revised" in cli(*shlex.split(revise)[1:], code=2).err

    monkeypatch.delenv("ANTHROPIC_API_KEY")
    Path("post.yaml").write_text("flow: [")
    Path("edit.md").write_bytes("\ufeffTrzy\r\nżółć".encode())
    done = cli("approve", "p", "--by", "ana", "-m", "Fine", "--edit-file", "edit.md", "--out", "out")
    assert done.out == "Trzy\nżółć\n"
    assert "keeps the definition" in done.err
    assert "ANTHROPIC_API_KEY" not in done.err
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == dict.fromkeys(
        ["post.md", "output.txt"], "Trzy\nżółć"
    )

    monkeypatch.delenv("TEMPORAL_ADDRESS")
    assert "approve by ana with an edit: Fine" in cli("show", "p").out
    assert "what to change" in cli("show", "p", "--step", "pipeline").out
    assert "Did you mean 'writer'" in cli("show", "p", "--step", "writr", code=2).err
    assert cli("status", "p", "--json").json["usage"]["calls"] == 2
    assert "has ended" in cli("reject", "p", code=2).err
    model.verify()


def test_tools_context_and_a_list_as_csv(cli, server, model):
    Path("tools.py").write_text(PUBLISH)
    Path("post.yaml").write_text(Path("post.yaml").read_text() + "    - publish\n")
    model.script("writer", "Hello")
    cli("run", "post.yaml", "Write", "--id", "t", "--context", "customer=007", code=4)
    assert cli("approve", "t", "--json", "--out", "out").json["output"] == [
        {"post": "Hello", "customer": "007"}
    ]
    assert Path("out/output.csv").read_text() == "post,customer\nHello,007\n"
    assert len(cli("list", "--context", "customer=007", "--status", "completed", "--json").json) == 1
    assert cli("list", "--context", "customer=7", "--json").json == []


def test_a_run_goes_on_after_a_failure_a_spent_budget_and_a_cancellation(cli, server, model):
    model.script("writer", HttpError(400), "Draft")
    failed = cli("run", "post.yaml", "Write", "--id", "r", "--json", code=1)
    assert failed.json["error"]["kind"] == "ModelRejected"
    spent = cli("resume", "r", "--budget", "calls=0", "--json", code=3)
    assert spent.json["stop_reason"] == "budget_exceeded"
    cli("resume", "r", "--budget", "calls=5", code=4)
    assert "still open" in cli("resume", "r", "--from", "writer", code=2).err
    assert cli("cancel", "r", "--json").json["status"] == "cancelled"
    Path("edited.yaml").write_text(Path("post.yaml").read_text().partition("    - approval")[0])
    assert cli("resume", "r", "--squad", "edited.yaml").out == "Draft\n"
    model.verify()


def test_a_budget_gate_and_a_price(cli, server, model):
    model.script("writer", "Draft")
    run = ("run", "post.yaml", "Write", "--model", "local")
    assert "--price" in cli(*run, code=2).err
    waiting = cli(*run, "--price", "1,2", "--id", "b", "--budget", "calls=0,on_exceeded=ask", code=4)
    approve = next(line for line in waiting.out.splitlines() if "comitia approve" in line)
    usage = cli(*shlex.split(approve)[1:], "--json", code=4).json["usage"]
    assert usage["usd"] == pytest.approx((usage["input_tokens"] + 2 * usage["output_tokens"]) / 1e6)
    assert cli("reject", "b", "--json", code=3).json["stop_reason"] == "rejected"


def test_with_no_key_it_rehearses_and_says_so_everywhere(cli, server, model, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert "--rehearse" in cli("run", "post.yaml", "Write", code=2).err
    assert cli("list", "--json").json == []
    assert "rehearsal" in cli("run", "post.yaml", "Write", "--rehearse", "--id", "h", code=4).out
    assert "rehearsal" in cli("approve", "h").err
    for command in (["list"], ["status", "h"], ["show", "h"]):
        assert "rehearsal" in cli(*command).out
    assert model.requests == []


def test_a_conversation(cli, server, model):
    squad = {
        "name": "chat",
        "agents": {"desk": {"instructions": "Help."}, "till": {"instructions": "Bill."}},
        "flow": {"swarm": {"entry": "desk", "handoffs": {"desk": ["till"]}, "interactive": True}},
    }
    Path("chat.json").write_text(json.dumps(squad))
    model.script("desk", "How can I help?", "Of course.")
    waiting = cli("run", "chat.json", "Hello", "--id", "c", code=4)
    assert "How can I help?" in waiting.out
    assert "comitia say" in waiting.out
    for _ in range(2):
        assert cli("say", "c", "A refund, please", "--id", "m", "--by", "ana").out == "Of course.\n"
    assert cli("say", "c", "--end", "--json").json["stop_reason"] == "done"
    assert cli("say", "c", "A refund, please", "--id", "m").out == "Of course.\n"
    assert "has ended" in cli("say", "c", "More", "--id", "new", code=2).err
    assert "2  ana: A refund, please" in cli("show", "c").out
    assert cli("stream", "c").out == "How can I help?\nOf course.\n"
    events = [json.loads(line) for line in cli("stream", "c", "--after", "2", "--json").out.splitlines()]
    assert (next(event["number"] for event in events if event["number"]), events[-1]["kind"]) == (3, "end")


def test_start_needs_a_server_and_warns_of_no_worker(cli, temporal_address, monkeypatch):
    assert "comitia up post.yaml" in cli("start", "post.yaml", "Write", code=1).err
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_address)
    started = cli("start", "post.yaml", "Write", "--task-queue", "nobody", "--json")
    assert started.json["status"] == "pending"
    assert "No worker polls" in started.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--budget", "usd=lots"], "--budget usd"),
        (["--budget", "usd=nan"], "--budget usd"),
        (["--budget", "call=1"], "Did you mean 'calls'"),
        (["--budget", "usd=1,5"], "each cap once"),
        (["--context", "customer"], "KEY=VALUE"),
        (["--context", "n:=x"], "takes JSON"),
        (["--price", "1,2"], "--model"),
        (["--input", "missing.csv"], "missing.csv"),
        (["--out", "post.yaml"], "is a file"),
    ],
)
def test_bad_options_are_named_before_anything_starts(cli, project, arguments, words):
    assert words in cli("run", "post.yaml", "Write", "--json", *arguments, code=2).json["error"]["message"]
    assert not (project / "home").exists()


def test_init_never_overwrites_and_check_draws_it(cli):
    cli("init", "my shop")
    assert "Model calls in a run: 2 to" in cli("check", "my shop").out
    assert cli("check", "my shop/squad.yaml", "--mermaid").out.startswith("flowchart")
    assert cli("check", "--schema").json == json.loads(Path("my shop/squad.schema.json").read_text())
    Path("my shop/tools.py").write_text("mine")
    cli("init", "my shop", code=2)
    assert Path("my shop/tools.py").read_text() == "mine"


def test_check_gives_lines(cli):
    sound = Path("post.yaml").read_text()
    Path("post.yaml").write_text(sound.replace("agents:", "agents:\n  idle: {instructions: Rest.}"))
    assert "post.yaml:5" in cli("check", "post.yaml").err
    Path("post.yaml").write_text(sound.replace("- writer", "- writr"))
    assert cli("check", "post.yaml", "--json", code=2).json["error"]["problems"][0]["line"] == 8


def test_strict_refuses_an_id_that_another_request_has_and_force_closes_its_run(cli, server, model):
    model.always("writer", "Draft")
    post = ("run", "post.yaml", "Write", "--id", "taken")
    cli(*post, "--context", "tenant=a", code=4)
    assert "differs in its context" in cli(*post, "--context", "tenant=b", "--strict", code=2).err
    assert "--strict" in cli(*post, "--context", "tenant=b", code=4).err
    assert cli("cancel", "taken", "--force", "--json").json["status"] == "cancelled"
    cli("resume", "taken", code=4)
    assert cli("cancel", "taken", "--json").json["status"] == "cancelled"
    assert len(model.requests) == 1


def test_a_workbook_goes_in_and_the_chart_that_the_agent_saw_comes_out(cli, server, model):
    example = Path(__file__).parents[2] / "examples/analyst"
    asked = [call("read_workbook", file="sales.xlsx"), call("draw_bars", title="Q4", bars={"South": 171})]
    model.script("analyst", *asked, "South.")
    cli(
        "run",
        example / "squad.yaml",
        "Who leads?",
        "--file",
        example / "sales.xlsx",
        "--id",
        "a",
        "--out",
        "out",
    )
    assert Path("out/chart.png").read_bytes().startswith(b"\x89PNG")
    shown = cli("show", "a", "--step", "analyst").out
    assert "South,95" in shown and "[shown: chart.png]" in shown
