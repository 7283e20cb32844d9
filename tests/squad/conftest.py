from textwrap import dedent

import pytest

from comitia.squad.base import SquadError
from comitia.squad.loading.files import load_squad

AGENTS = """\
agents:
  writer: {instructions: Write.}
  editor: {instructions: Edit.}
  extractor: {instructions: Extract., output: Contract}
  rater:
    instructions: Rate.
    output: {type: object, properties: {risk: {enum: [low, high]}, why: {type: string}}}
"""
TOOLS = """\
from pydantic import BaseModel
from comitia.squad.tools.tool import ToolSet, tool

class Clause(BaseModel):
    text: str
    parts: list["Clause"] = []

class Contract(BaseModel):
    title: str
    clauses: list[Clause]
    first: Clause | None = None

@tool
def publish(text: str) -> str: ...

@tool
def file_report(title: str, risks: list, draft: bool = False) -> Contract: ...

@tool
def recall(query: str) -> str: ...

github = ToolSet()
github.name = "github"
"""


@pytest.fixture
def write(tmp_path):
    def write(content, name="squad.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    return write


@pytest.fixture
def load(write):
    """Load a flow over the usual agents and tools. `more` adds agents, then any other keys."""
    write(TOOLS, "tools.py")
    return lambda flow, more="": load_squad(write(f"name: test\nflow: {flow}\n{AGENTS}{more}\n"))


@pytest.fixture
def mistake():
    def mistake(function, *arguments):
        with pytest.raises(SquadError) as raised:
            function(*arguments)
        assert len(raised.value.problems) == 1, str(raised.value)
        return raised.value.problems[0]

    return mistake
