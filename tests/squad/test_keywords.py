"""What a type checker is told about the constructors is what they take."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from comitia import Agent, Criterion, From, Rubric, Squad, Team
from comitia.squad.node import NODE_TYPES
from comitia.squad.tools.tool import Tool, ToolOptions
from tests.squad import user_code

# Without pydantic's plugin, as in an editor. Only the packages that the file's types come from are read.
MYPY_CONFIG = """
[mypy]
strict = True
follow_imports = skip
[mypy-comitia,comitia.squad.*,comitia.protocol.*,comitia.starter.*,comitia.store.records.*,pydantic.*]
follow_imports = silent
"""


@pytest.mark.parametrize("model", [*NODE_TYPES.values(), Agent, Team, Squad, From, Criterion, Rubric])
def test_a_constructor_names_every_field_and_no_other(model):
    tree = ast.parse(dedent(inspect.getsource(model)))
    forms = [node for node in ast.walk(tree) if getattr(node, "name", "") == "__init__"]
    # Of several overloads, the last takes everything.
    takes = ([form for form in forms if form.decorator_list] or forms)[-1].args
    positional = [one.arg for one in takes.args[1:]]
    keywords = [one.arg for one in takes.kwonlyargs]
    required = positional[: len(positional) - len(takes.defaults)]
    required += [name for name, default in zip(keywords, takes.kw_defaults, strict=True) if default is None]
    if takes.vararg:
        positional.append(f"*{takes.vararg.arg}")
        required.append(takes.vararg.arg)
    if takes.kwarg:
        keywords += vars(sys.modules[model.__module__])[takes.kwarg.annotation.slice.id].__annotations__
    fields = [*model.model_fields, *(["tools", "deps"] if model is Squad else [])]
    assert tuple(positional) == model.positional
    assert sorted(name.lstrip("*") for name in positional + keywords) == sorted(fields)
    assert set(required) == {name for name, field in model.model_fields.items() if field.is_required()}


def test_the_decorator_takes_the_keywords_of_a_tool():
    _, *keywords = inspect.signature(Tool).parameters.values()
    assert {one.name: one.annotation for one in keywords} == ToolOptions.__annotations__


def test_a_users_code_passes_strict_mypy_and_its_mistakes_do_not(tmp_path):
    assert user_code.define().name == "news"
    (config := tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file",
        config,
        "--cache-dir",
        tmp_path,
        user_code.__file__,
    ]
    checked = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
