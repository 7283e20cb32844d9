"""Comitia as a user gets it: installed outside the checkout, with no extra."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*words, code=0):
    ran = subprocess.run(list(map(str, words)), capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert ran.returncode == code, ran
    return ran.stdout


@pytest.mark.timeout(900)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installation_runs_the_example(origin, server, project, model, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    uv = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    source = project / "source"
    shutil.copytree(ROOT / "comitia", source / "comitia", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        run(uv, "build", "--wheel", "--python", sys.executable, "--out-dir", "dist", source)
        (requirement,) = Path("dist").glob("*.whl")
    else:
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "Source"]):
            run("git", "-C", source, *words)
        requirement = f"git+{source.as_uri()}"
    run(uv, "venv", "--python", sys.executable, "env")
    run(uv, "pip", "install", "--python", "env", requirement, "pytest")
    assert "torch" not in run(uv, "pip", "list", "--python", "env")
    shutil.rmtree(source)

    model.always("editor", {"approved": True, "reason": "Good."})
    model.always("*", "The post.")
    example = shutil.copy(ROOT / "examples" / "launch-post.yaml", project)
    run("env/bin/comitia", "run", example, "Announce the new API", "--id", origin, code=4)
    assert run("env/bin/comitia", "approve", origin) == "The post.\n"
    if origin == "wheel":
        run("env/bin/comitia", "init", "fresh")
        assert "1 passed" in run("env/bin/pytest", "fresh")
