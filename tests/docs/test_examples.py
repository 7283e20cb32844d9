"""Runs the manual's Python, and holds its YAML and its commands to what the product reads."""

import ast
import asyncio
import inspect
import re
import shlex
from contextlib import AsyncExitStack

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML
from typer.main import get_command

import comitia as package
from comitia import Agent, Squad, load_squad
from comitia.cli import build_app
from comitia.formats.placeholders import placeholder
from comitia.memory import Facts
from comitia.squad.loading.json_schema import squad_schema
from tests.docs.pages import PAGES, ROOT, blocks, pages_with, prose
from tests.docs.scenes import SCENES, Scene

SCHEMA = Draft202012Validator(squad_schema())
COMMAND = get_command(build_app())


@pytest.mark.parametrize("page", [page for page in pages_with("python") if page != "tutorial"])
async def test_the_python_runs(page, server, project, model, comitia, request):
    """A page's blocks run in order. They may use Comitia's names, and those that their scene gives them."""
    (project / "examples").symlink_to(ROOT / "examples")
    model.always("*", lambda asked: placeholder(asked.schema) if asked.schema else "A reply.")
    squad = load_squad("examples/launch-post.yaml")
    names = {"__name__": "manual", **{name: getattr(package, name) for name in package.__all__}}
    async with AsyncExitStack() as stack:
        scene = Scene(stack, request.getfixturevalue, squad)
        given = {"squad": squad} | (await SCENES[page](scene) if page in SCENES else {})
        for number, block in enumerate(blocks(page, "python"), 1):
            code = compile(block.code, f"{page}.md, block {number}", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            names |= given
            if waiting := eval(code, names):
                await waiting
        for function in [each for each in names.values() if getattr(each, "__globals__", None) is names]:
            await try_out(function, comitia)


async def try_out(function, comitia):
    """Call a test or a program's main function, which its block only defines."""
    parameters, is_async = list(inspect.signature(function).parameters), inspect.iscoroutinefunction(function)
    if parameters == ["comitia"]:
        await (function(comitia) if is_async else asyncio.to_thread(function, comitia))
    elif is_async and not parameters:
        await function()


def as_squad(fragment):
    """Put a part of a squad file where it belongs in a whole one."""
    frame = {"name": "manual", "flow": "agent"}
    if isinstance(fragment, list):
        return frame | {"flow": {"pipeline": fragment}}
    if fragment.keys() <= Squad.model_fields.keys():
        return frame | fragment
    if fragment.keys() <= Agent.model_fields.keys():
        return frame | {"agents": {"agent": {"instructions": "Work.", **fragment}}}
    return frame | {"flow": fragment}


@pytest.mark.parametrize("page", pages_with("yaml"))
def test_the_yaml_fits_the_schema(page):
    for fragment in filter(None, (YAML(typ="safe").load(block.code) for block in blocks(page, "yaml"))):
        if "entities" in fragment:
            assert Facts.model_validate(fragment).entities
        else:
            SCHEMA.validate(as_squad(fragment))


def parse(words):
    """Read a command line as the command would, and run nothing."""
    command = COMMAND
    while words and words[0] in getattr(command, "commands", {}):
        command, words = command.commands[words[0]], words[1:]
    context = command.context_class(command, **command.context_settings)
    _, left_over, _ = command.make_parser(context).parse_args(list(words))
    assert left_over == []


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_and_their_options_exist(page):
    lines = [words for block in blocks(page, "sh") for words in block.commands]
    # In a sentence, an option may be named without its value.
    mentions = [shlex.split(text) for text in re.findall(r"`(comitia\s[^`]*)`", prose(page))]
    for words in (words for words in lines + mentions if "comitia" in words[:1]):
        words = words[1 : next((at for at, word in enumerate(words) if word in ("|", ">", "&&", "&")), None)]
        try:
            parse(words)
        except Exception as error:
            assert "requires an argument" in str(error), f"comitia {shlex.join(words)}: {error}"


@pytest.mark.parametrize("words", ["aprove RUN", "approve RUN --from ana", "token list ana"])
def test_a_wrong_command_would_be_noticed(words):
    with pytest.raises(Exception, match=r"No such option|== \[\]"):
        parse(words.split())


def test_the_readme_and_the_sites_navigation_list_every_page():
    names = {path.name for path in ROOT.glob("docs/*.md")}
    assert names - set(re.findall(r"\(docs/([\w.-]+)", PAGES["README"].read_text(encoding="utf-8"))) == set()
    assert names - set((ROOT / "mkdocs.yml").read_text().split()) == set()
