import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_documented_help_is_current():
    checked = subprocess.run([sys.executable, ROOT / "scripts" / "write-command-help", "--check"])
    assert checked.returncode == 0, (
        "docs/cli.md is out of date. Run: .venv/bin/python scripts/write-command-help"
    )


def test_help_imports_nothing_heavy():
    heavy = "{'anthropic', 'pydantic', 'sqlalchemy', 'temporalio'}"
    program = f"import sys, comitia.cli as c; c.invoke(['--help']); print({heavy} & set(sys.modules))"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "approve" in printed
    assert printed.endswith("set()\n")


def test_accents_are_printed_under_an_ascii_locale(tmp_path):
    squad = tmp_path / "squad.yaml"
    squad.write_text("{name: post, agents: {revisão: {instructions: Revise.}}, flow: revisão}", "utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "comitia", "check", squad]
    assert "revisão" in subprocess.check_output(command, env=os.environ | locale, encoding="utf-8")
