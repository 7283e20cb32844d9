import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from comitia.cli import invoke

POST = """
name: post
budget: {usd: 1}
agents:
  writer: {instructions: Write.}
flow:
  pipeline:
    - writer
    - approval: {prompt: "Publish?"}
      save: post.md
"""


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def project(tmp_path, monkeypatch, model):
    """A folder with post.yaml, a home of its own and the scripted model."""
    monkeypatch.chdir(tmp_path)
    Path("post.yaml").write_text(POST)
    environment = {
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "scripted",
        "COMITIA_HOME": str(tmp_path / "home"),
        "COMITIA_HEARTBEAT_TIMEOUT": "20",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    yield tmp_path
    root.handlers = handlers
    root.setLevel(level)
    logging.getLogger("temporalio").setLevel(logging.NOTSET)


@pytest.fixture
def server(project, monkeypatch, temporal_address):
    """Use the session's server in place of an embedded one."""
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_address)
    return temporal_address


@pytest.fixture
def cli(project, capsys):
    """Run a command in this process, and check its exit code."""

    def run(*arguments, code=0):
        ran = Ran(invoke([str(argument) for argument in arguments]), *capsys.readouterr())
        assert ran.code == code, ran
        return ran

    return run


@pytest.fixture
def spawn(project):
    """Start a command in a process of its own."""
    started = []

    def start(*arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-m", "comitia", *map(str, arguments)]
        environment = os.environ | options.pop("env", {})
        started.append(subprocess.Popen(command, text=True, env=environment, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
