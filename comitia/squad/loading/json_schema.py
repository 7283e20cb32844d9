"""The JSON Schema of a squad file, for editors. `python -m comitia.squad.loading.json_schema` prints it."""

import inspect
import json
import re
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from comitia.squad.base import Definition
from comitia.squad.limits import MAX_FAN_OUT
from comitia.squad.node import NODE_TYPES, SHARED_FIELDS
from comitia.squad.roles import ROLES
from comitia.squad.squad import Squad


def _ref(name: str) -> dict[str, Any]:
    return {"$ref": f"#/$defs/{name}"}


class _FileForm(GenerateJsonSchema):
    """States the limit on lists, and leaves out titles."""

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().tuple_schema(schema)
        return {"maxItems": MAX_FAN_OUT} | described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def squad_schema() -> dict[str, Any]:
    """Return the schema. It checks a file's form; names and references are `find_problems`' job."""
    roots: list[type[BaseModel]] = [Squad, *NODE_TYPES.values()]
    _, generated = models_json_schema([(model, "validation") for model in roots], schema_generator=_FileForm)
    definitions = json.loads(json.dumps(generated["$defs"]).replace('"$later": "', '"$ref": "#/$defs/'))
    for model in _models(Definition):
        if model.__name__ in definitions and model.__module__.startswith("comitia."):
            _describe(definitions[model.__name__], model)
    for name in ("Agent", "Team"):
        del definitions[name]["properties"]["name"]
        definitions[name]["required"].remove("name")
    agent = definitions["Agent"]
    agent["properties"]["role"] = {"enum": list(ROLES), "description": "A ready role to start from."}
    agent["required"].remove("instructions")
    agent["anyOf"] = [{"required": ["instructions"]}, {"required": ["role"]}]
    definitions["Node"] = _node(definitions)
    squad = definitions.pop("Squad")
    squad["properties"]["$schema"] = {"type": "string"}
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        **squad,
        "title": "Comitia squad",
        "$defs": definitions,
    }


def _node(definitions: dict[str, Any]) -> dict[str, Any]:
    shared = {name: definitions["Step"]["properties"][name] for name in SHARED_FIELDS}
    kinds = {}
    for kind, model in [*sorted(NODE_TYPES.items()), ("team", NODE_TYPES["agent"])]:
        body = definitions[model.__name__]
        body["properties"] |= {name: _ref(f"Node/properties/{name}") for name in SHARED_FIELDS}
        forms = [_ref(model.__name__)]
        if model.shorthand:
            field = body["properties"][model.shorthand]
            if field.get("items") == _ref("Node"):
                field["minItems"] = 1
            forms.append(_ref(f"{model.__name__}/properties/{model.shorthand}") | {"not": {"type": "object"}})
        if model.shorthand == "prompt":
            forms.append(_ref("From"))
        if not body.get("required"):
            forms.append({"type": "null"})
        kinds[kind] = {"description": body["description"], "anyOf": forms}
    return {
        "description": "The name of an agent, a team or a tool, or one pattern.",
        "type": ["string", "object"],
        "properties": kinds | shared,
        "additionalProperties": False,
        "if": {"type": "object"},
        "then": {"oneOf": [{"required": [kind]} for kind in kinds]},
    }


def _models(base: type[Definition]) -> list[type[Definition]]:
    return [found for model in base.__subclasses__() for found in (model, *_models(model))]


def _describe(definition: dict[str, Any], model: type[Definition]) -> None:
    definition.pop("title", None)
    definition["description"] = " ".join(inspect.cleandoc(model.__doc__ or "").partition("\n\n")[0].split())
    for base in reversed(model.__mro__[: model.__mro__.index(Definition)]):
        attributes = inspect.cleandoc(base.__doc__ or "").partition("Attributes:")[2]
        for name, text in re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", attributes, re.MULTILINE):
            if name in definition["properties"]:
                definition["properties"][name]["description"] = " ".join(text.split())


if __name__ == "__main__":
    print(json.dumps(squad_schema(), indent=2))
