"""Lists what a version offers: Python names, commands, variables, routes and workflows' handlers.

Outside Python, each thing is one line of text. A line that ends in `!` says that the caller must give it.
"""

import asyncio
import re
import tempfile
from importlib import import_module
from pathlib import Path

import typer
from temporalio import workflow

import comitia
from comitia import Settings, connect
from comitia.memory import MemorySettings
from comitia.web import Site, create_app
from tests.compatibility import python_api
from tests.compatibility.internals import WORKFLOWS, build_app
from tests.compatibility.recordings import write_json

FIXTURES = ("comitia", "scripted_model", "temporal_address")


def public_paths(checkout):
    """Return the exported names, the fixtures, and each path that the documents and examples name."""
    paths = {f"comitia.testing.plugin.{name}" for name in FIXTURES}
    for package in ("comitia", "comitia.memory", "comitia.testing"):
        paths |= {f"{package}.{name}" for name in import_module(package).__all__}
    paths |= {
        f"comitia.{module}.{role}" for module in ("roles", "squad.roles") for role in comitia.roles.ROLES
    }
    patterns = ("*.md", "*.py", "docs/*.md", "examples/**/*.py", "comitia/cli/scaffold/*")
    text = "\n".join(file.read_text() for pattern in patterns for file in checkout.glob(pattern))
    for module, names in re.findall(r"from (comitia[\w.]*) import ([\w, ]+)", text):
        paths |= {f"{module}.{name.strip()}" for name in names.split(",")}
    paths |= {f"{module}.{name}" for name, module in re.findall(r"`(\w+)` in `(comitia[\w.]*)`", text)}
    return sorted(paths | set(re.findall(r"`(comitia(?:\.\w+)+)", text)))


def commands(command=None, name="comitia"):
    command = command or typer.main.get_command(build_app())
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        if each in arguments:
            spellings, takes_many = [f"argument {arguments.index(each) + 1}"], each.nargs == -1
        else:
            value = "" if each.is_flag else " VALUE"
            spellings, takes_many = [flag + value for flag in each.opts + each.secondary_opts], each.multiple
        yield from (f"{name}: {spelling}" for spelling in spellings)
        if takes_many:
            yield f"{name}: {spellings[0]} ..."
        if each.required:
            yield f"{name}: {spellings[0]}!"
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{name} {word}")


def variables():
    for settings in (Settings, MemorySettings):
        for name, field in settings.model_fields.items():
            yield (field.validation_alias or settings.model_config["env_prefix"] + name).upper()
    for file in Path(comitia.__file__).parent.rglob("*.py"):
        yield from re.findall(r'(?:environ\.get\(|environ\[|getenv\()"(\w+)"', file.read_text())


def _properties(schema, components, place, seen=()):
    if reference := schema.get("$ref"):
        if reference not in seen:
            named = components[reference.rpartition("/")[2]]
            yield from _properties(named, components, place, (*seen, reference))
        return
    for part in [*schema.get("anyOf", []), *schema.get("oneOf", []), *filter(None, [schema.get("items")])]:
        yield from _properties(part, components, place, seen)
    for name, part in schema.get("properties", {}).items():
        yield f"{place}.{name}"
        if place.endswith(": body") and name in schema.get("required", []):
            yield f"{place}.{name}!"
        yield from _properties(part, components, f"{place}.{name}", seen)


async def _openapi():
    with tempfile.TemporaryDirectory() as home:
        settings = Settings(home=home)
        async with connect(settings=settings) as client:
            return create_app(Site(client, settings)).openapi()


def routes():
    document = asyncio.run(_openapi())
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield (route := f"{method.upper()} {re.sub('{.*?}', '{}', path)}")
            for each in operation.get("parameters", []):
                if each["in"] != "path":
                    yield (line := f"{route}: {each['in']} {each['name']}")
                    yield line + "!" * each["required"]
            replies = {status: body for status, body in operation["responses"].items() if status < "4"}
            yield from (f"{route}: {status}" for status in replies)
            for part, body in {"body": operation.get("requestBody", {}), **replies}.items():
                schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                yield from _properties(schema, document["components"]["schemas"], f"{route}: {part}")


def workflows():
    for definition in map(workflow._Definition.must_from_class, WORKFLOWS):
        yield definition.name
        handlers = {"signal": definition.signals, "update": definition.updates, "query": definition.queries}
        for kind, names in handlers.items():
            yield from (f"{definition.name}: {kind} {name}" for name in names if name)


LISTS = {"commands": commands, "variables": variables, "routes": routes, "workflows": workflows}


def record(target, release):
    write_json(target / "python.json", python_api.describe(public_paths(release.checkout)))
    write_json(target / "surface.json", {kind: sorted(set(lines())) for kind, lines in LISTS.items()})
