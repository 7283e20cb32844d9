"""Texts that once took minutes or all memory. Each would pass the suite's timeout if that came back."""

import json

import pytest

from benchmarks import hard_texts
from comitia import Agent
from comitia.claude.conversation import framed
from comitia.claude.reply_json import parse_json
from comitia.claude.schemas import enforceable
from comitia.errors import InputError
from comitia.formats import inspect_attachment, render_file
from comitia.formats.json_schema import check_against
from comitia.formats.placeholders import placeholder
from comitia.squad.base import SquadError
from comitia.squad.loading.files import load_squad, read_squad
from comitia.squad.loading.yaml_document import parse_document
from comitia.squad.references import BrokenReferenceError, fill
from tests.helpers import squad

POINTS = {"type": "object", "properties": {"points": {"type": "integer"}, "code": {"pattern": "^(a+)+$"}}}


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ("```json" + "\n" * 8_000, "it is not JSON"),
        ('{"deep":' + "[" * 300 + "]" * 300 + "}", "nested more than 128 levels"),
        (json.dumps({"code": "a" * 100 + "!"}), "does not match"),
    ],
    ids=["an open fence", "deep nesting", "a pattern that would backtrack"],
)
async def test_a_hard_reply_gets_a_repair_while_another_run_goes_on(comitia, model, reply, complaint):
    model.script("judge", reply, {"points": 4})
    model.script("writer", "A draft")
    hard = squad(Agent("judge", "Score.", output=POINTS))
    other = squad(Agent("writer", "Write.")).model_copy(update={"name": "other"})
    async with comitia.serve(hard, other) as client:
        first, second = await client.start(hard, "Score it"), await client.start(other, "Write it")
        assert (await second.result()).output == "A draft"
        assert (await first.result()).output == {"points": 4}
    assert complaint in model.requests_of("judge")[1].last
    model.verify()


@pytest.mark.parametrize("use", ["*a", "{*a : 1}"])
def test_aliases_of_a_long_text_get_the_size_refusal(tmp_path, use):
    text = f"name: &a {'x' * 400_000}\nflow: [{', '.join([use] * 8_000)}]"
    (path := tmp_path / "squad.yaml").write_text(text)
    with pytest.raises(SquadError, match="Written out in full, the squad has over"):
        load_squad(path)


def test_of_merged_mappings_the_earlier_wins_and_own_keys_win_over_all():
    data = parse_document("f", "{<<: [{a: 1, b: 1}, {b: 2, c: 2, d: 2}], d: 3}").data
    assert list(data.items()) == [("b", 1), ("c", 2), ("d", 3), ("a", 1)]


def test_a_number_too_long_to_print_is_refused():
    with pytest.raises(SquadError, match="cannot be read as a number"):
        parse_document("f", "a: 0x" + "f" * 5_000)


def test_teams_cannot_multiply_a_template_without_end():
    with pytest.raises(SquadError, match="inputs and arguments pass 1,000,000"):
        read_squad(hard_texts.doubling_teams(5_000, 8))


@pytest.mark.parametrize("doubling", ["|[@,@]", "|[@,@][]", "|to_string([@,@])", "|{a:@,b:@}"])
def test_a_reference_cannot_double_its_value_without_end(doubling):
    with pytest.raises(BrokenReferenceError, match="far more data than it is given"):
        fill({"from": "input" + doubling * (490 // len(doubling))}, {"input": [1]})


def test_a_reference_may_work_in_proportion_to_a_large_input():
    items = [{"n": number} for number in range(20_000)]
    found = fill({"from": "reverse(sort_by(input, &n))[?n > `9`].{m: n}"}, {"input": items})
    assert (len(found), found[0]) == (19_990, {"m": 19_999})


@pytest.mark.parametrize(
    ("schema", "value", "message"),
    [
        ({"pattern": "^(?=a)(a|aa)+$"}, "a" * 200 + "!", "takes too long"),
        ({"anyOf": [{"$ref": "#"}]}, 1, "refers to itself"),
        ({"multipleOf": 0.5}, 10**400, "too large"),
        ({"uniqueItems": True}, [{"a": n} for n in range(30_000)] + [{"a": 1.0}], "non-unique"),
        (hard_texts.BRANCHING, hard_texts.nested(60, lambda value: [value]), "not valid under any"),
        (
            {
                "$schema": "https://json-schema.org/draft/2020-12/schema",
                "items": {"$ref": "#"},
                "pattern": "^(a+)+$",
            },
            ["a" * 100 + "!"],
            "does not match",
        ),
    ],
    ids=["backtracking", "a cycle", "a huge number", "many objects", "nested anyOf", "a named dialect"],
)
def test_a_hard_value_is_judged_or_refused_in_words(schema, value, message):
    with pytest.raises(ValueError, match=message):
        check_against(schema, value)


def test_shared_definitions_and_nested_lists_do_not_multiply():
    schema = hard_texts.diamonds(60, hard_texts.as_fields, {"type": "null"})
    schema |= {"type": "object", "properties": {"a": {"$ref": schema.pop("$ref")}}}
    # It has more optional fields than the API can enforce.
    assert enforceable(schema) is None
    for definition in schema["$defs"].values():
        definition["required"] = list(definition.get("properties", ()))
    assert enforceable(schema)
    lists = hard_texts.nested(8, lambda items: {"type": "array", "minItems": 100, "items": items}, {})
    assert len(json.dumps(placeholder(lists))) < 1_000_000


def test_long_blanks_are_read_once():
    blanks = " " * 2_000_000
    assert parse_json(f"```json{blanks}\n{blanks}1{blanks}```") == 1
    assert framed("input", f"<{blanks}a") == f"<input>\n<{blanks}a\n</input>"


def test_rows_that_share_no_field_are_not_saved_as_a_table():
    with pytest.raises(InputError, match=r"save them as \.jsonl"):
        render_file("a.csv", [{name: 1} for name in hard_texts.keys(30_000)])


def test_a_pdf_that_unpacks_to_too_much_drawing_is_given_the_highest_bound():
    file = hard_texts.pdf(b"/X Do", form=b"q Q " * 5_000_000)
    assert inspect_attachment("a.pdf", file).max_input_tokens == 1_000_000
