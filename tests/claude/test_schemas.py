import random
from typing import Any

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, create_model

from comitia.claude.schemas import enforceable
from comitia.claude.tool_schemas import translated_tools
from comitia.formats.placeholders import placeholder
from comitia.testing.rules import BrokenRuleError, checked_prompt

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def holding(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def check(**fields):
    checked_prompt(
        {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "Hi"}], **fields}, ()
    )


def check_format(schema):
    check(output_config={"format": {"type": "json_schema", "schema": schema}})


def fields(count, kind, default=...):
    return create_model("Fields", **{f"f{n}": (kind, default) for n in range(count)})


def schema_of(**kinds):
    return create_model("Outer", **{name: (kind, ...) for name, kind in kinds.items()}).model_json_schema()


class Tree(BaseModel):
    children: list["Tree"]


NINE = fields(9, str | None)
IN_WORDS = {
    "17 unions": fields(17, str | None).model_json_schema(),
    "25 optional": fields(25, str, "").model_json_schema(),
    "unions of a shared definition": schema_of(a=NINE, b=NINE),
    "definitions": holding(a={"$ref": "#/definitions/A"}) | {"definitions": {"A": TEXT}},
    "a pointer": holding(a=TEXT, b={"$ref": "#/properties/a"}),
    "oneOf beside properties": holding(a=TEXT) | {"oneOf": [holding(b=TEXT), holding(c=TEXT)]},
    "allOf of objects": {"allOf": [holding(a=TEXT), holding(b=TEXT)]},
    "object or null": holding(a={"type": ["object", "null"]}),
    "open": holding(a=TEXT) | {"additionalProperties": {}},
    "patterns": holding(a=TEXT) | {"patternProperties": {"^x": TEXT}},
    "required and unlisted": holding(a=TEXT) | {"required": ["a", "b"]},
    "true": holding(a=True),
    "a tuple": schema_of(a=tuple[int, str]),
    "any": schema_of(a=Any),
    "a bare list": holding(a={"type": "array"}),
    "recursion": Tree.model_json_schema(),
}


@pytest.mark.parametrize("schema", IN_WORDS.values(), ids=IN_WORDS)
def test_what_the_api_cannot_enforce_is_left_to_words(schema):
    assert enforceable(schema) is None


@pytest.mark.parametrize(
    "schema",
    [
        fields(16, str | None).model_json_schema(),
        fields(24, str, "").model_json_schema(),
        schema_of(a=NINE, b=list[int]),
        holding(a=holding(b=TEXT) | {"type": ["object", "null"]}),
        holding(type=TEXT, items=NUMBER, properties=TEXT),
    ],
)
def test_the_rest_is_enforced(schema):
    check_format(enforceable(schema))


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        (holding(**{f"f{n}": {"type": ["string", "null"]} for n in range(17)}), "unions"),
        (holding(**{f"f{n}": TEXT for n in range(25)}) | {"required": []}, "optional"),
        (holding(a={"$ref": "#/definitions/A"}), "leads nowhere"),
    ],
)
def test_the_scripted_model_knows_the_limits_of_a_format(schema, problem):
    with pytest.raises(BrokenRuleError, match=problem):
        check_format(schema | {"additionalProperties": False})


BAD_TOOLS = {
    "anyOf": {"type": "object", "anyOf": [holding(id=NUMBER, at=TEXT), holding(id=TEXT)]},
    "a reference": {"$ref": "#/$defs/A", "$defs": {"A": holding(a=TEXT)}},
    "no type": {},
    "names": holding(**{"$filter": TEXT, "número": NUMBER, "名前": TEXT, "x" * 65: TEXT, "": TEXT}),
    "nested names": holding(rows={"type": "array", "items": holding(**{"a b": TEXT})}),
    "a pointer to a name": holding(**{"$a": TEXT, "b": {"$ref": "#/properties/$a"}}),
    "draft 4": holding(a={"type": "number", "minimum": 0, "exclusiveMinimum": True}),
    "no such type": holding(a={"type": "text"}),
}


@pytest.mark.parametrize("schema", BAD_TOOLS.values(), ids=BAD_TOOLS)
def test_a_tool_that_the_api_refuses_is_translated_and_its_neighbour_left_alone(schema):
    good = {"name": "good", "description": "Good.", "input_schema": holding(a=TEXT)}
    tools = [good, {"name": "bad", "description": "Bad.", "input_schema": schema}]
    with pytest.raises(BrokenRuleError, match=r"tools\.bad\.input_schema"):
        check(tools=tools)
    sent, _ = translated_tools(tools, set(), in_words=False)
    check(tools=sent)
    assert sent[0] == good


def test_alternatives_become_one_object_that_requires_what_they_share():
    (sent,), _ = translated_tools([{"name": "t", "input_schema": BAD_TOOLS["anyOf"]}], set(), in_words=False)
    assert sent["input_schema"]["properties"] == {"id": {"anyOf": [NUMBER, TEXT]}, "at": TEXT}
    assert sent["input_schema"]["required"] == ["id"]


def test_arguments_that_fit_a_translated_schema_fit_the_real_one_again():
    draw = random.Random(13)
    names = ["a", "$a", "á", "a b", "名", "前", "type", "properties", "$ref", "x" * 70, "x" * 71]

    def drawn(depth):
        inner = [
            TEXT,
            NUMBER,
            *([drawn(depth - 1), {"type": "array", "items": drawn(depth - 1)}] if depth else []),
        ]
        return holding(**{name: draw.choice(inner) for name in draw.sample(names, 3)}) | {
            "additionalProperties": False
        }

    for schema in (drawn(2) for _ in range(30)):
        sent, aliases = translated_tools([{"name": "t", "input_schema": schema}], set(), in_words=False)
        check(tools=sent)
        given = placeholder(sent[0]["input_schema"])
        Draft202012Validator(schema).validate(aliases["t"].restored(given) if aliases else given)
