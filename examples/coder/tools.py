"""A reviewer that is a function: it runs the tests."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from pydantic import BaseModel

from comitia import ToolContext, tool

TESTS = Path(__file__).with_name("acceptance.py")
SECONDS = 60


class PythonModule(BaseModel):
    source: str


class AcceptanceVerdict(BaseModel):
    approved: bool
    reason: str


@tool(idempotent=True)
def run_acceptance_tests(module: PythonModule) -> AcceptanceVerdict:
    """Run the tests against the module, in a folder of its own and without the worker's variables."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "solution.py").write_text(module.source, encoding="utf-8")
        shutil.copy(TESTS, folder)
        command = [sys.executable, "-X", "utf8", "-m", "unittest", TESTS.stem]
        try:
            done = subprocess.run(command, cwd=folder, env={}, capture_output=True, timeout=SECONDS)
        except subprocess.TimeoutExpired:
            return AcceptanceVerdict(approved=False, reason=f"The tests did not end in {SECONDS} seconds.")
    report = done.stderr.decode(errors="replace")
    # A module that exits as it is imported also gives 0.
    passed = done.returncode == 0 and report.rstrip().endswith("OK")
    return AcceptanceVerdict(approved=passed, reason=report[-3000:] or "The tests never ran.")


@tool(idempotent=True)
def keep_solution(module: PythonModule, ctx: ToolContext) -> str:
    """Keep the module that passed as one of the run's files."""
    ctx.save("solution.py", module.source)
    return module.source
