"""What only real processes show: the embedded stack, signals, a terminal and Temporal's own CLI."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from comitia.stack import running_server, temporal_binary
from comitia.testing import Reply

EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENCE = 200


def finished(process, code):
    out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == code, (out, err)
    assert "Traceback" not in err
    return out


class Terminal:
    def __init__(self, spawn, *arguments, **environment):
        self._keyboard, tty = pty.openpty()
        environment["TERM"] = "xterm"
        self.process = spawn(*arguments, stdin=tty, stdout=tty, stderr=tty, env=environment)
        os.close(tty)
        self._unread = b""

    def expect(self, words, then_type=None):
        deadline = time.monotonic() + PATIENCE
        while words.encode() not in self._unread:
            assert time.monotonic() < deadline, self._unread[-2000:]
            if select.select([self._keyboard], [], [], 1)[0]:
                try:
                    self._unread += os.read(self._keyboard, 65536)
                except OSError:
                    pytest.fail(f"It ended without '{words}': {self._unread[-2000:]}")
        self._unread = self._unread.partition(words.encode())[2]
        if then_type is not None:
            os.write(self._keyboard, f"{then_type}\n".encode())


def test_two_runs_share_a_server_that_stops_and_one_is_approved_later(project, spawn, model):
    both_began = threading.Event()
    model.always("writer", Reply("Draft", hold=both_began))
    runs = [spawn("run", "post.yaml", "Write", "--id", name, "--json") for name in "ab"]
    model.wait_for("writer", 2, timeout=PATIENCE)
    stack = running_server(project / "home")
    both_began.set()
    assert [json.loads(finished(run, 4))["status"] for run in runs] == ["waiting_human"] * 2
    for pid in (stack.server_pid, stack.keeper_pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
        assert state.strip()[:1] in ("", "Z")

    assert finished(spawn("approve", "a", cwd=project.parent), 0) == "Draft\n"
    assert model.counts["writer"] == 2

    reading = "import sys; from comitia.cli import invoke; invoke(['show', 'a']); invoke(['status', 'b']); "
    reading += "invoke(['list']); sys.exit('anthropic' in sys.modules)"
    read = subprocess.run([sys.executable, "-c", reading], capture_output=True, text=True, check=True)
    assert "Publish?" in read.stdout
    assert running_server(project / "home") is None


def test_ctrl_c_keeps_the_call_in_flight_and_resume_goes_on(server, spawn, cli, model):
    interrupted = threading.Event()
    model.script("writer", Reply("Draft", hold=interrupted))
    run = spawn("run", "post.yaml", "Write")
    model.wait_for("writer", timeout=PATIENCE)
    run.send_signal(signal.SIGINT)
    advice = next(line for line in run.stderr if "comitia resume" in line)
    interrupted.set()
    finished(run, 130)
    state = cli(*advice.split()[1:], "--json", code=4).json
    assert state["pending_approvals"][0]["subject"] == "Draft"
    model.verify()


def test_a_run_whose_tools_are_gone_is_left_unharmed(server, spawn, cli, model):
    Path("tools.py").write_text('from comitia import tool\n@tool\ndef send(post: str) -> str:\n "Send."\n')
    Path("post.yaml").write_text(Path("post.yaml").read_text() + "    - send\n")
    model.script("writer", "Draft")
    finished(spawn("run", "post.yaml", "Write", "--id", "g"), 4)
    Path("tools.py").unlink()
    assert "needs 'send'" in cli("approve", "g", code=2).err
    assert cli("status", "g", "--json").json["status"] == "waiting_human"
    cli("cancel", "g")


def test_a_person_at_a_terminal_revises_and_edits_and_is_told_of_a_rival(server, spawn, cli, model):
    Path("post.yaml").write_text(Path("post.yaml").read_text() + '    - approval: {prompt: "Legal?"}\n')
    Path("editor.py").write_text("import sys\nopen(sys.argv[1], 'a').write(', edited\\n')")
    model.script("writer", "One", "Two")
    terminal = Terminal(spawn, "run", "post.yaml", "Write", "--id", "y", VISUAL=f"{sys.executable} editor.py")
    terminal.expect("[l]ater >", "v")
    terminal.expect("What should change?", "Shorter")
    terminal.expect("Two")
    terminal.expect("[l]ater >", "e")
    terminal.expect("Legal?")
    assert cli("approve", "y", "--by", "ana").out == "Two, edited\n"
    terminal.expect("approved by ana")
    terminal.expect("comitia show")
    assert terminal.process.wait(PATIENCE) == 0
    assert "Shorter" in model.requests_of("writer")[1].last


def test_temporals_own_cli_drives_a_run_on_a_worker_that_logs_and_drains(server, spawn, cli, model):
    def temporal(command, *arguments):
        words = [temporal_binary(), "workflow", command, "-w", "post-1", "-o", "json", *arguments]
        return json.loads(subprocess.run(words, capture_output=True, text=True, check=True).stdout or "{}")

    model.always("editor", {"approved": True, "reason": "Good."})
    model.always("*", "The post.")
    with Path("log").open("w") as log:
        worker = spawn(
            "worker", EXAMPLES / "launch-post.yaml", env={"COMITIA_LOG_FORMAT": "json"}, stderr=log
        )
    assert "ready" in worker.stdout.readline()
    request = json.dumps({"squad": "launch-post", "task": "Announce the new API"})
    temporal("start", "--task-queue", "comitia", "--type", "Pipeline", "--input", request)
    while not (state := temporal("query", "--name", "state")["queryResult"][0])["pending_approvals"]:
        assert state["status"] in ("pending", "running")
        time.sleep(0.5)
    decision = {"id": state["pending_approvals"][0]["id"], "by": "ana"}
    temporal("signal", "--name", "approve", "--input", json.dumps(decision))
    assert temporal("result")["result"]["output"] == "The post."

    run_id = cli("start", EXAMPLES / "launch-post.yaml", "Again").out.strip()
    cli("resume", run_id, code=4)
    assert cli("approve", run_id).out == "The post.\n"

    worker.terminate()
    assert worker.wait(PATIENCE) == 0
    lines = [json.loads(line) for line in Path("log").read_text().splitlines()]
    assert any(line.get("trace_id") == state["trace_id"] for line in lines)


def test_the_python_example_is_short_and_runs(server, model):
    example = EXAMPLES / "launch_post.py"
    assert len(example.read_text().splitlines()) <= 25
    model.always("editor", {"approved": True, "reason": "Good."})
    model.always("*", "The post.")
    ran = subprocess.run([sys.executable, example], input="y\n", capture_output=True, text=True)
    assert "done, for $0.0" in ran.stdout, ran.stderr
    assert model.counts == dict.fromkeys(["market", "tech", "writer", "editor"], 1)


def test_a_closed_pipe_is_quiet(spawn):
    process = spawn("check", "--schema")
    process.stdout.close()
    assert process.stderr.read() == ""
